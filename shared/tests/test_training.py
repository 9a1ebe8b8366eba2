import itertools
import math
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from heptad.shared import ComputationError, InputError, checkpoints, training
from heptad.shared.training import choose_device, constant, is_main, train


class Tally:
    """Extra state that is changed in place, and that holds on to what it is given."""

    def __init__(self):
        self.state = {"sum": torch.zeros(4), "calls": 0}

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state


class Problem:
    """A regression that depends on the order, the batch's seed, torch's generator, buffers and extra state."""

    def __init__(self, hook=lambda batch: None):
        torch.manual_seed(0)
        self.x = torch.randn(22, 4)
        self.y = self.x.sum(1, keepdim=True)
        self.model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.2), nn.Linear(8, 1))
        self.optimizer = torch.optim.Adam(self.model.parameters(), lr=0.05)
        self.tally, self.hook, self.batches, self.rates = Tally(), hook, [], []

    def step(self, batch):
        assert self.model.training
        self.batches.append(batch)
        self.rates.append(self.optimizer.param_groups[0]["lr"])
        noise = torch.randn(len(batch.whole), 4, generator=torch.Generator().manual_seed(batch.seed))
        x = self.x[batch.indices] + 0.1 * noise[batch.share]
        self.tally.state["sum"] += x.mean(0)
        self.tally.state["calls"] += 1
        loss = (self.model(x + 0.01 * self.tally.state["sum"]) - self.y[batch.indices]).square().mean()
        loss.backward()
        return self.hook(batch) or loss

    def validate(self):
        assert not self.model.training and not torch.is_grad_enabled()
        torch.rand(3)
        return {"score": -(self.model(self.x) - self.y).square().mean()}

    def train(self, **options):
        fixed = {"samples": 22, "batch_size": 5, "validate": self.validate, "device": "cpu"}
        return train(self.model, self.step, optimizer=self.optimizer, extra={"tally": self.tally}, **fixed | options)

    def state(self):
        return deepcopy({"model": dict(self.model.state_dict()), "tally": self.tally.state})


def same(a, b):
    torch.testing.assert_close(a, b, rtol=0, atol=0)


def scores(*values):
    remaining = iter(values)
    return lambda: {"score": next(remaining)}


@pytest.fixture
def clock(monkeypatch):
    """A clock that moves only when a test moves it."""
    now = SimpleNamespace(seconds=0.0)
    now.advance = lambda seconds: setattr(now, "seconds", now.seconds + seconds)
    monkeypatch.setattr(training, "time", SimpleNamespace(perf_counter=lambda: now.seconds))
    return now


