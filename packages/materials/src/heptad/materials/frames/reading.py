"""Structures and labelled frames from files and folders."""

import os
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from ase import Atoms
from ase.calculators.calculator import all_properties
from ase.calculators.singlepoint import SinglePointCalculator

from heptad.shared.errors import InputError
from heptad.shared.files import PathLike, read_bytes, read_text

from .conventions import QUANTITIES, Labels, is_foreign, respell
from .foreign import is_binary, read_with_ase
from .formats import HEAD, checked_format, detect_format, input_files, named_format
from .labels import AUTOMATIC, with_labels
from .records import split_json
from .structures import FILE, FRAME, validate
from .xyz import split_xyz

# Of one file, unpacked. The whole of MPtrj's JSON is 12 GB.
MOST_BYTES = 16 << 30

Index = str | int | slice
Maker = Callable[[], Atoms]


def read_structures(path: PathLike, *, index: Index = ":", format: str | None = None) -> list[Atoms]:
    """Return the structures of a file, or of the files in and below a folder, with their info, arrays and constraints.

    `index` selects from each file as in Python: "0", "-1", "::10". `format` is "json" or one of ASE's names.
    """
    selection = _selection(index)
    format = None if format is None else checked_format(format)
    folder = Path(path).is_dir()
    structures, most = [], 0
    for file in input_files(path, format=format):
        try:
            with warnings.catch_warnings():
                # ASE remarks on much that changes nothing here, such as the setting of a space group.
                warnings.simplefilter("ignore")
                count, selected = _read_file(file, selection, format, optional=folder)
        except MemoryError:
            raise InputError(f"{file}: does not fit in memory; split it, and give some of the parts") from None
        structures += selected
        most = max(most, count)
    if not most:
        raise InputError(f"{path}: holds no structures" + " in a known format; name one with --format" * folder)
    if not structures:
        raise InputError(f"{path}: --index {index} selects nothing, since the frames are numbered 0 to {most - 1}")
    return structures


def read_frames(
    paths: PathLike | Iterable[PathLike], labels: Labels = AUTOMATIC, *, index: Index = ":", format: str | None = None
) -> list[Atoms]:
    """Return frames whose SinglePointCalculator holds the labels that were found, in ASE's units and sign."""
    paths = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not paths:
        raise InputError("no file of frames was given")
    return with_labels([atoms for path in paths for atoms in read_structures(path, index=index, format=format)], labels)


def _selection(index: Index) -> slice:
    if not isinstance(index, slice):
        text = str(index).replace(" ", "")
        if not re.fullmatch(r"-?\d{1,18}|(-?\d{1,18})?(:(-?\d{1,18})?){1,2}", text):
            raise InputError(f"--index cannot be {index!r}; give a frame's number or a slice, as in 0, -1, :100, ::10")
        parts = [int(part) if part else None for part in text.split(":")]
        index = slice(*parts) if len(parts) > 1 else slice(int(text), int(text) + 1 or None)
    if index.step == 0:
        raise InputError("the step of --index cannot be 0")
    return index


def _read_file(path: Path, selection: slice, format: str | None, *, optional: bool) -> tuple[int, list[Atoms]]:
    """Return how many frames were seen, and the selected ones. In a folder, JSON may be about something else."""
    format = format or named_format(path) or detect_format(path, read_bytes(path, limit=MOST_BYTES)[:HEAD])
    # A selection from the start is met without the rest of the file, which may be an unfinished run's.
    forward = all(end is None or end >= 0 for end in (selection.start, selection.stop, selection.step))
    enough = selection.stop if forward else None
    makers: list[Maker] = []
    frames = _split(path, format)
    try:
        for maker in frames:
            makers.append(maker)
            if enough and len(makers) >= max(enough, (selection.start or 0) + 1):
                break
    except MemoryError:
        raise
    except Exception as error:  # ASE's readers fail in every way on a file that is not what they expect
        cause = f"cannot be read as {format} ({type(error).__name__}: {str(error)[:150]})"
        advice = f". --index :{len(makers)} reads the frames before this" if makers else ""
        advice += ". The run's vasprun.xml may serve instead" * (format == "vasp-out")
        raise InputError(f"{path}: {error if isinstance(error, InputError) else cause}{advice}") from None
    if not makers and not (optional and format == "json"):
        raise InputError(f"{path}: holds no structures" + f" that can be read as {format}" * (format != "json"))
    structures = []
    for number in range(len(makers))[selection]:
        try:
            atoms = makers[number]()
        except InputError as error:
            raise InputError(f"{path}, frame {number}: {error}") from None
        atoms.info.update({FILE: str(path), FRAME: number})
        structures.append(_settled(validate(atoms)))
    return len(makers), structures


def _split(path: Path, format: str) -> Iterator[Maker]:
    if format not in ("extxyz", "json") and is_binary(format):
        content = read_bytes(path, limit=MOST_BYTES)
    else:
        text = read_text(path, limit=MOST_BYTES)
        if format == "extxyz":
            return split_xyz(text)
        if format == "json" and not re.search(r'"nextid"\s*:\s*\d+\s*\}\s*$', text[-100:]):
            return split_json(text)
        content = text.encode()
    if not content or content.isspace():
        raise InputError(f"{path}: is empty")
    return map(_made, read_with_ase(path, format, content))


def _made(atoms: Atoms) -> Maker:
    return lambda: atoms


def _settled(atoms: Atoms) -> Atoms:
    """Leave a calculator that can start no program and holds only results in ASE's units."""
    atoms.info.pop("occupancy", None)
    respell(atoms.info)
    results = getattr(atoms.calc, "results", {})
    results = {key: value for key, value in results.items() if key in all_properties and value is not None}
    if is_foreign(atoms.info):
        for key in results.keys() & {*QUANTITIES, "free_energy"}:
            (atoms.arrays if key in ("forces", "magmoms") else atoms.info)[key] = results.pop(key)
    atoms.calc = SinglePointCalculator(atoms, **results) if results else None
    return atoms
