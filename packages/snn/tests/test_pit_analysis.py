"""Operations, entropy, quantisation error and oscillation against counts by hand, and training by the recipes."""

import copy
import json
import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from heptad.shared import InputError
from heptad.snn.architecture import Architecture
from heptad.snn.data import Encoding, from_arrays
from heptad.snn.model import load_model
from heptad.snn.network import Network
from heptad.snn.pit import fold, oscillation, plot_scales, summarise, synaptic_operations
from heptad.snn.pit.analysis import flips
from heptad.snn.pit.recipe import recipe
from heptad.snn.settings import Settings
from heptad.snn.training import fit


def events(*shape, count=8, steps=4):
    frames = np.random.default_rng(0).poisson(1.0, (count, steps, *shape)).astype(np.uint8)
    return from_arrays(frames, np.arange(count) % 2, still=False)


def started(samples, **options):
    torch.manual_seed(0)
    network = Network(Architecture(shape=samples.encoding.shape, classes=2, **options))
    network(torch.from_numpy(samples.batch(slice(None))))
    return network.eval()


def test_operations_are_what_the_folded_network_adds_up_with_weights_of_one():
    samples = events(2, 9, 7)
    network = started(samples, layers="c3,p,c4,b5s2,6", neuron="pit", steps=4)
    folded, x = fold(network), samples.batch(slice(None))
    sources = [x, *folded.run(x)[1]]
    total = 0
    for c in (c for layer in folded.layers for c in layer.connections):
        k = sources[c.source]
        k = k.reshape(-1, *(*k.shape[2:], 1, 1)[:3]).transpose(0, 2, 3, 1).astype(np.int32)
        total += replace(c, weight=np.ones_like(c.weight)).transmit(k, 0).sum()
    spikes = sum(int(k.sum()) for k in sources[1:])
    expected = {"spikes": spikes / 8, "synaptic_operations": total / 8, "multiply_accumulates": 0}
    assert spikes and synaptic_operations(network, samples) == expected


@pytest.mark.parametrize(("neuron", "matrices"), [("lif", 1), ("cuba", 1), ("sdgn", 1), ("dgn", 2)])
def test_recurrent_and_gating_weights_count_within_each_recordings_length(neuron, matrices):
    samples = replace(events(5, count=2, steps=6), lengths=np.array([6, 3]))
    network = started(samples, layers="r7", neuron=neuron, threshold=0.05)
    x = torch.from_numpy(samples.batch(slice(None)))
    s = network.run(x).spikes[0].detach()
    inputs, sent, fed_back = (float(v[: 6 - i, 0].sum() + v[: 3 - i, 1].sum()) for v, i in ((x, 0), (s, 0), (s, 1)))
    expected = (matrices * 7 * (inputs + fed_back) + 2 * sent) / 2
    assert fed_back and synaptic_operations(network, samples)["synaptic_operations"] == expected


def test_a_still_image_is_multiplied_once_and_relu_sends_no_spikes():
    samples = from_arrays(np.random.default_rng(0).random((4, 1, 4, 4)), [0, 1, 0, 1], still=True)
    # Each side of four pixels meets 2 + 3 + 3 + 2 taps.
    first = 10 * 10 * 3
    lif, relu = (started(samples, layers="c3,p", neuron=n, still=True, steps=t) for n, t in (("lif", 4), ("relu", 1)))
    assert synaptic_operations(lif, samples)["multiply_accumulates"] == first
    assert list(synaptic_operations(relu, samples).values()) == [0, 0, first + 3 * 4 * 2]


def test_the_summary_has_the_entropy_and_the_error_of_a_known_layer():
    values = np.array([[0.2, -1], [1.2, -1], [2.2, -1], [6.0, -1]], np.float32)
    samples = from_arrays(values[:, None], [0, 1, 0, 1], still=False)
    network = started(samples, layers="2", neuron="integer", bias=False)
    network.stages[0].weight.data[:] = torch.eye(2)
    (row,) = json.loads(json.dumps(summarise(network, samples)))["layers"]
    assert (row["entropy_bits"], row["capacity_bits"]) == pytest.approx((2, 2 * math.log2(5)))
    assert row["quantisation_error"] == pytest.approx(math.sqrt((3 * 0.04 + 4) / (values[:, 0] ** 2).sum()))
    assert row["level_shares"] == [5 / 8, 1 / 8, 1 / 8, 0, 1 / 8]
    assert (row["saturated"], row["mean_count"], row["binary_capacity_bits"]) == (1 / 8, 7 / 8, 2)


def test_padding_does_not_enter_the_summary():
    samples = events(5, count=1)
    network = started(events(5), layers="6", neuron="pit", steps=4)
    short = from_arrays(samples.batch([0]).swapaxes(0, 1)[:, :2], [0], still=False)
    assert summarise(network, replace(samples, lengths=np.array([2]))) == summarise(network, short)


