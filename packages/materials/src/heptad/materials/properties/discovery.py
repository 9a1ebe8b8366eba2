"""The protocol of Matbench Discovery: relax each candidate, and judge its stability against known phases."""

import math
import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ase import Atoms

from heptad.shared.errors import ComputationError, InputError
from heptad.shared.files import PathLike

from ..frames import as_atoms, names_of, read_structures
from .corrections import mp2020_correction
from .discovery_scores import Classification, Errors, classify, errors, is_stable
from .equilibrium import check_range
from .references import Entry, References, read_entries
from .relaxation import Relaxation, relax
from .screening import Failure, screen
from .truth import Truth

Progress = Callable[[float, str], None]


@dataclass(frozen=True)
class Candidate:
    """One structure. Where its relaxation failed, it has only the `error` and what is known from DFT."""

    index: int
    name: str | None
    formula: str
    true_formation_energy: float | None  # eV/atom
    true_hull_distance: float | None  # eV/atom
    error: Failure | None = None
    atoms: Atoms | None = None  # relaxed, with the calculator's own results
    energy: float | None = None  # eV for the cell, as the calculator gave it
    correction: float | None = None  # eV for the cell
    formation_energy: float | None = None  # eV/atom, with the correction
    hull_distance: float | None = None  # eV/atom, negative below the hull of the known phases
    stable: bool | None = None
    converged: bool | None = None
    steps: int | None = None
    contact: str | None = None


@dataclass(frozen=True)
class Discovery:
    """The candidates in their order, without any that Ctrl-C left undone, and scores where true values are known."""

    candidates: tuple[Candidate, ...]
    formation_errors: Errors | None
    hull_errors: Errors | None
    classification: Classification | None
    threshold: float
    interrupted: bool
    remarks: tuple[str, ...]


