"""Training, detection and evaluation, on synthetic patients and on the real files."""

import signal
from datetime import UTC, datetime

import mne
import numpy as np
import pandas as pd
import pytest
import torch

from harness.commands import runner
from heptad.neuro_eeg import recordings
from heptad.neuro_eeg.mvpformer import classify, detect, evaluate, load_model, pretrain, train
from heptad.neuro_eeg.mvpformer.design import Design
from heptad.neuro_eeg.mvpformer.model import Model
from heptad.neuro_eeg.mvpformer.network.decoder import Network
from heptad.neuro_eeg.mvpformer.scoring import Stream
from heptad.neuro_eeg.mvpformer.synthetic import synthetic_recording
from heptad.neuro_eeg.mvpformer.windows import survey
from heptad.neuro_eeg.preparation import Preparation, Reading
from heptad.neuro_eeg.trials import Trials
from heptad.shared import InputError

TINY = {"rate": 128, "width": 16, "inner": 16, "layers": 1, "context": 4, "batch_size": 16, "device": "cpu"}


@pytest.fixture
def mvp(capsys):
    return runner(capsys, "mvp")


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mvp") / "model"
    raw = synthetic_recording(300, 4, [(30 + 55 * n, 20, [n % 2, 2, 3]) for n in range(5)], sfreq=128)
    train(raw, out=folder, updates=120, learning_rate=0.01, **TINY)
    return folder


@pytest.fixture(scope="module")
def patient():
    raw = synthetic_recording(200, 6, [(120, 30, [1, 2, 3, 4])], sfreq=200, seed=5)
    return raw.set_meas_date(datetime(2024, 3, 9, 22, 15, 4, tzinfo=UTC))


def test_detect_writes_szcores_table_for_a_new_patient_with_other_channels(detector, patient, mvp, tmp_path):
    patient.save(path := tmp_path / "new_raw.fif", verbose="error")
    found = mvp("detect", detector, path, "--out", tmp_path / "e.tsv", "--plot", tmp_path / "e.png", "--json")
    (row,) = pd.read_csv(tmp_path / "e.tsv", sep="\t").to_dict("records")
    assert list(row) == ["onset", "duration", "eventType", "confidence", "channels", "dateTime", "recordingDuration"]
    assert (row["onset"], row["duration"]) == (pytest.approx(120, abs=3), pytest.approx(30, abs=5))
    assert sorted(row["channels"].split(",")) == sorted(found["events"][0]["channels"]) == ["AD2", "AD3", "AD4", "AD5"]
    assert (row["eventType"], row["dateTime"], row["recordingDuration"]) == ("sz", "2024-03-09 22:15:04", 200)
    assert (tmp_path / "e.png").read_bytes().startswith(b"\x89PNG")

    mvp("detect", "line-length", path, "--threshold", 0.999, "--out", tmp_path / "e.tsv")
    (row,) = pd.read_csv(tmp_path / "e.tsv", sep="\t").to_dict("records")
    assert (row["onset"], row["duration"], row["eventType"]) == (0, 200, "bckg")
    assert "is also an input" in mvp("detect", detector, path, "--out", path, status=2)


def test_evaluate_counts_hits_misses_and_false_alarms(detector, patient, mvp, tmp_path):
    patient.save(path := tmp_path / "new_raw.fif", verbose="error")
    found = mvp("evaluate", detector, path, "--plot", tmp_path / "roc.png", "--json")
    assert (found["event"], found["false_alarms"]) == ({"sensitivity": 1, "precision": 1, "f1": 1}, 0)
    assert min(found["sample"]["f1"], found["windows"]["auc"]) > 0.9
    (table := tmp_path / "wrong.csv").write_text("onset,duration\n5,10\n")
    wrong = evaluate(detector, path, seizures=table)
    assert (wrong.scores["event"]["sensitivity"], wrong.scores["false_alarms_per_hour"]) == (0, pytest.approx(18))
    assert not detect(detector, path, seizures=table, false_alarms=0).events
    assert len(detect(detector, path, false_alarms=0).events) >= 1
    with pytest.raises(InputError, match="nothing says when its seizures are"):
        evaluate(detector, patient.copy().set_annotations(None))


