"""The pooled heads in decoders and on braindecode's own models."""

from copy import deepcopy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from braindecode.models import BIOT, Labram, STEEGFormer
from torch import nn
from torch.testing import assert_close

from heptad.neuro_eeg.backbone import Features, Shape
from heptad.neuro_eeg.models import load_decoder, save_decoder
from heptad.neuro_eeg.networks.decoder import NeuralDecoder
from heptad.neuro_eeg.networks.heads import Head
from heptad.neuro_eeg.networks.storage import new_backbone
from heptad.neuro_eeg.rhop import RHOP, Pooled, token_grid
from heptad.neuro_eeg.rhop.classifier import Standardise
from heptad.shared import InputError
from heptad.shared.batches import equal_buffers

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

CHANNELS = ("C3", "Cz", "C4")
TINY = {"pretrained": None, "sizes": {"width": 16, "depth": 1, "heads": 2}, "device": "cpu"}
BACKBONES = ("st-eegformer", "tfm", "biot", "labram")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def features(count=8, shape=(3, 6, 10)):
    tokens = torch.randn(count, *shape)
    return Features(tokens, torch.randn(count, shape[-1]), tokens.mean((1, 2)))


def assert_a_late_change_on_the_first_electrode_lands_there(tokens_of, samples):
    signals = torch.randn(1, 3, samples)
    changed = signals.clone()
    changed[:, 0, -samples // 5 :] = 5 * torch.randn(samples // 5)
    with torch.no_grad():
        moved = (tokens_of(changed) - tokens_of(signals))[0].norm(dim=-1)
    late = moved.shape[1] * 4 // 5
    assert len(moved) == 3
    assert moved[0, late:].mean() > 2 * max(moved[1:].mean(1).max(), moved[0, : late - 1].mean())


@pytest.mark.parametrize("name", BACKBONES)
def test_each_backbone_hands_over_electrodes_then_segments(name):
    backbone = new_backbone(name, "small", {})
    samples = round(5 * backbone.sfreq)
    backbone.adopt(Shape(CHANNELS, samples, backbone.sfreq))
    backbone.eval()
    assert_a_late_change_on_the_first_electrode_lands_there(
        lambda signals: backbone(backbone.prepare(signals), CHANNELS).tokens, samples
    )


@pytest.mark.parametrize("name", BACKBONES)
def test_each_backbone_learns_through_the_descriptor_alone(name, rhythms):
    # Without y₀, a gradient reaches the backbone through the pooling or not at all.
    trials = rhythms(32)
    options = {"head": "rhop", "pooling": {"summary": False}, "pretrained": None, "mixup": 0, "device": "cpu"}
    decoder = NeuralDecoder(name, **options, sizes={"depth": 1}, epochs=12, batch_size=32, learning_rate=5e-3)
    history = decoder.fit(trials, validation=trials).training_["history"]
    assert history[-1]["loss"] < 0.75 * history[0]["loss"]
    assert decoder.score(trials) > 0.85
    network = decoder.network_
    network(decoder._inputs(trials.signals[:2]), CHANNELS)[:, 0].sum().backward()
    gradients = [weight.grad for weight in next(iter(network.backbone.blocks())).parameters()]
    assert 0 < sum(gradient.norm() for gradient in gradients if gradient is not None) < torch.inf


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("head", ["rhop", "isqrt", "isice"])
def test_a_decoder_is_the_same_after_saving_and_for_a_trial_alone(head, frozen, rhythms, tmp_path):
    trials, pooling = rhythms(20, seconds=1), {"preset": "paper", "newton_steps": np.int64(6)}
    decoder = NeuralDecoder(head=head, frozen=frozen, pooling=pooling, epochs=1, learning_rate=0.02, **TINY).fit(trials)
    save_decoder(decoder, tmp_path / "model")
    expected = decoder.predict_proba(trials)
    np.testing.assert_array_equal(load_decoder(tmp_path / "model", device="cpu").predict_proba(trials), expected)
    np.testing.assert_allclose(decoder.predict_proba(trials.take([3])), expected[3:4], atol=3e-4)
    assert expected[:, 0].std() > 3e-3


def test_a_new_head_answers_from_the_summary_alone():
    head, example = Head("rhop", features(), 2, "small").eval(), features()
    assert_close(head(example), head(example._replace(tokens=features().tokens)))


def test_batches_of_one_trial_train(rhythms):
    decoder = NeuralDecoder(head="rhop", batch_size=1, epochs=1, **TINY).fit(rhythms(12, seconds=1))
    assert decoder.training_["history"][0]["loss"] < 2


def test_one_electrode_is_refused_before_training(rhythms):
    with pytest.raises(InputError, match="one electrode has none"):
        NeuralDecoder(head="rhop", **TINY).fit(rhythms(12, channels=["Cz"]))


def test_the_backbones_preset_chooses_the_heads_unless_an_option_does():
    def count(preset, /, **options):
        return Head("rhop", features(shape=(3, 4, 10)), 2, preset, **options).features

    assert count("small") == count("paper", preset="small") == 10 + 136
    assert count("paper-base") == count("small", preset="paper") == 10 + 496
    assert count("small", summary=False) == 136


@pytest.mark.parametrize(
    ("name", "options"), [("mean", {"k": 1}), ("isqrt", {"k": 1}), ("rhop", {"name": 1}), ("rhop", {"summary": "no"})]
)
def test_options_that_a_head_lacks_are_refused(name, options):
    with pytest.raises(InputError, match=next(iter(options))):
        Head(name, features(), 2, "small", **options)


@pytest.mark.parametrize("with_examples", [False, True])
def test_a_linear_map_that_is_set_holds_in_evaluation_and_in_further_training(with_examples):
    head, example = Head("rhop", features(), 3, "small"), features()
    head(example)
    weight, bias, described = torch.randn(3, head.features), torch.randn(3), head.describe(example)
    head.set_linear(weight, bias, described if with_examples else None)
    for training in (True, False):
        assert_close(head.train(training)(example), described @ weight.T + bias, atol=1e-4, rtol=1e-4)


def test_standardising_learns_the_same_statistics_from_single_trials_and_leaves_constants_at_zero():
    x = torch.randn(40, 3) * torch.tensor([0.02, 5, 0]) + 4
    whole, singly = Standardise(3), Standardise(3)
    whole(x)
    assert max(singly(row).abs().max() for row in x.split(1)) < 4
    for layer in (whole.eval(), singly.eval()):
        assert_close(layer(x).mean(0), torch.zeros(3), atol=1e-3, rtol=0)
        assert_close(layer(x).std(0, correction=0), torch.tensor([1.0, 1, 0]), atol=1e-3, rtol=0)


def test_the_statistics_are_all_among_what_the_training_loop_averages_over_processes():
    layer, x = Standardise(3), torch.randn(8, 3)
    before = deepcopy(layer.eval())
    # A mean over processes that cancels every change must leave no trace of the batch.
    with equal_buffers(layer.train(), SimpleNamespace(mean=lambda changes: [change.zero_() for change in changes])):
        layer(x + 5)
    assert_close(layer.eval()(x), before(x))
    assert_close(layer.train()(x), before.train()(x))


def test_flat_tokens_are_arranged_by_their_order():
    grid = torch.randn(2, 3, 4, 5)
    assert_close(token_grid(grid.flatten(1, 2), 3, "electrode-major"), grid)
    assert_close(token_grid(grid.transpose(1, 2).flatten(1, 2), 3, "time-major"), grid)
    with pytest.raises(InputError, match="class token"):
        token_grid(torch.zeros(2, 13, 5), 3, "time-major")


@pytest.mark.parametrize("kind", [STEEGFormer, Labram, BIOT])
def test_braindecodes_models_take_the_head_as_they_are(kind):
    options = {
        STEEGFormer: {"embed_dim": 16, "depth": 1, "num_heads": 2},
        Labram: {"num_layers": 1},
        BIOT: {"embed_dim": 32, "num_layers": 1, "sfreq": 200},
    }
    model, signals = kind(n_chans=3, n_times=1200, n_outputs=2, **options[kind]), torch.randn(4, 3, 1200)
    arguments = {"ch_names": list(CHANNELS)} if kind is Labram else None
    pooled = Pooled(model, signals, 5, RHOP("small"), arguments=arguments)
    assert model.training
    nn.init.normal_(pooled.classifier.linear.weight)
    outputs = pooled(signals)
    assert outputs.shape == (4, 5)
    outputs[0, 0].backward()
    assert 0 < sum(weight.grad.norm() for weight in model.parameters() if weight.grad is not None) < torch.inf
    assert_a_late_change_on_the_first_electrode_lands_there(lambda x: pooled.eval().tokens(x)[0], 1200)


def test_another_model_is_asked_for_its_layer_and_its_order():
    # The flat tokens are a class token, and then three electrodes by four segments.
    model = nn.Sequential(nn.Unflatten(2, (4, 5)), nn.Flatten(1, 2), nn.ZeroPad2d((0, 0, 1, 0)), nn.Flatten())
    signals = torch.randn(2, 3, 20)
    refused = {"name the layer": {}, "has no layer": {"layer": "9"}, "need an order": {"layer": "2"}}
    for message, options in (refused | {"not a token for each": {"layer": "3"}}).items():
        with pytest.raises(InputError, match=message):
            Pooled(model, signals, 2, **options)
    tokens, summary = Pooled(model, signals, 2, layer="2", order="electrode-major").tokens(signals)
    assert_close(tokens, signals.unflatten(2, (4, 5)))
    assert_close(summary, torch.zeros(2, 5))
