"""Applying a saved model to the functions in a file."""

from dataclasses import replace

import numpy as np

from heptad.shared import InputError

from .grid import Array, Axis, even_axis
from .hamiltonian import Hamiltonian
from .model import Operator, beyond
from .pairs import norms, numbers, sizes
from .reading import Source, read_inputs


def apply_to_file(
    model: Operator | Hamiltonian, source: Source, time: float | None, splines: bool, device: str
) -> tuple[dict[str, Array], float | None]:
    """The arrays to write, with `outputs` laid out as the inputs are, and the error if the file has true outputs."""
    dims = len(model._grid.axes) if isinstance(model, Operator) else 1
    x, inputs, order = read_inputs(source, dims)
    if isinstance(model, Operator):
        if time is not None:
            raise InputError("--time is for a Hamiltonian, and this model is an operator")
        outputs = model(inputs, x, splines=splines, device=device)
        source.notes += beyond(model, inputs, x)
        shape = model._grid.shape
    elif time is None:
        raise InputError("the model is a Hamiltonian, so say with --time how long it acts for")
    else:
        own = model._axis
        expected = own.resized(inputs.shape[-1])
        # The states may repeat their end point where the model's did not, or the other way round.
        other = replace(own, repeated=not own.repeated, size=own.size + (-1 if own.repeated else 1))
        if x and _spans(x[0], other.resized(inputs.shape[-1])):
            model = replace(model, _axis=other)
        elif x and not _spans(x[0], expected):
            raise InputError(
                f"x runs from {x[0][0]:.6g} to {x[0][-1]:.6g}, but the Hamiltonian asks for these states "
                f"from {expected.points[0]:.6g} to {expected.points[-1]:.6g}"
            )
        outputs, shape = model.evolve(inputs, time, splines=splines), (model._axis.size,)
    if x is None and inputs.shape[-dims:] != shape:
        source.notes.append(f"with no x, the last axes {inputs.shape[-dims:]} were taken to span the model's interval")
    padded = outputs.reshape(*outputs.shape, *[1] * (len(order) - outputs.ndim))
    arrays = {"outputs": padded.transpose(np.argsort(order)), **dict(zip("xy", x or (), strict=False))}
    if not source.parts("outputs") or (
        "outputs" not in source.keys and source["outputs"].shape != arrays["outputs"].shape
    ):
        return arrays, None
    truth = numbers(source["outputs"], source.parts("outputs")[0])
    if truth.shape != arrays["outputs"].shape:
        raise InputError(f"the true outputs have shape {truth.shape}, and the inputs {arrays['outputs'].shape}")
    ours, theirs = (array.reshape(-1, np.prod(inputs.shape[-dims:])) for array in (outputs, truth.transpose(order)))
    return arrays, float(np.mean(norms(ours - theirs) / sizes(theirs))) if theirs.any() else None


def _spans(x: Array, axis: Axis) -> bool:
    return bool(np.abs(even_axis(x, "x").points - axis.points).max() <= 0.01 * abs(axis.step))
