"""One job of a benchmark, as a worker runs it: a fit, its further training, and their answers on all test trials."""

import random
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax
from sklearn.base import clone
from threadpoolctl import threadpool_limits

from heptad.shared import ComputationError, InputError

from ..classical.decoder import Pipeline
from ..decoder import Decoder
from ..scores import decide
from ..trials import TEST, TRAIN, VALIDATION
from .protocols import Design, Fit, Mask


@dataclass(frozen=True)
class Answer:
    """`outputs` are (test trials, classes), or (test trials, 1) for regression, and `chosen` the predicted columns.

    Unless `graded`, the outputs only repeat the choice, and have no AUC.
    """

    outputs: NDArray[np.float64]
    chosen: NDArray[np.int64]
    graded: bool = True


@dataclass
class Outcome:
    """`answers` holds that of the fit, then that of its further training. `error` says why one is missing."""

    answers: list[Answer] = field(default_factory=list)
    seconds: float = 0.0
    warnings: list[str] = field(default_factory=list)
    error: str = ""
    bad_input: bool = False


@dataclass(frozen=True)
class Described:
    """A classical decoder, with what it needs of each trial computed once for all its fits."""

    pipeline: Pipeline
    descriptions: NDArray[Any]


def run_job(estimator: Any, design: Design, fit: Fit, *, adapt: bool, seed: int, threads: int) -> Outcome:
    """Fit a copy of the estimator. Whatever goes wrong in it is returned, so that the other jobs go on."""
    outcome, start = Outcome(), time.process_time()
    kind = _classical if isinstance(estimator, Described) else _ours if isinstance(estimator, Decoder) else _foreign
    with isolated(seed, threads), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default", UserWarning)
        try:
            for answer in kind(estimator, design, fit):
                if not np.isfinite(answer.outputs).all():
                    raise ComputationError("its outputs are not all finite")
                outcome.answers.append(answer)
                if not adapt:
                    break
        except Exception as error:
            named = "" if isinstance(error, InputError | ComputationError) else f"{type(error).__name__}: "
            outcome.error, outcome.bad_input = named + _line(error), isinstance(error, InputError)
    heeded = [_line(w.message) for w in caught if issubclass(w.category, UserWarning | RuntimeWarning)]
    outcome.warnings, outcome.seconds = list(dict.fromkeys(heeded))[:3], time.process_time() - start
    return outcome


@contextmanager
def isolated(seed: int, threads: int) -> Iterator[None]:
    """Fix the threads and the global generators, so that a fit is the same in any worker. Prints go to stderr."""
    with ExitStack() as stack:
        # A foreign estimator may draw from the global generators.
        stack.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        stack.callback(random.setstate, random.getstate())
        np.random.seed(seed % 2**32)  # noqa: NPY002
        random.seed(seed)
        if "torch" in sys.modules:
            # A Dask worker may be halfway through importing it for the next job. This waits for that.
            import torch

            stack.enter_context(torch.random.fork_rng([]))
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.default_generator.manual_seed(seed)
            torch.set_num_threads(threads)
        stack.enter_context(threadpool_limits(threads))
        stack.enter_context(redirect_stdout(sys.stderr))
        yield


def _classical(described: Described, design: Design, fit: Fit) -> Iterator[Answer]:
    rows, test = design.rows(fit, TRAIN), design.trials.split == TEST
    learnt = described.pipeline.learn(described.descriptions[rows], design.targets[rows])
    yield _answer(design, described.pipeline.outputs(described.descriptions[test], learnt), design.targets[rows])


def _ours(decoder: Decoder, design: Design, fit: Fit) -> Iterator[Answer]:
    trials, rows = design.trials, design.rows(fit, TRAIN)
    known, test = design.targets[rows], trials.part(TEST)
    fitted = clone(decoder).fit(trials.take(rows), validation=trials.take(design.rows(fit, VALIDATION)))
    yield _answer(design, decide(fitted, test), known)
    own, held = (trials.take(_further(design, fit, part)) for part in (TRAIN, VALIDATION))
    yield _answer(design, decide(fitted.adapt(own, validation=held), test), known)


