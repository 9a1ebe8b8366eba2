"""The benchmark, from data and decoders to a result and its files."""

import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from heptad.shared import ComputationError, InputError
from heptad.shared.files import PathLike, atomic_write, check_outputs
from heptad.shared.tables import write_table

from ..decoder import TASKS
from ..preparation import Preparation, Reading
from ..scores import SCORES
from . import analysis, scoring
from .entrants import Decoders, adaptable, read_decoders
from .fitting import Answer, Outcome
from .protocols import ADAPTED, PROTOCOLS, Design, Fit, named
from .result import TITLES, Comparison
from .running import Job, plan, run_jobs
from .statistics import CORRECTIONS
from .study import describe, read_design
from .verdict import doubts_of_design, doubts_of_tests, verdict

OUTPUTS = SCORES_FILE, TESTS_FILE, REPORT_FILE = "scores.csv", "tests.json", "report.html"
ALPHA = 0.05


def benchmark(
    data: Any,
    decoders: Decoders = ("csp", "tangent", "fb-tangent"),
    *,
    protocols: Iterable[int] = tuple(PROTOCOLS),
    out: PathLike | None = None,
    task: str | None = None,
    metric: str | None = None,
    correction: str = "holm",
    family: str = "protocol",
    preparation: Preparation | None = None,
    reading: Reading | None = None,
    epochs: int | None = None,
    device: str | None = None,
    seed: int = 0,
    seeds: int = 1,
    jobs: int | None = None,
    scheduler: str | None = None,
    threads: int = 1,
    on_progress: Callable[[float, str], None] | None = None,
) -> Comparison:
    """Score decoders under the six protocols, test their differences over subjects, and give a verdict.

    `data` is a path, `mne.Epochs` with a `subject` in their metadata, or `Trials`. `decoders` are names, which may
    carry options as in "csp:filters=4", or a mapping from names to such text or to scikit-learn estimators. A foreign
    estimator is given (trials, channels, samples) in µV, and classes as numbers from 0. `epochs` and `device` go to
    the networks that are given as text.

    `out` is a folder for scores.csv, tests.json and report.html. It keeps each fit, and a later call runs only those
    that it lacks. `task` and `metric` follow from the labels unless given. `correction` is "holm" or "bonferroni", over
    a `family` of each "protocol" or of "all". Random decoders are fitted with `seeds` seeds, from `seed` on. Fits
    run in `jobs` processes, or on the Dask cluster of `scheduler`; without either, `joblib.parallel_config` is heeded.
    Each fit has `threads` threads, so that neither changes a result.

    A decoder that fails is listed in `failures`. Only if all fail is the error raised.
    """
    chosen = sorted(set(protocols))
    _check(chosen, task, correction, family, {"seed": (seed, 0), "seeds": (seeds, 1), "threads": (threads, 1)}, jobs)
    chosen = [int(protocol) for protocol in chosen]
    entrants = read_decoders(decoders, epochs=epochs, device=device)
    folder, reading = None if out is None else Path(out), reading or Reading()
    if folder:
        check_outputs([*(folder / name for name in OUTPUTS), folder / "fits" / "any"], inputs=inputs_of(data, reading))
    design = read_design(data, preparation or Preparation(), reading, task, seed)
    task = "regression" if design.classes is None else "classification"
    if metric not in (None, *SCORES[task]):
        raise InputError(f"{task} has no metric {metric!r}; choose from {', '.join(SCORES[task])}")
    if design.between_subjects and metric is not None and metric not in ("accuracy", "mse"):
        raise InputError(
            f"each subject has a single label, so none has a {TITLES[metric]} of its own; leave the metric out"
        )
    reasons = _not_applicable(design, entrants, chosen)
    applicable = {name: [protocol for protocol in chosen if protocol not in reasons[name]] for name in entrants}
    planned = plan(design, entrants, chosen, range(seed, seed + seeds))
    outcomes, reused = run_jobs(
        design,
        planned,
        folder and folder / "fits",
        jobs=jobs,
        scheduler=scheduler,
        threads=threads,
        on_progress=on_progress,
    )
    answers: dict[tuple[str, Fit], list[list[Answer]]] = {}
    for job, outcome in outcomes.items():
        answers.setdefault((job.name, job.fit), []).append(outcome.answers)
    cells, failures = scoring.score_cells(design, answers, applicable), _failures(outcomes)
    if not cells:
        kind = InputError if all(outcome.bad_input for outcome in outcomes.values()) else ComputationError
        raise kind("; ".join(f"{name} {text}" for name, text in failures.items()))
    metric = scoring.choose_metric(design, cells, metric)
    defined = {key: {c: v for c, s in table.items() if (v := s[metric]) is not None} for key, table in cells.items()}
    tables, chance = {key: table for key, table in defined.items() if table}, scoring.chance_levels(design, metric)
    summaries = analysis.summarise(tables, chance, metric, seed)
    result = Comparison(
        metric=metric,
        decoders=tuple(entrants),
        protocols=tuple(chosen),
        verdict=(),
        warnings=(),
        summaries=tuple(summaries),
        differences=tuple(analysis.correct(analysis.between_decoders(tables, metric, seed), correction, family, ALPHA)),
        against_chance=tuple(
            analysis.correct(analysis.against_chance(tables, chance, seed), correction, family, ALPHA)
        ),
        ranks=analysis.overall_ranks(summaries),
        not_applicable={name: lacking for name, lacking in reasons.items() if lacking},
        failures=failures,
        seconds={name: sum(o.seconds for job, o in outcomes.items() if job.name == name) for name in entrants},
        fits=sum(len(outcome.answers) for outcome in outcomes.values()),
        reused=reused,
        settings={
            "task": task,
            "alpha": ALPHA,
            "correction": correction,
            "family": family,
            "seed": seed,
            "seeds": seeds,
        },
        data=describe(design),
        notes=design.trials.notes,
        scores=tuple(scoring.score_rows(design, cells)),
    )
    warnings = [
        *(f"{name} {text}" for name, text in failures.items()),
        *doubts_of_design(design, entrants, applicable),
        *doubts_of_tests(result, chance),
        *_doubts_of_subjects(design, answers, {protocol for _, protocol in cells}, seed),
        *dict.fromkeys(f"{job.name} warned: {text}" for job, o in outcomes.items() for text in o.warnings[:1]),
    ]
    if gaps := list(dict.fromkeys(key[0] for key, table in defined.items() if len(table) < len(cells[key]))):
        warnings.append(f"Scores of {named('decoder', gaps)} that have no {metric} are left out of the tests.")
    result = replace(result, verdict=tuple(verdict(result)), warnings=tuple(warnings))
    if folder:
        _write(result, folder)
    return result


