"""`heptad oxtal cell`."""

from pathlib import Path
from typing import Annotated

import typer

from heptad.shared import InputError
from heptad.shared.command import Json, Plot, report
from heptad.shared.files import check_outputs
from heptad.shared.pictures import save_figure


def cell(
    file: Annotated[Path, typer.Argument(metavar="CLUSTER", help="A CIF file of molecules without a cell.")],
    out: Annotated[Path | None, typer.Option(metavar="FILE.cif", help="Write the crystal, with hydrogens.")] = None,
    block: Annotated[str | None, typer.Option(help="One block of the file, by name or by number from 1.")] = None,
    tolerance: Annotated[float, typer.Option(help="The largest RMSD of a molecule from its place, in Å.")] = 1.0,
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Fit a lattice and a space group to a cluster. Exits with 1, and the reason, where none fits."""
    from ...crystals.cif import read_crystal
    from ...crystals.lattice import fit_lattice
    from ...crystals.lattice.symmetry import parameters_of
    from ...crystals.packing import collisions
    from ...crystals.writing import write_cif

    check_outputs([out, plot], inputs=[file])
    cluster = read_crystal(file, block)
    if cluster.cell is not None:
        raise InputError(f"{file}: has a cell already, which `heptad oxtal inspect` shows; give a cluster without one")
    fit = fit_lattice(cluster, tolerance=tolerance)
    crystal = fit.crystal
    assert crystal.cell is not None
    parameters, count = parameters_of(crystal.cell), collisions(crystal)
    if out:
        write_cif(out, crystal)
    if plot:
        from ...crystals.plots import plot_lattice

        save_figure(plot_lattice(cluster, fit), plot)
    table: dict[str, object] = {
        "Cell": "{:.3f} {:.3f} {:.3f} Å, {:.2f} {:.2f} {:.2f}°".format(*parameters),
        "Space group": f"{fit.space_group} (number {fit.number})",
        "In the cell": f"{len(crystal.molecules):,} molecules, {crystal.density:.3f} g/cm³, {count:,} collisions",
        "Explains": f"{fit.explained:,} of the cluster's {fit.molecules:,} molecules",
        "Residual": f"{fit.residual:.3f} Å for each atom",
    }
    table |= {f"Note {number}": text for number, text in enumerate(crystal.notes, 1)}
    table |= {name: path for name, path in (("Crystal", out), ("Picture", plot)) if path}
    keys = ("space_group", "number", "residual", "explained", "molecules", "strays", "empty")
    record = {"cell": parameters, "vectors": crystal.cell.tolist(), "origin": fit.origin.tolist()}
    record |= {key: getattr(fit, key) for key in keys}
    facts = {"cell_molecules": len(crystal.molecules), "density": crystal.density, "collisions": count}
    report(table, {**record, **facts, "notes": crystal.notes, "out": out and str(out)}, as_json=as_json)