@pytest.mark.parametrize("amplitude", ["relative", "absolute", "none"])
def test_volts_and_microvolts_give_the_same_answer(amplitude, patient, tmp_path):
    torch.manual_seed(0)
    design = Design(rate=100, segment=50, context=3, width=16, amplitude=amplitude)
    model, found = Model(Network(design, 2), design, ("0", "1"), "1"), []
    for name, gain in (("volts", 1), ("microvolts", 1e6)):
        np.savez(tmp_path / name, x=gain * patient.get_data(stop=4000), sfreq=200)
        found.append(detect(model, tmp_path / f"{name}.npz", smooth=0).scores)
    assert found[0].std() > 3e-4
    np.testing.assert_allclose(*found, atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"indexing": "published"}, {"attention": "plain"}])
def test_scores_do_not_depend_on_the_pieces_that_a_recording_is_read_in(options, patient, monkeypatch):
    torch.manual_seed(0)
    design = Design(rate=100, segment=50, context=5, width=16, **options)
    model, raw = Model(Network(design, 2), design, ("0", "1"), "1"), patient.copy().crop(0, 30)
    whole = detect(model, raw, smooth=0, threshold=0.99)
    monkeypatch.setattr(recordings.recording, "PIECE", 4000)
    np.testing.assert_allclose(detect(model, raw, smooth=0, threshold=0.99).scores, whole.scores, atol=1e-6)
    if not design.streams:
        x, levels = torch.randn(1, 8, 3, 50), torch.zeros(1, 3, 2)
        expected = model.network(x[:, 3:], levels)[:, -1 if "indexing" in options else -2 :].mean(1)
        torch.testing.assert_close(Stream(model, levels)(x)[:, -1], expected)


def test_gaps_bad_stretches_and_flat_channels_are_passed_over_and_told(detector, patient):
    signals = patient.get_data()
    signals[0], signals[2, 4000:4300] = 1e-4, np.nan
    raw = mne.io.RawArray(signals, patient.info, verbose="error").set_annotations(mne.Annotations(50, 10, "BAD_move"))
    result = detect(detector, raw)
    assert sorted(set(range(200)) - set(result.onsets)) == [20, 21, *range(50, 60)]
    assert (len(result.events), "AD1" in result.channels) == (1, False)
    assert all(
        word in " ".join(result.notes) for word in ("missing samples", "marked as bad", "flat, and left out: AD1")
    )


def test_channels_are_chosen_by_variance_over_kurtosis_and_keep_their_order():
    x = np.random.default_rng(0).standard_normal((20, 4, 100)).astype(np.float32) * [[1], [3], [1], [2]]
    x[0, 2, 0] = 300
    assert x[:, 2].var() > x[:, 1].var()
    assert survey(x, None, "").best(2).tolist() == [1, 3]


def test_neither_lost_contact_nor_a_long_seizure_moves_what_is_usual():
    x = np.random.default_rng(0).standard_normal((100, 1, 100)).astype(np.float32)
    for gain in (0.1, 4):
        changed = np.concatenate([gain * x[:45], x[45:]])
        np.testing.assert_allclose(survey(changed, None, "").levels, survey(x, None, "").levels, atol=0.1)


def test_on_white_noise_the_next_token_is_picked_by_chance_and_in_a_rhythm_it_is_not():
    rng, names = np.random.default_rng(0), ["a", "b", "c", "d"]
    noise = 10 * rng.standard_normal((600, 4, 128))
    # Each segment is the one before with its sign changed.
    rhythm = np.concatenate([sign * noise[..., :32] for sign in (1, -1, 1, -1)], -1)
    blind, seeing = (
        pretrain(Trials.of(x, 128, names), updates=60, **TINY).training["validation"] for x in (noise, rhythm)
    )
    assert blind["top1"] == pytest.approx(1 / 31, abs=0.015)
    assert blind["within"] == pytest.approx(blind["within_chance"], abs=0.06)
    assert seeing["top1"] > 0.5 > 0.01 > seeing["copy_top1"]


