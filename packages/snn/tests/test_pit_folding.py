"""The folded network against the one that it came from, and its file."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from heptad.shared import InputError
from heptad.snn.architecture import Architecture
from heptad.snn.data import from_arrays
from heptad.snn.model import Model
from heptad.snn.network import Network
from heptad.snn.pit import fold, load_folded, save_folded
from heptad.snn.pit.folded import Connection

NETWORKS = {
    "dense": {"shape": (7,), "layers": "9,6", "steps": 3},
    "odd sides and pooling": {"shape": (2, 11, 9), "layers": "c4,p,c5s2,p,6", "steps": 3, "norm": "batch"},
    "pooled input": {"shape": (2, 13, 15), "layers": "p,c4,p,g", "steps": 2, "norm": "weight", "readout_gain": 2.0},
    "shortcuts": {"shape": (3, 7, 8), "layers": "c4,b4,b4,b6s2,b6,g", "steps": 3, "norm": "batch", "still": True},
    "integer LIF": {"shape": (2, 6, 6), "layers": "c3,b3,5", "neuron": "integer", "norm": "batch", "dropout": 0.2},
}


def trained(name, **changes):
    """A network whose scales and statistics all differ, with input that is longer than its scales, and lengths."""
    torch.manual_seed(0)
    a = Architecture(**{"classes": 3, "neuron": "pit", "beta": 0.7} | NETWORKS[name] | changes)
    network, x = Network(a).double(), 2 * torch.randn(1 if a.still else 5, 6, *a.shape, dtype=torch.float64)
    with torch.no_grad():
        for module in network.modules():
            if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
                module.momentum = 1.0
                module.weight.uniform_(1, 2)[0] *= -1
                module.bias.uniform_(-0.5, 0.5)
        network(x)
        for name, parameter in network.named_parameters():
            if name.endswith("scale"):
                parameter *= torch.empty_like(parameter).uniform_(0.3, 1)
    return network.eval(), x, torch.tensor([5, 1, 3, 5, 2, 4])


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize(("bits", "tolerance"), [(None, 1e-12), (24, 1e-5), (32, 1e-5)])
def test_the_folded_network_gives_the_same_counts_and_logits(name, bits, tolerance):
    network, x, lengths = trained(name)
    activity = network.run(x, lengths)
    logits, counts = fold(network, bits=bits).run(x, lengths)
    for fire, spikes, k in zip(network.fires(), activity.spikes, counts, strict=True):
        assert k.dtype == np.uint8 and k.max() > 1
        np.testing.assert_array_equal(k, fire.neuron.counts(spikes))
    np.testing.assert_allclose(logits, activity.logits.detach(), rtol=0, atol=tolerance)


@pytest.mark.parametrize(("bits", "dtype"), [(4, np.int8), (8, np.int8), (16, np.int16), (24, np.int32)])
def test_in_fixed_point_every_array_is_integer_and_the_weights_fill_their_width(bits, dtype):
    for layer in fold(trained("shortcuts")[0], bits=bits).layers:
        assert layer.bias.dtype == np.int64 and (layer.unit is None or layer.unit.dtype == np.int64)
        for c in layer.connections:
            assert c.weight.dtype == dtype and c.gain.dtype == np.int64
            assert 2 ** (bits - 3) < np.abs(c.weight).max() < 2 ** (bits - 1)


@pytest.mark.parametrize("bits", [None, 8])
def test_thresholds_round_halves_up_as_training_does(bits):
    network = Network(Architecture(shape=(1,), classes=2, layers="1", neuron="pit", bias=False)).eval()
    network.stages[0].weight.data[:], network.stages[1].neuron.scale.data[:] = 127 / 64, 127 / 32
    x = torch.tensor([1.0, 3, 5, 7]).view(1, 4, 1)
    folded = fold(network, bits=bits).run(x)[1][0]
    assert folded.flatten().tolist() == [1, 2, 3, 4]
    np.testing.assert_array_equal(folded, network.stages[1].neuron.counts(network.run(x).spikes[0]))


def test_a_count_unrolled_into_binary_spikes_gives_the_same_sums():
    network, x, _ = trained("odd sides and pooling")
    folded = fold(network, bits=8)
    k = folded.run(x)[1][0][2].transpose(0, 2, 3, 1).astype(np.int32)
    (connection,) = folded.layers[1].connections
    unrolled = sum(connection.transmit((k > j).astype(np.int32), 2) for j in range(folded.levels))
    np.testing.assert_array_equal(unrolled, connection.transmit(k, 2))


def test_a_potential_that_sinks_for_ever_saturates_and_does_not_wrap():
    network = Network(Architecture(shape=(1,), classes=2, layers="1", neuron="integer", beta=1.0, bias=False))
    network.stages[0].weight.data[:] = -1
    assert not fold(network, bits=16).run(np.full((20, 1, 1), 1e5))[1][0].any()


def test_folding_leaves_the_network_as_it_was():
    network = trained("dense")[0].float().train()
    fold(network, bits=8)
    assert network.training and network.readout.weight.dtype == torch.float32


@pytest.mark.parametrize("bits", [None, 24])
def test_a_saved_model_reads_files_and_names_classes_as_before(tmp_path, bits):
    images = np.random.default_rng(0).integers(0, 256, (30, 3, 7, 8), np.uint8)
    samples = from_arrays(images, ["ant", "bee", "cat"] * 10, still=True)
    model = Model(trained("shortcuts")[0].float(), samples.encoding, samples.classes)
    folded = fold(model, bits=bits)
    save_folded(folded, tmp_path / "model.npz")
    np.savez(tmp_path / "images.npz", images=images)
    loaded = load_folded(tmp_path / "model.npz")
    np.testing.assert_array_equal(loaded.logits(samples), folded.logits(samples))
    assert loaded.predict(tmp_path / "images.npz") == model.predict(samples)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda arrays, config: config.update(kind="other"), "is not a folded"),
        (lambda arrays, config: config.update(format=2), "format 2"),
        (lambda arrays, config: config.update(shape=[8]), "do not fit"),
        (lambda arrays, config: config.update(levels="many"), "damaged"),
        (lambda arrays, config: config["layers"][0][0].update(source=2), "earlier source"),
        (lambda arrays, config: arrays.pop("1.bias"), "1.bias"),
        (lambda arrays, config: arrays.pop("2.0.gain"), "gain"),
        (lambda arrays, config: arrays.update({"1.unit": 0 * arrays["1.unit"]}), "positive unit"),
        (lambda arrays, config: arrays.update({"1.bias": arrays["1.bias"][1:]}), "one shape"),
    ],
)
def test_a_damaged_file_is_refused_with_the_cause(tmp_path, damage, cause):
    save_folded(fold(trained("dense")[0], bits=8), path := tmp_path / "model.npz")
    with np.load(path) as file:
        arrays = dict(file)
    damage(arrays, config := json.loads(str(arrays.pop("config"))))
    np.savez(path, config=json.dumps(config), **arrays)
    with pytest.raises(InputError, match=rf"model\.npz.*{cause}"):
        load_folded(path)


def test_bad_input_is_refused_with_the_cause(tmp_path):
    network, x, _ = trained("dense")
    folded = fold(network, bits=8)
    wrong = replace(folded.layers[0], connections=(Connection(0, np.ones((1, 9, 7))),))
    (tmp_path / "text.npz").write_text("no arrays")
    for call, cause in [
        (lambda: fold(trained("dense", neuron="lif")[0]), "pit or integer"),
        (lambda: fold(network, bits=1), "2 to 32"),
        (lambda: folded.run(x[..., 1:]), "takes"),
        (lambda: folded.run(x * torch.nan), "not finite"),
        (lambda: folded.run(x * 1e9), "overflow"),
        (lambda: folded.predict(tmp_path), "bare network"),
        (lambda: replace(folded, layers=(wrong, *folded.layers[1:])), "integers with a gain"),
        (lambda: load_folded(tmp_path / "text.npz"), "not a NumPy file"),
        (lambda: load_folded(tmp_path / "absent.npz"), "absent.npz"),
    ]:
        with pytest.raises(InputError, match=cause):
            call()
