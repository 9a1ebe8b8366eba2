"""`NeuralDecoder` as a scikit-learn estimator: what it learns, what it leaves alone, and what it saves."""

import warnings
from dataclasses import replace

import mne
import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from heptad.neuro_eeg import Embedder, NeuralDecoder, load_decoder, save_decoder
from heptad.neuro_eeg.backbone import Recipe, Shape
from heptad.neuro_eeg.networks.fitting import parameter_groups, rephase
from heptad.neuro_eeg.networks.scaling import SCALINGS, scale
from heptad.neuro_eeg.networks.storage import new_backbone
from heptad.neuro_eeg.signals import band_pass, resample
from heptad.neuro_eeg.trials import Trials, is_measurement
from heptad.shared import InputError

QUICK = {"sizes": {"width": 32, "depth": 1}, "epochs": 8, "batch_size": 8, "learning_rate": 5e-3}


def as_epochs(trials):
    info = mne.create_info(list(trials.channels), trials.sfreq, "eeg")
    names, codes = np.unique(trials.labels, return_inverse=True)
    events = np.stack([np.arange(len(trials)) * 1000, 0 * codes, codes + 1], 1)
    return mne.EpochsArray(
        trials.signals * 1e-6, info, events, 0, {str(n): i + 1 for i, n in enumerate(names)}, verbose=0
    )


@pytest.fixture(scope="module")
def fitted(rhythms):
    return NeuralDecoder(**QUICK).fit(rhythms(80, seconds=1))


@pytest.mark.parametrize(
    "decoder",
    [
        NeuralDecoder(**QUICK, head="cls", augment=True, scaling="trial"),
        NeuralDecoder("eegnet", epochs=8, batch_size=8),
        NeuralDecoder("biot", epochs=4, batch_size=8, head="mlp"),
        NeuralDecoder("labram", epochs=6, batch_size=8),
        NeuralDecoder(frozen=True),
    ],
    ids=repr,
)
def test_each_kind_learns_rhythms_and_opens_as_it_was_saved(rhythms, tmp_path, decoder):
    new = rhythms(40, seconds=1, seed=1)
    assert decoder.fit(rhythms(80, seconds=1)).score(new) >= 0.9
    save_decoder(decoder, tmp_path)
    assert np.array_equal(load_decoder(tmp_path).predict_proba(new), decoder.predict_proba(new))


def test_eegnet_is_evaluated_with_the_statistics_of_its_data_after_a_few_updates(rhythms):
    trials = rhythms(40, seconds=1)
    assert np.ptp(NeuralDecoder("eegnet", updates=20).fit(trials).predict_proba(trials)[:, 0]) > 0.5


@pytest.mark.parametrize("model", ["ctnet", "conformer", "deep4", "shallow"])
def test_braindecodes_other_networks_run(rhythms, model):
    trials = rhythms(12, seconds=4)
    probabilities = NeuralDecoder(model, epochs=1).fit(trials).predict_proba(trials)
    assert probabilities.shape == (12, 2) and np.allclose(probabilities.sum(1), 1)


def test_cross_val_score_takes_epochs_and_arrays_alike(rhythms):
    trials = rhythms(40, seconds=1)
    epochs, y = as_epochs(trials), (trials.labels == "left").astype(int)
    from_epochs = cross_val_score(NeuralDecoder(frozen=True), epochs, y, cv=2, scoring="neg_log_loss")
    described = NeuralDecoder(frozen=True, sfreq=128, channels=trials.channels)
    from_volts = cross_val_score(described, epochs.get_data(), y, cv=2, scoring="neg_log_loss")
    np.testing.assert_allclose(from_volts, from_epochs, atol=1e-3)
    assert from_epochs.min() > -0.4
    pipeline = make_pipeline(Embedder(), StandardScaler(), LogisticRegression())
    assert cross_val_score(pipeline, epochs, y, cv=2).min() >= 0.9


