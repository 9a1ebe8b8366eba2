"""Molecular dynamics at constant energy, temperature or pressure, with any ASE calculator."""

import gc
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms

from heptad.shared.budgets import deferred_interrupts
from heptad.shared.errors import ComputationError, InputError
from heptad.shared.files import PathLike, check_outputs

from ..frames import as_atoms
from .ensembles import Conditions, prepare
from .freedom import Array, Fix
from .integration import Leg, Task, advance
from .screening import Failure, Pool, Screening, calculator_pool
from .trajectories import Run, files_of

# A run in this process is saved at least this often, as well as after each leg.
SAVING_SECONDS = 5.0
# ASE's calculators refer to themselves, so a written frame stays until the garbage collector runs, and that goes by
# the number of objects, not their size. It is called after frames with this many atoms in all.
UNCOLLECTED_ATOMS = 200_000


@dataclass(frozen=True)
class Simulation:
    """A run as far as it came. Means are over the second half of its log; what the log lacks is None."""

    atoms: Atoms  # the last structure, with its velocities, energy and forces
    steps: int
    finished: bool
    conditions: Conditions
    log: dict[str, Array]  # by the headings of the CSV file, such as "time_ps" and "temperature_K"
    frames: list[Atoms]  # empty where they went to `trajectory`
    trajectory: Path | None
    log_file: Path | None
    drawn: bool  # whether the first velocities were drawn, and not the structure's own
    temperature: float  # K
    pressure: float | None  # GPa
    volume: float | None  # Å³
    drift: float | None  # eV per atom and ps: the slope of a line through the conserved quantity
    excursion: float | None  # eV per atom: the furthest that the conserved quantity went from its first value
    contact: str | None  # on the first pair of atoms that came closer than any in the model's training
    contact_steps: int  # how many steps had such a pair


def simulate(
    structure: Any,
    calculator: Any,
    conditions: Conditions | None = None,
    *,
    steps: int = 1000,
    fix: Fix = None,
    out: PathLike | None = None,
    resume: bool = False,
    device: str = "auto",
    progress: Callable[[float, str], None] | None = None,
) -> Simulation:
    """Run dynamics on a copy of `structure` until it has made `steps` steps in all.

    With `out`, such as run.extxyz, frames go there as they come, beside run.log.csv and run.restart, from which
    `resume` goes on. Without it they are kept in memory. `fix` holds atoms, as in `relax`. After Ctrl-C the run so far
    is returned. One that blows up raises ComputationError, and its files end at its last sound step.
    """
    outcome = simulate_many(
        [structure],
        calculator,
        conditions,
        steps=steps,
        fix=fix,
        out=out,
        resume=resume,
        device=device,
        progress=progress,
    )
    if outcome.failures:
        raise outcome.failures[0]
    if not outcome.results:
        raise KeyboardInterrupt
    return outcome.results[0]


