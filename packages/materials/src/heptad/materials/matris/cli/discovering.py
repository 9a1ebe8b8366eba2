"""`heptad matris discover`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from heptad.shared.command import Device, Json, Plot, note, progress, report
from heptad.shared.jobs import Jobs, Scheduler
from heptad.shared.pictures import save_figure

from . import property_output as output
from .running import AnyModel, Format, Index, Options, Structures, calculator_spec, conclude

if TYPE_CHECKING:
    from ...properties.discovery import Candidate, Discovery


def _key(meaning: str) -> Any:
    return typer.Option(metavar="KEY", help=f"The key or column of {meaning}.")


def discover(
    model: AnyModel,
    file: Structures,
    references: Annotated[
        list[Path],
        typer.Option(
            metavar="FILE",
            help="Known phases: pymatgen entries, a CSV of formula and energy, or structures to relax. "
            "The elements give formation energies, and any compounds the hull. Repeatable.",
        ),
    ],
    out: output.Results = None,
    relaxed: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the relaxed structures.")] = None,
    mp2020: Annotated[
        bool, typer.Option("--mp2020", help="Add the Materials Project's corrections, for a model of raw energies.")
    ] = False,
    truth: Annotated[
        Path | None, typer.Option(metavar="FILE.csv", help="True values by material_id, if FILE does not hold them.")
    ] = None,
    true_formation: Annotated[str | None, _key("the true formation energy, in eV/atom")] = None,
    true_hull: Annotated[str | None, _key("the true hull distance, in eV/atom")] = None,
    true_energy: Annotated[str | None, _key("the true relaxed energy, in eV, corrected as the references are")] = None,
    threshold: Annotated[float, typer.Option(help="The greatest hull distance that is stable, in eV/atom.")] = 0.0,
    fmax: output.Fmax = 0.05,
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
    """Relax candidates and judge their stability, by the protocol of Matbench Discovery."""
    from ...frames import check_writable, read_structures, write_structures
    from ...properties import discovery
    from ...properties.screening import Screening
    from ...properties.truth import read_truth

    discovery.check_discovery(threshold=threshold, fmax=fmax)
    spec = calculator_spec(model, device, options)
    output.check_files(out, [plot, relaxed], [file, truth, *references], spec)
    structures = read_structures(file, index=index, format=format)
    if relaxed:
        check_writable(relaxed, len(structures), like=structures)
    true = read_truth(structures, truth, formation_energy=true_formation, hull_distance=true_hull, energy=true_energy)
    settings: dict[str, Any] = {"mp2020": mp2020, "fmax": fmax, "steps": steps, "jobs": jobs, "scheduler": scheduler}
    elements = {symbol for atoms in structures for symbol in atoms.symbols}
    with progress("References") as advance:
        known = discovery.read_references(references, spec, elements=elements, progress=advance, **settings)
    with progress("Relaxing") as advance:
        result = discovery.discover(
            structures, spec, known, truth=true, threshold=threshold, progress=advance, **settings
        )
    judged = {x.index: x for x in result.candidates if x.error is None}
    failures = {x.index: x.error for x in result.candidates if x.error is not None}
    done = Screening(judged, failures, len(structures), result.interrupted)
    if not judged:
        conclude(done, file)
    records = [output.plain(candidate, without=["atoms", "error"]) for candidate in judged.values()]
    names = [output.plain(x, without=["atoms", "error"]) for x in result.candidates if x.error is not None]
    scores = {name: getattr(result, name) for name in ("formation_errors", "hull_errors", "classification")}
    whole = {name: score and output.plain(score) for name, score in scores.items()}
    whole |= {"threshold": threshold, "mp2020": mp2020, "true_keys": true.keys, "remarks": result.remarks}
    whole |= output.summary(records, done, {name["index"]: name for name in names})
    if out:
        output.write_results(out, whole, records)
    if relaxed:
        write_structures(relaxed, list(map(_annotated, judged.values())))
    if plot:
        from ...properties.property_plots import plot_discovery

        save_figure(plot_discovery(result), plot)
    table = output.listing(list(zip(records, map(_line, judged.values()), strict=True)))
    report(table | _totals(result, true.keys), whole, as_json=as_json)
    for remark in result.remarks:
        note(remark)
    conclude(done, file)


def _annotated(candidate: "Candidate") -> Any:
    """Return the relaxed structure, with its predictions under keys that are never taken for true values."""
    from ...frames import keep_name

    atoms = keep_name(candidate.atoms, candidate.name)
    atoms.info["predicted_formation_energy"] = candidate.formation_energy
    atoms.info.pop("predicted_hull_distance", None)
    if candidate.hull_distance is not None:
        atoms.info["predicted_hull_distance"] = candidate.hull_distance
    return atoms


def _line(candidate: "Candidate") -> str:
    line = f"formation {candidate.formation_energy:7.3f} eV/atom"
    if candidate.hull_distance is not None:
        line += f", hull {candidate.hull_distance:+.3f}, {'stable' if candidate.stable else 'unstable'}"
    return line + ("" if candidate.converged else ", not converged")


def _shown(**values: float | None) -> str:
    return ", ".join(f"{name} {'undefined' if value is None else f'{value:.3f}'}" for name, value in values.items())


def _totals(result: "Discovery", keys: tuple[str, ...]) -> dict[str, object]:
    table: dict[str, object] = {}
    if verdicts := [x.stable for x in result.candidates if x.stable is not None]:
        table["Predicted stable"] = f"{sum(verdicts):,} of {len(verdicts):,}"
    if keys:
        table["True values"] = ", ".join(keys)
    for name, errors in (("Formation energy", result.formation_errors), ("Hull distance", result.hull_errors)):
        if errors:
            counts = f"{errors.scored:,} scored, {errors.failed:,} failed, {errors.outliers:,} outliers"
            table[name] = f"{_shown(MAE=errors.mae, RMSE=errors.rmse)} eV/atom, {_shown(R2=errors.r2)}; {counts}"
    if found := result.classification:
        table["Stability"] = _shown(
            F1=found.f1, precision=found.precision, recall=found.recall, DAF=found.daf, accuracy=found.accuracy
        )
    return table
