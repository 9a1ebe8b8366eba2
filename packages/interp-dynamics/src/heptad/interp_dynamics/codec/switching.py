"""Switching channels off, and what that does to a classifier's accuracy."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn

from heptad.shared.errors import ComputationError, InputError

from . import layers
from .measuring import Progress

BATCH = 40


def top_channels(weights: ArrayLike, percent: float) -> NDArray[np.int64]:
    """Return the `percent` of channels with the largest weights, largest first, and at least one."""
    check_percents([percent])
    values = np.asarray(weights, float)
    return np.argsort(-values, kind="stable")[: max(1, round(len(values) * percent / 100))]


def check_percents(percents: Sequence[float]) -> None:
    """Refuse shares of a layer that are none."""
    if not len(percents) or not all(0 < percent <= 100 for percent in percents):
        raise InputError(f"a share of the channels must be above 0 and at most 100 percent, not {list(percents)}")


def channel_mask(layer: str, output: Tensor, axis: int, channels: ArrayLike) -> Tensor:
    """Return a mask that broadcasts over `output`, and is true in these channels."""
    indices, width = np.asarray(channels).reshape(-1), output.shape[axis]
    if len(indices) and (indices.dtype.kind not in "iu" or indices.min() < 0 or indices.max() >= width):
        raise InputError(f"the channels of layer {layer!r} are whole numbers from 0 to {width - 1}")
    mask = torch.as_tensor(np.isin(np.arange(width), indices), device=output.device)
    return mask.view([width if i == axis else 1 for i in range(output.ndim)])


@contextmanager
def switched_off(
    model: nn.Module, layer: str, channels: ArrayLike, *, preserve: bool = False, channel_axis: int | None = None
) -> Iterator[None]:
    """Within the block, these channels of the layer are zero; with `preserve`, all the others are."""

    def edit(name: str, output: Tensor) -> Tensor:
        mask = channel_mask(name, output, layers.channel_axis(model, name, output.shape, channel_axis), channels)
        return output.masked_fill(~mask if preserve else mask, 0)

    with layers.tapped(model, [layer], edit):
        yield


@dataclass(frozen=True)
class Effect:
    """What one choice of channels for the class `output` does: inputs classified rightly after it, and intact.

    `own` is (right after, right intact, inputs) for that class, and `others` the same for inputs of other classes.
    """

    chosen_by: str
    percent: float
    output: int
    own: tuple[int, int, int]
    others: tuple[int, int, int]


@dataclass(frozen=True)
class Control:
    """The effects of ablating channels, or of preserving them alone."""

    layer: str
    preserve: bool
    effects: list[Effect]

    def summary(self) -> list[dict[str, Any]]:
        """Return a row for each way of choosing and each percent, pooled over the classes.

        `class` and `others` are accuracies relative to the intact model's, and None where that is zero.
        """
        sums: dict[tuple[str, float], NDArray[np.int64]] = {}
        for effect in self.effects:
            key = (effect.chosen_by, effect.percent)
            sums[key] = sums.get(key, 0) + np.array([effect.own, effect.others])
        rows = []
        for (chosen_by, percent), counts in sums.items():
            row: dict[str, Any] = {"chosen_by": chosen_by, "percent": percent}
            for name, (after, intact, inputs) in zip(("class", "others"), counts.tolist(), strict=True):
                row[name] = after / intact if intact else None
                row[f"{name}_intact"] = intact / inputs if inputs else None
            rows.append(row)
        return rows


def control(
    model: nn.Module,
    inputs: Any,
    labels: Sequence[int],
    layer: str,
    weights: Mapping[str, Mapping[int, ArrayLike]],
    *,
    percents: Sequence[float] = (10,),
    preserve: bool = False,
    others: int = 9,
    channel_axis: int | None = None,
    seed: int = 0,
    on_progress: Progress | None = None,
) -> Control:
    """Switch off each class's top channels in turn, and count the inputs that are still classified rightly.

    `labels` are the inputs' right outputs. `weights[way of choosing][output]` ranks the layer's channels for a class.
    Each input meets the channels of its own class and of at most `others` other classes, drawn at random.
    """
    check_percents(percents)
    if len(labels) != len(inputs) or not len(inputs):
        raise InputError(f"there are {len(labels)} labels for {len(inputs)} inputs")
    if others < 0:
        raise InputError(f"the number of other classes cannot be {others}")
    cases = [(name, q, int(c)) for name, q in product(weights, dict.fromkeys(percents)) for c in weights[name]]
    rankings = [np.asarray(weights[name][output]) for name, _, output in cases]
    if len({ranking.shape for ranking in rankings}) != 1 or rankings[0].ndim != 1:
        raise InputError("each class needs one weight for each of the layer's channels")
    kept = np.full((len(cases) + 1, len(rankings[0])), not preserve)
    for row, (_, percent, _) in enumerate(cases):
        kept[row, top_channels(rankings[row], percent)] = preserve
    kept[-1] = True
    owners = np.array([output for _, _, output in cases])
    classes, random = np.unique(owners), np.random.default_rng(seed)
    counts = np.zeros((len(cases), 2, 3), int)
    with layers.frozen(model), torch.no_grad():
        masked = _Masked(model, layer, channel_axis)
        for number, label in enumerate(map(int, labels)):
            met = [label, *random.permutation(classes[classes != label])[:others]]
            rows = np.flatnonzero(np.isin(owners, met))
            x = layers.as_input(model, inputs[number], f"input {number}")
            right = masked.predict(x, torch.as_tensor(kept[[*rows, -1]], device=x.device)) == label
            counts[rows, (owners[rows] != label).astype(int)] += np.stack(
                np.broadcast_arrays(right[:-1], right[-1], 1), 1
            )
            if on_progress:
                on_progress((number + 1) / len(inputs), f"{number + 1:,} of {len(inputs):,}")
    pairs = zip(cases, counts.tolist(), strict=True)
    return Control(layer, preserve, [Effect(*case, tuple(own), tuple(rest)) for case, (own, rest) in pairs])


class _Masked:
    """Runs one input under many masks.

    Where the model allows, the part before the layer runs once, and the layer's output fans out into a batch.
    """

    def __init__(self, model: nn.Module, layer: str, axis: int | None) -> None:
        self.model, self.layer = model, layer
        self.axis = cache(lambda shape: layers.channel_axis(model, layer, shape, axis))
        self.fans_out: bool | None = None

    def predict(self, x: Tensor, kept: Tensor) -> NDArray[np.int64]:
        if self.fans_out is None:
            trial = torch.stack([kept[-1], kept[0], ~kept[0]])
            plain = self._run(x, trial, len(trial))
            try:
                self.fans_out = torch.allclose(self._run(x, trial, 1), plain, atol=1e-3 * float(plain.abs().max()))
            except (RuntimeError, InputError):
                self.fans_out = False
        parts = kept.chunk(math.ceil(len(kept) / BATCH))
        outputs = torch.cat([self._run(x, part, 1 if self.fans_out else len(part)) for part in parts])
        if not outputs.isfinite().all():
            raise ComputationError(f"the model's outputs are not finite with channels of {self.layer!r} switched off")
        return outputs.argmax(1).cpu().numpy()

    def _run(self, x: Tensor, kept: Tensor, copies: int) -> Tensor:
        def edit(name: str, output: Tensor) -> Tensor:
            axis = self.axis(output.shape)
            if output.shape[axis] != kept.shape[1]:
                raise InputError(f"layer {name!r} has {output.shape[axis]} channels, not {kept.shape[1]}")
            return output * kept.view([len(kept), *(-1 if i == axis else 1 for i in range(1, output.ndim))])

        with layers.tapped(self.model, [self.layer], edit):
            return layers.outputs_of(self.model, torch.stack([x] * copies), len(kept))
