"""`heptad matris elastic`."""

from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from heptad.shared.command import Device, Json, Plot, report
from heptad.shared.jobs import Jobs, Scheduler
from heptad.shared.pictures import save_figure

from . import property_output as output
from .running import AnyModel, Format, Index, Options, Structures, calculator_spec, conclude, run_over

if TYPE_CHECKING:
    from ...properties.elasticity import Elasticity


def elastic(
    model: AnyModel,
    file: Structures,
    out: output.Results = None,
    relax: Annotated[bool, typer.Option(help="First relax the cell to zero stress, keeping the symmetry.")] = True,
    clamped: Annotated[bool, typer.Option("--clamped", help="Do not relax the atoms in the strained cells.")] = False,
    strain: Annotated[float, typer.Option(help="The size of each strain, as a fraction.")] = 0.005,
    fmax: output.Fmax = 0.001,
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
    """Compute the elastic tensor, the moduli of a polycrystal, and mechanical stability."""
    from ...frames import read_structures
    from ...properties.elasticity import check_elasticity, compute_elasticity

    check_elasticity(strain=strain, fmax=fmax)
    spec, structures = calculator_spec(model, device, options), read_structures(file, index=index, format=format)
    output.check_files(out, [plot], [file], spec)
    work = partial(compute_elasticity, relax=relax, clamped=clamped, strain=strain, fmax=fmax, steps=steps)
    done = run_over("Elastic constants", work, structures, spec, jobs, scheduler)
    if not done.results:
        conclude(done, file)
    names, results = output.labels(structures), list(done.results.values())
    records = [names[place] | output.plain(result, without=["atoms"]) for place, result in done.results.items()]
    whole = output.summary(records, done, names)
    if out:
        output.write_results(out, whole, [_row(record) for record in records])
    if plot:
        from ...properties.property_plots import plot_elasticity

        save_figure(plot_elasticity(results), plot)
    several = len(structures) > 1
    table = output.listing(list(zip(records, map(_line, results), strict=True))) if several else _table(results[0])
    report(table, whole, as_json=as_json)
    output.note_remarks(records, several=several)
    conclude(done, file)


def _row(record: output.Record) -> output.Record:
    constants = {f"C{i + 1}{j + 1}": record["tensor"][i][j] for i in range(6) for j in range(i, 6)}
    return {key: value for key, value in record.items() if key != "tensor"} | constants


def _line(result: "Elasticity") -> str:
    if not result.stable:
        return f"bulk {result.bulk_voigt:6.1f}, shear {result.shear_voigt:6.1f} GPa by Voigt; mechanically unstable"
    return (
        f"bulk {result.bulk_hill:6.1f}, shear {result.shear_hill:6.1f}, Young {result.young_modulus:6.1f} GPa, "
        f"Poisson {result.poisson_ratio:.3f}"
    )


def _table(result: "Elasticity") -> dict[str, object]:
    table: dict[str, object] = {"Crystal": f"{result.atoms.get_chemical_formula()}, {result.space_group}"}
    for name, row in zip(("xx", "yy", "zz", "yz", "xz", "xy"), result.tensor.round(1) + 0.0, strict=True):
        table[f"C {name}, GPa"] = " ".join(f"{value:7.1f}" for value in row)
    for name, voigt, reuss, hill in (
        ("Bulk modulus", result.bulk_voigt, result.bulk_reuss, result.bulk_hill),
        ("Shear modulus", result.shear_voigt, result.shear_reuss, result.shear_hill),
    ):
        table[name] = f"{voigt:.1f} GPa by Voigt"
        if result.stable:
            table[name] = f"{hill:.1f} GPa by Hill (Voigt {voigt:.1f}, Reuss {reuss:.1f})"
    if result.stable:
        table["Young's modulus"] = f"{result.young_modulus:.1f} GPa"
        table["Poisson's ratio"] = f"{result.poisson_ratio:.3f}"
        table["Anisotropy"] = f"{result.anisotropy:.3f}"
    verdict = "yes" if result.stable else "no"
    return table | {"Mechanically stable": f"{verdict}; the least eigenvalue is {result.least_eigenvalue:.1f} GPa"}