def test_another_order_spelling_rate_and_unit_give_the_same_answer(rhythms, fitted):
    trials = rhythms(20, seconds=1, seed=2)
    extra = np.concatenate([trials.signals[:, ::-1], trials.signals[:, :1] + 9], 1)
    other = Trials.of(resample(extra, 128, 500), 500, ["EEG C4-Ref", "CZ", "c3.", "Pz"], labels=trials.labels)
    np.testing.assert_allclose(fitted.predict_proba(as_epochs(other)), fitted.predict_proba(trials), atol=0.05)


def test_a_transformer_does_without_a_channel_and_eegnet_names_it(rhythms, fitted):
    trials = rhythms(20, seconds=1, seed=2)
    with pytest.warns(UserWarning, match="fitted with Cz"):
        assert fitted.score(as_epochs(trials.pick(["C3", "C4"]))) >= 0.9
    with pytest.raises(InputError, match="no channel Cz"):
        NeuralDecoder("eegnet", epochs=1).fit(trials).predict(trials.pick(["C3", "C4"]))
    with pytest.raises(InputError, match=r"2 s long.*fitted to 1 s"):
        fitted.predict(rhythms(4))


@pytest.mark.parametrize("frozen", [False, True])
def test_regression_predicts_in_the_labels_own_units(frozen):
    generator = np.random.default_rng(0)
    size = generator.uniform(2, 20, 160)
    waves = np.sin(2 * np.pi * (10 * np.arange(64) / 128 + generator.random((160, 2, 1))))
    X, y = size[:, None, None] * waves + generator.standard_normal((160, 2, 64)), 1000 + 50 * size
    decoder = NeuralDecoder(**QUICK, task="regression", scaling="fixed", sfreq=128, frozen=frozen).fit(X[:120], y[:120])
    assert decoder.score(X[120:], y[120:]) > 0.8
    assert not hasattr(decoder, "predict_proba")


@pytest.mark.parametrize("head", ["mean", "mlp"])
def test_a_probe_leaves_the_encoder_bit_identical_and_runs_it_without_dropout(rhythms, head):
    trials, start = rhythms(20, seconds=1), new_backbone("st-eegformer", "small", {"depth": 1, "dropout": 0.5})
    decoder = NeuralDecoder(pretrained=start, frozen=True, head=head, epochs=2).fit(trials).adapt(trials)
    assert all(map(torch.equal, decoder.network_.backbone.parameters(), start.parameters()))
    expected = start.eval()(torch.tensor(scale(trials.signals, decoder.recipe_.scaling)), trials.channels).mean
    np.testing.assert_allclose(decoder.transform(trials), expected.detach(), atol=1e-5)


def test_rates_fall_layer_by_layer_and_electrodes_do_not_decay(rhythms):
    network = NeuralDecoder(pretrained=None, updates=1).fit(rhythms(8, seconds=0.25)).network_
    groups = parameter_groups(network, Recipe(learning_rate=1, layer_decay=0.5, weight_decay=0.1))
    found = {id(p): (group["lr"], group["weight_decay"]) for group in groups for p in group["params"]}
    encoder = network.backbone
    assert len(found) == len(list(network.parameters()))
    assert [found[id(layer.qkv.weight)] for layer in encoder.layers] == [(0.5**n, 0.1) for n in (4, 3, 2, 1)]
    assert found[id(network.head.classifier.weight)] == (1, 0.1)
    assert found[id(encoder.table.weight)] == (0.5**5, 0)


def test_adapting_learns_the_new_subject_and_leaves_the_original(rhythms, fitted):
    trials = rhythms(80, seconds=1, seed=3)
    swapped, before = replace(trials, labels=trials.labels[::-1]), fitted.predict_proba(trials)
    assert fitted.adapt(swapped).score(swapped) >= 0.9
    assert np.array_equal(fitted.predict_proba(trials), before)


def test_a_seed_repeats_and_flat_channels_stay_finite(rhythms):
    trials = rhythms(16, seconds=0.5)
    trials.signals[:, 1], trials.signals[3] = 4096.1, 0
    first, again, other = (NeuralDecoder(epochs=1, seed=s).fit(trials).predict_proba(trials) for s in (0, 0, 1))
    assert np.isfinite(first).all() and np.array_equal(first, again) and not np.array_equal(first, other)
    assert not any(scale(trials.signals, way, 5.0)[:, 1].any() for way in set(SCALINGS) - {"none"})


