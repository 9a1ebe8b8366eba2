"""The online rules' gradients against autograd, and the feedback against the Jacobian."""

from copy import deepcopy

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from heptad.snn.network import Fire, Pool
from heptad.snn.opzo import Learner, layers, steps
from heptad.snn.opzo.analysis import cosine, gradient_statistics, held_bytes, mean_jacobians
from heptad.snn.opzo.noise import Noise
from heptad.snn.settings import Settings
from heptad.snn.synapses import transmit

from .online import data, gradients, make

RULES = ["ottt", "dfa", "zo", "opzo"]
CONV = {"shape": (2, 9, 7), "layers": "c3,p,c4s2,5"}
STRUCTURES = [
    {},
    {"norm": "none", "bias": False, "threshold": 0.25, "readout_gain": 3.0},
    {"still": True, "steps": 4},
    {"neuron": "cuba", "reset": "subtract", "surrogate": "arctangent"},
    {"neuron": "cuba", "reset": "zero", "still": True, "steps": 3},
    {"reset": "none", "dropout": 0.3},
    CONV,
    {"shape": (1, 8, 9), "layers": "p,c3,c4,p,g", "still": True, "steps": 3, "dropout": 0.2},
]


def step_loss(output, labels, smoothing=0.0):
    target = functional.one_hot(labels, 3).double() * (1 - smoothing) + smoothing / 3
    return 0.95 * functional.cross_entropy(output, target) + 0.05 * functional.mse_loss(output, target)


def by_autograd(learner, x, labels):
    """OTTT from the network's own modules: states are detached, and a trace takes each input's place in ∂/∂W.

    It runs beside a sweep, from which it takes only the noise and the masks.
    """
    network, settings = learner.network, learner.settings
    a, sweep, held, total = network.architecture, deepcopy(learner).begin(x.shape[1]), {}, 0
    alpha, length = a.alpha * (a.neuron == "cuba"), a.steps if a.still else len(x)

    def traced(key, value):
        current, trace = held.get(key, (0, 0))
        current = alpha * current + value
        held[key] = current, a.beta * trace + current
        return held[key][1] - value

    for t in range(length):
        h, i, loss = x[t % len(x)].double(), 0, 0
        with torch.no_grad():
            sweep.forward(h)
        for stage in network.stages:
            if isinstance(stage, Pool):
                h = stage(h[None])[0]
            elif not isinstance(stage, Fire):
                past = transmit(
                    traced(stage, h.detach())[None],
                    [stage.matrix()],
                    traced((stage, 1), 1.0) * stage.bias if a.bias else None,
                    stage.stride,
                )[0][0]
                h = stage(h[None])[0] + (past - past.detach())
            else:
                h, *state = stage.neuron.step(h, *held.get(stage, stage.neuron.rest(h)))
                held[stage] = [value.detach() for value in state]
                held[i] = held.get(i, 0) + h.detach()
                rate = held[i] / (t + 1) + (h - h.detach())
                loss = loss + settings.rate_penalty * rate.square().mean() / len(sweep.layers)
                if sweep.masks:
                    h = h * layers.as_frames(sweep.masks[i], h.shape[1:])
                if sweep.z:
                    h = h + sweep.sign * settings.noise[0] * layers.as_frames(sweep.z[i], h.shape[1:])
                if str(i) in learner.feedback.readouts:
                    local = learner.feedback.readouts[str(i)](layers.as_rows(h)[None])[0]
                    top = i + 1 == settings.intermediate
                    loss = loss + (1 if top else settings.local_loss) * step_loss(local, labels)
                    h = h.detach() if top else h
                i += 1
        loss = (loss + step_loss(network.readout(h[None])[0], labels, settings.label_smoothing)) / length
        loss.backward()
        total += loss.item()
    return total, gradients(network, learner)


@pytest.fixture(params=["compiled", "plain"])
def path(request, monkeypatch):
    if request.param == "plain":
        for module in (steps, layers):
            monkeypatch.setattr(module, "can_fuse", lambda x: False)


@pytest.mark.parametrize("structure", STRUCTURES)
def test_ottt_equals_autograd_with_traces(structure, path):
    network, learner = make(settings={"label_smoothing": 0.1, "rate_penalty": 0.7}, **structure)
    x, labels = data(network)
    loss, expected = by_autograd(learner, x, labels)
    assert learner.accumulate(x, labels) == pytest.approx(loss)
    assert all(gradient.abs().max() > 1e-5 for gradient in expected)
    assert_close(gradients(network), expected)