def _foreign(estimator: Any, design: Design, fit: Fit) -> Iterator[Answer]:
    rows, flat = design.rows(fit, TRAIN), False
    known = np.unique(design.targets[rows])

    def inputs(chosen: Mask) -> NDArray[np.float64]:
        signals = np.array(design.trials.signals[chosen], np.float64)
        return signals.reshape(len(signals), -1) if flat else signals

    def targets(chosen: Mask) -> NDArray[Any]:
        return np.array(
            design.targets[chosen] if design.classes is None else known.searchsorted(design.targets[chosen])
        )

    try:
        (fitted := clone(estimator, safe=False)).fit(inputs(rows), targets(rows))
    except ValueError as error:
        if "Found array with dim 3" not in str(error):
            raise
        warnings.warn("it takes no (trials, channels, samples), so each trial was made one row", stacklevel=1)
        flat = True
        (fitted := clone(estimator, safe=False)).fit(inputs(rows), targets(rows))
    yield _foreign_answer(fitted, inputs(design.trials.split == TEST), design, known)
    own = _further(design, fit, TRAIN)
    (fitted := deepcopy(fitted)).partial_fit(inputs(own), targets(own))
    yield _foreign_answer(fitted, inputs(design.trials.split == TEST), design, known)


def _foreign_answer(fitted: Any, signals: NDArray[np.float64], design: Design, known: NDArray[Any]) -> Answer:
    """`predict` alone decides, since probabilities may disagree with it. They serve the AUC."""
    predicted = np.asarray(fitted.predict(signals.copy()), np.float64).reshape(len(signals))
    if design.classes is None:
        return _answer(design, predicted, known)
    if not np.isin(predicted, np.arange(len(known))).all():
        raise InputError("it predicts other values than the class numbers that it was given; is it a classifier?")
    chosen, grades = predicted.astype(np.int64), None
    if hasattr(fitted, "predict_proba"):
        grades = np.asarray(fitted.predict_proba(signals), np.float64)
    elif hasattr(fitted, "decision_function") and (len(known) == 2 or not _pairwise(fitted)):
        margins = np.asarray(fitted.decision_function(signals), np.float64).reshape(len(signals), -1)
        margins = np.hstack([-margins, margins]) if margins.shape[1] == 1 else margins
        # Large margins would saturate, and tie.
        grades = softmax(margins / (np.abs(margins).max() or 1), 1)
    graded = grades is not None and grades.shape == (len(signals), len(known))
    outputs = grades if grades is not None and graded else np.eye(len(known))[chosen]
    if graded and sorted(order := np.ravel(getattr(fitted, "classes_", ())).tolist()) == list(range(len(known))):
        outputs = outputs[:, np.argsort(order)]
    return Answer(_answer(design, outputs, known).outputs, known[chosen], graded)


def _pairwise(fitted: Any) -> bool:
    """Whether its margins are between pairs of classes. Three classes have three pairs, so the shape cannot tell."""
    fitted = getattr(fitted, "best_estimator_", fitted)
    options = fitted.get_params() if hasattr(fitted, "get_params") else {}
    return any(name.endswith("decision_function_shape") and value == "ovo" for name, value in options.items())


def _further(design: Design, fit: Fit, part: int) -> Mask:
    """Return the left-out subject's trials, but for those of a class that the model has no output for."""
    own = design.rows(Fit("only", fit.subject), part)
    return own if design.classes is None else own & np.isin(design.targets, design.targets[design.rows(fit, TRAIN)])


def _answer(design: Design, outputs: NDArray[np.float64], trained_on: NDArray[Any]) -> Answer:
    """Give a class that the fit never saw a probability of 0."""
    if design.classes is None:
        return Answer(outputs.reshape(-1, 1), np.zeros(len(outputs), np.int64))
    whole = np.zeros((len(outputs), len(design.classes)))
    whole[:, np.unique(trained_on)] = outputs
    return Answer(whole, whole.argmax(1))


def _line(message: object) -> str:
    return " ".join(str(message).split())[:400]
