"""`heptad matris md`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from heptad.shared.command import Device, Json, Plot, Seed, note, progress, report
from heptad.shared.errors import InputError
from heptad.shared.files import check_outputs
from heptad.shared.jobs import Jobs, Scheduler
from heptad.shared.pictures import save_figure

from .running import (
    SHOWN,
    AnyModel,
    Fix,
    Format,
    Index,
    Options,
    Structures,
    calculator_spec,
    conclude,
    failure_records,
    model_files,
)

if TYPE_CHECKING:
    from ...properties.dynamics import Simulation
    from ...properties.screening import Screening

MOST_ATOMS = 10_000_000


def md(
    model: AnyModel,
    file: Structures,
    out: Annotated[
        Path, typer.Option(metavar="RUN.extxyz", help="The trajectory. RUN.log.csv and RUN.restart go beside it.")
    ],
    ensemble: Annotated[str, typer.Option(help="nve, nvt or npt.")] = "nvt",
    temperature: Annotated[float, typer.Option(help="In K: of the thermostat, and of drawn velocities.")] = 300.0,
    pressure: Annotated[float, typer.Option(help="In GPa, for npt.")] = 0.0,
    timestep: Annotated[float, typer.Option(help="In fs.")] = 1.0,
    steps: Annotated[int, typer.Option(min=1, help="Steps of the whole run, also when it is resumed.")] = 1000,
    interval: Annotated[int, typer.Option(min=1, help="Steps between frames.")] = 10,
    log_interval: Annotated[int, typer.Option(min=1, help="Steps between rows of the log.")] = 10,
    thermostat: Annotated[str, typer.Option(help="For nvt: bussi, or langevin for a few atoms.")] = "bussi",
    thermostat_time: Annotated[float, typer.Option(help="The thermostat's time constant in fs.")] = 100.0,
    barostat: Annotated[str, typer.Option(help="For npt: isotropic, full, or vectors such as ab.")] = "isotropic",
    barostat_time: Annotated[float, typer.Option(help="The barostat's time constant in fs.")] = 1000.0,
    draw_velocities: Annotated[
        bool, typer.Option("--draw-velocities", help="Draw velocities even if the file has some.")
    ] = False,
    repeat: Annotated[str | None, typer.Option(metavar="AxBxC", help="Run a supercell, such as 3x3x3.")] = None,
    fix: Fix = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with the run in --out.")] = False,
    index: Index = ":",
    file_format: Format = None,
    options: Options = None,
    seed: Seed = 0,
    device: Device = "auto",
    jobs: Jobs = 1,
    scheduler: Scheduler = None,
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Run molecular dynamics from each structure. The picture shows temperature, energies and pressure in time."""
    from ... import frames
    from ...properties.dynamics import simulate_many
    from ...properties.ensembles import Conditions
    from ...properties.trajectories import files_of

    spec = calculator_spec(model, device, options)
    conditions = Conditions(
        ensemble=ensemble,
        temperature=temperature,
        pressure=pressure,
        timestep=timestep,
        interval=interval,
        log_interval=log_interval,
        thermostat=thermostat,
        thermostat_time=thermostat_time,
        barostat=barostat,
        barostat_time=barostat_time,
        draw_velocities=draw_velocities,
        seed=seed,
    )
    structures = frames.read_structures(file, index=index, format=file_format)
    if repeat is not None:
        structures = [_repeated(atoms, repeat, file) for atoms in structures]
    written = [path for files in files_of(out, len(structures)) for path in files.all()]
    check_outputs([*written, plot], inputs=[*frames.input_files(file), *model_files(spec)])
    if len(structures) > 1:
        note(f"{file} gives {len(structures):,} structures, and each gets a run. --index -1 takes the last alone.")
    with progress("Dynamics") as advance:
        outcome = simulate_many(
            structures,
            spec,
            conditions,
            steps=steps,
            fix=",".join(fix) if fix else None,
            out=out,
            resume=resume,
            jobs=jobs,
            scheduler=scheduler,
            progress=advance,
            warn=lambda text: note(f"Warning: {text}"),
        )
    if outcome.results:
        if plot:
            from ...properties.motion_plots import plot_dynamics

            save_figure(plot_dynamics(outcome.results), plot)
        _tell(outcome, plot, as_json)
    if outcome.interrupted and outcome.results and not outcome.failures:
        note("Interrupted. The same command with --resume goes on from here.")
    else:
        conclude(outcome, file)


