"""The formats that ASE's own readers parse, from content that is already unpacked and decoded."""

import io
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

import ase.db
import ase.io
from ase import Atoms
from ase.io.cif import parse_cif
from ase.io.formats import get_ioformat

from heptad.shared.errors import InputError
from heptad.shared.files import uncompressed_name

from .sites import add_extras


class _Named(io.BytesIO):
    """VASP's readers look beside a file for its elements and constraints, and so need its name."""

    name = ""


def is_binary(format: str) -> bool:
    """Return whether a format's bytes must reach its reader as they are."""
    by_name = ("db", "gpw", "netcdftrajectory", "abinit-gsr")
    return format in by_name or (format != "cif" and bool(get_ioformat(format).isbinary))


def read_with_ase(path: Path, format: str, content: bytes) -> Iterator[Atoms]:
    """Yield a file's structures. ASE never sees the path, in which it would take `@` for an index."""
    if format.startswith("lammps"):
        _require_elements(format, content)
    if format == "cif":
        yield from _cif(content)
    elif format != "json" and get_ioformat(format).acceptsfd:
        raw = _Named(content)
        raw.name = str(path.absolute())
        stream = raw if is_binary(format) else io.TextIOWrapper(raw, encoding="utf-8")
        yield from ase.io.iread(stream, ":", format=format, parallel=False)
    else:
        # A copy also keeps ASE from adding its tables to a database that is not one of its own.
        with tempfile.TemporaryDirectory() as folder:
            suffix = uncompressed_name(path).suffix.casefold()
            copy = Path(folder, "input" + re.sub(r"[^\w.]", "", suffix))
            copy.write_bytes(content)
            if format in ("db", "json"):
                yield from _rows(copy, "aselmdb" if suffix == ".aselmdb" else format)
            else:
                yield from ase.io.iread(copy, ":", format=format, parallel=False, do_not_split_by_at_sign=True)


def _require_elements(format: str, content: bytes) -> None:
    """ASE would take LAMMPS's types 1 and 2 for hydrogen and helium."""
    pattern = {"lammps-dump-text": rb"ITEM: ATOMS.* (element|mass)\b", "lammps-data": rb"Masses|Atom Type Labels"}
    if format not in pattern or not re.search(pattern[format], content):
        raise InputError("gives LAMMPS's atom types but no elements; write a text dump with `element`, or add Masses")


def _cif(content: bytes) -> Iterator[Atoms]:
    latin = content.decode().lstrip().encode("latin-1", errors="replace")
    blocks = [block for block in parse_cif(io.BytesIO(latin)) if block.has_structure()]
    for block in blocks:
        atoms = block.get_atoms()
        if "spacegroup" in atoms.info:
            atoms.info["spacegroup"] = atoms.info["spacegroup"].symbol
        if len(blocks) > 1 and not re.fullmatch(r"image\d+", block.name):
            atoms.info["name"] = block.name
        yield atoms


def _rows(path: Path, kind: str) -> Iterator[Atoms]:
    """Yield a database's rows with their keys and data, which `ase.io.read` leaves behind."""
    for row in ase.db.connect(path, type=kind, serial=True, use_lock_file=False).select():
        atoms = row.toatoms()
        add_extras(atoms, {**row.data, **row.key_value_pairs})
        yield atoms
