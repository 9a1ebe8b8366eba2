"""Systems, comparisons and predictions as JSON and as files."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from heptad.shared.errors import InputError
from heptad.shared.files import atomic_write, check_outputs, read_text, uncompressed_name
from heptad.shared.tables import write_table

from .comparing import SCORES, Comparison
from .maths import Array
from .system import System

KIND, SUMMARY, SYSTEMS = "InputDSA comparison", "comparison.json", "systems.npz"


def describe_system(system: System) -> dict[str, Any]:
    stable = abs(system.eigenvalues[0]) < 1
    return {
        "name": system.name,
        "method": system.method,
        "window": system.window,
        "rank": system.rank,
        "r2": system.r2,
        "eigenvalues": [[float(value.real), float(value.imag)] for value in system.eigenvalues],
        "input_norm": float(np.linalg.norm(system.B)),
        "gramian_norm": float(np.linalg.norm(system.gramian())) if stable else None,
        "inputs": system.input_names,
        "interval": system.interval,
        "warnings": system.warnings,
    }


def describe_comparison(result: Comparison) -> dict[str, Any]:
    return {
        "names": result.names,
        **dict.fromkeys(SCORES),
        **{name: matrix.tolist() for name, matrix in result.matrices.items()},
        "noise_floor": result.noise_floor,
        "groups": result.groups,
        "tests": {name: asdict(test) for name, test in result.tests.items()},
        "method": result.systems[0].method,
        "window": result.window,
        "rank": result.rank,
        "angular": result.angular,
        "inputs_aligned": result.inputs_aligned,
        "systems": [describe_system(system) for system in result.systems],
        "warnings": result.warnings,
    }


def comparison_files(folder: Path) -> list[Path]:
    """Return the files that a comparison takes, after making sure that they would replace only an earlier one."""
    files = [folder / name for name in (SUMMARY, SYSTEMS, *(f"{score}.csv" for score in SCORES))]
    check_outputs(files)
    if (taken := [file for file in files if file.exists()]) and not _is_comparison(files[0]):
        raise InputError(f"{taken[0]}: exists, and is no part of an earlier comparison; give another folder")
    return files


def _is_comparison(summary: Path) -> bool:
    try:
        return bool(json.loads(read_text(summary, limit=1 << 30))["kind"] == KIND)
    except (ValueError, LookupError, TypeError):
        return False


def save_comparison(result: Comparison, folder: Path) -> None:
    summary, systems, *tables = comparison_files(folder)
    with atomic_write(summary) as stream:
        stream.write(json.dumps({"format": 1, "kind": KIND, **describe_comparison(result)}, allow_nan=False).encode())
    arrays: dict[str, Any] = {f"{x}_{k}": getattr(s, x) for k, s in enumerate(result.systems) for x in "ABC"}
    with atomic_write(systems) as stream:
        np.savez(stream, **arrays)
    for score, path in zip(SCORES, tables, strict=True):
        if (matrix := result.matrices.get(score)) is None:
            path.unlink(missing_ok=True)
        else:
            rows = ([name, *row] for name, row in zip(result.names, matrix.tolist(), strict=True))
            write_table(path, ["recording", *result.names], rows)


def check_prediction_name(path: Path) -> None:
    if uncompressed_name(path).suffix.lower() != ".csv" and path.suffix.lower() != ".npz":
        raise InputError(f"{path}: predictions are written as .npz or .csv")


def save_prediction(trials: list[Array], system: System, path: Path) -> None:
    """Write trials in a form that `read_recording` reads."""
    if path.suffix.lower() != ".npz":
        names = system.output_names or [f"y{k + 1}" for k in range(len(system.C))]
        rows = ([k + 1, t, *row] for k, trial in enumerate(trials) for t, row in enumerate(trial.tolist()))
        write_table(path, ["trial", "step", *names], rows)
        return
    arrays: dict[str, Any] = {f"outputs_{k}": trial for k, trial in enumerate(trials)}
    if len({len(trial) for trial in trials}) == 1:
        arrays = {"outputs": trials[0] if len(trials) == 1 else np.array(trials)}
    with atomic_write(path) as stream:
        np.savez(stream, **arrays)
