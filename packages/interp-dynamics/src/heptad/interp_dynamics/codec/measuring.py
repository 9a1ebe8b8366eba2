"""Contributions of a model's channels to one scalar of its output."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from heptad.shared.errors import ComputationError, InputError

from . import quadrature
from .layers import as_input, default_layers, frozen
from .passes import Passes
from .targets import Target

Array = NDArray[np.floating[Any]]
Progress = Callable[[float, str], None]

RULES = ("adaptive", "even", "gradient", "normalised")
STEPS, MOST_STEPS = 63, 10_000


@dataclass(frozen=True)
class Contributions:
    """For each layer, arrays of shape (inputs, channels).

    A unit's contribution goes to `positive` (≥ 0) or `negative` (≤ 0) before the sum over space or tokens.
    `activations` are means over the same units, at x. `change` is y(x) − y(0), and `predicted` the largest output.
    """

    positive: dict[str, Array]
    negative: dict[str, Array]
    activations: dict[str, Array]
    change: Array
    predicted: NDArray[np.int64]

    @property
    def layers(self) -> list[str]:
        """The layers' names."""
        return list(self.positive)

    @property
    def net(self) -> dict[str, Array]:
        """Positive plus negative."""
        return {layer: self.positive[layer] + self.negative[layer] for layer in self.positive}

    @property
    def gaps(self) -> dict[str, Array]:
        """For each layer and input, |Σc − (y(x) − y(0))| / |y(x) − y(0)|."""
        gaps = {}
        for layer, net in self.net.items():
            # Where y does not change, the gap is measured against the rounding error of the sum.
            rounding = 1e-6 * self.positive[layer].sum(1, dtype=np.float64) + 1e-30
            gaps[layer] = abs(net.sum(1, dtype=np.float64) - self.change) / np.maximum(abs(self.change), rounding)
        return gaps

    @property
    def completeness_error(self) -> float:
        """The median of `gaps` over all layers and inputs."""
        return float(np.median(list(self.gaps.values())))

    def __len__(self) -> int:
        return len(self.change)

    def __getitem__(self, rows: slice | Sequence[int] | NDArray[Any]) -> "Contributions":
        """Return the contributions of some inputs."""
        index = rows if isinstance(rows, slice) else np.atleast_1d(rows)
        p, n, a = ({k: v[index] for k, v in part.items()} for part in (self.positive, self.negative, self.activations))
        return Contributions(p, n, a, self.change[index], self.predicted[index])


def joined(parts: Sequence[Contributions]) -> Contributions:
    """Return the contributions of several sets of inputs as one."""
    p, n, a = (
        {layer: np.concatenate([getattr(part, field)[layer] for part in parts]) for layer in parts[0].layers}
        for field in ("positive", "negative", "activations")
    )
    change, predicted = np.concatenate([x.change for x in parts]), np.concatenate([x.predicted for x in parts])
    return Contributions(p, n, a, change, predicted)


def contributions(
    model: nn.Module,
    inputs: Any,
    layers: str | Sequence[str] | None = None,
    *,
    target: Target = "top",
    steps: int = STEPS,
    rule: str = "adaptive",
    baseline: Any = None,
    batch_size: int = 8,
    bfloat16: bool = False,
    channel_axis: int | None = None,
    on_progress: Progress | None = None,
) -> Contributions:
    """Share out y(x) − y(baseline) among the channels of each layer, on the device where the model lies.

    `inputs` is a tensor or array with the inputs on its first axis, or a sequence of single inputs of one shape.
    `layers` are module names, by default the network's repeated blocks. The `baseline` is zero unless given.

    `target` is "top" (the largest output at x), "top5" (the sum of the five largest), "probability", "margin",
    "entropy", "max" (the largest output afresh at each point), an output's number, one such number per input, or a
    function from outputs (inputs, outputs) to one number per input, such as `surprisal(responses)`.

    The rules "adaptive" and "even" take at most `steps` + 1 forward and backward passes per input, `batch_size` at a
    time. "gradient" is h ⊙ g at x alone, and "normalised" the same with g of unit length; neither is complete.
    """
    options = {"target": target, "steps": steps, "rule": rule, "baseline": baseline, "batch_size": batch_size}
    rows = []
    with closing(each_input(model, inputs, layers, bfloat16=bfloat16, axis=channel_axis, **options)) as results:
        for row in results:
            rows.append(row)
            if on_progress:
                on_progress(len(rows) / len(inputs), f"{len(rows):,} of {len(inputs):,}")
    return joined(rows)


