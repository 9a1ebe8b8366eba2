"""The examples of docs/together.md, run as they are written, with what a broken link would fail."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from harness.installing import ROOT
from harness.pages import BLOCK


def example(title):
    """Run the page's opening block and that of one section, and return their names."""
    opening, *sections = (ROOT / "docs/together.md").read_text().split("\n## ")
    (section,) = (text for text in sections if text.startswith(title))
    names = {}
    for _, _, code in BLOCK.findall(opening + "\n" + section):
        exec(code, names)
    return SimpleNamespace(**names)


@pytest.mark.real_data
def test_codec_explains_an_eeg_decoder():
    e = example("CODEC explains an EEG decoder")
    held = e.epochs["split == 'validation'"]
    assert e.decoder.score(held, held.metadata["label"]) > 0.7
    probabilities = e.decoder.predict_proba(e.trials)
    np.testing.assert_allclose(e.module(e.inputs).softmax(1).detach(), probabilities, atol=1e-5)
    assert (e.result.predicted == probabilities.argmax(1)).all()
    assert len(e.result.layers) == 4 and e.result.completeness_error < 0.02


@pytest.mark.real_data
def test_codec_finds_the_neurons_on_which_a_spiking_networks_answer_rests():
    e = example("CODEC explains a spiking network")
    assert (e.result.predicted == e.speech.labels).mean() >= 0.9
    assert e.result.completeness_error < 0.02

    def survives(i, neurons):
        with e.codec.switched_off(e.module, "layers.0", neurons, channel_axis=-1), torch.no_grad():
            return int(e.module(e.inputs[i : i + 1]).argmax()) == e.result.predicted[i]

    net, rng = e.result.net["layers.0"], np.random.default_rng(0)
    ranked = np.mean([survives(i, e.codec.top_channels(row, 10)) for i, row in enumerate(net)])
    chance = np.mean([survives(i, e.codec.top_channels(rng.permutation(row), 10)) for i, row in enumerate(net)])
    assert ranked < 0.4 and chance > 0.8


@pytest.mark.real_data
def test_input_dsa_tells_dgn_from_lif_on_the_same_speech():
    e = example("InputDSA tells")
    same = np.equal.outer(e.kinds, e.kinds)
    assert 2 * e.result.state[same].max() < e.result.state[~same].min()
    assert e.result.tests["state"].p < 0.05


@pytest.mark.real_data
def test_a_dgn_classifies_eeg():
    e = example("A DGN classifies")
    assert e.model.network.architecture.neuron == "dgn" and e.model.classes == ("left", "right")
    assert e.snn.evaluate(e.model, e.samples("test")).accuracy > 0.85


def test_kano_recovers_the_equation_that_frozen_pinn_solved():
    terms = {term.expression: term.coefficient for term in example("KANO recovers").operator.terms}
    assert terms == pytest.approx({"f_xx": 0.2, "f*f_x": -1}, rel=1e-5)


@pytest.mark.real_data
def test_spanning_tree_map_smooths_seizure_scores():
    e = example("Spanning-tree MAP")
    raw, before = e.p > 0.5, e.onsets < 163  # the neurologist's onset
    assert raw[:, before].sum() > 30 and not e.seizing[:, before].any()
    assert e.seizing[:, (e.onsets > 195) & (e.onsets < 235)].all()
    assert np.diff(e.seizing).sum() < np.diff(raw).sum() / 10
    assert e.best.energy < e.field.energy(raw.astype(int).ravel())
