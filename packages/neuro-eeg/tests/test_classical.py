"""The classical decoders and the scores, against pyRiemann, MNE and scikit-learn, and on awkward signals."""

import subprocess
import sys
from dataclasses import replace

import mne
import numpy as np
import pytest
from pyriemann.estimation import Covariances, XdawnCovariances
from pyriemann.tangentspace import TangentSpace
from scipy.signal import butter, sosfiltfilt, welch
from sklearn import metrics
from sklearn.cross_decomposition import CCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from heptad.neuro_eeg.catalogue import CLASSICAL
from heptad.neuro_eeg.classical import ClassicalDecoder
from heptad.neuro_eeg.models import load_decoder, save_decoder
from heptad.neuro_eeg.scores import decide, score
from heptad.neuro_eeg.trials import Trials
from heptad.shared import InputError

CHANNELS = ("O1", "Oz", "O2", "POz", "Pz")


def flickering(labels=("rest", "10Hz", "17Hz"), count=60, seed=0, strength=6.0):
    """Synthetic trials with a phase-locked tone and a topography for each label, which every model can decode."""
    generator, time = np.random.default_rng(seed), np.arange(256) / 128
    signals, names = 5 * generator.standard_normal((count, 5, 256)), np.resize(labels, count)
    for place, label in enumerate(dict.fromkeys(labels)):
        if label != "rest":
            signals[names == label, place] += strength * np.sin(2 * np.pi * float(label.removesuffix("Hz")) * time)
    signals = (np.eye(5) + 0.2) @ signals
    return Trials.of(signals - signals.mean(-1, keepdims=True), 128, CHANNELS, labels=names)


def stacked_bands(X):
    bands = (8, 13), (13, 20), (20, 30)
    return np.concatenate([sosfiltfilt(butter(4, band, "bandpass", fs=128, output="sos"), X) for band in bands], 1)


def log_powers(X):
    hertz, density = welch(X, 128, nperseg=256)
    bands = (1, 4), (4, 8), (8, 13), (13, 30), (30, 45)
    return np.log(np.hstack([density[..., (hertz >= low) & (hertz < high)].mean(-1) for low, high in bands]))


PEERS = {
    "csp": ({"filters": 3}, [mne.decoding.CSP(3, log=True), LinearDiscriminantAnalysis()]),
    "tangent": ({}, [Covariances("oas"), TangentSpace(), LogisticRegression()]),
    "fb-tangent": ({}, [FunctionTransformer(stacked_bands), Covariances("oas"), TangentSpace(), LogisticRegression()]),
    "xdawn": ({}, [XdawnCovariances(2, estimator="oas"), TangentSpace(), LogisticRegression()]),
    "band-power": ({}, [FunctionTransformer(log_powers), StandardScaler(), LogisticRegression()]),
}


@pytest.mark.parametrize("model", PEERS)
def test_probabilities_equal_those_of_the_fields_libraries(model):
    (options, steps), y = PEERS[model], np.resize([0, 1], 120)
    fitted, new = (flickering(("rest", "10Hz"), 120, seed, strength=2).signals.astype(float) for seed in (0, 1))
    ours = ClassicalDecoder(model, sfreq=128, **options).fit(fitted, y).predict_proba(new)
    theirs = make_pipeline(*steps).fit(fitted, y).predict_proba(new)
    assert ours.std() > 0.02
    np.testing.assert_allclose(ours, theirs, atol=0.01 if model == "csp" else 2e-3)


def test_cca_takes_the_canonical_correlation_and_chooses_the_greatest():
    trials, time = flickering(("10Hz", "17Hz"), 30, strength=0.7), np.arange(256) / 128
    decoder = ClassicalDecoder("cca").fit(trials)
    correlations = decoder.pipeline_.features.describe(trials.signals)
    waves = np.stack([wave(2 * np.pi * hertz * time) for hertz in (17, 34) for wave in (np.sin, np.cos)], 1)
    left, right = CCA(1, tol=1e-12, max_iter=5000).fit_transform(trials.signals[0].T.astype(float), waves)
    assert correlations[0, 1] == pytest.approx(np.corrcoef(left[:, 0], right[:, 0])[0, 1], abs=1e-5)
    assert (decoder.predict(trials) == np.array(["10Hz", "17Hz"])[correlations.argmax(1)]).all()


