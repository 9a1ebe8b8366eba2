"""Reading one crystal, or all that a file or a folder holds."""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from heptad.shared import InputError
from heptad.shared.files import PathLike, read_text, uncompressed_name

from ...ordering import in_order
from ..crystal import Crystal
from .assembling import assemble
from .blocks import Block, Passage, number_in, parse_block, split_blocks
from .checking import checked, stated_hydrogens
from .clusters import read_cluster
from .contents import fill_cell
from .elements import parse_formula
from .perceiving import perceive
from .sites import read_sites, some
from .symmetry import read_cell, read_symmetry

LARGEST_FILE = 1 << 30
SUFFIXES = (".cif", ".mmcif")

Source = PathLike | Iterable[PathLike]


def read_crystal(path: PathLike, block: str | int | None = None) -> Crystal:
    """Read one crystal, or one cluster without a cell, from a CIF file that may be compressed.

    `block` is a block's name, or its number from 1 among the blocks that have atoms. A file with one needs neither.
    """
    passages = _passages(path)
    crystals = [passage for passage in passages if passage.has_atoms]
    names = some([passage.name for passage in crystals], 12)
    if block is None:
        if len(crystals) > 1:
            raise InputError(f"{path}: holds {len(crystals):,} crystals; name one block: {names}")
        return _read(path, crystals[0], len(passages) > 1)
    wanted = str(block).lower()
    named = [each for each in crystals if each.name.lower() in (wanted, wanted.removeprefix("data_"))]
    numbered = (
        [crystals[int(wanted) - 1]] if re.fullmatch(r"\d{1,9}", wanted) and 0 < int(wanted) <= len(crystals) else []
    )
    found = (numbered or named) if isinstance(block, int) else (named or numbered)
    if not found:
        raise InputError(f"{path}: has no block {block!r} with atoms; give a number up to {len(crystals)}, or {names}")
    if len(found) > 1:
        numbers = some([str(number) for number, each in enumerate(crystals, 1) if each in found])
        raise InputError(f"{path}: has {len(found)} blocks named {block!r}; give one of their numbers: {numbers}")
    return _read(path, found[0], len(passages) > 1)


def read_crystals(
    source: Source, on_progress: Callable[[float, str], None] | None = None
) -> tuple[list[Crystal], list[str]]:
    """Read every crystal in a file, a folder at any depth, or several of these.

    Returns the crystals, and a sentence for each file or block that was skipped. `on_progress` is given the fraction
    done and a name.
    """
    files = cif_files(source)
    crystals, skipped = [], []
    for index, path in enumerate(files):
        try:
            passages = _passages(path)
        except InputError as error:
            skipped.append(str(error))
            continue
        for number, passage in enumerate(passages):
            if on_progress:
                on_progress((index + number / len(passages)) / len(files), passage.name)
            if passage.has_atoms or passage.has_cell:
                try:
                    crystals.append(_read(path, passage, len(passages) > 1))
                except InputError as error:
                    skipped.append(str(error))
    return crystals, skipped


def cif_files(source: Source) -> list[Path]:
    """Return the files that `read_crystals` opens: those named, and the CIF files in and below the folders named."""
    files: dict[Path, Path] = {}
    for path in map(Path, [source] if isinstance(source, str | os.PathLike) else source):
        if not path.exists():
            raise InputError(f"{path}: there is no such file or folder")
        found = _below(path) if path.is_dir() else [path]
        if not found:
            raise InputError(f"{path}: holds no file whose name ends in .cif or .mmcif, compressed or not")
        for file in found:
            files.setdefault(Path(os.path.realpath(file)), file)
    return list(files.values())


def _below(root: Path) -> list[Path]:
    found, visited = list[Path](), set[str]()

    def keep_unlisted(error: OSError) -> None:
        """Leave a folder that cannot be listed among the files, to be skipped with its reason."""
        found.append(Path(error.filename))

    for folder, below, names in os.walk(root, onerror=keep_unlisted, followlinks=True):
        visited.add(os.path.realpath(folder))
        below[:] = [name for name in below if name[0] != "." and os.path.realpath(Path(folder, name)) not in visited]
        files = (Path(folder, name) for name in names if name[0] != ".")
        cifs = (file for file in files if uncompressed_name(file).suffix.lower() in SUFFIXES)
        found.extend(file for file in cifs if file.is_file() or not file.exists())
    return in_order(found)


def _passages(path: PathLike) -> list[Passage]:
    """Return a file's blocks, of which at least one has atoms."""
    passages = split_blocks(read_text(path, limit=LARGEST_FILE))
    if not passages:
        raise InputError(f"{path}: is not a CIF file: no line starts with data_")
    if not any(passage.has_atoms for passage in passages):
        cell = any(passage.has_cell for passage in passages)
        raise InputError(f"{path}: has {'a cell but ' * cell}no atoms")
    return passages


def _read(path: PathLike, passage: Passage, several: bool) -> Crystal:
    try:
        crystal = _crystal(parse_block(passage))
    except InputError as error:
        raise InputError(f"{path}{f', block {passage.name[:80]}' * several}: {error}") from None
    return replace(crystal, name=passage.name or uncompressed_name(path).stem, source=str(path))


def _crystal(block: Block) -> Crystal:
    if any(kind.lower() == "polymer" for kind in block.column("_entity_type")) or block.column("_entity_poly_type"):
        raise InputError("is not a crystal of small molecules: it holds a protein or another polymer")
    text = block.text("_chemical_formula_sum")
    formula = parse_formula(text)
    sites, cell = read_sites(block, formula), read_cell(block)
    if cell is None:
        if sites.fractional:
            raise InputError("has fractional coordinates but no cell")
        molecules = read_cluster(block, sites)
        return checked(Crystal("", None, molecules, tuple(dict.fromkeys(block.notes))))
    symmetry = read_symmetry(block, cell)
    contents = fill_cell(sites, cell, symmetry)
    skeletons = assemble(contents, cell, symmetry, block.notes)
    hydrogens = stated_hydrogens(skeletons, formula)
    copies = perceive(skeletons, hydrogens, block.notes)
    deuterium = float(contents.occupancies[sites.deuterium[contents.site]].sum())
    if hydrogens and "D" in formula:
        deuterium = hydrogens * formula["D"] / (formula["D"] + formula.get("H", 0))
    if deuterium:
        block.notes.append("Deuterium is written as hydrogen in the SMILES strings, and weighed as itself.")
    crystal = Crystal(
        "",
        cell,
        tuple(molecule for each in copies for molecule in each),
        tuple(block.notes),
        space_group=symmetry.name,
        stated_formula=text or None,
        stated_z=_positive(block, "_cell_formula_units_z"),
        stated_density=_positive(block, "_exptl_crystal_density_diffrn"),
        deuterium=deuterium,
    )
    return checked(crystal)


def _positive(block: Block, tag: str) -> float | None:
    """Return a number that only serves as a check, so that a fault in it refuses nothing."""
    value = number_in(block.text(tag))
    return value if 0 < value < 1e6 else None
