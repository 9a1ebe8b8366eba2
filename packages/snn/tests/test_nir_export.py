import runpy
from pathlib import Path

import nir
import numpy as np
import pytest
import torch

from heptad.shared import InputError
from heptad.snn.architecture import Architecture
from heptad.snn.exchange import export_nir, read_nir, to_nir
from heptad.snn.network import Network

IMAGE = (2, 7, 6)
LEAKY = {
    "dense": {"layers": "24,16"},
    "vector": {"layers": "24", "shape": (9,), "bias": False, "beta": 1.0, "threshold": 0.7, "readout_gain": 3.0},
    "conv": {"layers": "c4,p,c6s2,12", "norm": "weight", "dropout": 0.3},
    "recurrent": {"layers": "r24,r16", "norm": "batch"},
    "cuba": {"layers": "c3,r16", "neuron": "cuba", "alpha": 0.7},
    "residual": {"layers": "c4,b4,b4,b6s2,b8,g", "norm": "batch"},
    "still": {"layers": "c4,b6,16", "norm": "batch", "still": True, "steps": 5, "beta": 0.0},
}


def case(**options):
    """Return a network in which every layer fires and no normalisation or scale is trivial, and a batch for it."""
    torch.manual_seed(0)
    a = Architecture(**{"shape": IMAGE, "classes": 5, "reset": "zero"} | options)
    network = Network(a)
    x = torch.poisson(torch.ones(1 if a.still else 12, 100, *a.shape) * torch.rand(100, *a.shape)).to(torch.uint8)
    with torch.no_grad():
        for name, value in network.state_dict().items():
            if name.endswith(("gain", "scale", "norm.weight", "norm.bias", "running_var")):
                value.uniform_(0.5, 1.5)
            elif name.endswith("running_mean"):
                value.normal_(0, 0.3)
            elif name.endswith("weight"):
                value *= 3
    return network.eval(), x, None if a.still else torch.randint(1, 13, (100,))


def rows_that_match(scores, network, x, lengths):
    """A potential within rounding of its threshold may fire in one and not the other, which spoils that sample."""
    with torch.no_grad():
        activity = network.run(x, lengths)
    assert all(0.01 < (spikes > 0).float().mean() < 0.99 for spikes in activity.spikes)
    return int(((scores - activity.logits).abs().amax(1) < 1e-4).sum())


@pytest.fixture(scope="module")
def run_in_snntorch():
    return runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "snntorch_peer.py"))["run_in_snntorch"]


@pytest.mark.parametrize("name", LEAKY)
def test_a_graph_gives_its_models_scores_here_and_in_snntorch(tmp_path, run_in_snntorch, name):
    network, x, lengths = case(**LEAKY[name])
    export = export_nir(network.train(), tmp_path / "a.nir", dt=0.01, check=[(x, lengths), (x[:, :7], None)])
    assert network.training
    assert export.samples == 107 and export.agreement >= 0.99
    assert len(export.spike_agreement) == len(network.fires()) and min(export.spike_agreement) > 0.995
    assert rows_that_match(read_nir(export.path)(x, lengths), network.eval(), x, lengths) >= 98
    assert rows_that_match(run_in_snntorch(export.path, x, lengths), network, x, lengths) >= 98


@pytest.mark.parametrize("reset", ["subtract", "immediate", "none"])
def test_another_reset_is_reported_under_nirs_rule_and_restored_on_import(tmp_path, reset):
    network, x, lengths = case(**LEAKY["cuba"], reset=reset)
    export = export_nir(network, tmp_path / "a.nir", dt=0.01, check=[(x, lengths)])
    model, zeroed = network.run(x, lengths), case(**LEAKY["cuba"])[0].run(x, lengths)
    assert (export.model_reset, export.graph_reset) == (reset, "zero")
    assert export.agreement == (model.logits.argmax(1) == zeroed.logits.argmax(1)).sum().item() / 100 < 1
    assert export.largest_difference == pytest.approx((model.logits - zeroed.logits).abs().max().item(), abs=1e-4)
    a, b = (run.spikes[1][torch.arange(12)[:, None] < lengths].bool() for run in (model, zeroed))
    assert export.spike_agreement[1] == pytest.approx(((a & b).sum() / (a | b).sum()).item(), abs=2e-3)
    assert rows_that_match(read_nir(export.path)(x, lengths), network, x, lengths) >= 98


