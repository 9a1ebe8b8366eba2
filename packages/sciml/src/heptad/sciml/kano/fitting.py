"""Learning an operator from pairs of functions, or from trajectories."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from heptad.shared import ComputationError, InputError

from .grid import Array
from .growth import fit_published, grow, train
from .layer import Layer
from .model import Operator, Training, end_notes, reach
from .pairs import (
    CHUNK,
    Coordinates,
    Pairs,
    axes_of,
    check_shape,
    check_times,
    grids_for,
    held_out,
    numbers,
    precision,
    rates,
)
from .sparse import holds, independence
from .splines import INTERVALS
from .symbolic import Extraction, extract, is_short, predict, unexplained

Preset = Literal["small", "paper"]
Progress = Callable[[float, str], None]
# Training and validation pairs.
Split = tuple[Pairs, Pairs]
# Below this error the data need no smoothing.
CLEAN = 1e-4
# Widths of the weak form, as multiples of the wavenumber that holds most of the inputs' energy.
BLURS = (2.0, 0.8)


def fit(
    x: Coordinates,
    inputs: ArrayLike,
    outputs: ArrayLike,
    *,
    preset: Preset = "small",
    periodic: bool | None = None,
    validation: float = 1 / 6,
    training: Training | None = None,
    progress: Progress | None = None,
) -> Operator:
    """Learn the operator that takes `inputs` to `outputs`, both (samples, N), as one layer and as a formula.

    In two dimensions `x` is the pair (x, y) and the arrays are (samples, Nx, Ny). The last `validation` share of
    the samples is never fitted. `periodic` is found from the data unless given. The fit draws no random numbers.
    With `training`, stacked layers are trained by gradients instead, and there is no formula.
    """
    return _learn(
        split_pairs(x, inputs, outputs, periodic, validation), preset, training, precision(inputs, outputs), progress
    )


def fit_trajectories(
    x: Coordinates,
    t: ArrayLike,
    u: ArrayLike,
    *,
    preset: Preset = "small",
    periodic: bool | None = None,
    validation: float = 1 / 6,
    training: Training | None = None,
    progress: Progress | None = None,
) -> Operator:
    """Learn u_t as an operator on u, which the formula calls f. `u` is (times, N) or (trajectories, times, N).

    The last `validation` share of the times is never fitted. The other arguments are those of `fit`.
    """
    return _learn(split_trajectories(x, t, u, periodic, validation), preset, training, precision(u), progress)


def split_pairs(x: Coordinates, inputs: ArrayLike, outputs: ArrayLike, periodic: bool | None, share: float) -> Split:
    axes, f, g = axes_of(x), numbers(inputs, "inputs"), numbers(outputs, "outputs")
    if f.shape != g.shape:
        raise InputError(f"inputs has shape {f.shape} and outputs has shape {g.shape}; the shapes must be the same")
    check_shape(f, "inputs", axes, ["samples"])
    cut = len(f) - held_out(len(f), share, "samples")
    for name, array in (("inputs", f), ("outputs", g)):
        if not array[:cut].any():
            raise InputError(f"the {name} to fit are all zero, so there is nothing to learn")
    kind = np.result_type(f, g)
    f, g = f.astype(kind, copy=False), g.astype(kind, copy=False)
    everything = [Pairs.weighted(grid, f, g) for grid in grids_for(axes, f, periodic)]
    return _likeliest([(pairs[:cut], pairs[cut:]) for pairs in everything])


def split_trajectories(x: Coordinates, t: ArrayLike, u: ArrayLike, periodic: bool | None, share: float) -> Split:
    axes, times, values = axes_of(x), check_times(t), numbers(u, "u")
    several = values.ndim > len(axes) + 1
    check_shape(values, "u", axes, ["trajectories", "times"] if several else ["times"])
    values = values if several else values[None]
    if values.shape[1] != len(times):
        raise InputError(f"u has shape {np.shape(u)}, which holds {values.shape[1]} times, but t has {len(times)}")
    splits = []
    for grid in grids_for(axes, values, periodic):
        states, changes = (np.swapaxes(array, 0, 1) for array in rates(times, values))
        cut = (len(states) - held_out(len(states), share, "times")) * len(values)
        states, changes = states.reshape(-1, *grid.shape), changes.reshape(-1, *grid.shape)
        if not changes[:cut].any():
            raise InputError("u does not change with time, so there is nothing to learn")
        pairs = Pairs.weighted(grid, states, changes)
        splits.append((pairs[:cut], pairs[cut:]))
    return _likeliest(splits)


def _learn(
    split: Split, preset: Preset, training: Training | None, rounding: float, progress: Progress | None
) -> Operator:
    if preset not in INTERVALS:
        raise InputError(f"the preset is {preset!r}; give 'small' or 'paper'")
    progress = progress or (lambda done, remark: None)
    if training:
        from .training import train_stack

        return train_stack(*split, preset, training, progress)
    with threadpool_limits(1):
        return _fit(*split, preset, rounding, progress)


def _likeliest(splits: list[Split]) -> Split:
    """Where the inputs do not join up smoothly, the outputs tell whether they were computed as if they did."""
    if len(splits) == 1:
        return splits[0]
    closed, opened = (unexplained(training) for training, _ in splits)
    return splits[1] if opened < closed else splits[0]


def _fit(training: Pairs, validation: Pairs, preset: Preset, rounding: float, progress: Progress) -> Operator:
    scales = training.scales
    if preset == "paper":
        layer = fit_published(training.scaled(*scales))
    else:
        layer = grow(training.scaled(*scales), validation.scaled(*scales), progress)
    progress(0.9, "looking for a formula")
    covered = reach(training.grid, training.thinned(64 * CHUNK).inputs)
    error = validation.error(_outputs(layer, scales, validation))
    if not np.isfinite(error):
        raise ComputationError("the fit diverged: the splines overflow on the validation samples")
    operator = Operator(error, error, covered, end_notes(training.grid), training.grid, scales, layer, None)

    def judged(found: Extraction, judge: Layer, pairs: Pairs) -> bool:
        outputs = predict(found.formula, pairs), _outputs(judge, scales, pairs)
        ours, theirs = (pairs.observe(values - pairs.outputs) for values in outputs)
        return is_short(found.formula.products) and pairs.error(outputs[0]) < 0.9 and holds(ours, theirs, rounding)

    found = extract(layer, scales[0], training, rounding)
    accepted, closed = judged(found, layer, validation), predict(found.formula, validation)
    white = independence(validation.observe(closed - validation.outputs)) > 0.5
    if min(error, validation.error(closed)) > CLEAN and not (accepted and white):
        # Derivatives amplify noise and aliasing in the inputs. The weak form looks past both.
        for width in BLURS:
            blur = tuple(width * k for k in training.main_wavenumbers)
            smooth, check = training.weak(blur), validation.weak(blur)
            second = extract(layer, scales[0], smooth, rounding)
            values = predict(second.formula, check)
            products = second.formula.products
            shorter = is_short(products) and (not accepted or len(products) <= len(found.formula.products))
            if shorter and judged(second, train(layer, smooth.scaled(*scales).thinned(2 * CHUNK), 8), check):
                remark = f"the formula was fitted to smoothed data, on which its error is {check.error(values):.2g}"
                found, accepted, closed = replace(second, doubts=(*second.doubts, remark)), True, values
            if accepted:
                break
    if accepted:
        notes = (*operator.notes, *found.doubts)
        return replace(operator, validation_error=validation.error(closed), notes=notes, _formula=found.formula)
    remark = f"no short formula fits (the best had an error of {validation.error(closed):.2g}), so the splines are kept"
    return replace(operator, notes=(*operator.notes, remark))


def _outputs(layer: Layer, scales: tuple[float, float], pairs: Pairs) -> Array:
    return np.concatenate([scales[1] * layer(chunk.batch) for chunk in pairs.scaled(*scales).chunks()])