def inputs_of(data: Any, reading: Reading) -> list[Path]:
    """Return the files that reading the data opens."""
    if not isinstance(data, str | os.PathLike):
        return []
    from ..recordings import input_files

    return input_files(data, reading)


def _check(
    protocols: Sequence[int],
    task: str | None,
    correction: str,
    family: str,
    counts: Mapping[str, tuple[int, int]],
    jobs: int | None,
) -> None:
    if not protocols or not set(protocols) <= set(PROTOCOLS):
        raise InputError(f"the protocols are numbers from 1 to 6, not {list(protocols)}")
    choices = {"task": (task or TASKS[0], TASKS), "correction": (correction, CORRECTIONS)}
    for name, (value, known) in (choices | {"family": (family, analysis.FAMILIES)}).items():
        if value not in known:
            raise InputError(f"the {name} is {' or '.join(known)}, not {value!r}")
    for name, (count, least) in counts.items():
        if not isinstance(count, int) or not least <= count < 1 << 31:
            raise InputError(f"{name} must be a whole number from {least} to 2³¹, not {count!r}")
    if jobs == 0:
        raise InputError("jobs must be 1 or more, or -1 for one on each core")


def _not_applicable(design: Design, entrants: Mapping[str, Any], protocols: Sequence[int]) -> dict[str, dict[int, str]]:
    """Return the reason for each protocol that a decoder cannot have. Refuse a benchmark that would be empty."""
    shared = {protocol: design.obstacle(protocol) for protocol in protocols if not design.models(protocol)}
    fixed = {protocol: "the decoder cannot be trained further" for protocol in protocols if protocol in ADAPTED}
    reasons = {name: ({} if adaptable(estimator) else fixed) | shared for name, estimator in entrants.items()}
    if all(len(lacking) == len(protocols) for lacking in reasons.values()):
        causes = "; ".join(dict.fromkeys(text for lacking in reasons.values() for text in lacking.values()))
        raise InputError(f"{design.trials.name or 'the data'}: {named('protocol', protocols)} cannot be run: {causes}")
    return {name: dict(sorted(lacking.items())) for name, lacking in reasons.items()}


def _failures(outcomes: Mapping[Job, Outcome]) -> dict[str, str]:
    failures = {}
    for name in dict.fromkeys(job.name for job, outcome in outcomes.items() if outcome.error):
        own = [job for job in outcomes if job.name == name]
        first, *others = (job for job in own if outcomes[job].error)
        where = f"{1 + len(others)} of {len(own)} fits, first on {first.fit}"
        failures[name] = f"failed in {where}: {outcomes[first].error}"
    return failures


def _doubts_of_subjects(design: Design, answers: scoring.Answers, protocols: set[int], seed: int) -> list[str]:
    protocol = next((protocol for protocol in (2, 1, 4) if protocol in protocols), None)
    if protocol is None or design.between_subjects or design.indivisible:
        return []
    if not (subjects := scoring.undecodable(design, answers, protocol, ALPHA, seed)):
        return []
    whose = named("subject", subjects)
    return [f"On the test trials of {whose}, no decoder is shown to beat chance under protocol {protocol}."]


def _write(result: Comparison, folder: Path) -> None:
    from .report import page

    write_table(folder / SCORES_FILE, list(result.scores[0]), [list(row.values()) for row in result.scores])
    with atomic_write(folder / TESTS_FILE) as stream:
        stream.write(json.dumps(result.to_json(), indent=1, allow_nan=False).encode() + b"\n")
    with atomic_write(folder / REPORT_FILE) as stream:
        stream.write(page(result).encode(errors="replace"))
