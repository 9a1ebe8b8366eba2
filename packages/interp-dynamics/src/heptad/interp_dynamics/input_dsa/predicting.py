"""Predicting a file with a saved system, whose channels are matched by name where both have names."""

from dataclasses import dataclass, replace

import numpy as np

from heptad.shared.files import uncompressed_name

from .maths import Array
from .readers import TABLES, read
from .readers.request import Request, listed
from .system import System, explained


@dataclass(frozen=True)
class Prediction:
    trials: list[Array]
    recorded: list[Array] | None
    free: bool
    r2: float | None
    warnings: list[str]


def predict_file(system: System, request: Request, free: bool) -> Prediction:
    suffix = uncompressed_name(request.path).suffix.lower()
    if suffix in TABLES and not request.inputs:
        request = replace(request, inputs=system.input_names or ())
    if suffix == ".nwb" and request.bin is None:
        request = replace(request, bin=system.interval)
    data = read(replace(request, needs_outputs=False))
    u = _by_name(request, "inputs", data.inputs, data.input_names, system.input_names)
    y = (
        _by_name(request, "outputs", data.outputs, data.output_names, system.output_names)
        if data.outputs[0].shape[1]
        else None
    )
    free = free or y is None
    if free and not system.B.size:
        raise request.error("a system without inputs can predict only from recorded outputs")
    if y and y[0].shape[1] != len(system.C):
        raise request.error(f"has {y[0].shape[1]} outputs, and the system has {len(system.C)}")
    predicted = system._predict(u, None if free else y, str(request.path))
    warnings = []
    if data.interval and system.interval and abs(data.interval / system.interval - 1) > 0.01:
        warnings.append(f"{request.path}: has a time step of {data.interval:g}, and the system {system.interval:g}")
    r2 = explained(np.concatenate(y), np.concatenate(predicted)) if y else None
    return Prediction(predicted, y, free, r2, warnings)


def _by_name(
    request: Request, role: str, trials: list[Array], given: tuple[str, ...] | None, wanted: tuple[str, ...] | None
) -> list[Array]:
    if not given or not wanted or given == wanted:
        return trials
    if set(wanted) <= set(given):
        return [trial[:, [given.index(name) for name in wanted]] for trial in trials]
    if getattr(request, role):
        return trials
    raise request.error(f"has the {role} {listed(given)}, and the system {listed(wanted)}; match them with --{role}")
