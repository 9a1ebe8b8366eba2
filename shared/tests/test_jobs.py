"""Independent jobs, in this process, in others, and on a Dask cluster on the loopback interface."""

import itertools
import os
import signal
import socket
import sys
import threading
import time

import pytest

from harness.cluster import loopback_cluster
from heptad.shared import ComputationError, InputError
from heptad.shared.jobs import workers


def cluster(count):
    return loopback_cluster(count, threads=2, processes=False)


@pytest.fixture(scope="module")
def address():
    with cluster(1) as running:
        yield running.scheduler_address


@pytest.fixture(params=["here", "processes", "dask"])
def spread(request):
    scheduler = request.getfixturevalue("address") if request.param == "dask" else None
    with workers(2 if request.param == "processes" else 1, scheduler) as spread:
        yield spread


def test_each_result_comes_once_with_the_position_of_its_item(spread):
    # Equal items are separate jobs, and a tuple that begins with a function is data, though Dask reads it as a task.
    items = [3, 3, "a", (len, "abc"), *range(9)]
    assert sorted(spread(lambda item: [item], items)) == [(position, [item]) for position, item in enumerate(items)]
    assert list(spread(abs, [])) == []


def test_an_error_in_a_job_reaches_the_caller_as_itself(spread):
    def refuse(item):
        raise InputError(f"item {item}")

    with pytest.raises(InputError, match="item 7"):
        list(spread(refuse, [7]))


@pytest.mark.filterwarnings("error::UserWarning")
def test_results_stream_from_an_endless_input_and_the_workers_outlast_a_stop(spread):
    results = spread(lambda item: -item, itertools.count())
    assert all(result == -position for position, result in itertools.islice(results, 5))
    results.close()
    assert list(spread(abs, [-2])) == [(0, 2)]


@pytest.mark.parametrize("spread", ["processes", "dask"], indirect=True)
def test_a_slow_job_does_not_hold_back_later_results(spread, tmp_path):
    def wait(first):
        for _ in range(3000 * first):
            if (tmp_path / "go").exists():
                break
            time.sleep(0.01)

    results = spread(wait, [True, False])
    assert next(results)[0] == 1
    (tmp_path / "go").touch()
    assert [position for position, _ in results] == [0]


def test_workers_are_not_forks_and_leave_ctrl_c_to_their_parent(monkeypatch):
    monkeypatch.setattr(sys, "only_in_the_parent", True, raising=False)
    before = signal.getsignal(signal.SIGINT)
    with workers(2) as spread:
        [(_, seen)] = spread(
            lambda _: (os.getpid(), hasattr(sys, "only_in_the_parent"), signal.getsignal(signal.SIGINT)), [0]
        )
    assert seen[0] != os.getpid()
    assert seen[1:] == (False, signal.SIG_IGN)
    assert signal.getsignal(signal.SIGINT) == before


def test_a_dead_worker_and_work_that_cannot_be_sent_are_told():
    with workers(2) as spread:
        with pytest.raises(InputError, match="cannot be sent"):
            list(spread(id, [threading.Lock()]))
        with pytest.raises(ComputationError, match="died"):
            list(spread(os._exit, [1]))


def test_work_that_cannot_be_sent_to_a_cluster_is_told(address):
    with workers(scheduler=address) as spread, pytest.raises(InputError, match="cannot be sent"):
        list(spread(id, [threading.Lock()]))


def test_a_cluster_that_goes_away_ends_the_wait():
    running = cluster(1)
    with workers(scheduler=running.scheduler_address, patience=1) as spread:
        results = spread(abs, itertools.count())
        next(results)
        running.close()
        with pytest.raises(ComputationError, match="Dask"):
            list(results)


def test_a_scheduler_that_does_not_answer_or_has_no_workers_is_refused():
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(InputError, match="no Dask scheduler answers"), workers(scheduler=address, patience=0.2):
            pass
    with (
        cluster(0) as empty,
        pytest.raises(InputError, match="has no workers"),
        workers(scheduler=empty.scheduler_address, patience=1),
    ):
        pass


def test_missing_dask_says_what_to_install(address, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "distributed", None)
        with pytest.raises(InputError, match="pip install distributed"), workers(scheduler=address):
            pass


def test_numbers_of_jobs_that_make_no_sense_are_refused(address):
    for arguments, message in [
        ((0,), "at least 1"),
        ((-2,), "at least 1"),
        ((2, address), "either"),
        ((1, ""), "empty"),
    ]:
        with pytest.raises(InputError, match=message), workers(*arguments):
            pass