def test_a_filter_leaves_nothing_of_a_flat_channel_for_a_scaling_to_enlarge():
    flat = np.full((1, 1, 256), 4096.1, np.float32)
    assert not band_pass(flat, 128, 8, 30).any() and np.array_equal(band_pass(flat, 128, None, 30), flat)


def test_rephasing_shifts_all_channels_alike():
    ramp = torch.arange(1.0, 65).expand(200, 2, 64)
    moved = rephase(ramp, np.random.default_rng(0))
    assert torch.equal(moved[:, 0], moved[:, 1])
    assert set(moved[:, 0, 30].tolist()) == {sign * value for sign in (1, -1) for value in range(27, 36)}


@pytest.mark.parametrize("name", ["biot", "labram"])
def test_the_wrappers_compute_what_braindecode_does(name):
    torch.manual_seed(0)
    backbone, x, names = new_backbone(name, "small", {}).eval(), torch.randn(2, 3, 600), ("C3", "Cz", "C4")
    backbone.adopt(Shape(names, 600, 200.0))
    ours = backbone(x, names)
    with warnings.catch_warnings(action="ignore"):
        import braindecode.models as models

        if name == "biot":
            theirs = models.BIOT(64, 8, 2, n_outputs=1, n_chans=3, n_times=600).encoder.eval()
            theirs.load_state_dict(backbone.encoder.state_dict())
            torch.testing.assert_close(ours.mean, theirs(x))
            return
        sizes = {"conv_out_channels": 4, "num_layers": 2, "num_heads": 4, "use_mean_pooling": False}
        theirs = models.Labram(600, 1, mne.create_info(list(names), 200.0)["chs"], **sizes).eval()
    state = backbone.model.state_dict()
    theirs.load_state_dict(state | {"temporal_embedding": state["temporal_embedding"][:, :4]}, strict=False)
    theirs.position_embedding.data[0, :4] = torch.cat([backbone.class_position[None], backbone.table(names)])
    tokens = theirs.forward_features(x, torch.arange(4), return_all_tokens=True)
    torch.testing.assert_close(torch.cat([ours.summary[:, None], ours.tokens.flatten(1, 2)], 1), tokens)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [(["1", "2"] * 9, False), (["8.57", "10", "12"] * 8, False), (["a"] * 30, False), (["0.3", "1.2", "2"], True),
     ([str(age) for age in range(20, 80)], True)],
)  # fmt: skip
def test_measurements_are_told_from_numbered_classes(labels, expected):
    assert is_measurement(np.array(labels)) == expected


@pytest.mark.parametrize(
    ("options", "X", "cause"),
    [
        ({}, np.ones((6, 2, 32)), "sfreq="),
        ({"sfreq": 128}, np.ones((6, 32)), "shape"),
        ({"sfreq": 128}, np.full((6, 2, 32), np.nan), "NaN"),
        ({"sfreq": 128}, np.ones((6, 2, 8)), "at least 0.125 s"),
        ({"sfreq": 128, "channels": ["T3", "T7"]}, np.ones((6, 2, 32)), "twice"),
        ({"sfreq": 128, "sizes": {"dropout": 2}}, np.ones((6, 2, 32)), "below 1"),
        ({"sfreq": 128, "pretrained": "st-eegformer", "sizes": {"width": 8}}, np.ones((6, 2, 32)), "its own size"),
        ({"sfreq": 128, "frozen": True, "augment": True}, np.ones((6, 2, 32)), "computed once"),
        ({"sfreq": 128, "epochs": "many"}, np.ones((6, 2, 32)), "whole number"),
        ({"sfreq": 128, "model": "eegnet", "head": "rhop"}, np.ones((6, 2, 32)), "own head"),
        ({"sfreq": 128, "model": "biot", "pretrained": "st-eegformer"}, np.ones((6, 2, 256)), "cannot be the start"),
    ],
)
def test_bad_input_is_named(options, X, cause):
    with pytest.raises(InputError, match=cause):
        NeuralDecoder(**options).fit(X, [0, 1] * 3)
