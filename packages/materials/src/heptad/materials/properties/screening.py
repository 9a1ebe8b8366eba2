"""One calculation for each of many structures, with one calculator for each worker."""

import copy
import signal
import threading
import uuid
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any, Generic, TypeVar

from heptad.shared.errors import ComputationError, InputError
from heptad.shared.jobs import Spread, workers
from heptad.shared.locations import CONFIG

from .calculators import CalculatorSpec, calculating, chatter_to_stderr, forget, open_calculator

T = TypeVar("T")
R = TypeVar("R")
Failure = InputError | ComputationError

# A calculator remembers its last structure, so the threads of a Dask worker cannot share one.
_worker = threading.local()


@dataclass(frozen=True)
class Screening(Generic[R]):
    """What became of each structure, by its position in the input. One that is in neither dict was not reached."""

    results: dict[int, R]
    failures: dict[int, Failure]
    total: int
    interrupted: bool = False


@dataclass(frozen=True)
class Pool:
    """Workers that each hold a calculator. `local` is that calculator where the only worker is this process."""

    spread: Spread
    source: Callable[[], Any]
    local: Any | None

    def map(
        self, function: Callable[[T, Any], R], items: Iterable[T]
    ) -> Generator[tuple[int, R | Failure], None, None]:
        """Yield the position of each item with `function(item, calculator)` or its failure, as they finish."""
        return self.spread(partial(_attempt, function, self.source), items)


@contextmanager
def calculator_pool(
    calculator: Any, count: int, *, device: str = "auto", jobs: int = 1, scheduler: str | None = None
) -> Iterator[Pool]:
    """Give workers for `count` structures. Meanwhile, what calculators print goes to standard error."""
    if scheduler is None and (jobs > 1 or (jobs == -1 and count <= 1)):
        jobs = max(1, min(jobs, count))
    with chatter_to_stderr(), workers(jobs, scheduler) as spread:
        if jobs == 1 and scheduler is None:
            opened = open_calculator(calculator, device)
            yield Pool(spread, lambda: opened, opened)
        else:
            yield Pool(spread, partial(_own_calculator, uuid.uuid4().hex, _anchored(calculator), device), None)


def screen(
    function: Callable[[Any, Any], R],
    structures: Sequence[Any],
    calculator: Any,
    *,
    device: str = "auto",
    jobs: int = 1,
    scheduler: str | None = None,
    progress: Callable[[float, str], None] | None = None,
    stop: Callable[[], bool] | None = None,
) -> Screening[R]:
    """Return `function(structure, calculator)` for each structure, such as `partial(relax, fmax=0.01)`.

    `calculator` is whatever `open_calculator` takes. The work goes to `jobs` processes, or to the Dask cluster at
    `scheduler`. A structure that fails is recorded, and the others go on. After Ctrl-C or SIGTERM, or once `stop()` is
    true, the finished ones are returned; Ctrl-C before there are any is raised.
    """
    results: dict[int, R] = {}
    failures: dict[int, Failure] = {}
    total, interrupted = len(structures), False
    waiting = takewhile(lambda _: not (stop and stop()), structures)
    try:
        with (
            _terminate_as_interrupt(),
            calculator_pool(calculator, total, device=device, jobs=jobs, scheduler=scheduler) as pool,
            closing(pool.map(partial(_afresh, function), waiting)) as outcomes,
        ):
            for position, outcome in outcomes:
                if isinstance(outcome, InputError | ComputationError):
                    failures[position] = outcome
                else:
                    results[position] = outcome
                if progress:
                    done = len(results) + len(failures)
                    progress(done / total, f"{done:,} of {total:,}" + f", {len(failures):,} failed" * bool(failures))
    except KeyboardInterrupt:
        if not results:
            raise
        interrupted = True
    except (InputError, ComputationError) as error:
        # The workers themselves have failed.
        if not results:
            raise
        failures |= dict.fromkeys(set(range(total)) - set(results) - set(failures), error)
    interrupted |= bool(stop and stop())
    return Screening(dict(sorted(results.items())), dict(sorted(failures.items())), total, interrupted)


def _afresh(function: Callable[[Any, Any], R], structure: Any, calculator: Any) -> R:
    forget(calculator)
    return function(structure, calculator)


def _attempt(function: Callable[[T, Any], R], source: Callable[[], Any], item: T) -> R | Failure:
    calculator = source()  # A calculator that cannot be made is no fault of one structure.
    try:
        with calculating():
            return function(item, calculator)
    except (InputError, ComputationError) as error:
        # Its traceback would keep the calculation's arrays alive.
        return (InputError if isinstance(error, InputError) else ComputationError)(str(error))


def _own_calculator(token: str, calculator: Any, device: str) -> Any:
    if getattr(_worker, "token", None) != token:
        opened = open_calculator(calculator, device)
        shared = opened is calculator and threading.current_thread() is not threading.main_thread()
        _worker.calculator = copy.deepcopy(opened) if shared else opened
        _worker.token = token
    return _worker.calculator


def _anchored(calculator: Any) -> Any:
    """Name a model by its whole path, since a worker may have started in another folder."""
    if isinstance(calculator, CalculatorSpec):
        return replace(calculator, name=str(_anchored(calculator.name)))
    if isinstance(calculator, str | Path):
        path = Path(calculator)
        if (path / CONFIG).exists() or (path.suffix and path.is_file()):
            return str(path.resolve())
    return calculator


@contextmanager
def _terminate_as_interrupt() -> Iterator[None]:
    """Treat SIGTERM, by which a queueing system ends a job, as Ctrl-C."""
    ours = threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    if ours:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        if ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
