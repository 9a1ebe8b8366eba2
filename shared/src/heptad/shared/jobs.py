"""Many independent jobs: in this process, in several through joblib, or on a Dask cluster."""

import os
import signal
import threading
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError
from contextlib import closing, contextmanager
from functools import partial
from itertools import islice
from pickle import PicklingError
from typing import Annotated, Any, Protocol, TypeVar

import typer

from heptad.shared.errors import ComputationError, InputError

T = TypeVar("T")
R = TypeVar("R")

Jobs = Annotated[int, typer.Option(metavar="N", help="Processes that share the work; -1 for one on each core.")]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Give the work to this Dask scheduler, such as tcp://head:8786.")
]


class Spread(Protocol):
    """Calls a function on each item, and yields (the item's position, the result) in the order in which they finish.

    Items are drawn only as workers come free. An exception in a job is raised here and ends the others, and so does
    closing the generator.
    """

    def __call__(self, function: Callable[[T], R], items: Iterable[T], /) -> Generator[tuple[int, R], None, None]: ...


@contextmanager
def workers(jobs: int = 1, scheduler: str | None = None, *, patience: float = 30) -> Iterator[Spread]:
    """Give a `Spread` over `jobs` processes, or over the cluster of `scheduler`. One job runs in this process.

    A scheduler has `patience` seconds to answer, and as many to get its first worker.
    """
    if jobs < 1 and jobs != -1:
        raise InputError(f"jobs must be at least 1, or -1 for one process on each core, not {jobs}")
    if scheduler is None:
        yield _in_turn if jobs == 1 else partial(_in_processes, jobs)
        return
    if jobs != 1:
        raise InputError("a Dask cluster has its own number of workers; pass either --jobs or --scheduler")
    with closing(_connect(scheduler, patience)) as client:
        yield partial(_on_cluster, client)


def _in_turn(function: Callable[[T], R], items: Iterable[T]) -> Generator[tuple[int, R], None, None]:
    for position, item in enumerate(items):
        yield position, function(item)


def _in_processes(jobs: int, function: Callable[[T], R], items: Iterable[T]) -> Generator[tuple[int, R], None, None]:
    from joblib import Parallel, delayed

    # loky starts fresh interpreters; a fork would inherit the locks of torch's threads, and hang. Without
    # `max_nbytes=None`, large arrays would arrive read-only.
    parallel = Parallel(
        jobs, backend="loky", return_as="generator_unordered", batch_size=1, pre_dispatch="n_jobs", max_nbytes=None
    )
    results = parallel(delayed(_shielded)(os.getpid(), function, *numbered) for numbered in enumerate(items))
    try:
        for result in results:  # noqa: UP028, since `yield from` would close it outside the filter below
            yield result
    except BrokenExecutor:
        raise ComputationError("a worker process died, perhaps for lack of memory; try fewer --jobs") from None
    except PicklingError as error:
        raise InputError(f"the work cannot be sent to other processes ({error}); use one job") from None
    finally:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", category=UserWarning, module="joblib")  # on the jobs left unfinished
            results.close()


def _shielded(parent: int, function: Callable[[T], R], position: int, item: T) -> tuple[int, R]:
    # A terminal sends Ctrl-C to the workers too. Their parent decides what becomes of them.
    if os.getpid() != parent and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    return position, function(item)


def _connect(address: str, patience: float) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--scheduler needs Dask, which is not installed; run: pip install distributed") from None
    if not address.strip():
        raise InputError("the scheduler's address is empty; give one such as tcp://head:8786")
    try:
        client = Client(address, timeout=patience, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(
            f"no Dask scheduler answers at {address} ({error}); give the address that `dask scheduler` printed"
        ) from None
    try:
        client.wait_for_workers(1, timeout=patience)
    except TimeoutError:
        client.close()
        raise InputError(f"the Dask scheduler at {address} has no workers; run: dask worker {address}") from None
    return client


def _on_cluster(client: Any, function: Callable[[T], R], items: Iterable[T]) -> Generator[tuple[int, R], None, None]:
    # joblib's own Dask backend never hears of a job that killed its worker or could not be unpacked, and hangs.
    from distributed import KilledWorker, as_completed

    waiting = enumerate(items)
    running: dict[Any, int] = {}
    finished = as_completed(loop=client.loop)

    def refill() -> None:
        if client.status != "running":
            raise ComputationError("the Dask scheduler no longer answers")
        room = 2 * max(1, sum(client.nthreads().values())) - len(running)
        for position, item in islice(waiting, max(0, room)):
            # Bound in a partial, an item is not searched for Dask's own keys and tasks.
            try:
                future = client.submit(partial(function, item), pure=False)
            except (TypeError, PicklingError) as error:
                raise InputError(f"the work cannot be sent to the cluster ({error.__cause__ or error})") from None
            running[future] = position
            finished.add(future)

    try:
        refill()
        for future in finished:
            yield running.pop(future), future.result()
            refill()
    except KilledWorker:
        raise ComputationError("a job killed its Dask workers, perhaps for lack of memory; see their logs") from None
    except CancelledError as error:
        raise ComputationError(f"the Dask cluster gave up the work ({error})") from None
    except ImportError as error:
        raise InputError(f"the Dask workers need the packages that are installed here ({error})") from None
    except OSError as error:
        if client.status == "running" and type(error).__name__ != "CommClosedError":
            raise
        raise ComputationError(f"the Dask scheduler no longer answers ({error})") from None
    finally:
        for future in running:
            future.release()
