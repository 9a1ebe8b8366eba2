"""Forward and backward passes at points of the path, for all layers and several inputs at once."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from heptad.shared.errors import ComputationError, InputError

from .layers import channel_axis, outputs_of, tapped
from .quadrature import Point
from .targets import Choice, Target, objective

# The point at zero is the same for all inputs whose target counts the same outputs. This many are remembered.
ZEROS = 4


class Passes:
    """Evaluates points for one model, which the caller keeps frozen."""

    def __init__(
        self,
        model: nn.Module,
        layers: Sequence[str],
        baseline: Tensor,
        target: Target,
        *,
        inputs: int,
        batch_size: int,
        bfloat16: bool,
        axis: int | None,
    ) -> None:
        self.model, self.layers, self.baseline = model, layers, baseline
        self.batch_size, self.bfloat16 = batch_size, bfloat16
        self.channels_last = baseline.ndim == 3
        try:
            shapes, self.at_zero = self._inspect()
        except RuntimeError:
            # A model that calls `view` on a convolution's output needs the default layout.
            self.channels_last = False
            try:
                shapes, self.at_zero = self._inspect()
            except RuntimeError as error:
                raise InputError(f"the model fails on an input of shape {tuple(baseline.shape)}: {error}") from error
        self.axes = [channel_axis(model, layer, shapes[layer], axis) for layer in layers]
        self.objective = objective(target, inputs, len(self.at_zero))
        self._choices: dict[int, Choice] = {}
        self._zeros: dict[Choice, Point] = {}

    def points(self, inputs: Mapping[int, Tensor], wanted: Mapping[int, list[float]]) -> dict[int, list[Point]]:
        """Return the `wanted` points of each numbered input. An input's first point must be α = 1."""
        self._choices = {number: choice for number, choice in self._choices.items() if number in inputs}
        found = {
            (number, 0.0): self._zeros[self._choices[number]]
            for number, alphas in wanted.items()
            if 0.0 in alphas and self._choices[number] in self._zeros
        }
        jobs = [
            (number, alpha) for number, alphas in wanted.items() for alpha in alphas if (number, alpha) not in found
        ]
        for start in range(0, len(jobs), self.batch_size):
            batch = jobs[start : start + self.batch_size]
            found |= zip(batch, self._evaluate(inputs, batch), strict=True)
        for number, alpha in jobs:
            if alpha == 0:
                zero = found[number, alpha]
                # Copies, since a row would keep its whole batch alive.
                copy = Point(zero.outputs, zero.y, [h.clone() for h in zero.h], [g.clone() for g in zero.g])
                self._zeros = dict([*self._zeros.items(), (self._choices[number], copy)][-ZEROS:])
        return {number: [found[number, alpha] for alpha in alphas] for number, alphas in wanted.items()}

    def _inspect(self) -> tuple[dict[str, torch.Size], Tensor]:
        shapes = {}

        def note(layer: str, output: Tensor) -> Tensor:
            if output.ndim < 2 or len(output) != 2 or not output.is_floating_point():
                raise InputError(f"layer {layer!r} must give floats with the inputs on the first axis, and channels")
            shapes[layer] = output.shape
            return output

        with torch.no_grad(), tapped(self.model, self.layers, note):
            return shapes, self._forward(torch.stack([self.baseline] * 2))[0]

    def _forward(self, batch: Tensor) -> Tensor:
        precision: AbstractContextManager[Any] = nullcontext()
        if self.bfloat16:
            precision = torch.autocast(batch.device.type, torch.bfloat16)
        with precision:
            laid_out = batch.contiguous(memory_format=torch.channels_last) if self.channels_last else batch
            outputs = outputs_of(self.model, laid_out)
        if not outputs.isfinite().all():
            raise ComputationError("the model's outputs are not finite on the path from the baseline to an input")
        return outputs

    def _evaluate(self, inputs: Mapping[int, Tensor], jobs: list[tuple[int, float]]) -> list[Point]:
        hidden: dict[str, Tensor] = {}

        def keep(layer: str, output: Tensor) -> Tensor:
            # The graph starts at the first layer asked for. The model goes on with a copy, which it may overwrite.
            hidden[layer] = output if output.requires_grad else output.detach().requires_grad_()
            return hidden[layer].clone()

        batch = torch.stack([torch.lerp(self.baseline, inputs[number], alpha) for number, alpha in jobs])
        with torch.enable_grad(), tapped(self.model, self.layers, keep):
            outputs = self._forward(batch)
            groups: dict[Choice, list[int]] = {}
            for row, (number, _) in enumerate(jobs):
                if number not in self._choices:
                    self._choices[number] = self.objective.choose(number, outputs[row].detach())
                groups.setdefault(self._choices[number], []).append(row)
            y = outputs.new_zeros(len(jobs))
            for choice, rows in groups.items():
                y[rows] = self.objective.value(outputs[rows], choice).to(y.dtype)
            if not y.requires_grad:
                raise InputError(f"the target has no gradient with respect to {', '.join(self.layers)}")
            tensors = [hidden[layer] for layer in self.layers]
            gradients = torch.autograd.grad(y.sum(), tensors, materialize_grads=True)
        h, g = ([tensor.detach().to(outputs.dtype) for tensor in part] for part in (tensors, gradients))
        return [
            Point(outputs[row].detach(), value, [part[row] for part in h], [part[row] for part in g])
            for row, value in enumerate(y.tolist())
        ]
