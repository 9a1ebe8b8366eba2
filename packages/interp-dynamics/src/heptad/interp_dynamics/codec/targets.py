"""The scalar y whose change is shared out among the units."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from heptad.shared.errors import InputError

Target = str | int | Sequence[int] | Callable[[Tensor], Tensor]
Choice = tuple[int, ...]

NAMED = re.compile(r"top([1-9][0-9]{0,5})?|probability|margin|entropy|max")


@dataclass(frozen=True)
class Objective:
    """`choose(number of the input, its outputs)` fixes which outputs count, and `value(outputs, choice)` is y."""

    choose: Callable[[int, Tensor], Choice]
    value: Callable[[Tensor, Choice], Tensor]


def _sum(outputs: Tensor, choice: Choice) -> Tensor:
    return outputs[:, list(choice)].sum(1)


def _entropy(outputs: Tensor) -> Tensor:
    return -(outputs.softmax(1) * outputs.log_softmax(1)).sum(1)


def objective(target: Target, inputs: int, width: int) -> Objective:
    """Return the objective of a target, for a model with `width` outputs."""

    def top(count: int, least: int) -> Callable[[int, Tensor], Choice]:
        if width < least:
            raise InputError(f"target {target!r} needs {least} outputs, and the model has {width}")
        return lambda _, outputs: tuple(outputs.topk(count).indices.tolist())

    if callable(target):
        return Objective(lambda *_: (), lambda outputs, _: _checked(target(outputs), len(outputs)))
    if not isinstance(target, str):
        indices = np.asarray(target.cpu() if isinstance(target, Tensor) else target)
        if indices.dtype.kind not in "iu" or indices.shape not in ((), (inputs,)):
            raise InputError(f"a target of outputs must be one whole number, or one for each of the {inputs} inputs")
        if indices.min() < 0 or indices.max() >= width:
            raise InputError(f"the target must be an output from 0 to {width - 1}")
        each = np.broadcast_to(indices, inputs)
        return Objective(lambda number, _: (int(each[number]),), _sum)
    if not (match := NAMED.fullmatch(target)):
        raise InputError(
            f"target {target!r} is not known; choose top, top5, probability, margin, entropy, max or an output"
        )
    if target.startswith("top"):
        return Objective(top(count := int(match[1] or 1), count), _sum)
    if target == "probability":
        return Objective(top(1, 2), lambda outputs, choice: outputs.softmax(1)[:, choice[0]])
    if target == "margin":
        return Objective(top(2, 2), lambda outputs, choice: outputs[:, choice[0]] - outputs[:, choice[1]])
    if target == "entropy":
        return Objective(top(0, 2), lambda outputs, _: _entropy(outputs))
    return Objective(top(0, 1), lambda outputs, _: outputs.amax(1))


def _checked(value: Tensor, rows: int) -> Tensor:
    if not isinstance(value, Tensor) or value.numel() != rows:
        raise InputError("a target function must turn outputs of shape (inputs, outputs) into one number per input")
    return value.reshape(rows)


def surprisal(responses: ArrayLike) -> Callable[[Tensor], Tensor]:
    """Return the target ½ (r − μ)ᵀ Σ⁺ (r − μ), with the mean and covariance of `responses` (inputs, cells)."""
    rates = torch.as_tensor(responses).detach().cpu().double()
    if rates.ndim != 2 or len(rates) <= rates.shape[1] or not rates.isfinite().all():
        raise InputError("the surprisal needs finite responses of shape (inputs, cells), with more inputs than cells")
    mean, spread = rates.mean(0), rates.std(0)
    if not spread.any():
        raise InputError("the responses never vary, so they have no surprisal")
    spread[spread == 0] = 1
    # The pseudo-inverse leaves out silent cells and copies. Taken of correlations, it does so whatever their units.
    scores = (rates - mean) / spread
    precision = torch.linalg.pinv(scores.T @ scores / (len(rates) - 1), rtol=1e-8, hermitian=True)

    def value(outputs: Tensor) -> Tensor:
        if outputs.shape[1] != len(mean):
            raise InputError(f"the surprisal is of {len(mean)} cells, and the model has {outputs.shape[1]} outputs")
        z = (outputs - mean.to(outputs)) / spread.to(outputs)
        return 0.5 * torch.sum((z @ precision.to(outputs)) * z, 1)

    return value
