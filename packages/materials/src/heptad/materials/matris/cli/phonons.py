"""`heptad matris phonons`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from heptad.shared.command import Device, Json, Plot, report
from heptad.shared.errors import InputError
from heptad.shared.files import uncompressed_name
from heptad.shared.jobs import Jobs, Scheduler
from heptad.shared.pictures import save_figure

from . import property_output as output
from .running import AnyModel, Format, Index, Options, Structures, calculator_spec, conclude, run_over

if TYPE_CHECKING:
    from ...properties.phonons import Phonons

_LARGE = ("atoms", "bands", "dos_frequencies", "dos", "phonopy_yaml")


def phonons(
    model: AnyModel,
    file: Structures,
    out: output.Results = None,
    phonopy: Annotated[
        Path | None,
        typer.Option(metavar="FILE.yaml", help="Write a file for phonopy-load. Several structures get FILE-0.yaml, …"),
    ] = None,
    relax: Annotated[bool, typer.Option(help="First relax the atoms and the cell, keeping the symmetry.")] = True,
    supercell: Annotated[
        str | None, typer.Option(metavar="A,B,C", help="Multiples of the file's cell, or the nine entries of a matrix.")
    ] = None,
    min_length: Annotated[
        float | None,
        typer.Option(help="Least distance from an atom to its images, in Å. Default: the file's fc2_supercell, or 15."),
    ] = None,
    mesh: Annotated[
        str | None, typer.Option(metavar="A,B,C", help="Wave vectors along the primitive cell's reciprocal axes.")
    ] = None,
    displacement: Annotated[float, typer.Option(help="How far an atom is moved, in Å.")] = 0.01,
    temperature: Annotated[float, typer.Option(help="Of the thermal values, in K.")] = 300.0,
    path: Annotated[str | None, typer.Option(metavar="GXWK,GL", help="A band path in place of the standard.")] = None,
    fmax: output.Fmax = 0.005,
    steps: output.Steps = 500,
    index: Index = ":",
    format: Format = None,
    options: Options = None,
    device: Device = "auto",
    jobs: Jobs = 1,
    scheduler: Scheduler = None,
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Compute phonon bands, their density of states, and the heat capacity, entropy and free energy."""
    from ...frames import read_structures
    from ...properties.phonons import check_phonons, compute_phonons

    check_phonons(
        fmax=fmax, min_length=min_length, supercell=supercell, mesh=mesh, displacement=displacement, kelvin=temperature
    )
    spec, structures = calculator_spec(model, device, options), read_structures(file, index=index, format=format)
    files = _numbered(phonopy, len(structures)) if phonopy else []
    output.check_files(out, [plot, *files], [file], spec)
    work = partial(
        compute_phonons,
        relax=relax,
        fmax=fmax,
        steps=steps,
        min_length=min_length,
        supercell=supercell,
        mesh=mesh,
        displacement=displacement,
        temperature=temperature,
        path=path,
    )
    done = run_over("Phonons", work, structures, spec, jobs, scheduler)
    if not done.results:
        conclude(done, file)
    names, results = output.labels(structures), list(done.results.values())
    records = [
        names[place] | {"primitive_formula": result.atoms.get_chemical_formula()} | output.plain(result, without=_LARGE)
        for place, result in done.results.items()
    ]
    if out:
        curves = (record | _curves(result) for record, result in zip(records, results, strict=True))
        is_json = uncompressed_name(out).suffix.lower() == ".json"
        output.write_results(out, output.summary(list(curves) if is_json else [], done, names), records)
    for place, result in done.results.items() if files else ():
        result.save(files[place])
    if plot:
        from ...properties.property_plots import plot_phonons

        save_figure(plot_phonons(results), plot)
    several = len(structures) > 1
    table = output.listing(list(zip(records, map(_line, results), strict=True))) if several else _table(results[0])
    report(table, output.summary(records, done, names), as_json=as_json)
    output.note_remarks(records, several=several)
    conclude(done, file)


def _numbered(path: Path, count: int) -> list[Path]:
    bare = uncompressed_name(path)
    if bare.suffix.lower() not in (".yaml", ".yml"):
        raise InputError(f"{path}: the name for --phonopy must end in .yaml")
    ending = path.name.removeprefix(bare.stem)
    return [path] if count == 1 else [path.with_name(f"{bare.stem}-{index}{ending}") for index in range(count)]


def _curves(result: "Phonons") -> output.Record:
    cell = result.atoms
    return {
        "primitive_cell": {
            "lattice": cell.cell.array.tolist(),
            "symbols": cell.get_chemical_symbols(),
            "positions": cell.positions.tolist(),
        },
        "bands": [output.plain(leg) for leg in result.bands],
        "dos_frequencies": result.dos_frequencies.tolist(),
        "dos": result.dos.tolist(),
    }


def _frequency(value: float) -> str:
    return f"{abs(value):.2f}" + ("i" if value <= -0.005 else "")


def _verdict(result: "Phonons") -> str:
    return "none" if result.stable else f"down to {_frequency(result.lowest_frequency)} THz"


def _line(result: "Phonons") -> str:
    return (
        f"highest {result.highest_frequency:6.2f} THz, mean {result.mean_frequency:6.2f} THz, "
        f"Cv {result.heat_capacity:6.1f} J/(K·mol of {result.atoms.get_chemical_formula()}), "
        f"imaginary modes: {_verdict(result)}"
    )


def _table(result: "Phonons") -> dict[str, object]:
    gamma, at = list(map(_frequency, result.gamma_frequencies)), f"at {result.temperature:g} K"
    return {
        "Primitive cell": f"{result.atoms.get_chemical_formula()}, {result.space_group}",
        "Supercell": f"{result.supercell_atoms:,} atoms; displacements: {result.displacements:,}",
        "Mesh": "×".join(map(str, result.mesh)),
        "Highest frequency": f"{result.highest_frequency:.3f} THz",
        "Mean frequency": f"{result.mean_frequency:.3f} THz",
        "At Γ": " ".join(gamma if len(gamma) <= 18 else [*gamma[:12], "…", *gamma[-3:]]) + " THz",
        "Imaginary modes": _verdict(result) + ("" if result.stable else f", {result.imaginary_share:.1%} of the mesh"),
        f"Heat capacity {at}": f"{result.heat_capacity:.2f} J/(K·mol of primitive cells)",
        f"Entropy {at}": f"{result.entropy:.2f} J/(K·mol)",
        f"Free energy {at}": f"{result.free_energy:.3f} kJ/mol",
    }