def test_pretraining_then_lora_then_classification_from_the_command(rhythms, mvp, tmp_path):
    trials = rhythms(80, seconds=1)
    np.savez(data := tmp_path / "w.npz", x=trials.signals, y=["=" + y for y in trials.labels], sfreq=128)
    base, tuned, sizes = tmp_path / "base", tmp_path / "tuned", ("--rate", 128, "--width", 16, "--layers", 1)
    mvp("pretrain", data, "--out", base, "--updates", 5, "--amplitude", "absolute", *sizes)
    assert "only pre-trained" in mvp("classify", base, data, "--out", tmp_path / "c.csv", status=2)
    assert "fixes width" in mvp("train", data, "--out", tuned, "--start", base, "--width", 32, status=2)
    more = "--start", base, "--lora", "--pooling", "concat", "--learning-rate", 0.02, "--plot", tmp_path / "t.png"
    run = mvp("train", data, "--out", tuned, "--updates", 60, *more, "--json")
    assert (run["classes"], run["seizure"]) == (["=left", "=right"], None)
    before, after = (load_model(folder, "cpu").network.state_dict() for folder in (base, tuned))
    assert {k.split(".")[-2] for k in before if not torch.equal(before[k], after[k])} == {"query", "value", "head"}
    assert mvp("evaluate", tuned, data, "--plot", tmp_path / "c.png", "--json")["windows"]["accuracy"] > 0.9
    mvp("classify", tuned, data, "--out", tmp_path / "c.csv")
    table = pd.read_csv(tmp_path / "c.csv")
    assert (table["predicted"] == table["label"]).mean() > 0.9
    assert set(table["predicted"]) == {"'=left", "'=right"}
    # A window's class does not depend on the others.
    np.savez(tmp_path / "one.npz", x=trials.signals[:1], sfreq=128)
    alone = classify(tuned, tmp_path / "one.npz", reading=Reading(axes="trials,channels,time")).probabilities
    np.testing.assert_allclose(alone[0], table.iloc[0, 4:].to_numpy(float), atol=1e-5)
    assert "no class for seizures" in mvp("detect", tuned, data, status=2)


def test_recordings_with_different_channels_train_together_and_a_stopped_run_resumes(tmp_path):
    (tmp_path / "data").mkdir()
    for number in range(3):
        raw = synthetic_recording(40, 2 + number, [(10, 10, [0, 1])], sfreq=128 * (1 + number), seed=number)
        raw.save(tmp_path / "data" / f"sub-{number}_raw.fif", verbose="error")
    raw.crop(0, 0.5).save(tmp_path / "data" / "sub-1_stub_raw.fif", verbose="error")

    def interrupt(fraction, remark):
        signal.raise_signal(signal.SIGINT)

    whole = train(tmp_path / "data", updates=4, **TINY)
    assert "whole subjects: sub-2" in " ".join(whole.training["notes"])
    result = evaluate(whole, tmp_path / "data")
    assert result.seizures == 3
    assert all("0.502604 s. It was left out" in " ".join(notes) for notes in (result.notes, whole.training["notes"]))
    first = train(tmp_path / "data", updates=4, out=tmp_path / "m", on_progress=interrupt, **TINY)
    assert first.training["stopped"] == "interrupt"
    again = train(tmp_path / "data", updates=4, out=tmp_path / "m", resume=True, **TINY)
    torch.testing.assert_close(again.network.state_dict(), whole.network.state_dict(), rtol=0, atol=0)