def test_flickers_come_from_labels_a_mapping_or_a_list():
    trials = flickering()
    codes = np.select([trials.labels == "10Hz", trials.labels == "17Hz"], [2, 1], 3)
    expected = ClassicalDecoder("cca").fit(trials).predict_proba(trials)[:, [1, 0, 2]]
    for frequencies in ({1: 17, 2: 10}, [17, 10, 0]):
        given = ClassicalDecoder("cca", frequencies=frequencies).fit(trials, codes)
        np.testing.assert_allclose(given.predict_proba(trials), expected, atol=1e-4)
    for names in (["9", "10", "11"], ["target9", "target10", "Zero"], [9.0, 10.0, 11.0]):
        labels = np.array(names)[codes - 1]
        assert ClassicalDecoder("cca", frequencies=[17, 10, 0]).fit(trials, labels).score(trials, labels) > 0.9
    assert ClassicalDecoder("cca", frequencies={1: 17, 2: 10}).fit(trials, codes * 1.0).score(trials, codes) > 0.9
    with pytest.raises(InputError, match="frequencies names a, and the labels are"):
        ClassicalDecoder("fb-tangent", frequencies={"a": 10}).fit(trials)
    assert ClassicalDecoder("fb-tangent").fit(trials).pipeline_.features.bands == [(9.5, 10.5), (16.5, 17.5)]
    with pytest.raises(InputError, match="name them like 13Hz"):
        ClassicalDecoder("cca").fit(trials, codes)


@pytest.mark.parametrize("model", CLASSICAL)
def test_three_classes_are_decoded_in_any_unit_and_after_saving(model, tmp_path):
    trials, new = flickering(), flickering(seed=1)
    decoder = ClassicalDecoder(model).fit(trials)
    assert decoder.score(new) > 0.8
    save_decoder(decoder, tmp_path)
    np.testing.assert_array_equal(load_decoder(tmp_path).predict_proba(new), decoder.predict_proba(new))
    for unit in (1e-9, 1e7):
        scaled, other = (replace(t, signals=t.signals * np.float32(unit)) for t in (trials, new))
        probabilities = ClassicalDecoder(model).fit(scaled).predict_proba(other)
        np.testing.assert_allclose(probabilities, decoder.predict_proba(new), atol=2e-3)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("model", CLASSICAL)
def test_flat_channels_flat_trials_and_an_average_reference_do_no_harm(model):
    trials, new = flickering(), flickering(seed=1)
    for signals in (trials.signals, new.signals):
        signals[:, :4] -= signals[:, :4].mean(1, keepdims=True)
        signals[:, 4], signals[3] = 40, 0
    assert ClassicalDecoder(model).fit(trials).score(new) > 0.85
    silent = replace(trials, signals=np.zeros_like(trials.signals))
    np.testing.assert_allclose(ClassicalDecoder(model).fit(silent).predict_proba(silent), 1 / 3, atol=0.01)
    assert np.isfinite(ClassicalDecoder(model).fit(trials.take(slice(3))).predict_proba(new)).all()


@pytest.mark.parametrize("model", ["csp", "tangent", "xdawn"])
def test_a_rare_class_is_still_predicted(model):
    trials, new = (flickering(("rest",) * 9 + ("10Hz",), 200, seed, strength=3.5) for seed in (0, 1))
    recall = [
        (ClassicalDecoder(model, balance=balance).fit(trials).predict(new)[new.labels == "10Hz"] == "10Hz").mean()
        for balance in (True, False)
    ]
    assert recall[0] > max(0.5, recall[1])


@pytest.mark.parametrize("model", ["csp", "tangent", "fb-tangent", "band-power"])
def test_regression_follows_a_rhythms_amplitude(model):
    generator = np.random.default_rng(0)
    values, signals = generator.uniform(0, 1, 120), generator.standard_normal((120, 3, 256))
    signals[:, 1] += np.exp(values)[:, None] * np.sin(2 * np.pi * 10 * np.arange(256) / 128)
    decoder = ClassicalDecoder(model, sfreq=128, task="regression").fit(signals[:80], 100 + 5 * values[:80])
    assert score(100 + 5 * values[80:], decide(decoder, signals[80:]), None)["r2"] > 0.8


