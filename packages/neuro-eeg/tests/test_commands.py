"""`heptad eeg train`, `predict`, `embed`, `pretrain` and `demo`, as a user runs them."""

import csv
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import mne
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file

import heptad.neuro_eeg
from heptad.neuro_eeg import ClassicalDecoder, Embedder, load_backbone, load_decoder, read_epochs, save_decoder, train
from heptad.neuro_eeg.cli.settings import settings
from heptad.neuro_eeg.signals import resample
from heptad.shared import InputError

PNG = b"\x89PNG"
TINY = ["--sizes", "width=32,depth=1"]


def write_run(path, trials, names=None, sfreq=128, labels=None):
    """Lay trials end to end in a FIF file, under a drift and hum that only the model's stored band removes."""
    signals = resample(np.concatenate(list(trials.signals), 1).astype(float), 128, sfreq)
    time = np.arange(signals.shape[1]) / sfreq
    signals = np.vstack([signals + 300 * np.sin(time) + 60 * np.sin(2 * np.pi * 50 * time), 900 * np.sin(6 * time)])
    raw = mne.io.RawArray(
        1e-6 * signals, mne.create_info([*(names or trials.channels), "ECG"], sfreq, "eeg"), verbose=0
    )
    labels = np.where(trials.labels == "left", "T1", "T2") if labels is None else labels
    raw.set_annotations(mne.Annotations(np.arange(len(labels)) * trials.seconds, 0, labels)).save(path, verbose=0)
    return path


@pytest.fixture(scope="module")
def runs(tmp_path_factory, rhythms):
    folder = tmp_path_factory.mktemp("runs")
    for number in range(3):
        write_run(folder / f"run{number}_raw.fif", rhythms(30, seconds=1, seed=number))
    return folder


STEPS = ["--events", "T1==left,T2=$right^$", "--window", "0,1", "--band", "5,30"]


def rows(path):
    with path.open(encoding="utf-8-sig") as stream:
        return list(csv.DictReader(stream))


@pytest.mark.parametrize(
    "model", [["--model", "csp"], ["--frozen"], ["--head", "rhop", "--updates", "40", "--batch-size", "8"]], ids=str
)
def test_predict_repeats_the_stored_steps_on_another_amplifiers_file(run, runs, rhythms, tmp_path, model):
    made = run("train", runs, *STEPS, *model, "--out", tmp_path / "m", "--plot", tmp_path / "m.png", "--json")
    assert (made["channels"], made["ignored"], made["trials"]["validation"]) == (["C3", "Cz", "C4"], ["ECG"], 30)
    assert made["validation"]["accuracy"] >= 0.9
    new = rhythms(20, seconds=1, seed=9).pick(["C4", "C3", "Cz"])
    file = write_run(tmp_path / "new_raw.fif", new, ["EEG C4-Ref", "c3.", "CZ"], 250)
    result = run("predict", tmp_path / "m", file, "--out", tmp_path / "p.csv", "--plot", tmp_path / "p.png", "--json")
    assert result["scored"] == 20 and result["scores"]["accuracy"] >= 0.9
    table = rows(tmp_path / "p.csv")
    assert [float(row["onset"]) for row in table] == list(range(20))
    assert {row["predicted"] for row in table} == {"'=left", "$right^$"}
    assert all((tmp_path / name).read_bytes().startswith(PNG) for name in ("m.png", "p.png"))

    fewer = ["predict", tmp_path / "m", file, "--channels", "C3,C4", "--json"]
    assert "Cz" in (run(*fewer)["missing"] if "--frozen" in model else run(*fewer, status=2))

    unmarked = write_run(tmp_path / "unmarked_raw.fif", new, labels=[])
    blind = run("predict", tmp_path / "m", unmarked, "--json")
    assert blind["scores"] is None and np.mean(np.array(blind["predicted"]) == result["predicted"]) >= 0.9


