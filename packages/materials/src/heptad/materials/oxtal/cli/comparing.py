"""`heptad oxtal compare`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from heptad.shared import InputError
from heptad.shared.command import Json, Plot, note, progress, report
from heptad.shared.files import check_outputs
from heptad.shared.pictures import save_figure

if TYPE_CHECKING:
    from ...crystals.crystal import Crystal
    from ...crystals.packing import Comparison

SHOWN, DRAWN = 8, 12


def compare(
    paths: Annotated[
        list[Path], typer.Argument(metavar="CIFS", help="Two CIF files, the known one first; or more, or folders.")
    ],
    block: Annotated[
        list[str] | None,
        typer.Option(help="A block, by name or by number from 1. Repeat it: for each file in turn, or within one."),
    ] = None,
    size: Annotated[int, typer.Option(help="Molecules in the shell.")] = 15,
    tolerance: Annotated[float, typer.Option(help="A molecule matches below this RMSD, in Å.")] = 1.0,
    thorough: Annotated[bool, typer.Option("--thorough", help="Search more widely, for distorted clusters.")] = False,
    groups: Annotated[bool, typer.Option("--groups", help="Give groups of equal packings, even for two.")] = False,
    least: Annotated[
        int | None, typer.Option(help="Matched molecules that make two packings of a group equal. Default: all.")
    ] = None,
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Compare two packings: molecules matched, and their RMSD. More crystals are sorted into groups of equal ones."""
    from ...crystals.cif import cif_files
    from ...crystals.packing import compare
    from ...crystals.packing.comparing import check_comparison
    from ...crystals.packing.judging import grouped

    check_comparison(size, tolerance)
    check_outputs([plot], inputs=cif_files(paths))
    crystals, skipped = _read(paths, block or [])
    if len(crystals) == 2 and not (groups or skipped or least is not None or any(map(Path.is_dir, paths))):
        result = compare(*crystals, size=size, tolerance=tolerance, thorough=thorough)
        _tell_pair(crystals, result, tolerance, plot, as_json)
        return
    with progress("Comparing") as advance:
        found = grouped(crystals, size=size, tolerance=tolerance, least=least, thorough=thorough, progress=advance)
    _tell_groups(crystals, found, skipped, plot, as_json)


def _read(paths: list[Path], blocks: list[str]) -> tuple[list["Crystal"], list[str]]:
    from ...crystals.cif import read_crystal, read_crystals

    crystals, skipped = list["Crystal"](), list[str]()
    if blocks:
        if any(map(Path.is_dir, paths)) or len(paths) not in (1, len(blocks)):
            raise InputError("give --block once for each file, or several times for one file; the first block is 1")
        crystals = list(map(read_crystal, paths * (len(blocks) // len(paths)), blocks))
    else:
        with progress("Reading") as advance:
            # A file that is named twice is read once, but a pair may be one file against itself.
            pair = len(paths) == 2 and not any(map(Path.is_dir, paths))
            for source in [paths[:1], paths[1:]] if pair else [paths]:
                own, faults = read_crystals(source, advance)
                if not own and len(faults) == 1:
                    raise InputError(faults[0])
                crystals, skipped = crystals + own, skipped + faults
    if len(crystals) < 2:
        problem = f"{', '.join(map(str, paths[:SHOWN]))}: a comparison needs two crystals, and {len(crystals)} was read"
        raise InputError("\n  ".join([problem, *skipped]))
    for crystal in crystals:
        if crystal.doubtful:
            note(f"Warning: {crystal.source}, {crystal.name}: {' '.join(crystal.notes)}")
    return crystals, skipped


def _tell_pair(
    crystals: list["Crystal"], result: "Comparison", tolerance: float, plot: Path | None, as_json: bool
) -> None:
    from ...crystals.packing import collisions

    counts = [collisions(crystal) for crystal in crystals]
    words = {"full": "the same packing", "partial": "part of the packing is shared", "failed": "different packings"}
    table: dict[str, object] = {
        "Crystals": " and ".join(crystal.name for crystal in crystals),
        "Matched": f"{result.matched} of {result.size} molecules within {tolerance:g} Å: {words[result.verdict]}",
    }
    if crystals[1].cell is None and (count := len(crystals[1].molecules)) < result.size:
        table["Note"] = f"the second is a cluster of only {count} molecules; put it first to look for all of them"
    if result.rmsd is not None:
        table["RMSD"] = f"{result.rmsd:.3f} Å over the matched molecules"
    if result.rmsd1 is None:
        table["Matched"] = f"0 of {result.size}: the second crystal lacks the first one's largest molecule"
    else:
        table["RMSD of one"] = f"{result.rmsd1:.3f} Å for the central molecule alone"
    table["Collisions"] = "{:,} and {:,}".format(*counts)
    if plot:
        from ...crystals.plots import plot_comparison, plot_packings

        names = [crystal.name for crystal in crystals]
        save_figure(plot_comparison(result) if result.matched else plot_packings(crystals, names), plot)
        table["Picture"] = plot
    record = {key: getattr(result, key) for key in ("matched", "size", "rmsd", "rmsd1", "verdict")}
    record |= {"tolerance": tolerance, "names": [crystal.name for crystal in crystals], "collisions": counts}
    report(table, record, as_json=as_json)


def _tell_groups(
    crystals: list["Crystal"],
    groups: list[list[tuple[int, "Comparison | None"]]],
    skipped: list[str],
    plot: Path | None,
    as_json: bool,
) -> None:
    uses = Counter(crystal.name for crystal in crystals)
    names = [f"{crystal.source}:" * (uses[crystal.name] > 1) + crystal.name for crystal in crystals]
    table: dict[str, object] = {}
    for number, group in enumerate(groups, 1):
        members = [names[index] + (f" ({result.rmsd:.2f} Å)" if result else "") for index, result in group[:SHOWN]]
        table[f"Packing {number}"] = ", ".join(members) + f" and {len(group) - SHOWN:,} more" * (len(group) > SHOWN)
    table |= {f"Skipped {number}": reason for number, reason in enumerate(skipped, 1)}
    table["In all"] = f"{len(groups):,} distinct among {len(crystals):,} crystals"
    if plot:
        from ...crystals.plots import plot_packings

        largest = sorted(groups, key=len, reverse=True)[:DRAWN]
        titles = [names[one[0][0]][-40:] + f" and {len(one) - 1:,} more" * (len(one) > 1) for one in largest]
        save_figure(plot_packings([crystals[one[0][0]] for one in largest], titles), plot)
        table["Picture"] = plot
    records = [
        [
            {"name": crystals[index].name, "file": crystals[index].source}
            | {"matched": result and result.matched, "rmsd": result and result.rmsd}
            for index, result in group
        ]
        for group in groups
    ]
    report(table, {"crystals": len(crystals), "groups": records, "skipped": skipped}, as_json=as_json)
