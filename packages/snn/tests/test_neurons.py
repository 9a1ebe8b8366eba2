"""LIF and current-based LIF against snnTorch, and the fused loops against the plain ones."""

import gc
import weakref

import pytest
import snntorch
import torch
from snntorch import surrogate, utils
from torch import nn

from heptad.shared import InputError
from heptad.snn import LIF, Architecture, CubaLIF, Network
from heptad.snn.sparse import project


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def stepped(neuron, x, state):
    spikes, potentials = [], []
    for frame in x:
        fired, *state = neuron(frame, *state)
        spikes.append(fired)
        potentials.append(state[-1])
    return torch.stack(spikes), torch.stack(potentials)


def gradients(outputs, inputs):
    generator = torch.Generator().manual_seed(1)
    loss = sum((out * torch.randn(out.shape, generator=generator)).sum() for out in outputs)
    return torch.autograd.grad(loss, inputs)


@pytest.mark.parametrize("reset", ["subtract", "zero", "none"])
@pytest.mark.parametrize("spike_grad", [None, surrogate.fast_sigmoid(10)])
@pytest.mark.parametrize("shape", [(40, 4, 19), (12, 2, 3, 4, 5), (9, 5)])
def test_lif_is_snntorchs_leaky_spike_for_spike(reset, spike_grad, shape):
    x = torch.randn(shape).add(0.2).requires_grad_()
    theirs = snntorch.Leaky(0.9, 0.8, spike_grad, reset_mechanism=reset)
    ours = LIF(0.9, 0.8, spike_grad, reset_mechanism=reset)
    expected = stepped(theirs, x, [theirs.init_leaky()])
    assert 0.05 < expected[0].mean() < 0.95
    for result in (ours.record(x), stepped(ours, x, [ours.init_leaky()])):
        torch.testing.assert_close(result, expected, rtol=0, atol=0)
    torch.testing.assert_close(gradients(ours.record(x), x), gradients(expected, x), rtol=1e-4, atol=1e-4)


def test_cuba_is_snntorchs_synaptic():
    x = torch.randn(30, 4, 9, requires_grad=True)
    theirs, ours = snntorch.Synaptic(0.6, 0.8), CubaLIF(0.6, 0.8)
    expected = stepped(theirs, x, theirs.init_synaptic())
    torch.testing.assert_close(ours.record(x), expected, rtol=0, atol=0)
    torch.testing.assert_close(stepped(ours, x, ours.init_synaptic()), expected, rtol=0, atol=0)
    torch.testing.assert_close(gradients(ours.record(x), x), gradients(expected, x), rtol=1e-4, atol=1e-4)


def test_a_recurrent_lif_stands_in_for_rleaky():
    x = torch.randn(30, 4, 9) + 0.3
    theirs, ours = snntorch.RLeaky(0.8, linear_features=9), LIF(0.8, recurrent=9)
    theirs.recurrent.weight, theirs.recurrent.bias = ours.recurrent.weight, None
    results = []
    for neuron in (theirs, ours):
        spk, mem = neuron.init_rleaky()
        for frame in x:
            spk, mem = neuron(frame, spk, mem)
        results.append(mem)
    torch.testing.assert_close(results[1], results[0])
    torch.testing.assert_close(ours.record(x)[1][-1], results[0])


@pytest.mark.parametrize("reset", ["subtract", "immediate", "zero"])
@pytest.mark.parametrize("alpha", [None, 0.6])
@pytest.mark.parametrize("recurrent", [None, 7])
def test_fused_gradients_match_the_plain_loop(reset, alpha, recurrent):
    options = {"reset_mechanism": reset, "recurrent": recurrent, "learn_beta": True, "learn_threshold": True}
    beta = torch.rand(7) * 0.5 + 0.4
    neuron = (LIF(beta, **options) if alpha is None else CubaLIF(alpha, beta, **options)).double()
    x = (torch.randn(25, 3, 7, dtype=torch.float64) + 0.3).requires_grad_()
    inputs = [x, *neuron.parameters()]
    torch.testing.assert_close(neuron.record(x), neuron.unrolled(x))
    # snnTorch's surrogate passes its gradient through float32.
    expected = gradients(neuron.unrolled(x), inputs)
    torch.testing.assert_close(gradients(neuron.record(x), inputs), expected, rtol=1e-5, atol=1e-5)