def test_a_count_flips_back_only_against_its_last_move():
    history = torch.tensor([[0, 0, 2], [1, 1, 2], [0, 2, 2], [0, 2, 2], [1, 3, 2]], dtype=torch.uint8)
    assert flips(history) == {"changed": 6 / 12, "flipped_back": 2 / 12}


def test_oscillation_repeats_depends_on_the_correction_and_leaves_the_network_alone():
    samples, settings = events(6, count=16), Settings(learning_rate=0.2)
    network = started(samples, layers="8,8", neuron="pit", steps=4, norm="batch", correction=2.0)
    before, generator = copy.deepcopy(network.state_dict()), torch.get_rng_state()
    measured = summarise(network, samples, settings)["oscillation"]
    assert measured["with_correction"] == oscillation(network, samples, settings) != measured["without_correction"]
    assert 0 < measured["with_correction"]["flipped_back"] < measured["with_correction"]["changed"]
    torch.testing.assert_close(network.state_dict(), before, rtol=0, atol=0)
    assert torch.equal(generator, torch.get_rng_state())


def test_no_count_flips_while_no_weight_moves():
    samples = events(6, count=64)
    network = started(samples, layers="32,32", neuron="pit", steps=4, norm="batch")
    assert oscillation(network, samples, Settings(learning_rate=1e-30)) == {"changed": 0, "flipped_back": 0}


def test_padding_does_not_reach_the_first_scales():
    x, scales = torch.rand(9, 6, 5), []
    for steps in (4, 9):
        torch.manual_seed(0)
        network = Network(Architecture(shape=(5,), classes=2, layers="3", neuron="pit", steps=9, norm="batch"))
        network(x[:steps], torch.full((6,), 4))
        scales.append(network.fires()[0].neuron.scale)
    torch.testing.assert_close(*scales)


@pytest.mark.parametrize("steps", [1, 4])
def test_the_picture_shows_each_layers_scales(steps):
    samples = events(5, steps=steps)
    network = started(samples, layers="6,3", neuron="pit", steps=steps)
    upper = [axes for axes in plot_scales(network, samples).axes if axes.get_title()]
    drawn = upper[1].images[0].get_array().T if steps > 1 else [[bar.get_height() for bar in upper[1].patches]]
    np.testing.assert_allclose(drawn, network.fires()[1].neuron.scale.detach())


def test_bad_input_is_refused_with_the_cause():
    samples = events(5)
    network = started(samples, layers="4", neuron="pit")
    for call, cause in [
        (lambda: summarise(started(samples, layers="4"), samples), "pit or integer"),
        (lambda: summarise(network, samples.take([])), "no samples"),
        (lambda: synaptic_operations(network, samples.take([])), "no samples"),
        (lambda: oscillation(network, samples, Settings(), updates=1), "two updates"),
        (lambda: recipe(samples.encoding, "huge"), "small or paper"),
    ]:
        with pytest.raises(InputError, match=cause):
            call()


@pytest.mark.parametrize("preset", ["small", "paper"])
@pytest.mark.parametrize("kind", ["images", "events"])
@pytest.mark.parametrize("shape", [(3, 32, 32), (1, 28, 28), (3, 224, 200), (2, 1, 9), (1, 5, 5), (2, 260, 346), (64,)])
def test_the_recipes_fit_any_frame_and_mirror_only_colour_images(preset, kind, shape):
    encoding = Encoding(kind, shape, dt=0.01)
    architecture, settings = recipe(encoding, preset)
    Architecture(shape=shape, classes=10, still=encoding.still, neuron="pit", **architecture)
    assert Settings(**settings).flip == (kind == "images" and shape[0] == 3)


def test_the_recipe_learns_and_a_saved_model_keeps_its_scales(tmp_path):
    generator, labels = np.random.default_rng(0), np.arange(64) % 2
    frames = generator.random((64, 5, 8)) < np.where(np.arange(8) % 2 == labels[:, None, None], 0.6, 0.1)
    samples = from_arrays(frames.astype(np.uint8), labels, still=False)
    architecture, settings = recipe(samples.encoding, "small")
    architecture = Architecture(shape=(8,), classes=2, neuron="pit", **architecture)
    model = fit(architecture, Settings(**settings), samples, samples, updates=20, device="cpu", out=tmp_path / "model")
    assert model.validation["accuracy"] > 0.95
    loaded = load_model(tmp_path / "model").network.train()
    loaded(9 * torch.from_numpy(samples.batch(slice(None))))
    assert torch.equal(loaded.fires()[0].neuron.scale, model.network.fires()[0].neuron.scale)
