"""Predictions for many structures, and their errors."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from ase.units import GPa
from numpy.typing import NDArray

from heptad.shared.errors import InputError
from heptad.shared.files import PathLike

from ..frames import Labels, as_atoms, labels_of, without_labels
from .contacts import Contact, closest_contact, limits_of
from .model import Model, check_elements, compute, graph_of, in_batches
from .sources import Source, frames_from
from .storage import ready

UNITS = {"energy": "eV/atom", "forces": "eV/Å", "stress": "GPa", "magmoms": "μ_B"}
Progress = Callable[[float, str], None]


def results_of(
    model: Model, structures: Sequence[Atoms], on_progress: Progress | None = None
) -> Iterator[tuple[dict[str, Any], Contact | None]]:
    """Give each structure's results and its closest contact, computed in batches."""
    # The last structure's elements must not be refused after all others were computed.
    for number, atoms in enumerate(structures):
        check_elements(model, atoms, number)
    limits, done = limits_of(model.closest), 0
    for batch in in_batches((graph_of(model, atoms, n) for n, atoms in enumerate(structures)), model.network):
        yield from zip(compute(model, batch), (closest_contact(limits, graph) for graph in batch), strict=True)
        done += len(batch)
        if on_progress:
            on_progress(done / len(structures), f"{done:,} structures")


def predict(
    model: Model | PathLike,
    structures: Source,
    *,
    device: str = "auto",
    dtype: str = "float32",
    on_progress: Progress | None = None,
) -> list[Atoms]:
    """Return copies of Atoms or pymatgen structures that answer `get_potential_energy`, `get_forces` and so on.

    Their earlier labels are left out. `info["too_close"]` describes atoms that are closer than any in training.
    """
    model = ready(model, device, dtype)
    copies = [without_labels(as_atoms(structure)) for structure in frames_from(structures, None)]
    for atoms, (results, contact) in zip(copies, results_of(model, copies, on_progress), strict=True):
        results.pop("free_energy")
        atoms.calc = SinglePointCalculator(atoms, **results)
        atoms.info.pop("too_close", None)
        if contact:
            atoms.info["too_close"] = str(contact).replace("Å", "Angstrom").replace("–", "-")
    return copies


@dataclass(frozen=True)
class Evaluation:
    """Errors under "energy" (eV/atom), "forces" (eV/Å, by component), "stress" (GPa, by component) and "magmoms".

    `pairs` holds the labels and the predictions behind each, [2, values], and `frames_of` the frame of each value.
    `energy_offset` is the median of the signed error per atom. `too_close` counts the frames with a closer pair than
    any in training.
    """

    frames: int
    mae: dict[str, float]
    rmse: dict[str, float]
    energy_offset: float | None
    too_close: int
    pairs: dict[str, NDArray[np.float64]] = field(repr=False)
    frames_of: dict[str, NDArray[np.int64]] = field(repr=False)


def evaluate(
    model: Model | PathLike,
    frames: Source,
    *,
    labels: Labels | None = None,
    device: str = "auto",
    dtype: str = "float32",
    on_progress: Progress | None = None,
) -> Evaluation:
    """Compare a model with the labels of frames, or of files of them."""
    model, found = ready(model, device, dtype), frames_from(frames, labels or Labels())
    return compare(found, [labels_of(atoms) for atoms in found], results_of(model, found, on_progress))


def compare(
    frames: Sequence[Atoms], truth: Sequence[Mapping[str, Any]], results: Iterable[tuple[dict[str, Any], Any]]
) -> Evaluation:
    """Score results against labels."""
    if not any(truth):
        raise InputError("no frame has an energy, forces, a stress or moments to compare with; see `inspect`")
    parts: dict[str, list[NDArray[np.float64]]] = {name: [] for name in UNITS}
    too_close = 0
    for number, (atoms, known, (found, contact)) in enumerate(zip(frames, truth, results, strict=True)):
        too_close += contact is not None
        for name in known.keys() & found.keys():
            label = np.abs(known[name]) if name == "magmoms" else np.ravel(known[name])
            factor = {"energy": 1 / len(atoms), "stress": 1 / GPa}.get(name, 1)
            parts[name].append(np.stack([label * factor, np.ravel(found[name]) * factor, np.full(len(label), number)]))
    rows = {name: np.concatenate(own, axis=1) for name, own in parts.items() if own}
    if not rows:
        raise InputError("the frames have only magnetic moments, which the model has not learnt")
    errors = {name: own[1] - own[0] for name, own in rows.items()}
    return Evaluation(
        frames=len(frames),
        mae={name: float(np.abs(error).mean()) for name, error in errors.items()},
        rmse={name: float(np.sqrt(np.square(error).mean())) for name, error in errors.items()},
        energy_offset=float(np.median(errors["energy"])) if "energy" in errors else None,
        too_close=too_close,
        pairs={name: own[:2] for name, own in rows.items()},
        frames_of={name: own[2].astype(np.int64) for name, own in rows.items()},
    )