def test_sparse_frames_give_the_same_gradient():
    network, learner = make(shape=(40,))
    x, labels = data(network, rate=0.1)
    _, expected = by_autograd(learner, 3 * x, labels)
    learner.accumulate(3 * x, labels)
    assert_close(gradients(network), expected)


@pytest.mark.parametrize("extras", [{"local_loss": 0.3}, {"intermediate": 2}, {"local_loss": 0.3, "intermediate": 1}])
def test_local_and_intermediate_losses_equal_autograd(extras):
    network, learner = make(settings=extras, **CONV, dropout=0.2)
    x, labels = data(network)
    _, expected = by_autograd(learner, x, labels)
    learner.accumulate(x, labels)
    assert_close(gradients(network, learner), expected)


@pytest.mark.parametrize("structure", [{}, CONV])
def test_ottt_is_bptt_at_one_step(structure):
    network, learner = make(**structure)
    x, labels = data(network, steps=1)
    step_loss(network(x), labels).backward()
    expected = gradients(network)
    learner.accumulate(x, labels)
    assert_close(gradients(network), expected)


@pytest.mark.parametrize("structure", [{}, {"neuron": "cuba", "reset": "subtract"}, {"still": True, "steps": 12}])
def test_ottt_is_bptt_for_one_hidden_layer_at_any_length(structure):
    network, learner = make(layers="9", **structure)
    x, labels = data(network, steps=12)
    torch.stack([step_loss(output, labels) for output in network.outputs(network.run(x).features)]).mean().backward()
    expected = gradients(network)
    learner.accumulate(x, labels)
    assert_close(gradients(network), expected)


@pytest.mark.parametrize("rule", ["opzo", "dfa"])
def test_the_readout_as_feedback_gives_the_last_layer_its_ottt_gradient(rule):
    network, learner = make(rule, {"rate_penalty": 0.5}, dropout=0.2)
    learner.feedback.matrices()[-1].copy_(network.readout.matrix().detach())
    x, labels = data(network)
    _, expected = by_autograd(learner, x, labels)
    learner.accumulate(x, labels)
    found = gradients(network)
    assert_close(found[-5:], expected[-5:])
    assert not torch.allclose(found[0], expected[0])


def test_a_local_loss_gives_a_layer_its_exact_gradient_without_feedback():
    network, learner = make("opzo", {"local_loss": 0.3}, layers="9")
    x, labels = data(network)
    learner.accumulate(x, labels)
    found, twin = gradients(network, learner), make("opzo", {"local_loss": 0.3}, layers="9")[1]
    twin.network.readout.weight.data.zero_()
    _, expected = by_autograd(twin, x, labels)
    assert_close(found[:3] + found[-2:], expected[:3] + expected[-2:])


def test_zo_is_the_gradient_on_average():
    network, learner = make("zo", {"noise": (0.05, 0.05)}, layers="6", beta=0.0, still=True, steps=2)
    x, labels = data(network, samples=4)
    Learner(network, Settings(rule="ottt")).accumulate(x, labels)
    expected = gradients(network)[0]
    learner.accumulate(x.repeat(1, 5000, 1), labels.repeat(5000))
    assert (gradients(network)[0] - expected).norm() < 0.06 * expected.norm()


@pytest.mark.parametrize("distribution", ["sign", "gaussian", "sphere"])
def test_noise_has_zero_mean_and_unit_covariance(distribution):
    z = Noise(0, 20000, slice(None), torch.zeros(())).draw(11, distribution)
    assert z.mean(0).abs().max() < 0.03
    assert_close(z.T @ z / len(z), torch.eye(11), atol=0.04, rtol=0)
    assert torch.allclose(z.square().sum(1), torch.tensor(11.0)) == (distribution != "gaussian")


@pytest.mark.parametrize("distribution", ["sign", "gaussian", "sphere"])
def test_the_feedback_of_a_linear_map_converges_as_one_over_root_samples(distribution):
    errors = []
    for samples in (200, 20000):
        # Neurons that never fire leave o = A·(α·z) + b.
        network, learner = make("opzo", {"distribution": distribution}, layers="40", threshold=1e6)
        learner.accumulate(*data(network, steps=2, samples=samples))
        truth = network.readout.matrix().detach()
        errors.append(float((learner.feedback.matrix - truth).norm() / truth.norm()))
    assert errors[1] < 0.06
    assert 7 < errors[0] / errors[1] < 14


