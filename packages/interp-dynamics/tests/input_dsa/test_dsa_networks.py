import numpy as np
import pytest
import torch
from torch import nn

from heptad.interp_dynamics.input_dsa import fit, record
from heptad.shared.errors import InputError

INPUTS = np.random.default_rng(0).standard_normal((5, 40, 2))


class Wrapped(nn.Module):
    def __init__(self, core):
        super().__init__()
        self.drop, self.core, self.head = nn.Dropout(0.5), core, nn.Linear(4, 1)

    def forward(self, x):
        if isinstance(self.core, nn.RNNBase):
            return self.head(self.core(self.drop(x))[0])
        h, outputs = None, []
        for u in x.unbind(1):
            h = self.core(self.drop(u), h)
            outputs.append(self.head(h))
        return torch.stack(outputs, 1)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_a_linear_rnn_gives_back_its_weights():
    network = nn.RNN(2, 4, nonlinearity="relu").double()
    # With so large a bias no unit is ever off.
    nn.init.constant_(network.bias_hh_l0, 100)
    network.weight_hh_l0.data *= 0.5
    system = fit(record(network, INPUTS), method="dmdc", window=1, rank=4)
    np.testing.assert_allclose(system.C @ system.A @ system.C.T, network.weight_hh_l0.detach(), atol=1e-6)
    np.testing.assert_allclose(system.C @ system.B, network.weight_ih_l0.detach(), atol=1e-6)


@pytest.mark.parametrize("batch_first", [False, True])
def test_an_lstm_gives_h_and_c_of_every_layer_for_trials_of_any_lengths(batch_first):
    network = nn.LSTM(2, 3, num_layers=2, batch_first=batch_first)
    trials = [INPUTS[0, :9], INPUTS[1], INPUTS[2, :9]]
    found = record(network, trials)
    for u, states, inputs in zip(trials, found.outputs, found.inputs, strict=True):
        h, c = network(torch.tensor(u[:-1]).float())[1]
        np.testing.assert_allclose(states[-1], torch.cat([h, c]).detach().ravel(), atol=1e-6)
        np.testing.assert_array_equal(inputs, u[1:])


@pytest.mark.parametrize(
    "make", [lambda: nn.GRU(2, 4), lambda: nn.GRU(2, 4, batch_first=True), lambda: nn.GRUCell(2, 4)]
)
def test_the_recurrent_part_of_a_network_is_found_and_its_mode_restored(make):
    network = Wrapped(make())
    np.testing.assert_allclose(record(network, INPUTS).outputs, record(network.core, INPUTS).outputs, atol=1e-6)
    assert network.drop.training
    assert not network.core._forward_hooks
    assert record(network, INPUTS, layer="head").outputs[0].shape == (39, 1)


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (lambda: nn.GRU(2, 4, bidirectional=True), {}, "reads the future"),
        (lambda: nn.GRU(3, 4), {}, "takes 3 inputs"),
        (lambda: Wrapped(nn.GRU(2, 4)), {"layer": "rnn"}, "it has drop, core, head"),
        (lambda: nn.Sequential(nn.GRU(2, 4), nn.GRU(4, 4)), {}, "one of 0, 1"),
        (nn.Flatten, {}, "not one state a step"),
    ],
)
def test_what_cannot_be_recorded_gets_a_message(make, options, message):
    with pytest.raises(InputError, match=message):
        record(make(), INPUTS, **options)