def test_skipped_seconds_feed_the_filters_and_are_not_decoded():
    trials = flickering(strength=2)
    early = replace(trials, signals=trials.signals[..., 128:])
    skipped, cut = ClassicalDecoder(skip=1).fit(trials), ClassicalDecoder().fit(early)
    np.testing.assert_allclose(skipped.predict_proba(trials), cut.predict_proba(early), atol=1e-6)
    skipped, cut = ClassicalDecoder("fb-tangent", skip=1).fit(trials), ClassicalDecoder("fb-tangent").fit(early)
    assert np.abs(skipped.predict_proba(trials) - cut.predict_proba(early)).max() > 0.01


def test_cross_validation_takes_epochs_and_arrays_alike():
    trials = flickering(strength=4)
    epochs = mne.EpochsArray(trials.signals * 1e-6, mne.create_info(list(CHANNELS), 128, "eeg"), verbose=False)
    of_epochs = cross_val_score(ClassicalDecoder("csp"), epochs, trials.labels, cv=2, error_score="raise")
    of_arrays = cross_val_score(ClassicalDecoder("csp", sfreq=128), trials.signals, trials.labels, cv=2)
    assert of_epochs.tolist() == of_arrays.tolist()
    assert of_arrays.min() > 0.5


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("csp", {"bands": (30, 8)}, "lower edge first"),
        ("csp", {"bands": "alpha"}, "pairs of edges"),
        ("tangent", {"bands": (70, 90)}, "above the 64 Hz"),
        ("csp", {"filters": 0}, "whole number"),
        ("tangent", {"filters": 2}, "no use for filters"),
        ("tangent", {"skip": 2}, "leaves nothing"),
        ("tangent", {"C": -1}, "positive"),
        ("csp", {"balance": "off"}, "true or false"),
        ("cca", {"frequencies": [10, 90, 0]}, "90 Hz is outside"),
        ("band-power", {"bands": (8.1, 8.2)}, "holds no frequency"),
    ],
)
def test_unusable_options_are_explained(model, options, message):
    with pytest.raises(InputError, match=message):
        ClassicalDecoder(model, **options).fit(flickering(count=6))


def test_a_classical_benchmark_never_loads_torch():
    program = (
        "import sys, numpy as np; from heptad.neuro_eeg.comparison import benchmark;"
        "from heptad.neuro_eeg.trials import Trials;"
        "X = np.random.default_rng(0).normal(size=(40, 2, 64));"
        "benchmark(Trials.of(X, 64, 'ab', labels=['x', 'y'] * 20), 'csp,tangent'); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.parametrize("count", [2, 4])
def test_scores_equal_scikit_learns(count):
    generator, classes = np.random.default_rng(0), np.array(list("abcd"))[:count]
    labels = generator.choice(classes, 90, p=np.arange(1, count + 1) / sum(range(count + 1)))
    outputs = generator.integers(1, 4, (90, count)) + (labels[:, None] == classes)
    outputs = outputs / outputs.sum(1, keepdims=True)
    predicted = classes[outputs.argmax(1)]
    assert score(labels, outputs, classes) == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(labels, predicted),
            "balanced_accuracy": metrics.balanced_accuracy_score(labels, predicted),
            "auc": metrics.roc_auc_score(labels, outputs[:, 1] if count == 2 else outputs, multi_class="ovr"),
            "kappa": metrics.cohen_kappa_score(labels, predicted),
        }
    )
    truth, guess = outputs[:, 0], outputs[:, 0] + generator.normal(0, 0.1, 90)
    expected = metrics.mean_squared_error(truth, guess), np.corrcoef(truth, guess)[0, 1], metrics.r2_score(truth, guess)
    assert tuple(score(truth, guess, None).values()) == pytest.approx(expected)


def test_an_undefined_score_is_none():
    assert score(["a", "a"], [[1, 0], [0, 1]], ["a", "b"]) == {
        "accuracy": 0.5,
        "balanced_accuracy": 0.5,
        "auc": None,
        "kappa": None,
    }
    assert score([1, 1], [1, 3], None) == {"mse": 2, "r": None, "r2": None}
    assert score([1, 3], [2, 2], None) == {"mse": 1, "r": None, "r2": 0}
    assert score(["a", "new"], [[1, 0], [0, 1]], ["a", "b"])["accuracy"] == 0.5