def test_evaluate_is_told_which_label_is_a_seizure_and_knows_its_kinds(detector, patient, mvp, tmp_path):
    x = patient.get_data().reshape(6, 100, 400).swapaxes(0, 1)[45:75]
    np.savez(path := tmp_path / "w.npz", x=x, y=np.repeat(["D", "E"], 15), sfreq=200)
    assert "say which with --seizure" in mvp("evaluate", detector, path, status=2)
    named = mvp("evaluate", detector, path, "--seizure", "E", "--json")["windows"]
    np.savez(path, x=x, y=np.repeat(["bckg", "sz", "fnsz"], [15, 5, 10]), sfreq=200)
    assert named["auc"] > 0.9
    assert evaluate(detector, path).scores["windows"] == named


def test_what_carries_over_from_training_and_what_does_not_is_told(detector, patient):
    model, raw = load_model(detector, "cpu"), patient.copy().crop(0, 10).pick([0])
    plain = detect(model, raw)
    model.preparation = Preparation(reference="average", channels="C3,C4")
    with pytest.raises(InputError, match="pass --reference none"):
        detect(model, raw)
    result = detect(model, raw, preparation=Preparation(reference="none", resample=50))
    assert np.array_equal(result.scores, plain.scores)
    assert all(text in " ".join(result.notes) for text in ("trained with --channels C3, C4", "rate: --resample"))


def test_a_head_that_is_tied_to_a_montage_gets_the_reference_that_it_was_trained_with(patient):
    design, names = Design(rate=200, segment=50, context=4, width=16, pooling="concat"), ("AD1", "AD2", "AD3")
    model = Model(Network(design, 2, 3), design, ("a", "b"), None, names, Preparation(reference=names, channels=names))
    raw = patient.copy().crop(0, 10)
    np.testing.assert_allclose(*(classify(model, x).probabilities for x in (raw, raw.copy().pick(names))), atol=1e-6)


def test_a_faint_noisy_stretch_is_no_seizure(detector, patient):
    signals = patient.get_data()
    signals[:, 4000:12_000] = 1e-6 * np.random.default_rng(0).standard_normal((6, 8000))
    (event,) = detect(detector, mne.io.RawArray(signals, patient.info, verbose="error")).events
    assert event.onset > 110


def test_a_seizure_in_a_recordings_last_seconds_is_not_lost():
    raw = synthetic_recording(32, 2, [(6, 3, [0]), (30.2, 1.8, [1])], sfreq=128)
    assert "last fifth of the seizures" in train(raw, updates=1, **TINY).training["notes"][-1]


def test_training_without_seizures_says_what_to_pass(patient):
    with pytest.raises(InputError, match=r"no seizure is marked.*--seizures"):
        train(patient.copy().set_annotations(None), updates=1, **TINY)
    with pytest.raises(InputError, match="--from"):
        train(patient, lora=True)
    with pytest.raises(InputError, match="multiple of the 12 heads, not 64"):
        train(patient, preset="paper", width=64)
    with pytest.raises(InputError, match="segment must be a whole number from 2"):
        train(patient, segment=1)


@pytest.mark.real_data
def test_one_model_runs_on_1_8_16_and_84_real_channels(data, mvp, tmp_path):
    folder, model = data / "ieeg", tmp_path / "dog"
    sizes = "--width", 16, "--layers", 1, "--batch-size", 8
    run = mvp("train", folder / "dog1/labelled.npz", "--out", model, "--updates", 100, *sizes, "--json")
    assert (run["seizure"], run["validation"]["auc"] > 0.9) == ("1", True)
    for keep, expected in ((0, 84), (32, 32)):
        assert len(mvp("detect", model, folder / "pt01_onset.npz", "--keep", keep, "--json")["channels"]) == expected
    edf = folder / "temporal_lobe_seizure.edf"
    assert len(mvp("detect", model, edf, "--json")["channels"]) == 8
    assert len(mvp("detect", model, edf, "--channels", "T3", "--json")["channels"]) == 1
    baseline = mvp("evaluate", "line-length", edf, "--json")
    assert (baseline["windows"]["auc"], baseline["seizures"]) == (pytest.approx(0.936, abs=0.005), 1)