def _repeated(atoms: Any, repeat: str, file: Path) -> Any:
    if not re.fullmatch(r"[1-9][0-9]{0,5}(([x×, ][1-9][0-9]{0,5}){2})?", repeat.strip().lower()):
        raise InputError(f"--repeat {repeat!r} must be one count for all three vectors or one for each, such as 3x3x1")
    a, b, c = ([int(count) for count in re.findall("[0-9]+", repeat)] * 3)[:3]
    if any(count > 1 and not periodic for count, periodic in zip((a, b, c), atoms.pbc, strict=True)):
        raise InputError(f"{file}: --repeat {repeat} repeats a direction that is not periodic; give 1 for that one")
    if a * b * c * len(atoms) > MOST_ATOMS:
        raise InputError(f"{file}: --repeat {repeat} gives more than the limit of {MOST_ATOMS:,} atoms")
    try:
        return atoms.repeat((a, b, c))
    except (NotImplementedError, AttributeError):
        raise InputError(f"{file}: ASE cannot repeat its constraints; give the supercell in the file") from None


def _tell(outcome: "Screening[Simulation]", plot: Path | None, as_json: bool) -> None:
    results = outcome.results
    # An error of a tenth of the heat is no longer the integrator's small ripple.
    if any(10 * (run.excursion or 0) * len(run.atoms) > run.log["kinetic_eV"].mean() for run in results.values()):
        note("Warning: the conserved quantity moved by over a tenth of the kinetic energy. Shorten --timestep.")
    table: dict[str, object] = {}
    for position, run in list(results.items())[:SHOWN]:
        if outcome.total == 1:
            table = _lines(run)
        else:
            lines = _lines(run)
            shown = [name for name in lines if name not in ("Structure", "Velocities", "Volume", "Log")]
            table[f"{position}: {lines['Structure']}"] = "; ".join(str(lines[name]) for name in shown)
    if outcome.total > 1:
        table["Finished"] = f"{sum(run.finished for run in results.values()):,} of {outcome.total:,}"
    if plot:
        table["Picture"] = plot
    keys = ("steps", "finished", "drawn", "temperature", "pressure", "volume", "drift", "excursion")
    record = {
        "structures": outcome.total,
        "results": [
            {"index": position, "formula": run.atoms.get_chemical_formula(), "time_ps": run.atoms.info["time_ps"]}
            | {key: getattr(run, key) for key in (*keys, "contact", "contact_steps")}
            | {"trajectory": str(run.trajectory), "log": str(run.log_file)}
            for position, run in results.items()
        ],
        "failures": failure_records(outcome),
        "interrupted": outcome.interrupted,
    }
    report(table, record, as_json=as_json)


def _lines(run: "Simulation") -> dict[str, object]:
    lines: dict[str, object] = {
        "Structure": run.atoms.get_chemical_formula(),
        "Run": f"{run.conditions.ensemble.upper()}, {run.steps:,} steps, {run.atoms.info['time_ps']:g} ps",
        "Velocities": f"drawn at {run.conditions.temperature:g} K" if run.drawn else "from the file",
        "Mean, second half": f"{run.temperature:.1f} K",
    }
    if run.pressure is not None:
        lines["Mean, second half"] = f"{run.temperature:.1f} K, {run.pressure:.3f} GPa"
    if run.volume is not None:
        lines["Volume"] = f"{run.volume:.2f} Å³"
    if run.drift is not None and run.excursion is not None:
        lines["Conserved quantity"] = (
            f"drift {1e3 * run.drift:+.2g} meV/atom/ps, within {1e3 * run.excursion:.2g} meV/atom"
        )
    if run.contact_steps:
        lines["Warning"] = f"atoms closer than in training in {run.contact_steps:,} steps"
    return lines | {"Trajectory": run.trajectory, "Log": run.log_file}