def test_an_input_or_gradient_that_repeats_over_time_gives_the_same_as_its_copies():
    frame, neuron = torch.rand(1, 3, 2, 4, 4, requires_grad=True), LIF(torch.tensor([0.5, 0.9]).view(2, 1, 1))
    fused, plain = neuron.record(frame.expand(6, -1, -1, -1, -1)), neuron.unrolled(frame.repeat(6, 1, 1, 1, 1))
    torch.testing.assert_close(fused, plain)
    sums = [[part.sum(0) for part in result] for result in (fused, plain)]
    torch.testing.assert_close(gradients(sums[0], frame), gradients(sums[1], frame))


def test_an_immediate_reset_leaks_with_the_potential():
    _, u = LIF(0.5, reset_mechanism="immediate").record(torch.tensor([[1.5], [0.0]]))
    assert u.flatten().tolist() == [1.5, 0.25]


def test_half_precision_takes_the_plain_path():
    x = torch.full((4, 1, 1), 0.625, dtype=torch.bfloat16)
    assert LIF(1.0).sequence(x).flatten().tolist() == [0, 1, 0, 1]


def test_snntorch_resets_hidden_states():
    net = nn.Sequential(nn.Linear(3, 5), CubaLIF(0.5, 0.9, init_hidden=True), LIF(0.9, init_hidden=True, output=True))
    x, runs = torch.rand(8, 2, 3) * 4, []
    for _ in range(2):
        utils.reset(net)
        runs.append(torch.stack([net(frame)[1] for frame in x]))
    assert runs[0].abs().sum() > 0
    assert torch.equal(*runs)
    assert not torch.equal(runs[0][0], net(x[0])[1])


def test_snntorch_also_resets_a_state_that_is_held_without_init_hidden():
    net = nn.Sequential(LIF(0.9))
    assert net(torch.full((1, 1), 0.5))[1] == 0.5
    utils.reset(net)
    assert net(torch.full((1, 1), 0.5))[1] == 0.5


def test_a_loaded_state_and_a_new_surrogate_take_effect():
    theirs, ours = snntorch.Synaptic(0.9, 0.8, spike_grad=surrogate.fast_sigmoid()), CubaLIF(0.2, 0.5)
    ours.load_state_dict(theirs.state_dict())
    ours.spike_grad, x = theirs.spike_grad, torch.randn(10, 2, 3, requires_grad=True)
    expected = stepped(theirs, x, theirs.init_synaptic())
    torch.testing.assert_close(ours.record(x), expected)
    torch.testing.assert_close(gradients(ours.record(x), x), gradients(expected, x), rtol=1e-4, atol=1e-4)


def test_a_dropped_network_is_freed():
    reference = weakref.ref(Network(Architecture(shape=(2,), classes=2)).fires()[0].neuron)
    gc.collect()
    assert reference() is None


def test_a_recurrent_layer_refuses_another_width():
    with pytest.raises(InputError, match="takes"):
        LIF(0.9, recurrent=4).sequence(torch.zeros(3, 2, 6))


@pytest.mark.parametrize("density", [0, 0.15, 0.6])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
@pytest.mark.parametrize("width", [43, 48])
def test_the_sparse_product_is_the_dense_one(density, dtype, width):
    x = ((torch.rand(50, width) < density) * torch.randint(1, 200, (50, width))).to(dtype)
    layer, other = nn.Linear(width, 21), torch.randn(21, width, requires_grad=True)
    inputs = [other, *layer.parameters(), *([x.requires_grad_()] if dtype.is_floating_point else [])]
    ours, theirs = project(x, [layer.weight, other], layer.bias), [layer(x.float()), x.float() @ other.T + layer.bias]
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-3)
    torch.testing.assert_close(gradients(ours, inputs), gradients(theirs, inputs), rtol=1e-4, atol=1e-3)
