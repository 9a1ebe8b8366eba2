"""The gated neuron: its limits in closed form, its fused loop, and its variance."""

import math

import pytest
import torch
from snntorch import surrogate, utils
from torch import nn

from heptad.shared import InputError
from heptad.snn import DGN, Architecture, CubaLIF, Network
from heptad.snn.dgn import layer_variance, neuron, simulate_variance, variance


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def spikes(*shape, rate=0.3):
    return (torch.rand(shape) < rate).double()


def lively(*sizes, **options):
    layer = DGN(*sizes, **options).double()
    for name, parameter in layer.named_parameters():
        if name != "reversal":
            parameter.data.normal_(0.1, 0.5 if "weight" in name else 0.15)
    return layer


@pytest.mark.parametrize(("gate", "decay"), [("clamp", 0.75), ("sigmoid", 1 / (1 + math.exp(-0.75)))])
def test_without_conductance_it_is_a_current_based_lif(gate, decay):
    layer, x = lively(6, 9, gate=gate, leak=0.25), spikes(50, 3, 6)
    layer.conductance.data.zero_()
    expected = CubaLIF(0.5, torch.tensor(decay, dtype=torch.float64)).record(x @ layer.weight.T)
    assert 0.02 < expected[0].mean() < 0.9
    torch.testing.assert_close((layer.sequence(x), layer.record(x).potentials), expected)


def test_constant_input_settles_at_the_resting_level_which_saturates():
    layer = DGN(4, 3, gate="clamp", alpha=0.0, firing=False, dt=0.01, leak=0.5).double()
    layer.conductance.data.uniform_(0.2, 1)
    w, c, x = layer.weight.detach(), layer.conductance.detach(), torch.rand(4, dtype=torch.float64) + 0.5
    settled = [layer.record((gain * x).expand(3000, 1, 4)).potentials[-1, 0] for gain in (1, 20)]
    torch.testing.assert_close(settled[0], w @ x / (0.5 + c @ x))
    torch.testing.assert_close(settled[1], w @ x / (c @ x), rtol=0.03, atol=0)


@pytest.mark.parametrize("recurrent", [False, True])
def test_a_shared_reversal_potential_is_w_equal_to_e_times_c(recurrent):
    shared, full = lively(6, 5, shared_reversal=True, recurrent=recurrent), lively(6, 5, recurrent=recurrent)
    shared.reversal.data.uniform_(2, 6)
    for prefix in ("", "recurrent_")[: 1 + recurrent]:
        c = getattr(full, f"{prefix}conductance").data = getattr(shared, f"{prefix}conductance").data
        getattr(full, f"{prefix}weight").data = shared.reversal.data[:, None] * c
    x = spikes(30, 2, 6)
    assert shared.sequence(x).sum() > 0
    torch.testing.assert_close(shared.record(x).potentials, full.record(x).potentials)


@pytest.mark.parametrize("gate", ["sigmoid", "clamp"])
def test_gates_stay_between_zero_and_one_for_any_weights(gate):
    layer = DGN(8, 16, gate=gate)
    layer.conductance.data.normal_(0, 300)
    record = layer.record(spikes(10_000, 1, 8, rate=0.9).float())
    assert record.gates.min() >= 0 and record.gates.max() <= 1
    assert record.potentials.isfinite().all()


def test_the_vectorised_sigmoid_is_the_sigmoid():
    layer, x = DGN(1, 1, alpha=0.0, leak=1.0), torch.linspace(-30, 30, 2001).view(1, -1, 1)
    layer.conductance.data.fill_(-1)
    torch.testing.assert_close(layer.record(x).gates, x.sigmoid(), rtol=1e-6, atol=0)


def test_the_four_equations_with_the_filter_before_the_product():
    layer, x = lively(5, 4, dt=0.5, recurrent=True), spikes(40, 3, 5)
    w = torch.cat([layer.weight, layer.recurrent_weight], 1)
    c = torch.cat([layer.conductance, layer.recurrent_conductance], 1)
    d, v, z, potentials = 0, 0, torch.zeros(3, 4), []
    for frame in x:
        d = 0.5 * d + torch.cat([frame, z], 1)
        v = (1 - 0.1 * 0.5 - 0.5 * d @ c.T).sigmoid() * v + 0.5 * d @ w.T - z
        z = (v > 1).double()
        potentials.append(v)
    assert torch.stack(potentials).max() > 1
    torch.testing.assert_close(layer.record(x).potentials, torch.stack(potentials))


