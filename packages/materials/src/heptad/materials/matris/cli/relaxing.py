"""`heptad matris relax`."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from heptad.shared.budgets import deferred_interrupts
from heptad.shared.command import Device, Json, Plot, note, progress, report
from heptad.shared.errors import ComputationError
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
    from ...properties.relaxation import Relaxation
    from ...properties.screening import Screening


def relax(
    model: AnyModel,
    file: Structures,
    out: Annotated[Path | None, typer.Option(metavar="FILE.extxyz", help="Write the relaxed structures.")] = None,
    cell: Annotated[
        str,
        typer.Option(
            help="What of the cell relaxes: all, none, volume, or vectors such as ab. "
            "auto is all for a bulk structure with no atom held, and otherwise none."
        ),
    ] = "auto",
    fmax: Annotated[float, typer.Option(help="Stop when no force is above this, in eV/Å.")] = 0.05,
    steps: Annotated[int, typer.Option(min=0, help="The most steps for each structure.")] = 500,
    pressure: Annotated[float, typer.Option(help="External pressure in GPa.")] = 0.0,
    fix: Fix = None,
    keep_symmetry: Annotated[bool, typer.Option("--keep-symmetry", help="Keep the space group.")] = False,
    symprec: Annotated[float, typer.Option(help="The tolerance in Å at which the space group is found.")] = 0.01,
    optimiser: Annotated[
        str, typer.Option("--optimizer", "--optimiser", help="fire, fire2, bfgs, lbfgs or mdmin.")
    ] = "fire",
    index: Index = ":",
    file_format: Format = None,
    options: Options = None,
    device: Device = "auto",
    jobs: Jobs = 1,
    scheduler: Scheduler = None,
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Relax the atoms and the cell of each structure. The picture shows energy and largest force by step."""
    from ... import frames
    from ...properties import relaxation
    from ...properties.screening import screen

    spec = calculator_spec(model, device, options)
    settings: dict[str, Any] = {"cell": cell, "fmax": fmax, "steps": steps, "pressure": pressure}
    settings |= {"symmetry": symprec if keep_symmetry else None, "optimiser": optimiser}
    relaxation.check_relaxation(**settings)
    check_outputs([out, plot], inputs=[*frames.input_files(file), *model_files(spec)])
    structures = frames.read_structures(file, index=index, format=file_format)
    if out:
        frames.check_writable(out, len(structures), like=structures)
    with progress("Relaxing") as advance, ExitStack() as stack:
        lone = len(structures) == 1 and scheduler is None
        # In this process, Ctrl-C ends the step and keeps the structure as it then is.
        here = lone or (jobs == 1 and scheduler is None)
        stop = stack.enter_context(deferred_interrupts()).is_set if here else None
        held = ",".join(fix) if fix else None
        each = partial(relaxation.relax, **settings, fix=held, stop=stop, progress=advance if lone else None)
        outcome = screen(each, structures, spec, jobs=jobs, scheduler=scheduler, progress=advance, stop=stop)
    if outcome.results:
        names = frames.names_of(structures)
        if out:
            for position, result in outcome.results.items() if outcome.total > 1 else ():
                result.atoms.info["relax_index"] = position
            named = [frames.keep_name(result.atoms, names[place]) for place, result in outcome.results.items()]
            frames.write_structures(out, named)
        if plot:
            from ...properties.motion_plots import plot_relaxation

            save_figure(plot_relaxation(outcome.results), plot)
        _tell(outcome, names, out, plot, as_json)
    conclude(outcome, file)
    unfinished = [position for position, result in outcome.results.items() if not result.converged]
    if unfinished and not outcome.interrupted:
        which = "it" if outcome.total == 1 else f"{len(unfinished):,} of {outcome.total:,} structures"
        kept = f"; {out} holds the last step" if out else ""
        raise ComputationError(f"{file}: {which} did not reach {fmax:g} eV/Å in {steps} steps{kept}. Raise --steps")


def _tell(
    outcome: "Screening[Relaxation]", names: list[str | None], out: Path | None, plot: Path | None, as_json: bool
) -> None:
    results = outcome.results
    if close := [position for position, result in results.items() if result.contact]:
        which = f"{len(close):,} of the results have close atoms. In structure {close[0]}, " * (outcome.total > 1)
        note(f"Warning: {which}{results[close[0]].contact}")
    elif passed := sum(result.contact_steps > 0 for result in results.values()):
        which = f" of {passed:,} structures" * (outcome.total > 1)
        note(f"Warning: atoms{which} were closer than in the model's training on the way, though not at the end.")
    converged = sum(result.converged for result in results.values())
    table: dict[str, object] = {}
    for position, result in list(results.items())[:SHOWN]:
        volume = "cell fixed" if result.cell == "none" else f"volume {result.volume_change:+.2%}"
        title = result.atoms.get_chemical_formula() + (f" ({name[:30]})" if (name := names[position]) else "")
        table[f"{position}: " * (outcome.total > 1) + title] = (
            f"{result.energy:.4f} eV, largest force {result.force:.2g} eV/Å, {volume}, "
            f"{'converged' if result.converged else 'not converged'} after {result.steps} steps"
        )
    if outcome.total > 1:
        table["Converged"] = f"{converged:,} of {outcome.total:,}"
    table |= {name: path for name, path in (("Structures", out), ("Picture", plot)) if path}
    keys = ("energy", "converged", "steps", "force", "cell", "volume_change", "contact", "contact_steps")
    record = {
        "structures": outcome.total,
        "converged": converged,
        "results": [
            {"index": position, "name": names[position], "formula": result.atoms.get_chemical_formula()}
            | {key: getattr(result, key) for key in keys}
            for position, result in results.items()
        ],
        "failures": failure_records(outcome),
        "interrupted": outcome.interrupted,
        "out": out and str(out),
    }
    report(table, record, as_json=as_json)
