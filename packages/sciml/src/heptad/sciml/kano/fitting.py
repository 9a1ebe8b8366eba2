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
from .noise import noise_power, without_noisy_wavenumbers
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
    rate_error,
    rates,
    unevenness,
)
from .sparse import MOST_TERMS, holds, independence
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
    split = split_pairs(x, inputs, outputs, periodic, validation)
    return _learn(split, preset, training, max(precision(inputs, outputs), unevenness(x)), progress)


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
    split = split_trajectories(x, t, u, periodic, validation)
    operator = _learn(split, preset, training, max(precision(u), unevenness(x)), progress)
    times, values = check_times(t), numbers(u, "u")
    doubt = rate_error(times, values.reshape(-1, len(times), *split[0].grid.shape))
    if doubt > max(CLEAN, 10 * operator.validation_error):
        remark = f"the times are far apart: u_t is uncertain by about {doubt:.1g}, which the errors do not include"
        return replace(operator, notes=(*operator.notes, remark))
    return operator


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
        # Derivatives of noise would bias the terms. In u_t it does no harm, and is left as it is.
        for axis, dim in zip(grid.axes, grid.dims, strict=True):
            if not axis.joint:
                period = states.take(np.arange(axis.count), dim)
                if (noise := noise_power(period, dim)) > (1e-9 * np.abs(period).max()) ** 2:
                    states = without_noisy_wavenumbers(period, dim, noise).take(np.arange(axis.size), dim, mode="wrap")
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

    def learn(pairs: Pairs, check: Pairs) -> Layer:
        scaled = pairs.scaled(*scales)
        return fit_published(scaled) if preset == "paper" else grow(scaled, check.scaled(*scales), progress)

    layer = learn(training, validation)
    weighed = training, validation
    some = training.thinned(4 * CHUNK)
    fitted = _outputs(layer, scales, some)
    if some.error(fitted) > CLEAN and _white(some, fitted) and (floor := some.noise_floor(fitted)):
        # Noise of one size for all swamps the small outputs, which relative errors would weigh the most.
        weighed = training.floored(floor), validation.floored(floor)
        layer = learn(*weighed)
    error = validation.error(_outputs(layer, scales, validation))
    if not np.isfinite(error):
        raise ComputationError("the fit diverged: the splines overflow on the validation samples")
    covered = reach(training.grid, training.thinned(64 * CHUNK).inputs)
    operator = Operator(error, error, covered, end_notes(training.grid), training.grid, scales, layer, None)

    progress(0.9, "looking for a formula")
    found = extract(layer, scales[0], weighed[0], rounding)
    accepted, closed = _holds(found, layer, scales, weighed[1], rounding), predict(found.formula, validation)
    noisy = min(error, validation.error(closed)) > CLEAN and not (accepted and _white(weighed[1], closed))
    # The weak form also looks away from open ends, where derivatives are the least exact.
    if noisy or (not accepted and any(axis.joint for axis in training.grid.axes)):
        longest = len(found.formula.products) if accepted else MOST_TERMS
        for width in BLURS[:1] if accepted else BLURS:
            if weak := _weak(layer, (training, validation), width, longest, rounding):
                found, accepted, closed = weak, True, predict(weak.formula, validation)
                break
    if accepted:
        notes = (*operator.notes, *found.doubts)
        return replace(operator, validation_error=validation.error(closed), notes=notes, _formula=found.formula)
    remark = f"no short formula fits (the best had an error of {validation.error(closed):.2g}), so the splines are kept"
    return replace(operator, notes=(*operator.notes, remark))


def _weak(layer: Layer, split: Split, width: float, longest: int, rounding: float) -> Extraction | None:
    """A formula from smoothed misfits, which look past the noise and aliasing that derivatives amplify."""
    scales, blur = split[0].scales, tuple(width * k for k in split[0].main_wavenumbers)
    smooth, check = (pairs.weak(blur) for pairs in split)
    some = smooth.thinned(4 * CHUNK)
    floor = some.noise_floor(_outputs(layer, scales, some))
    smooth, weighed = smooth.floored(floor), check.floored(floor)
    found = extract(layer, scales[0], smooth, rounding)
    if len(found.formula.products) > longest or not is_short(found.formula.products):
        return None
    if not _holds(found, train(layer, smooth.scaled(*scales).thinned(2 * CHUNK), 8), scales, weighed, rounding):
        return None
    error = weighed.error(predict(found.formula, check))
    return replace(
        found, doubts=(*found.doubts, f"the formula was fitted to smoothed data, on which its error is {error:.2g}")
    )


def _holds(found: Extraction, layer: Layer, scales: tuple[float, float], pairs: Pairs, rounding: float) -> bool:
    closed = predict(found.formula, pairs)
    ours, theirs = (pairs.observe(values - pairs.outputs) for values in (closed, _outputs(layer, scales, pairs)))
    if rounding > 1e-9:
        # Derivatives amplify the rounding of the inputs, which is some 30 times below `rounding`.
        jitter = np.sin(np.arange(pairs.inputs.size) ** 2.0).reshape(pairs.inputs.shape)
        moved = predict(found.formula, replace(pairs, inputs=pairs.inputs * (1 + rounding / 20 * jitter))) - closed
        rounding = max(rounding, 0.3 * float(np.sqrt(np.mean(np.abs(pairs.observe(moved)) ** 2))))
    return is_short(found.formula.products) and pairs.error(closed) < 0.9 and holds(ours, theirs, rounding)


def _white(pairs: Pairs, predictions: Array) -> bool:
    return independence(pairs.observe(predictions - pairs.outputs)) > 0.5


def _outputs(layer: Layer, scales: tuple[float, float], pairs: Pairs) -> Array:
    return np.concatenate([scales[1] * layer(chunk.batch) for chunk in pairs.scaled(*scales).chunks()])