@pytest.fixture
def signals():
    """Python's usual Ctrl-C, which a background job does not inherit."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, previous) is signal.default_int_handler


def test_it_equals_a_loop_written_out():
    torch.manual_seed(0)
    x, model, seen = torch.randn(12, 3), nn.Linear(3, 1), []
    plain = deepcopy(model)

    def step(batch):
        seen.append(batch.indices)
        loss = (model(x[batch.indices]) - 9).square().mean()
        loss.backward()
        return loss

    optimizer = torch.optim.SGD([{"params": [model.weight]}, {"params": [model.bias], "lr": 0.3}], lr=0.1)
    options = {"samples": 12, "batch_size": 4, "epochs": 2, "clip": 0.5, "device": "cpu"}
    train(model, step, optimizer=optimizer, validate=scores(0, 1), **options)
    for update, indices in enumerate(seen):
        gradients = torch.autograd.grad((plain(x[indices]) - 9).square().mean(), list(plain.parameters()))
        factor = (1 + math.cos(math.pi * update / 6)) / 2 * 0.5 / torch.cat([g.flatten() for g in gradients]).norm()
        for parameter, gradient, rate in zip(plain.parameters(), gradients, (0.1, 0.3), strict=True):
            parameter.data -= rate * factor * gradient
    torch.testing.assert_close(model.state_dict(), plain.state_dict())
    assert [group["lr"] for group in optimizer.param_groups] == [0.1, 0.3]


def test_each_epoch_is_a_new_permutation_in_even_batches():
    problem, other = Problem(), Problem()
    outcome = problem.train(epochs=2, updates=99)
    other.train(epochs=2, seed=1)
    first, second = np.concatenate([batch.whole for batch in problem.batches]).reshape(2, 22).tolist()
    assert sorted(first) == sorted(second) == list(range(22)) and first != second
    assert {len(batch.whole) for batch in problem.batches} == {4, 5}
    assert len({batch.seed for batch in problem.batches + other.batches}) == 20
    assert problem.batches[0].whole.tolist() != other.batches[0].whole.tolist()
    assert (outcome.updates, outcome.epochs, outcome.stopped, outcome.main) == (10, 2, "epochs", True)


def test_an_online_rule_steps_as_often_as_it_applies():
    model = nn.Linear(1, 1, bias=False)
    nn.init.zeros_(model.weight)

    @torch.no_grad()
    def step(batch):
        for _ in range(3):
            assert model.weight.grad is None
            model.weight.grad = torch.ones(1, 1)
            batch.apply()
        return 0.0

    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    train(model, step, optimizer=optimizer, samples=2, batch_size=1, validate=scores(0), updates=2, schedule=constant)
    assert model.weight.item() == -6


def test_it_ends_with_the_best_weights_and_the_extra_state_of_that_moment():
    problem, short, kept = Problem(), Problem(), []
    outcome = problem.train(
        updates=17, validate=scores(1, 3, 3, 2), schedule=constant, keep=lambda: kept.append(problem.state())
    )
    short.train(updates=10, validate=scores(1, 3), schedule=constant)
    same([problem.state(), *kept], [short.state()] * 2)
    assert (outcome.best, outcome.best_update) == ({"score": 3}, 10)
    assert [row["update"] for row in outcome.history] == [5, 10, 15, 17]
    assert not problem.model.training


def test_history_holds_the_mean_training_loss_beside_the_validations():
    outcome = Problem(lambda batch: batch.update + 1.0).train(epochs=2, validate=lambda: {"score": 0, "loss": 7})
    assert [(row["epoch"], row["loss"], row["validation_loss"]) for row in outcome.history] == [(1, 3, 7), (2, 8, 7)]


def test_saving_on_the_way_keeps_each_new_best_and_does_not_disturb_the_run(tmp_path, clock):
    plain, saved, kept = Problem(), Problem(lambda batch: clock.advance(31 if batch.update % 5 == 1 else 0)), []
    plain.train(epochs=4, validate=scores(1, 0, 2, 3))
    saved.train(
        epochs=4,
        validate=scores(1, 0, 2, 3),
        checkpoint=tmp_path / "run",
        keep=lambda: kept.append(saved.tally.state["calls"]),
    )
    same(saved.state(), plain.state())
    assert kept == [5, 15, 20]


@pytest.mark.parametrize(("number", "update"), [(signal.SIGINT, 6), (signal.SIGTERM, 9)])
def test_an_interrupted_and_resumed_run_equals_an_unbroken_one(tmp_path, signals, number, update):
    whole, resumed, kept = Problem(), Problem(), []
    expected = whole.train(updates=18)
    broken = Problem(lambda batch: signal.raise_signal(number) if batch.update == update else None)

    # The interruption's validation is the best of all, and still must not change the resumed run's choice.
    def validate():
        return {"score": 9} if len(broken.batches) == 7 else broken.validate()

    first = broken.train(updates=18, checkpoint=tmp_path / "run", validate=validate, keep=lambda: kept.append(1))
    assert (first.stopped, first.updates, first.history[-1]["update"]) == ("interrupt", update + 1, update + 1)
    assert kept == [1]
    torch.manual_seed(5)
    outcome = resumed.train(updates=18, checkpoint=tmp_path / "run", resume=True)
    same(resumed.state(), whole.state())
    same(resumed.optimizer.state_dict()["state"], whole.optimizer.state_dict()["state"])
    assert [row | {"seconds": 0} for row in outcome.history] == [row | {"seconds": 0} for row in expected.history]
    assert len(resumed.batches) == 17 - update


def test_a_second_ctrl_c_ends_at_once_and_the_last_checkpoint_resumes(tmp_path, signals, clock):
    def hook(batch):
        clock.advance(4)
        for _ in range(2 * (batch.update == 11)):
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        Problem(hook).train(updates=14, checkpoint=tmp_path / "run")
    whole, resumed = Problem(), Problem()
    whole.train(updates=14)
    resumed.train(updates=14, checkpoint=tmp_path / "run", resume=True)
    assert resumed.batches[0].update == 8
    same(resumed.state(), whole.state())


def test_it_runs_off_the_main_thread_and_leaves_the_callers_generator_alone():
    problem = Problem()
    before = torch.get_rng_state()
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(problem.train, updates=3).result().updates == 3
    same(torch.get_rng_state(), before)


def test_resuming_adds_minutes_and_stretches_the_schedule(tmp_path, clock):
    first, second, shown = Problem(lambda _: clock.advance(5)), Problem(lambda _: clock.advance(5)), []
    outcome = first.train(
        minutes=1, updates=1000, checkpoint=tmp_path / "run", on_progress=lambda f, _: shown.append(f)
    )
    assert (outcome.stopped, outcome.updates, outcome.seconds) == ("minutes", 12, 60)
    assert shown == sorted(shown) and shown[-1] == 1
    outcome = second.train(minutes=1, checkpoint=tmp_path / "run", resume=True)
    assert (outcome.updates, outcome.seconds) == (24, 120)
    assert second.batches[0].fraction == 0.5 and second.rates[0] == pytest.approx(0.025)


def test_a_finished_run_goes_on_from_its_last_weights_only_if_given_more(tmp_path):
    whole, again, more = Problem(), Problem(), Problem()
    options = {"schedule": constant, "checkpoint": tmp_path / "run"}
    Problem().train(updates=10, validate=scores(1, 0), **options)
    assert again.train(updates=10, resume=True, **options).best_update == 5
    assert not again.batches and again.tally.state["calls"] == 5
    more.train(updates=15, resume=True, validate=scores(2), **options)
    whole.train(updates=15, validate=scores(1, 0, 2), schedule=constant)
    same(more.state(), whole.state())


def test_a_slow_validation_takes_about_a_fifth_of_a_timed_run(clock):
    outcome = Problem(lambda _: clock.advance(1)).train(minutes=2, validate=lambda: clock.advance(5) or {"score": 0})
    assert 0.15 < 5 * (len(outcome.history) - 1) / 120 < 0.25


def test_a_long_epoch_is_validated_on_the_way(clock):
    model = nn.Linear(1, 1)
    options = {"optimizer": torch.optim.SGD(model.parameters()), "samples": 2400, "batch_size": 1}
    for budget, expected in [({"epochs": 1}, [800, 1600, 2400]), ({"minutes": 1}, [12, 24, 36, 48, 60])]:
        outcome = train(model, lambda _: clock.advance(1) or 0.0, validate=lambda: {"score": 0}, **options, **budget)
        assert [row["update"] for row in outcome.history] == expected


@pytest.mark.parametrize("fault", ["loss", "weights"])
def test_divergence_is_an_error_that_keeps_the_best(fault):
    def hook(batch):
        if batch.update == 9 and fault == "weights":
            problem.model[0].weight.grad.fill_(math.nan)
        return math.inf if batch.update == 9 and fault == "loss" else None

    problem, kept = Problem(hook), []
    with pytest.raises(ComputationError, match=f"diverged: the {fault}.*update 10.*from update 5"):
        problem.train(epochs=3, keep=lambda: kept.append(problem.state()))
    assert [state["tally"]["calls"] for state in kept] == [5]
    assert kept[0]["model"]["0.weight"].isfinite().all()


def test_a_checkpoint_that_does_not_fit_is_refused(tmp_path, monkeypatch):
    path = tmp_path / "run"
    options = {"updates": 2, "checkpoint": path, "identity": {"net": {"layers": (8, 1), "rule": "bptt"}}}

    def refused(message, problem=None, **changes):
        with pytest.raises(InputError, match=message):
            (problem or Problem()).train(resume=True, **options | changes)

    refused("no checkpoint")
    Problem().train(**options)
    Problem().train(resume=True, **options)
    refused(r"\(net.rule was 'bptt' and is now 'opzo'\)", identity={"net": {"layers": [8, 1], "rule": "opzo"}})
    refused("batch size was 5 and is now 6", batch_size=6)
    wider = Problem()
    wider.model[3] = nn.Linear(8, 2)
    refused("not a checkpoint of this model", wider)
    monkeypatch.setattr(checkpoints, "FORMAT", 2)
    refused("has format 1")
    path.write_bytes(path.read_bytes()[:-9])
    refused("damaged")
    assert list(tmp_path.iterdir()) == [path]


def test_a_checkpoint_gives_back_every_kind_of_state():
    shared = torch.arange(6.0).view(2, 3)
    tensors = [shared, shared.T, torch.tensor(1 + 2j, dtype=torch.complex128), torch.ones(0, dtype=torch.bfloat16)]
    plain = {0: (0.9, None), "0": [True, 1 << 100, math.inf, "é"]}
    back = checkpoints.unpack(checkpoints.pack([tensors, plain, np.arange(3)[::-1]]), torch.device("cpu"))
    same(back[0], tensors)
    assert back[1] == plain and isinstance(back[2], np.ndarray) and back[2].tolist() == [2, 1, 0]


@pytest.mark.parametrize(
    "options",
    [{}, *({name: value} for name, value in itertools.product(["minutes", "updates"], [0, -1, math.nan, math.inf]))]
    + [{"epochs": 1} | bad for bad in ({"batch_size": 0}, {"samples": 0}, {"resume": True}, {"clip": -1.0})],
)
def test_senseless_settings_are_refused(options):
    with pytest.raises(InputError):
        Problem().train(**options)


def test_devices_and_ranks(monkeypatch):
    assert choose_device("CPU") == torch.device("cpu") and is_main()
    for name in ("gpu", "cuda:99", "cuda:-1"):
        with pytest.raises(InputError, match=name):
            choose_device(name)
    monkeypatch.setenv("RANK", "1")
    assert not is_main()


def test_the_light_modules_load_no_torch():
    code = "import sys, heptad.shared.devices, heptad.shared.folders; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
