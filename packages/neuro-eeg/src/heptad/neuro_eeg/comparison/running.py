"""Running a benchmark's jobs here or on workers, and keeping each as it ends. Only this process touches the disk."""

import json
import threading
import time
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from joblib.parallel import LokyBackend, Parallel, delayed, effective_n_jobs, get_active_backend
from safetensors import SafetensorError
from safetensors.numpy import load, save

from heptad.shared import InputError
from heptad.shared.files import atomic_write, read_bytes
from heptad.shared.jobs import workers

from ..classical.decoder import ClassicalDecoder
from . import fingerprints
from .carrying import Carried, pack_models, with_models
from .entrants import adaptable, is_random, prepared
from .fitting import Answer, Described, Outcome, isolated, run_job
from .protocols import ADAPTED, Design, Fit

# A fit sets its process's generators and threads, so the threads of a Dask worker must take turns.
_ONE_AT_A_TIME = threading.RLock()


@dataclass(frozen=True, eq=False)
class Job:
    """A fit of the decoder `name`, which is then trained further if `adapt`. `key` names its file."""

    name: str
    estimator: Any
    fit: Fit
    adapt: bool
    seed: int
    key: str


@dataclass(frozen=True)
class _Task:
    """All that a worker needs for a job. It opens none of the command's files."""

    estimator: Any
    design: Design
    job: Job
    carried: Carried
    threads: int


def plan(design: Design, entrants: Mapping[str, Any], protocols: Sequence[int], seeds: range) -> list[Job]:
    """Return the jobs that the protocols need: for n subjects and all six, 2n + 1 that hold 3n + 1 fits."""
    data, task = fingerprints.of_design(design), "regression" if design.classes is None else "classification"
    fits = {True: design.fits(protocols), False: design.fits(p for p in protocols if p not in ADAPTED)}
    jobs = []
    for name, given in entrants.items():
        for seed in seeds if is_random(given) else range(1):
            estimator = prepared(given, task, seed)
            if type(estimator) is ClassicalDecoder:
                _pipeline(name, estimator, design)
            code = fingerprints.of_estimator(estimator)
            for fit, adapt in fits[adaptable(estimator)].items():
                jobs.append(Job(name, estimator, fit, adapt, seed, fingerprints.digest(data, code, tuple(fit), seed)))
    return jobs


def run_jobs(
    design: Design,
    planned: Sequence[Job],
    folder: Path | None,
    *,
    jobs: int | None,
    scheduler: str | None,
    threads: int,
    on_progress: Callable[[float, str], None] | None,
) -> tuple[dict[Job, Outcome], int]:
    """Return each job's outcome, and the number of fits that were found in `folder`."""
    outcomes = {job: found for job in planned if folder and (found := _read(folder, job, design))}
    reused, pending = sum(1 + job.adapt for job in outcomes), [job for job in planned if job not in outcomes]
    shares: dict[str, float] = {}
    described: dict[str, Described] = {}
    for name, estimator in {job.name: job.estimator for job in pending}.items():
        if type(estimator) is ClassicalDecoder:
            start, pipeline = time.process_time(), _pipeline(name, estimator, design)
            try:
                with isolated(0, threads):
                    described[name] = Described(pipeline, pipeline.features.describe(design.trials.signals))
            except InputError as error:
                outcomes |= {job: Outcome(error=str(error), bad_input=True) for job in pending if job.name == name}
            shares[name] = (time.process_time() - start) / sum(job.name == name for job in pending)
    pending = [job for job in pending if job not in outcomes]
    carried = {
        name: pack_models(own) for name, own in {job.name: job.estimator for job in pending}.items() if scheduler
    }
    bare = replace(design, trials=replace(design.trials, signals=design.trials.signals[:, :0]))
    tasks = (
        _Task(
            described.get(job.name, job.estimator),
            bare if job.name in described else design,
            job,
            carried.get(job.name, {}),
            threads,
        )
        for job in pending
    )
    with closing(_outcomes(tasks, jobs, scheduler)) as finished:
        for number, outcome in finished:
            outcomes[job := pending[number]] = outcome
            outcome.seconds += shares.get(job.name, 0)
            if folder and outcome.answers:
                _write(folder, job, outcome)
            if on_progress:
                on_progress(len(outcomes) / len(planned), f"{job.name} on {job.fit}")
    return {job: outcomes[job] for job in planned}, reused


def _outcomes(
    tasks: Iterable[_Task], jobs: int | None, scheduler: str | None
) -> Generator[tuple[int, Outcome], None, None]:
    """Yield each task's position and outcome as it ends. A backend that `joblib.parallel_config` names is used."""
    if scheduler is None and not isinstance(get_active_backend()[0], LokyBackend):
        # A batch of several jobs would be lost as a whole.
        parallel = Parallel(jobs, return_as="generator_unordered", batch_size=1)
        yield from parallel(delayed(_run_numbered)(*numbered) for numbered in enumerate(tasks))
        return
    if jobs is None:
        jobs = effective_n_jobs(None) if scheduler is None else 1
    # As in joblib, -2 is all cores but one.
    with workers(effective_n_jobs(jobs) if jobs < -1 else jobs, scheduler) as spread:
        yield from spread(_run, tasks)


def _run_numbered(number: int, task: _Task) -> tuple[int, Outcome]:
    return number, _run(task)


def _run(task: _Task) -> Outcome:
    with _ONE_AT_A_TIME, with_models(task.estimator, task.carried) as estimator:
        job = task.job
        return run_job(estimator, task.design, job.fit, adapt=job.adapt, seed=job.seed, threads=task.threads)


def _pipeline(name: str, decoder: ClassicalDecoder, design: Design) -> Any:
    try:
        return decoder._pipeline(design.trials.sfreq, [] if design.classes is None else design.classes.tolist())
    except InputError as error:
        raise InputError(str(error) if str(error).startswith(name) else f"{name}: {error}") from None


def _write(folder: Path, job: Job, outcome: Outcome) -> None:
    record = {"seconds": outcome.seconds, "warnings": outcome.warnings, "graded": outcome.answers[0].graded}
    arrays = {
        "outputs": np.stack([answer.outputs for answer in outcome.answers]),
        "chosen": np.stack([answer.chosen for answer in outcome.answers]),
        "record": np.frombuffer(json.dumps(record).encode(), np.uint8),
    }
    with atomic_write(folder / f"{job.key}.safetensors") as stream:
        stream.write(save({name: np.ascontiguousarray(array) for name, array in arrays.items()}))


def _read(folder: Path, job: Job, design: Design) -> Outcome | None:
    """A file that is missing, damaged or without the further training is as good as none."""
    shape = len(design.truth), 1 if design.classes is None else len(design.classes)
    try:
        arrays = load(read_bytes(folder / f"{job.key}.safetensors", limit=1 << 32))
        record = json.loads(arrays["record"].tobytes())
        answers = [Answer(arrays["outputs"][i], arrays["chosen"][i], record["graded"]) for i in range(1 + job.adapt)]
        outcome = Outcome(answers, record["seconds"], record["warnings"])
    except (SafetensorError, LookupError, TypeError, ValueError):
        return None
    sound = all(a.outputs.shape == shape and np.isfinite(a.outputs).all() for a in answers)
    return outcome if sound and all(np.isin(a.chosen, range(shape[1])).all() for a in answers) else None