@pytest.mark.parametrize("extras", [{}, {"antithetic": False}, {"intermediate": 1}])
def test_the_feedback_of_a_frozen_network_tends_to_its_readouts_at_their_own_scale(extras):
    network, learner = make("opzo", {"momentum": 0.99999, "noise": (0.5, 0.5)} | extras, layers="9,8", dropout=0.2)
    for seed in range(8):
        learner.accumulate(*data(network, steps=4, samples=2000, seed=seed))
    heads = {1: network.readout} | {int(key): head for key, head in learner.feedback.readouts.items()}
    for i, head in heads.items():
        assert (learner.feedback.matrices()[i] - head.matrix()).norm() < 0.08 * head.matrix().norm()


@pytest.mark.parametrize("perturb", ["spikes", "potentials"])
def test_a_lower_convolutions_feedback_follows_the_mean_jacobian(perturb):
    network, learner = make("opzo", {"perturb": perturb, "noise": (0.3, 0.3)}, shape=(1, 4, 4), layers="c2,c3s2")
    x, labels = data(network, steps=2, samples=20000)
    learner.accumulate(x, labels)
    jacobians = mean_jacobians(learner, [(x[:, :500], labels[:500], torch.full((500,), 2))])
    assert min(map(cosine, learner.feedback.matrices(), jacobians)) > 0.85


def test_noise_on_the_potentials_keeps_the_spikes_binary():
    network, learner = make("opzo", {"perturb": "potentials"})
    sweep = learner.begin(50)
    x = data(network, samples=50)[0]
    assert not torch.equal(sweep.forward(x[0]), learner.begin(50).forward(x[0], training=False))
    assert set(sweep.received[sweep.last].unique().tolist()) == {0, 1}


def test_the_feedback_is_a_moving_average_without_a_pull_to_zero():
    feedback = make("opzo", {"momentum": 0.9})[1].feedback
    for value, count in ((1.0, 2), (3.0, 1)):
        feedback.absorb(torch.full_like(feedback.matrix, value), count)
    assert_close(feedback.matrix[0, 0].item(), (0.1 * (0.81 + 0.9 + 3)) / (1 - 0.9**3))


def test_the_trace_is_a_discounted_sum_that_restarts_with_each_recording():
    network, learner = make()
    x = data(network, steps=70)[0]
    for _ in range(2):
        sweep = learner.begin(6)
        for frame in x:
            sweep.forward(frame)
        discounts = 0.625 ** torch.arange(69, -1, -1, dtype=torch.float64)[:, None, None]
        assert_close(sweep.layers[0].trace.value, (discounts * x).sum(0))
        assert_close(sweep.layers[1].trace.value, (discounts * network.run(x).spikes[0]).sum(0))


@pytest.mark.parametrize("rule", RULES)
def test_only_ottt_reads_the_upper_weights_after_the_forward_pass(rule):
    found = []
    for replaced in (False, True):
        network, learner = make(rule)
        x, labels = data(network)
        learner.accumulate(x, labels)
        network.zero_grad()
        with torch.no_grad():
            sweep = learner.begin(6)
            sweep.forward(x[0])
            for upper in (network.stages[2], network.readout) if replaced else ():
                upper.weight.normal_()
            sweep.load()
            sweep.learn(labels, torch.ones(6).double())
            sweep.flush()
        found.append(network.stages[0].weight.grad)
    assert found[0].abs().max() > 0
    assert torch.equal(*found) == (rule != "ottt")


@pytest.mark.parametrize("rule", RULES)
def test_the_bytes_held_do_not_grow_with_the_recording(rule):
    learner = make(rule, {"local_loss": 0.1, "rate_penalty": 0.1}, layers="9,8", dropout=0.1)[1]
    assert held_bytes(learner, 10, 4) == held_bytes(learner, 1000, 4) > 0


@pytest.mark.parametrize("rule", RULES)
def test_nothing_is_saved_for_a_backward_pass(rule):
    network, learner = make(rule, {"local_loss": 0.1}, **CONV)
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda x: x):
        learner.accumulate(*data(network))
    assert not saved
    assert all(gradient.grad_fn is None for gradient in gradients(network, learner))


def test_zo_varies_orders_of_magnitude_more_than_opzo():
    network, learner = make("opzo", shape=(30,), layers="200,200")
    learner.accumulate(*data(network, steps=2, samples=4000))
    learners = {rule: Learner(network, Settings(rule=rule)) for rule in ("ottt", "zo")} | {"opzo": learner}
    found = gradient_statistics(learners, (data(network, steps=2, seed=seed) for seed in range(8)))
    assert all(zo > 100 * opzo for zo, opzo in zip(found["zo"]["variance"], found["opzo"]["variance"], strict=True))
    assert found["opzo"]["cosine"][1] > 0.5 > found["zo"]["cosine"][1]
