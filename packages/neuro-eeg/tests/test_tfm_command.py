"""`heptad eeg tokenize`, the token analysis and the scikit-learn transformer, with the shipped tokenizer."""

import csv

import mne
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from heptad.neuro_eeg.locations import SHIPPED
from heptad.neuro_eeg.tfm_tokenizer import TokenFeatures, analyse, load_tokenizer, tokenize


def recording(path, channels=("C3", "C4"), seconds=9, sfreq=250):
    """Write noise with a 10 Hz rhythm, and return it in µV."""
    time = np.arange(round(seconds * sfreq)) / sfreq
    signals = 5 * np.random.default_rng(0).standard_normal((len(channels), len(time))) + 20 * np.sin(20 * np.pi * time)
    mne.io.RawArray(1e-6 * signals, mne.create_info(list(channels), sfreq, "eeg"), verbose=0).save(path, verbose=0)
    return signals


def as_epochs(trials):
    events = np.c_[np.arange(len(trials)) * 1000, np.zeros(len(trials), int), 1 + (trials.labels == "right")]
    info = mne.create_info(list(trials.channels), trials.sfreq, "eeg")
    return mne.EpochsArray(1e-6 * trials.signals, info, events, event_id={"left": 1, "right": 2}, verbose=0)


def test_a_recording_without_events_is_tokenized_at_once_and_both_formats_agree(run, tmp_path):
    signals = recording(tmp_path / "a_raw.fif")
    record = run("tokenize", tmp_path / "a_raw.fif", "--out", tmp_path / "t.npz", "--json")
    assert (record["trials"], record["frames"], record["class_information"]) == (2, 7, None)
    saved = np.load(tmp_path / "t.npz")
    assert (saved["channels"].tolist(), saved["onsets"].tolist()) == (["C3", "C4"], [0, 4])
    np.testing.assert_array_equal(saved["tokens"][1], load_tokenizer().tokenize(signals[:, 1000:2000], 250))
    assert set(saved["spectra"][saved["tokens"].ravel()].argmax(1)) == {10}
    run("tokenize", tmp_path / "a_raw.fif", "--out", tmp_path / "t.csv")
    rows = list(csv.reader((tmp_path / "t.csv").read_text().splitlines()))
    assert [row[-8] for row in rows] == ["channel", "C3", "C4", "C3", "C4"]
    np.testing.assert_array_equal(np.array([row[-7:] for row in rows[1:]], int), saved["tokens"].reshape(4, 7))


def test_files_of_other_montages_are_joined_by_channel_name(tmp_path):
    recording(tmp_path / "a_raw.fif", ("T3", "Cz"), 4)
    recording(tmp_path / "b_raw.fif", ("Oz", "T7"), 4, 128)
    result = tokenize(tmp_path)
    assert (result.tokens >= 0).all(2).tolist() == [[True, True, False], [True, False, True]]
    np.testing.assert_array_equal(result.tokens[1, [2, 0]], tokenize(tmp_path / "b_raw.fif").tokens[0])
    assert analyse(result).counts.sum() == 28


def test_a_short_recording_gets_a_shorter_window_and_bad_input_is_refused(run, tmp_path):
    short, tiny = tmp_path / "short_raw.fif", tmp_path / "tiny_raw.fif"
    recording(short, seconds=3.2)
    recording(tiny, seconds=0.5)
    assert run("tokenize", short, "--json")["frames"] == 5
    assert "tiny_raw.fif: is shorter than the 1 s" in run("tokenize", tiny, status=2)
    assert "widen --window or --length" in run("tokenize", short, "--length", 0.5, status=2)
    assert "must end in .npz or .csv" in run("tokenize", short, "--out", tmp_path / "t.txt", status=2)
    assert "end the name in .npz" in run("tokenize", short, "--out", tmp_path / "t.npz.gz", status=2)
    assert "named by its folder" in run("tokenize", short, "--model", "", status=2)
    assert "also an input" in run("tokenize", short, "--out", short, status=2)
    assert "not a model folder" in run("tokenize", short, "--model", tmp_path, status=2)


def test_a_tokenizer_from_pretrain_applies_its_own_window_and_filters(run, tmp_path):
    data, model = tmp_path / "a_raw.fif", tmp_path / "model"
    recording(data, seconds=40)
    options = "--model", "tfm-tokenizer", "--sizes", "codes=16", "--updates", 2, "--length", 2, "--band", "15,30"
    run("pretrain", data, *options, "--out", model)
    result = tokenize(data, model)
    assert result.tokens.shape == (20, 2, 3)
    assert 15 <= result.spectra.sum(0).argmax() <= 30


def test_the_analysis_finds_classes_that_differ_and_not_labels_that_mean_nothing(run, rhythms, tmp_path):
    epochs = as_epochs(rhythms(40))
    epochs.save(tmp_path / "a-epo.fif", verbose=0)
    record = run("tokenize", tmp_path / "a-epo.fif", "--plot", tmp_path / "a.png", "--json")
    assert record["class_information"]["p"] == 0.005
    assert record["retrieval"]["precision"] > 0.8 > 0.5 > record["retrieval"]["chance"]
    assert 0.2 < record["spectrum_explained"] < 1
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    epochs.events[:, 2] = 1 + np.arange(40) // 20
    found = analyse(tokenize(epochs)).by_class
    assert found.p > 0.05
    assert found.precision[-1] < 0.6


@pytest.mark.parametrize("output", ["codes", "counts"])
def test_token_features_work_in_a_cross_validated_pipeline(output, rhythms):
    trials, pipeline = rhythms(30), make_pipeline(TokenFeatures(output=output), LogisticRegression())
    assert cross_val_score(pipeline, as_epochs(trials), trials.labels, cv=2).mean() > 0.9


def test_token_features_agree_with_the_tokens_and_match_channels_by_name(rhythms):
    trials = rhythms(4)
    turned = as_epochs(trials.pick(trials.channels[::-1]))
    tokens, counts, codes = (
        TokenFeatures(output=output, sfreq=128, channels=trials.channels).fit(trials.signals).transform(turned)
        for output in ("tokens", "counts", "codes")
    )
    np.testing.assert_array_equal(tokens, load_tokenizer().tokenize(trials.signals, 128))
    np.testing.assert_array_equal(counts.toarray(), (tokens[..., None] == np.arange(256)).sum(2).reshape(4, -1))
    np.testing.assert_allclose(codes, load_tokenizer().codebook.numpy()[tokens].mean(2).reshape(4, -1), atol=1e-6)


def test_the_shipped_tokenizer_saw_only_sets_that_may_ship_and_no_held_out_subject():
    seen = load_tokenizer().seen
    assert set(seen) == {"ssvep_exo", "eegmat", "muse_p300"}
    assert sorted(map(int, seen["eegmat"])) == list(range(20))
    assert sum(file.stat().st_size for file in (SHIPPED / "tfm-tokenizer").iterdir()) < 5e6


@pytest.mark.real_data
def test_most_of_the_shipped_codes_are_used_on_another_device(run, data):
    record = run("tokenize", data / "eeg/eegmmidb/S001R06.edf", "--json")
    assert (record["trials"], len(record["channels"])) == (30, 64)
    assert record["codes_in_use"] > 0.5