@pytest.mark.parametrize("gate", ["sigmoid", "clamp"])
@pytest.mark.parametrize(
    ("options", "frame"),
    [
        ({}, (6,)),
        ({"recurrent": True, "spike_grad": surrogate.fast_sigmoid(5)}, (6,)),
        ({"recurrent": True, "shared_reversal": True}, (6,)),
        ({"firing": False}, (6,)),
        ({"kernel": 3, "stride": 2}, (6, 5, 4)),
    ],
)
def test_the_fused_loop_matches_both_plain_ones(gate, options, frame, monkeypatch):
    layer, x = lively(6, 7, gate=gate, **options), spikes(20, 3, *frame).requires_grad_()
    fused, stepped = layer.record(x), layer.unrolled(x)
    monkeypatch.setattr(neuron, "can_fuse", lambda x: False)
    plain = layer.record(x)
    torch.testing.assert_close(fused.gates, plain.gates)
    weights, results = torch.randn(2, *fused.spikes.shape), []
    for pair in ((fused.spikes, fused.potentials), (plain.spikes, plain.potentials), stepped):
        results.append([*pair, *torch.autograd.grad((torch.stack(pair) * weights).sum(), [x, *layer.parameters()])])
    assert fused.spikes.sum() > 0
    torch.testing.assert_close(results[0], results[1], rtol=1e-5, atol=1e-5)
    torch.testing.assert_close(results[0], results[2], rtol=1e-5, atol=1e-5)


def test_it_steps_in_the_place_of_leaky_synaptic_or_a_hidden_state():
    layer, hidden, x = lively(6, 5), DGN(6, 5, init_hidden=True).double(), spikes(12, 2, 6)
    hidden.load_state_dict(layer.state_dict())
    net, expected = nn.Sequential(hidden), layer.sequence(x)
    assert expected.sum() > 0
    for _ in range(2):
        mem = layer.init_leaky()
        for frame, wanted in zip(x, expected, strict=True):
            spk, mem = layer(frame, mem)
            assert torch.equal(spk, wanted)
        syn, mem = layer.init_synaptic()
        utils.reset(net)
        for frame, wanted in zip(x, expected, strict=True):
            spk, syn, mem = layer(frame, syn, mem)
            assert torch.equal(spk, wanted) and torch.equal(net(frame), wanted)


@pytest.mark.parametrize("readout", ["linear", "gated"])
def test_the_future_and_padding_change_nothing(readout):
    network = Network(Architecture(shape=(6,), classes=3, layers="r9", neuron="dgn", readout=readout, threshold=0.1))
    x = spikes(20, 2, 6).float()
    other = torch.cat([x[:12], 1 - x[12:]])
    first, second = (network.run(y).spikes[0] for y in (x, other))
    assert torch.equal(first[:12], second[:12]) and not torch.equal(first[12:], second[12:])
    torch.testing.assert_close(network(other, torch.tensor([12, 20]))[0], network(x[:12])[0])


def test_the_published_network_has_184320_weights():
    architecture = Architecture(shape=(700,), classes=20, layers="128", neuron="dgn", readout="gated", bias=False)
    assert sum(p.numel() for p in Network(architecture).parameters()) == 184_320


def continuous():
    layer = DGN(5, 4, gate="clamp", alpha=0.0, leak=0.4, dt=0.02).double()
    layer.conductance.data.uniform_(0.1, 0.5)
    layer.weight.data.uniform_(-1, 2)
    return layer, torch.rand(5, dtype=torch.float64) + 0.3, torch.full((5,), 0.01, dtype=torch.float64)


@pytest.mark.parametrize("shared", [True, False])
def test_simulated_variance_is_the_papers(shared):
    layer, mean, noise = continuous()
    formula = variance(layer.weight, layer.conductance, 0.4, mean, noise, shared=shared)
    simulated = simulate_variance(layer, mean, noise, shared=shared, steps=4000, trials=128)
    torch.testing.assert_close(simulated, formula, rtol=0.08, atol=0)


def test_noise_cancels_where_w_is_c_times_the_resting_level():
    layer, mean, noise = continuous()
    layer.leak = 0.0
    usual = simulate_variance(layer, mean, noise, steps=4000, trials=16)
    layer.weight.data = 1.7 * layer.conductance.data
    assert (simulate_variance(layer, mean, noise, steps=4000, trials=16) < 1e-6 * usual).all()
    assert variance(layer.weight, layer.conductance, 0.0, mean, noise, shared=False).max() < 1e-20


def test_the_discrete_formula_holds_with_a_filter_and_a_sigmoid():
    layer, (_, mean, noise) = lively(5, 6), continuous()
    simulated = simulate_variance(layer, mean, noise / 5, trials=128)
    torch.testing.assert_close(simulated, layer_variance(layer, mean, noise / 5), rtol=0.05, atol=0)


def test_a_wrong_input_width_is_named():
    with pytest.raises(InputError, match=r"takes \(steps, batch, 4\)"):
        DGN(4, 3).sequence(torch.zeros(5, 2, 7))