def test_measurements_give_a_regression(run, rhythms, tmp_path):
    trials, gains = rhythms(80, seconds=1), np.random.default_rng(0).uniform(-1, 1, 80)
    X = trials.signals * np.exp(gains)[:, None, None]
    np.savez(tmp_path / "d.npz", X=X, y=gains, sfreq=128, ch_names=trials.channels)
    made = run("train", tmp_path / "d.npz", "--model", "band-power", "--out", tmp_path / "m", "--json")
    assert made["task"] == "regression" and made["validation"]["r"] > 0.9
    run("predict", tmp_path / "m", tmp_path / "d.npz", "--out", tmp_path / "p.csv", "--plot", tmp_path / "p.png")
    values = np.array([[float(row["label"]), float(row["predicted"])] for row in rows(tmp_path / "p.csv")])
    assert np.allclose(values[:, 0], gains) and np.abs(values[:, 1] - gains).mean() < 0.2


def test_a_label_per_subject_is_validated_on_other_subjects(rhythms):
    trials = rhythms(64, seconds=1, subjects=np.arange(64) % 8, runs=np.arange(64) // 16)
    result = train(trials, "tangent")
    assert result.trials["validation"] == 16 and "whole subjects" in " ".join(result.notes)


def test_an_age_is_a_measurement_of_a_person_and_new_ages_are_predicted(run, rhythms, tmp_path):
    for name, first in (("old", 0), ("new", 10)):
        subjects = first + np.arange(100) % 10
        X = rhythms(100, seconds=1).signals * np.random.default_rng(0).uniform(1, 9, (20, 3, 1))[subjects]
        np.savez(tmp_path / name, X=X, y=20 + subjects * 37 % 50, subject=subjects, sfreq=128)
    made = run("train", tmp_path / "old.npz", "--model", "band-power", "--out", tmp_path / "m", "--json")
    assert made["task"] == "regression" and "whole subjects" in " ".join(made["notes"])
    assert run("predict", tmp_path / "m", tmp_path / "new.npz", "--json")["trials"] == 100
    forced = ["--task", "classification", "--model", "tangent", "--out", tmp_path / "c"]
    assert "labels" in run("train", tmp_path / "old.npz", *forced, status=2)


def test_arrays_with_labels_that_the_model_lacks_are_all_predicted(run, rhythms, tmp_path):
    X = rhythms(40, seconds=1).signals
    np.savez(tmp_path / "a.npz", X=X, y=np.arange(40) % 2, sfreq=128)
    np.savez(tmp_path / "b.npz", X=X, y=np.r_[np.arange(20) % 2, np.full(20, 7)], sfreq=128)
    run("train", tmp_path / "a.npz", "--model", "csp", "--out", tmp_path / "m")
    result = run("predict", tmp_path / "m", tmp_path / "b.npz", "--json")
    assert (result["trials"], result["scored"]) == (40, 20)
    assert run("predict", tmp_path / "m", tmp_path / "b.npz", "--events", "0", "--json")["trials"] == 10
    assert load_decoder(tmp_path / "m").score(X, np.arange(40.0) % 2) == 1


def test_a_decoder_fitted_to_read_epochs_keeps_their_filters(run, runs, tmp_path):
    epochs = read_epochs(runs, window=(0, 1), band=(5, 30), events={"T1": "left", "T2": "right"})
    save_decoder(ClassicalDecoder("tangent").fit(epochs), tmp_path)
    assert run("predict", tmp_path, runs, "--json")["scores"]["accuracy"] >= 0.95


def test_ctrl_c_keeps_a_model_and_resuming_gives_the_unbroken_run(run, runs, tmp_path):
    options = {"sizes": {"width": 32, "depth": 1}, "updates": 12}
    steps = heptad.neuro_eeg.Preparation(window=(0, 1))
    interrupt = lambda *_: os.kill(os.getpid(), signal.SIGINT)  # noqa: E731
    broken = train(runs, out=tmp_path / "a", preparation=steps, options=options, on_progress=interrupt)
    assert broken.decoder.training_["stopped"] == "interrupt"
    assert run("predict", tmp_path / "a", runs, "--json")["trials"] == 90
    again = ["train", runs, "--window", "0,1", "--out", tmp_path / "a", "--resume"]
    assert "heads" in run(*again, "--sizes", "width=32,depth=1,heads=2", "--updates", 12, status=2)
    assert "resume" in run(*again, "--model", "csp", status=2) and "resume" in run(*again, "--frozen", status=2)
    for name, more in (("a", ["--resume"]), ("b", [])):
        run("train", runs, "--window", "0,1", *TINY, "--updates", 12, "--out", tmp_path / name, *more)
    first, second = (load_file(tmp_path / name / "model.safetensors") for name in "ab")
    assert all(np.array_equal(first[key], second[key]) for key in first)


def test_pretraining_on_two_processes_gives_the_weights_of_one(run, runs, tmp_path):
    arguments = ["pretrain", runs, "--length", "1", *TINY, "--updates", "4", "--learning-rate", "1e-4", "--json"]
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        launcher = ["--nproc_per_node", "2", "--master_addr", "127.0.0.1", "--master_port", str(free.getsockname()[1])]
    heptad_ = ["--no-python", Path(sys.executable).with_name("heptad"), "eeg", *arguments, "--out", tmp_path / "two"]
    done = subprocess.run([sys.executable, "-m", "torch.distributed.run", *launcher, *heptad_], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    one = run(*arguments, "--out", tmp_path / "one")
    assert json.loads(done.stdout)["validation"] == pytest.approx(one["validation"], rel=1e-4)
    first, second = (load_file(tmp_path / name / "model.safetensors") for name in ("one", "two"))
    assert max(np.abs(first[key] - second[key]).mean() for key in first) < 2e-5


def test_a_pretrained_model_records_its_subjects_and_starts_a_decoder(run, runs, rhythms, tmp_path):
    X = rhythms(40, ("O1", "O2", "E5", "E6"), 200, 1).signals
    subjects, split = np.repeat(["ann", "bo", "cy", "di"], 10), np.repeat([0, 0, 1, 2], 10)
    np.savez(tmp_path / "lab.npz", X=X, sfreq=200, ch_names=["O1", "O2", "E5", "E6"], subject=subjects, split=split)
    command = ["pretrain", tmp_path / "lab.npz", runs, "--length", 1, "--band", "5,30", *TINY, "--updates", 20]
    made = run(*command, "--out", tmp_path / "pre", "--plot", tmp_path / "pre.png", "--json")
    assert made["seen"]["lab"] == ["ann", "bo"] and made["windows"]["lab"] == {"train": 20, "validation": 10}
    assert load_backbone(tmp_path / "pre").unplaced(["E5", "C3", "Fz"]) == ["Fz"]
    assert Embedder(tmp_path / "pre").fit().preparation_.band == (5, 30)
    assert "knows no labels" in run("predict", tmp_path / "pre", runs, status=2)
    assert "something other" in run("train", runs, *STEPS, "--out", tmp_path / "pre", status=2)
    probe = run("train", runs, *STEPS[:4], "--model", tmp_path / "pre", "--frozen", "--out", tmp_path / "m", "--json")
    assert (probe["start"], probe["preparation"]["band"]) == (str(tmp_path / "pre"), [5, 30])
    assert "may flatter" in run.stderr
    assert run("embed", runs, "--model", tmp_path / "m", "--json")["features"] == 32


def test_a_tokenizers_filters_reach_the_decoder_and_it_is_not_replaced(run, runs, tmp_path):
    vocabulary, decoder = tmp_path / "vocabulary", tmp_path / "decoder"
    run(
        "pretrain",
        runs,
        "--model",
        "tfm-tokenizer",
        "--length",
        1,
        "--band",
        "5,30",
        "--updates",
        2,
        "--out",
        vocabulary,
    )
    made = run("train", runs, *STEPS[:4], "--model", vocabulary, "--updates", 2, "--out", decoder, "--json")
    assert (made["model"], made["preparation"]["band"]) == ("tfm", [5, 30])
    again = ["--model", "tfm", "--tokenizer", decoder, "--out", decoder]
    assert "also the model" in run("train", runs, *STEPS, *again, status=2)
    assert "is a tokenizer" in run("embed", runs, "--model", vocabulary, status=2)


def test_embed_works_at_once_and_agrees_with_the_transformer(run, runs, tmp_path):
    assert run("embed", runs / "run0_raw.fif", "--json")["features"] == 64
    for name in ("e.npz", "e.csv"):
        run("embed", runs, *STEPS, "--out", tmp_path / name, "--plot", tmp_path / "e.png")
    epochs = read_epochs(runs, window=(0, 1), band=(5, 30))
    with np.load(tmp_path / "e.npz") as saved:
        np.testing.assert_allclose(saved["embeddings"], Embedder().transform(epochs), atol=1e-4)
        assert [float(row["feature 64"]) for row in rows(tmp_path / "e.csv")] == pytest.approx(
            saved["embeddings"][:, -1]
        )
        assert saved["labels"][:2].tolist() == ["=left", "$right^$"]


def test_the_shipped_encoder_saw_only_the_sets_that_allow_it():
    seen = load_backbone("st-eegformer").seen
    assert set(seen) == {"eegmat", "muse_p300", "ssvep_exo"} and set(seen["eegmat"]) == set(map(str, range(20)))


def test_mistakes_are_named_and_replace_nothing(run, runs, tmp_path):
    recording, out = runs / "run0_raw.fif", ["--out", tmp_path / "m"]
    before = recording.read_bytes()
    assert "choose from" in run("train", runs, *STEPS, "--model", "resnet", *out, status=2)
    assert "no option 'head'" in run("train", runs, *STEPS, "--model", "csp", "--head", "rhop", *out, status=2)
    assert "no checkpoint" in run("train", runs, *STEPS, "--resume", *out, status=2)
    assert "--window" in run("train", runs, *out, status=2)
    assert "config.json" in run("predict", tmp_path, runs, status=2)
    assert ".npz" in run("embed", runs, "--out", tmp_path / "e.xlsx", status=2)
    assert not (tmp_path / "m").exists()
    run("train", runs, *STEPS, "--model", "tangent", *out)
    assert "also an input" in run("predict", tmp_path / "m", runs, "--out", recording, status=2)
    assert "also an input" in run("predict", tmp_path / "m", runs, "--out", tmp_path / "m/config.json", status=2)
    assert "no embeddings" in run("embed", runs, "--model", tmp_path / "m", status=2)
    assert recording.read_bytes() == before


values = st.one_of(st.integers(), st.booleans(), st.lists(st.lists(st.integers(), max_size=2), max_size=2))


@given(st.dictionaries(st.text("abz_", min_size=1, max_size=6), values, min_size=1), st.text("a=,: [1", max_size=9))
def test_settings_are_read_back_and_other_text_is_named(wanted, noise):
    assert settings(",".join(f"{name}={json.dumps(value)}" for name, value in wanted.items()), "--sizes") == wanted
    try:
        assert all(settings(noise, "--sizes"))
    except InputError as error:
        assert "--sizes" in str(error)


def test_help_loads_nothing_heavy():
    code = "import sys, heptad.neuro_eeg.cli; print({'torch', 'mne', 'sklearn', 'matplotlib'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_the_public_names_stay():
    names = "ClassicalDecoder Embedder NeuralDecoder Preparation Reading benchmark embed load_backbone load_decoder"
    for name in [*names.split(), "predict", "pretrain", "read_epochs", "save_decoder", "train"]:
        assert name in heptad.neuro_eeg.__all__ and callable(getattr(heptad.neuro_eeg, name))


@pytest.mark.real_data
def test_two_runs_of_imagery_decode_the_third(run, data, tmp_path):
    files = sorted((data / "eeg/eegmmidb").glob("*.edf"))
    (tmp_path / "runs.csv").write_text("file,subject\n" + "".join(f"{file},1\n" for file in files[:2]))
    steps = ["--events", "T1=fists,T2=feet", "--window", "1,2", "--band", "7,30", "--options", "filters=4"]
    run("train", tmp_path / "runs.csv", "--model", "csp", *steps, "--out", tmp_path / "m")
    result = run("predict", tmp_path / "m", files[2], "--json")
    assert result["scored"] == 15 and result["scores"]["accuracy"] >= 0.8


@pytest.mark.real_data
@pytest.mark.parametrize(
    "name", ["record-[2012.07.06-19.02.16].gdf", "muse_p300_subject1_run1.csv", "test_NO.vhdr",
             "test_bdf_stim_channel.bdf", "test_raw_chanloc.set"],
)  # fmt: skip
def test_every_raw_file_is_embedded_without_flags(run, data, tmp_path, name):
    result = run("embed", data / "eeg/formats" / name, "--out", tmp_path / "e.npy", "--json")
    vectors = np.load(tmp_path / "e.npy")
    assert vectors.shape == (result["trials"], 64) and np.isfinite(vectors).all() and vectors.std() > 0