def read_references(
    paths: PathLike | Iterable[PathLike],
    calculator: Any = None,
    *,
    elements: Collection[str] | None = None,
    mp2020: bool = False,
    fmax: float = 0.05,
    steps: int = 500,
    device: str = "auto",
    jobs: int = 1,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> References:
    """Return the phases in files of pymatgen entries, in CSV tables of formula and energy, or in files of structures.

    Entries and tables are taken as they stand. Structures are relaxed by `calculator` as `discover` relaxes, but only
    those that are made of the given `elements`.
    """
    entries: list[Entry] = []
    for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
        if found := read_entries(path):
            entries += found
            continue
        structures = {
            index: atoms
            for index, atoms in enumerate(read_structures(path))
            if elements is None or set(atoms.symbols) <= set(elements)
        }
        if calculator is None:
            raise InputError(f"{path}: holds structures and no entries, so it needs a calculator to relax them")
        work = partial(_relaxed, mp2020=mp2020, fmax=fmax, steps=steps)
        done = screen(
            work,
            list(structures.values()),
            calculator,
            device=device,
            jobs=jobs,
            scheduler=scheduler,
            progress=progress,
        )
        if done.interrupted:
            raise KeyboardInterrupt
        # A phase that is missing or too high would make candidates look stable.
        for position, index in enumerate(structures):
            if error := done.failures.get(position):
                raise type(error)(f"{path}, structure {index}: {error}")
            relaxation, correction = done.results[position]
            if steps and not relaxation.converged:
                raise ComputationError(f"{path}, structure {index}: did not relax in {steps} steps; raise --steps")
            entries.append(Entry(_composition(relaxation.atoms), relaxation.energy + correction, correction))
    return References(entries)


def discover(
    structures: Sequence[Any],
    calculator: Any,
    references: References,
    *,
    mp2020: bool = False,
    truth: Truth | None = None,
    threshold: float = 0.0,
    fmax: float = 0.05,
    steps: int = 500,
    device: str = "auto",
    jobs: int = 1,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> Discovery:
    """Relax each structure and its cell by FIRE, and return its formation energy and its distance from the hull.

    `mp2020` adds the Materials Project's corrections, for a model that was trained on raw energies. The hull is that of
    the `references` if they hold compounds; otherwise a structure's true formation energy and hull distance locate it.
    A structure is stable up to `threshold` eV/atom above the hull.
    """
    check_discovery(threshold=threshold, fmax=fmax)
    if isinstance(structures, Atoms) or hasattr(structures, "sites"):
        structures = [structures]
    given = [as_atoms(structure) for structure in structures]
    compositions = [_composition(atoms) for atoms in given]
    references.check_covers(element for composition in compositions for element in composition)
    # These need only compositions. Found first, they cannot fail or be interrupted after hours of relaxing.
    zeros = [references.elemental_energy(composition) for composition in compositions]
    hulls: list[float | None] = [None] * len(given)
    if references.has_hull:
        for count, index in enumerate(sorted(range(len(given)), key=lambda index: sorted(compositions[index]))):
            hulls[index] = references.hull_energy(compositions[index]) - zeros[index]
            if progress:
                progress(count / len(given), "finding the hulls first")
    blanks, names = [], names_of(given)
    for index, (formation, distance, energy) in enumerate(_known(truth or Truth(), len(given))):
        if energy is not None:
            formation = energy / len(given[index]) - zeros[index]
        if (hull := hulls[index]) is None:
            hulls[index] = None if formation is None or distance is None else formation - distance
        elif distance is None and formation is not None:
            distance = formation - hull
        blanks.append(Candidate(index, names[index], given[index].get_chemical_formula(), formation, distance))

    work = partial(_relaxed, mp2020=mp2020, fmax=fmax, steps=steps)
    done = screen(work, given, calculator, device=device, jobs=jobs, scheduler=scheduler, progress=progress)
    candidates = [
        _judged(blank, *done.results[index], zeros[index], hulls[index], threshold)
        if index in done.results
        else replace(blank, error=done.failures[index])
        for index, blank in enumerate(blanks)
        if index in done.results or index in done.failures
    ]
    formations = [(x.true_formation_energy, x.formation_energy) for x in candidates]
    distances = [(x.true_hull_distance, x.hull_distance) for x in candidates if hulls[x.index] is not None]
    by_formation, by_hull = ([(a, b) for a, b in pairs if a is not None] for pairs in (formations, distances))
    return Discovery(
        candidates=tuple(candidates),
        formation_errors=errors(by_formation) if by_formation else None,
        hull_errors=errors(by_hull) if by_hull else None,
        classification=classify(by_hull, threshold) if by_hull else None,
        threshold=threshold,
        interrupted=done.interrupted,
        remarks=tuple(_remarks(candidates, references, truth or Truth(), mp2020=mp2020, steps=steps)),
    )


def check_discovery(*, threshold: float, fmax: float) -> None:
    """Refuse settings that suit no structure."""
    check_range("the threshold", threshold, -5, 5, " eV/atom")
    check_range("fmax", fmax, 1e-10, 100, " eV/Å")


def _composition(atoms: Atoms) -> dict[str, float]:
    return dict(Counter(atoms.get_chemical_symbols()))


def _known(truth: Truth, count: int) -> Iterable[tuple[float | None, ...]]:
    columns: list[list[float | None]] = []
    for values in (truth.formation_energy, truth.hull_distance, truth.energy):
        column = [None] * count if values is None else list(values)
        if len(column) != count:
            raise InputError(f"there are {len(column):,} true values for {count:,} structures")
        columns.append([float(value) if value is not None and math.isfinite(value) else None for value in column])
    return zip(*columns, strict=True)


def _relaxed(atoms: Atoms, calculator: Any, *, mp2020: bool, fmax: float, steps: int) -> tuple[Relaxation, float]:
    relaxation = relax(atoms, calculator, cell=True, fmax=fmax, steps=steps, optimiser="fire")
    return relaxation, mp2020_correction(relaxation.atoms) if mp2020 else 0.0


def _judged(
    blank: Candidate, relaxation: Relaxation, correction: float, zero: float, hull: float | None, threshold: float
) -> Candidate:
    """`zero` is the energy of the elements, and `hull` the formation energy of the hull, both per atom."""
    formation = (relaxation.energy + correction) / len(relaxation.atoms) - zero
    return replace(
        blank,
        atoms=relaxation.atoms,
        energy=relaxation.energy,
        correction=correction,
        formation_energy=formation,
        hull_distance=None if hull is None else formation - hull,
        stable=None if hull is None else is_stable(formation - hull, threshold),
        converged=relaxation.converged,
        steps=relaxation.steps,
        contact=relaxation.contact,
    )


def _remarks(
    candidates: Sequence[Candidate], references: References, truth: Truth, *, mp2020: bool, steps: int
) -> Iterable[str]:
    done = [candidate for candidate in candidates if candidate.error is None]
    if steps and (count := sum(not candidate.converged for candidate in done)):
        yield f"{count:,} did not relax in {steps} steps. As in the protocol, their last energies are used."
    if count := sum(candidate.contact is not None for candidate in done):
        yield f"{count:,} ended with atoms closer than any in the model's training, so their energies may be far off."
    if any(candidate.true_hull_distance is not None and candidate.hull_distance is None for candidate in done):
        yield "A true hull distance is scored only beside a true formation energy, or with compounds as references."
    if 0 < (count := sum(x.true_formation_energy is x.true_hull_distance is None for x in done)) < len(done):
        yield f"{count:,} of {len(done):,} have no true value, and are not scored."
    corrected = any(re.search("(?<!un)corrected", key, re.IGNORECASE) for key in truth.keys)
    if (references.corrected or corrected) and not mp2020:
        which = "references" if references.corrected else "true values"
        yield f"The {which} carry corrections. Unless the model's energies include them, pass --mp2020."
    if references.has_hull and not references.corrected and any(candidate.correction for candidate in done):
        yield "The candidates are corrected, but no reference lists a correction. Their energies must include them."