def simulate_many(
    structures: Sequence[Any],
    calculator: Any,
    conditions: Conditions | None = None,
    *,
    steps: int = 1000,
    fix: Fix = None,
    out: PathLike | None = None,
    resume: bool = False,
    device: str = "auto",
    jobs: int = 1,
    scheduler: str | None = None,
    progress: Callable[[float, str], None] | None = None,
    warn: Callable[[str], None] = warnings.warn,
) -> Screening[Simulation]:
    """Run `simulate` on each structure with random numbers of its own, in `jobs` processes or on a Dask cluster.

    Run 3 of run.extxyz goes to run-3.extxyz. Only this process writes files. A run that blew up is among the failures,
    and with its sound part among the results too.
    """
    conditions = conditions or Conditions()
    if not isinstance(steps, int | np.integer) or steps < 1:
        raise InputError(f"steps must be a whole number from 1, not {steps}")
    if resume and out is None:
        raise InputError("only a run that was written can be resumed; pass its --out")
    files = files_of(out, len(structures)) if out is not None else None
    check_outputs(path for three in files or () for path in three.all())
    runs: dict[int, Run] = {}
    failures: dict[int, Failure] = {}
    for index, structure in enumerate(structures):
        try:
            run = Run(prepare(as_atoms(structure), conditions, fix, index), files[index] if files else None)
            if resume:
                run.resume()
            runs[index] = run
        except InputError as error:
            failures[index] = error
    for remark in {run.start.remark for run in runs.values() if run.start.remark}:
        warn(remark)
    unverified = {index for index, run in runs.items() if run.state}
    done, written, warned = sum(min(steps, _step(run)) for run in runs.values()), 0, False

    def task(index: int) -> Task | None:
        if index in failures or _step(runs[index]) >= steps:
            return None
        return Task(runs[index].start, runs[index].state, steps, index in unverified)

    def keep(index: int, leg: Leg | Failure) -> None:
        nonlocal done, written, warned
        if not isinstance(leg, Leg):
            failures[index] = leg
            if index in unverified:
                del runs[index]
            return
        run, before = runs[index], _step(runs[index])
        run.add(leg)
        written += sum(map(len, leg.frames))
        if run.files and written > UNCOLLECTED_ATOMS:
            written = 0
            gc.collect()
        unverified.discard(index)
        done += _step(run) - before
        if leg.failure:
            kept = f" Its {_step(run):,} sound steps are in {run.files.trajectory}." if run.files and run.state else ""
            failures[index] = ComputationError(f"{leg.failure.rstrip('.')}.{kept}")
        if leg.contact and not warned:
            warned = True
            warn(f"in structure {index}, " * (len(structures) > 1) + leg.contact)
        if progress:
            remark = f"{done:,} steps" + (f", {leg.rows[-1]['temperature_K']:.0f} K" if leg.rows else "")
            progress(done / (steps * max(1, len(runs))), remark)

    interrupted = False
    if waiting := [index for index in runs if task(index)]:
        with (
            calculator_pool(calculator, len(waiting), device=device, jobs=jobs, scheduler=scheduler) as pool,
            deferred_interrupts() as asked,
        ):
            try:
                for index, leg in _legs(pool, waiting, task, asked.is_set):
                    keep(index, leg)
            except ComputationError as error:
                # The workers have died, perhaps of the same signal.
                failures |= {index: error for index in runs if task(index) and not asked.is_set()}
            interrupted = asked.is_set()
    results = {index: _summary(run, run.state.atoms(run.start), steps) for index, run in runs.items() if run.state}
    return Screening(results, dict(sorted(failures.items())), len(structures), interrupted)


def _step(run: Run) -> int:
    return run.state.step if run.state else 0


def _legs(
    pool: Pool, indices: list[int], task: Callable[[int], Task | None], stop: Callable[[], bool]
) -> Iterator[tuple[int, Leg | Failure]]:
    """Yield legs until no run has a task. Here the runs go one after another; on workers, all take turns."""

    def pause(due: float) -> bool:
        return stop() or time.monotonic() > due

    if pool.local is not None:
        for index in indices:
            while not stop() and (current := task(index)):
                hasty = partial(advance, pause=partial(pause, time.monotonic() + SAVING_SECONDS))
                [(_, leg)] = pool.map(hasty, [current])
                yield index, leg
        return
    while not stop() and (tasks := {index: current for index in indices if (current := task(index))}):
        indices = list(tasks)
        with closing(pool.map(advance, takewhile(lambda _: not stop(), tasks.values()))) as legs:
            for position, leg in legs:
                yield indices[position], leg


def _summary(run: Run, atoms: Atoms, steps: int) -> Simulation:
    log = run.log()
    means = {name: float(column[len(column) // 2 :].mean()) for name, column in log.items()}
    drift = excursion = None
    if len(conserved := log.get("conserved_eV", np.empty(0))) > 1:
        change = (conserved - conserved[0]) / len(atoms)
        drift, excursion = float(np.polyfit(log["time_ps"], change, 1)[0]), float(np.abs(change).max())
    return Simulation(
        atoms=atoms,
        steps=_step(run),
        finished=_step(run) >= steps,
        conditions=run.start.conditions,
        log=log,
        frames=run.frames,
        trajectory=run.files.trajectory if run.files else None,
        log_file=run.files.log if run.files else None,
        drawn=run.start.drawn,
        temperature=means["temperature_K"],
        pressure=means.get("pressure_GPa"),
        volume=means.get("volume_A3"),
        drift=drift,
        excursion=excursion,
        contact=run.contact,
        contact_steps=run.contact_steps,
    )