@pytest.mark.parametrize("name", ["dense", "cuba"])
def test_snntorch_matches_a_subtracting_model_once_its_neurons_are_set_to_subtract(tmp_path, run_in_snntorch, name):
    network, x, lengths = case(**LEAKY[name], reset="subtract")
    path = export_nir(network, tmp_path / "a.nir", dt=0.01).path
    assert rows_that_match(run_in_snntorch(path, x, lengths), network, x, lengths) < 50
    assert rows_that_match(run_in_snntorch(path, x, lengths, restore_reset=True), network, x, lengths) >= 98


@pytest.mark.parametrize("neuron", ["integer", "pit"])
def test_one_step_of_integer_neurons_is_a_sum_of_thresholds(tmp_path, neuron):
    network, x, _ = case(layers="c4,b4,b6,p,12", neuron=neuron, norm="batch", still=True, levels=3)
    export = export_nir(network, tmp_path / "a.nir", dt=None, check=[(x, None)])
    assert rows_that_match(read_nir(export.path)(x), network, x, None) >= 98
    assert min(export.spike_agreement) > 0.995
    assert sum(isinstance(node, nir.Threshold) for node in nir.read(export.path).nodes.values()) == 3 * 6


def test_halves_round_up_in_the_graph_as_in_the_model(tmp_path):
    network = Network(Architecture(shape=(1,), classes=2, layers="1", neuron="integer", still=True, bias=False))
    for parameter in network.parameters():
        torch.nn.init.ones_(parameter)
    x = torch.tensor([0.499, 0.5, 1.5, 2.5, 3.499, 3.5, 9]).view(1, -1, 1)
    scores = read_nir(export_nir(network, tmp_path / "a.nir", dt=None).path)(x)
    assert scores[:, 0].tolist() == network(x)[:, 0].tolist() == [0, 1, 2, 3, 3, 4, 4]


def test_the_file_knows_its_steps_and_gives_back_the_metadata(tmp_path):
    network, x, _ = case(layers="8", beta=0.75, reset="subtract")
    metadata = {"classes": ["é", "b"], "encoding": {"steps": None}}
    export = export_nir(network, tmp_path / "a.nir", dt=0.01, metadata=metadata)
    assert (export.samples, export.agreement, export.spike_agreement) == (0, None, ())
    graph = read_nir(export.path, dt=0.01)
    assert (graph.dt, graph.graph_dt, graph.reset, graph.shape, graph.classes) == (0.01, 1e-4, "subtract", IMAGE, 5)
    assert graph.metadata == metadata
    with pytest.raises(InputError, match=r"exported for a step of 0\.01 s"):
        read_nir(export.path, dt=0.02)
    real_time = export_nir(network, tmp_path / "b.nir", dt=0.01, graph_dt=0.01).path
    (lif,) = (node for node in nir.read(real_time).nodes.values() if isinstance(node, nir.LIF))
    np.testing.assert_allclose([lif.tau, lif.r], [[0.04] * 8, [4] * 8])
    torch.testing.assert_close(read_nir(real_time)(x), graph(x))


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"neuron": "dgn"}, "leak changes with the input"),
        ({"neuron": "sdgn"}, "leak changes with the input"),
        ({"neuron": "relu"}, "ReLU"),
        ({"neuron": "pit", "still": True, "steps": 2}, "only for one step"),
        ({"neuron": "integer"}, "only for one step"),
    ],
)
def test_what_nir_cannot_express_is_refused_with_the_reason(tmp_path, options, reason):
    network = Network(Architecture(shape=(3,), classes=2, layers="4", **options))
    with pytest.raises(InputError, match=reason):
        to_nir(network, dt=0.01)
    with pytest.raises(InputError, match=reason):
        export_nir(network, tmp_path / "a.nir", dt=0.01)
    assert not list(tmp_path.iterdir())
