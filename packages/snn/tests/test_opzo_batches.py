"""The learner as a step of training: padding, shares of a batch, updates at every step, and refusals."""

import threading
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from torch.testing import assert_close

from heptad.shared import InputError
from heptad.snn.architecture import Architecture
from heptad.snn.network import Network
from heptad.snn.opzo import Learner
from heptad.snn.settings import Settings

from .online import data, gradients, make


def test_padding_does_not_count():
    network, learner = make(settings={"rate_penalty": 0.5})
    (x, labels), lengths = data(network, samples=3), torch.tensor([5, 2, 3])
    losses = [learner.accumulate(x[:n, i : i + 1], labels[i : i + 1]) for i, n in enumerate(lengths)]
    expected = [gradient / 3 for gradient in gradients(network)]
    assert learner.accumulate(x, labels, lengths) == pytest.approx(sum(losses) / 3)
    assert_close(gradients(network), expected)


@pytest.mark.parametrize("rule", ["zo", "opzo"])
def test_what_the_padding_holds_reaches_neither_gradient_nor_feedback(rule):
    found = []
    for filling in (0, 1):
        network, learner = make(rule)
        x, labels = data(network, samples=2)
        x[3:, 1] = filling
        for _ in range(2):
            learner.accumulate(x, labels, torch.tensor([5, 3]))
        found.append([*gradients(network), learner.feedback.matrix])
    assert_close(*found)


def in_shares(shares, settings):
    """Train with a thread for each share, and return each one's weights and feedback."""
    barrier, posted = threading.Barrier(len(shares), timeout=60), {}
    learners = [make("opzo", settings, dropout=0.2)[1] for _ in shares]
    (x, labels), lengths = data(learners[0].network), torch.tensor([2, 3, 5, 4, 1, 5])

    def work(learner, share):
        parameters = [*learner.network.parameters(), *learner.parameters()]

        def mean(tensors):
            posted[share.start] = [tensor * (share.stop - share.start) / 6 for tensor in tensors]
            barrier.wait()
            for i, tensor in enumerate(tensors):
                tensor.copy_(sum(parts[i] for parts in posted.values()))
            barrier.wait()

        def apply():
            mean([parameter.grad for parameter in parameters])
            for parameter in parameters:
                parameter.data -= parameter.grad
                parameter.grad = None

        for seed in range(2):
            batch = SimpleNamespace(seed=seed, whole=range(6), share=share, fraction=0.5, device="cpu")
            batch.mean, batch.apply = mean, apply
            learner.accumulate(x[: lengths[share].max(), share], labels[share], lengths[share], batch)
            if not learner.settings.every_step:
                apply()

    threads = [threading.Thread(target=work, args=pair) for pair in zip(learners, shares, strict=True)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert all(learner.feedback.steps > 0 for learner in learners)
    return [[learner.network.state_dict(), learner.state_dict()] for learner in learners]


@pytest.mark.parametrize("settings", [{"local_loss": 0.1}, {"every_step": True, "distribution": "sphere"}])
def test_two_shares_of_a_batch_match_the_whole(settings):
    assert_close(in_shares([slice(0, 2), slice(2, 6)], settings), 2 * in_shares([slice(0, 6)], settings))


@pytest.mark.parametrize("structure", [{}, {"still": True, "steps": 2}])
def test_an_update_at_every_step_is_in_effect_at_the_next(structure):
    network, learner = make(settings={"every_step": True}, beta=0.0, **structure)
    twin, plain = make(beta=0.0, **structure | {"steps": 1})
    x, labels = data(network, steps=2, rate=0.15)

    def descend(network, rate):
        for parameter in network.parameters():
            parameter.data -= rate * parameter.grad
        network.zero_grad()

    batch = SimpleNamespace(seed=0, whole=range(6), share=slice(6), fraction=0, device="cpu", mean=lambda _: None)
    batch.apply = lambda: descend(network, 2.0)
    learner.accumulate(x, labels, None, batch)
    for t in range(2):
        plain.accumulate(x[t % len(x)][None], labels)
        descend(twin, 1.0)
    assert_close(network.state_dict(), twin.state_dict())


def test_the_noise_falls_over_the_budget():
    learner = make("opzo", {"noise": (0.2, 0.1)})[1]
    batch = SimpleNamespace(seed=0, whole=range(2), share=slice(2), fraction=0.25)
    assert learner.begin(2, batch).alpha == pytest.approx(0.175)


def test_a_learner_holds_no_network_weights_and_leaves_the_random_state_alone():
    network, _ = make()
    before = torch.get_rng_state()
    learner = Learner(network, Settings(rule="dfa", local_loss=0.1))
    learner.accumulate(*data(network))
    assert torch.equal(before, torch.get_rng_state())
    assert not set(learner.parameters()) & set(network.parameters())
    assert torch.equal(learner.feedback.matrix, Learner(network, learner.settings).feedback.matrix)


@pytest.mark.parametrize(
    ("structure", "cause"),
    [
        ({"neuron": "dgn"}, "leak depends"),
        ({"neuron": "pit"}, "binary spikes"),
        ({"norm": "batch"}, "batch normalisation"),
        ({"layers": "c4,b4"}, "residual"),
        ({"layers": "r8"}, "recurrent"),
    ],
)
def test_what_cannot_be_learnt_online_is_refused_with_the_way_out(structure, cause):
    with pytest.raises(InputError, match=f"{cause}.*bptt"):
        Learner(Network(Architecture(shape=(1, 4, 4), classes=3, **structure)), Settings(rule="opzo"))


def test_bad_settings_and_batches_are_refused():
    network, learner = make()
    x, labels = data(network)
    for call, cause in [
        (lambda: Learner(network, Settings()), "to learn online"),
        (lambda: make(settings={"intermediate": 3}), "beneath the last"),
        (lambda: replace(learner.settings, intermediate=0), "from 1"),
        (lambda: make(settings={"every_step": True})[1].accumulate(x, labels), "optimiser"),
        (lambda: learner.accumulate(x[0], labels), r"\(steps, batch, 12\)"),
        (lambda: learner.accumulate(x, labels + 3), "from 0 to 2"),
        (lambda: learner.accumulate(x, labels, labels[1:]), "lengths"),
    ]:
        with pytest.raises(InputError, match=cause):
            call()
