"""`heptad oxtal inspect`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from heptad.shared import InputError
from heptad.shared.command import Json, Plot, progress, report
from heptad.shared.files import check_outputs

if TYPE_CHECKING:
    from ...crystals.crystal import Crystal


def inspect(
    paths: Annotated[list[Path], typer.Argument(metavar="CIFS", help="CIF files, or folders of them.")],
    block: Annotated[str | None, typer.Option(help="One block of the file, by name or by number from 1.")] = None,
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Show the molecules of a crystal, and check them against its formula and density. Several crystals are listed."""
    from ...crystals.cif import cif_files, read_crystal, read_crystals

    files = cif_files(paths)
    check_outputs([plot], inputs=files)
    if block is not None and len(files) > 1:
        raise InputError(f"--block needs one file, but there are {len(files):,}")
    if block is not None:
        crystals, skipped = [read_crystal(files[0], block)], list[str]()
    else:
        with progress("Reading") as advance:
            crystals, skipped = read_crystals(paths, advance)
    if not crystals:
        raise InputError(skipped[0] if len(skipped) == 1 else "\n  ".join(["no crystal could be read:", *skipped]))
    if plot:
        if len(crystals) > 1:
            raise InputError(f"--plot draws one crystal, but there are {len(crystals):,}; give one file, or --block")
        from heptad.shared.pictures import save_figure

        from ...crystals.plots import plot_packing

        save_figure(plot_packing(crystals[0]), plot)
    records = [_record(crystal) for crystal in crystals]
    if len(records) == 1 and not skipped and not any(path.is_dir() for path in paths):
        report(_table(records[0]), records[0], as_json=as_json)
    else:
        report(_listing(records, skipped, len(files) > 1), {"crystals": records, "skipped": skipped}, as_json=as_json)


def _record(crystal: "Crystal") -> dict[str, Any]:
    import numpy as np

    from ...crystals.crystal import composition_of, hill_formula

    parameters = None
    if (cell := crystal.cell) is not None:
        lengths = np.linalg.norm(cell, axis=1)
        cosines = (cell @ cell.T / np.outer(lengths, lengths))[[1, 0, 0], [2, 2, 1]]
        parameters = np.round([*lengths, *np.degrees(np.arccos(cosines))], 5).tolist()
    copies = Counter((molecule.smiles, len(molecule)) for molecule in crystal.molecules)
    return {
        "name": crystal.name,
        "file": crystal.source,
        "molecules": [len(molecule) for molecule in crystal.molecules],
        "species": [
            {
                "smiles": smiles,
                "copies": count,
                "heavy_atoms": size,
                "formula": hill_formula(dict(composition_of(smiles))),
            }
            for (smiles, size), count in copies.items()
        ],
        "formula": hill_formula(crystal.composition),
        "stated_formula": crystal.stated_formula,
        "stated_z": crystal.stated_z,
        "density": crystal.density,
        "stated_density": crystal.stated_density,
        "space_group": crystal.space_group,
        "cell": parameters,
        "doubtful": crystal.doubtful,
        "notes": list(crystal.notes),
    }


def _table(record: dict[str, Any]) -> dict[str, object]:
    table: dict[str, object] = {"Name": record["name"]}
    if cell := record["cell"]:
        table["Cell"] = "{:g} {:g} {:g} Å, {:g} {:g} {:g}°".format(*cell)
        table["Space group"] = record["space_group"] or "not named"
        table["Formula"] = f"{record['formula']} in the cell"
        if record["stated_formula"]:
            z = f" with Z = {record['stated_z']:g}" if record["stated_z"] else ""
            table["Formula"] = f"{table['Formula']} (stated: {record['stated_formula']}{z})"
        stated = f" (stated: {record['stated_density']:g})" if record["stated_density"] else ""
        table["Density"] = f"{record['density']:.3f} g/cm³{stated}"
    else:
        table["Cell"] = "none: this is a cluster"
    table["Molecules"] = f"{len(record['molecules']):,}: {_sizes(record)} heavy atoms"
    table |= _numbered("Species", [f"{each['copies']} × {each['smiles']}" for each in record["species"]])
    return table | _numbered("Note", record["notes"])


def _listing(records: list[dict[str, Any]], skipped: list[str], several_files: bool) -> dict[str, object]:
    rows = [
        (
            f"{record['file']}: " * several_files + record["name"],
            record["space_group"] or ("?" if record["cell"] else "cluster"),
            f"{record['density']:.3f} g/cm³" if record["cell"] else "",
            _sizes(record),
            "doubtful" if record["doubtful"] else f"notes: {len(record['notes'])}" if record["notes"] else "",
        )
        for record in records
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = _numbered("Crystal", ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows])
    return table | _numbered("Skipped", skipped) | {"In all": f"{len(records):,} read, {len(skipped):,} skipped"}


def _sizes(record: dict[str, Any]) -> str:
    return ", ".join(f"{count} × {size}" for size, count in Counter(record["molecules"]).items())


def _numbered(title: str, lines: list[str]) -> dict[str, object]:
    return {title + f" {number}" * (len(lines) > 1): line for number, line in enumerate(lines, 1)}
