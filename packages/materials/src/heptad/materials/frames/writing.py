"""Writing structures with their current results, in the format that the file's name gives."""

import io
import json
import re
import shutil
import tempfile
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO, Any

import ase.db
import ase.io
import numpy as np
from ase import Atoms
from ase.calculators.calculator import all_properties
from ase.calculators.singlepoint import SinglePointCalculator
from ase.constraints import FixScaled
from ase.io.formats import ioformats

from heptad.shared.errors import InputError
from heptad.shared.files import PathLike, atomic_write, check_outputs

from .conventions import is_foreign
from .formats import ase_format, named_format, suffix_of
from .labels import Labelled, without_labels
from .sites import as_atoms, numeric
from .structures import FILE, FRAME, current_results
from .xyz import SELECTIVE

_OPTIONS: dict[str, dict[str, Any]] = {"lammps-data": {"masses": True}, "vasp": {"direct": True}}


def check_writable(path: PathLike, count: int, *, like: Sequence[Atoms] = ()) -> None:
    """Refuse, before any work, a name whose format cannot hold `count` structures, with cells `like` these."""
    if (format := _format(path, count)) != "extxyz":
        # Some writers need more than positions, such as a cell, pseudopotentials, or a package that is not installed.
        sample = min(like, key=lambda atoms: atoms.cell.rank, default=Atoms("Cu", cell=[3, 3, 3], pbc=True))
        _write(io.BytesIO(), path, format, [_prepared(sample)])


def write_structures(path: PathLike, structures: Any) -> None:
    """Write one structure or several atomically. Results that fit the geometry go under ASE's standard names."""
    single = isinstance(structures, Atoms) or hasattr(structures, "sites")
    prepared = [_prepared(as_atoms(structure)) for structure in ([structures] if single else structures)]
    if not prepared:
        raise InputError(f"{path}: there are no structures to write")
    format = _format(path, len(prepared))
    with atomic_write(path) as stream:
        _write(stream, path, format, prepared)


def _format(path: PathLike, count: int) -> str:
    check_outputs([path])
    format = named_format(path) or ase_format(path)
    if format is None or not ioformats[format].can_write or suffix_of(path) in ("jsonl", "ndjson", "aselmdb"):
        raise InputError(
            f"{path}: is no format in which structures are written; end it in .extxyz, .traj, .cif or .vasp"
        )
    if count > 1 and ioformats[format].single:
        raise InputError(f"{path}: the format {format} holds one structure, not {count}; end the name in .extxyz")
    return format


def _prepared(atoms: Atoms) -> Atoms:
    """Return a copy with only current results. ASE would write those of an earlier geometry too."""
    results = current_results(atoms)
    # A stated unit would be taken for that of the results, and labels that were passed over might be read first.
    alone = results and (is_foreign(atoms.info) or isinstance(atoms.calc, Labelled))
    copy = without_labels(atoms) if alone else atoms.copy()
    replaced = {*results, *({*all_properties} - {"charges"} if "energy" in results else ())}
    for key in (FILE, FRAME, *replaced):
        copy.info.pop(key, None)
        copy.arrays.pop(key, None)
    if results:
        copy.calc = SinglePointCalculator(copy, **results)
    return copy


def _write(stream: IO[bytes], path: PathLike, format: str, structures: Sequence[Atoms]) -> None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if format == "extxyz":
                for atoms in structures:
                    text = io.StringIO()
                    ase.io.write(text, _for_xyz(atoms), format=format, parallel=False)
                    stream.write(text.getvalue().encode())
                return
            with tempfile.TemporaryDirectory() as folder:
                scratch = Path(folder, "output")
                if format in ("db", "json"):
                    _write_rows(scratch, format, structures)
                else:
                    ase.io.write(scratch, structures, format=format, parallel=False, **_OPTIONS.get(format, {}))
                with scratch.open("rb") as written:
                    shutil.copyfileobj(written, stream)
    except OSError:
        raise
    except Exception as error:  # ASE's writers fail in every way on a structure that their format cannot hold
        raise InputError(
            f"{path}: cannot be written as {format} ({type(error).__name__}: {str(error)[:150]}); "
            "a name that ends in .extxyz holds any structure"
        ) from None


def _write_rows(path: Path, format: str, structures: Iterable[Atoms]) -> None:
    """Write a database with each structure's `info` as its data, which `ase.io.write` leaves behind."""
    with ase.db.connect(path, type=format, serial=True, use_lock_file=False) as database:
        for atoms in structures:
            extras = {**atoms.info, **atoms.arrays}
            own = ("numbers", "positions", "initial_magmoms", "initial_charges", "masses", "tags", "momenta")
            kept = {key: v for key, v in extras.items() if key not in own and (isinstance(v, str) or _is_numeric(v))}
            database.write(atoms, data={key: v.item() if isinstance(v, np.generic) else v for key, v in kept.items()})


def _is_numeric(value: object) -> bool:
    return numeric(value) is not None


def _for_xyz(atoms: Atoms) -> Atoms:
    """Put right, in place, what ASE would write so that it cannot be read back."""
    info = {}
    for key, value in atoms.info.items():
        key = re.sub(r"""[\s="'\\]+""", "_", str(key))
        if value is None or not key or key.casefold() in ("lattice", "properties", "pbc"):
            continue
        if key in ("stress", "virial"):
            if (array := numeric(value)) is None or array.size not in (6, 9):
                continue
            value = array.reshape(3, 3) if array.size == 9 else array.ravel()[[[0, 5, 4], [5, 1, 3], [4, 3, 2]],]
        elif isinstance(value, dict | list | tuple) and not _is_numeric(value):
            value = "_JSON " + json.dumps(value, default=lambda item: np.asarray(item).astype(str).tolist())
        if isinstance(value, str):
            value = " ".join(value.splitlines()).replace("\t", " ").replace("\\", "\\\\")
        if not isinstance(value, str) or value.strip():
            info[key] = value
    atoms.info = info
    arrays, atoms.arrays = atoms.arrays, {}
    for key, array in arrays.items():
        if array.dtype.kind in "OUS":
            array = np.array([re.sub(r"\s+", "_", str(item)) or "_" for item in array])
        elif array.ndim > 2:
            array = array.reshape(len(array), -1)
        atoms.arrays[re.sub(r"[\s:=]+", "_", key)] = array.astype(int) if array.dtype.kind == "u" else array
    for constraint in atoms.constraints:
        if isinstance(constraint, FixScaled):
            free = atoms.arrays.setdefault(SELECTIVE, np.ones((len(atoms), 3), bool))
            free[constraint.index] &= ~constraint.mask
    return atoms