def check_rule(rule: str, steps: int, batch_size: int) -> None:
    """Refuse settings of the integral that cannot be used."""
    if rule not in RULES:
        raise InputError(f"rule {rule!r} is not known; choose one of {', '.join(RULES)}")
    if not 1 <= steps <= MOST_STEPS:
        raise InputError(f"steps must be from 1 to {MOST_STEPS:,}, not {steps}")
    if batch_size < 1:
        raise InputError(f"the batch size must be at least 1, not {batch_size}")


def layer_names(model: nn.Module, layers: str | Sequence[str] | None) -> list[str]:
    """Return the layers asked for, each once, or the default ones."""
    return [layers] if isinstance(layers, str) else list(dict.fromkeys(layers or default_layers(model)))


def each_input(
    model: nn.Module,
    inputs: Any,
    layers: str | Sequence[str] | None,
    *,
    target: Target,
    steps: int,
    rule: str,
    batch_size: int,
    bfloat16: bool,
    baseline: Any = None,
    axis: int | None = None,
) -> Generator[Contributions, None, None]:
    """Yield the contributions of one input after another. The model is frozen until the generator is closed."""
    check_rule(rule, steps, batch_size)
    if not len(inputs):
        raise InputError("there are no inputs")
    names = layer_names(model, layers)
    origin = torch.zeros_like(as_input(model, inputs[0], "input 0"))
    if baseline is not None:
        try:
            origin += as_input(model, torch.as_tensor(baseline, dtype=origin.dtype), "the baseline")
        except RuntimeError:
            raise InputError(f"the baseline must have the shape of one input, {tuple(origin.shape)}") from None
    on_path = rule in ("adaptive", "even")
    together = max(1, batch_size // min(steps, quadrature.ROUND)) if on_path else batch_size
    with frozen(model):
        passes = Passes(
            model, names, origin, target, inputs=len(inputs), batch_size=batch_size, bfloat16=bfloat16, axis=axis
        )
        for start in range(0, len(inputs), together):
            group = {i: as_input(model, inputs[i], f"input {i}") for i in range(start, len(inputs))[:together]}
            for number, x in group.items():
                if x.shape != origin.shape:
                    raise InputError(f"input {number} has the shape {tuple(x.shape)}, not {tuple(origin.shape)}")
            path = quadrature.adaptive if rule == "adaptive" else quadrature.even
            walks = {
                number: path(steps, passes.at_zero, max(1, batch_size // len(group)))
                if on_path
                else quadrature.at_input(rule == "normalised")
                for number in group
            }
            yield from _in_step(passes, group, walks)


def _in_step(passes: Passes, inputs: dict[int, Tensor], walks: dict[int, quadrature.Walk]) -> Iterator[Contributions]:
    wanted = {number: next(walk) for number, walk in walks.items()}
    finished = {}
    while wanted:
        for number, points in passes.points(inputs, wanted).items():
            try:
                wanted[number] = walks[number].send(points)
            except StopIteration as stop:
                finished[number] = _reduced(passes, stop.value, number)
                del wanted[number]
    return (finished[number] for number in inputs)


def _reduced(passes: Passes, integral: quadrature.Integral, number: int) -> Contributions:
    positive, negative, activations = {}, {}, {}
    for layer, axis, c, h in zip(passes.layers, passes.axes, integral.units, integral.end.h, strict=True):
        c, h = (part.movedim(axis - 1, -1).reshape(-1, part.shape[axis - 1]) for part in (c, h))
        sums = torch.stack([c.clamp_min(0).sum(0), c.clamp_max(0).sum(0), h.mean(0)]).cpu().numpy()
        if not (np.isfinite(sums).all() and np.isfinite(integral.change)):
            raise ComputationError(f"the contributions of layer {layer!r} are not finite for input {number}")
        positive[layer], negative[layer], activations[layer] = sums[:, None].copy()
    predicted = np.array([int(integral.end.outputs.argmax())])
    return Contributions(positive, negative, activations, np.array([integral.change]), predicted)
