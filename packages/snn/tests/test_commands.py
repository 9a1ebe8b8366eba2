"""`heptad snn`, as a user runs it."""

import csv
import json
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
from PIL import Image
from safetensors.numpy import load_file

import heptad.snn
from harness.commands import runner
from heptad.shared import InputError
from heptad.snn.cli.options import seconds
from heptad.snn.training import bptt_loss


@pytest.fixture
def run(capsys):
    return runner(capsys, "snn")


@pytest.fixture(scope="module")
def tones(tmp_path_factory):
    """Two pitches, of many lengths, in class folders whose names a spreadsheet or a plot could take for code."""
    folder, generator = tmp_path_factory.mktemp("tones"), np.random.default_rng(0)
    for part, count in (("train", 20), ("test", 4)):
        for name, pitch in (("=low", 300), ("$hi^$", 1500)):
            (folder / part / name).mkdir(parents=True)
            for i in range(count):
                t = np.arange(generator.integers(2000, 4000)) / 16000
                wave = np.sin(2 * np.pi * pitch * generator.uniform(0.9, 1.1) * t)
                soundfile.write(folder / part / name / f"{i}.wav", 0.3 * np.stack([wave, wave], 1), 16000)
    return folder


def test_from_sound_files_to_predictions_and_a_graph(run, tones, tmp_path):
    model, picture, table = tmp_path / "m", tmp_path / "p.png", tmp_path / "p.csv"
    options = ["--layers", "16", "--dt", "20ms", "--epochs", 25, "--rate-penalty", 0.1, "--json"]
    trained = run("train", tones, "--rule", "bptt", "--neuron", "lif", "--out", model, *options)
    assert (trained["training_samples"], trained["validation_samples"]) == (36, 4)
    scored = run("evaluate", model, tones, "--json", "--plot", picture)
    assert (scored["accuracy"], scored["samples"]) == (1, 8) and scored["synaptic_operations"] > 0
    assert picture.read_bytes().startswith(b"\x89PNG")
    assert run("evaluate", model, tones, "--split", "all", "--json")["samples"] == 48
    run("predict", model, tones / "test", "--out", table)
    rows = list(csv.DictReader(table.read_text().splitlines()))
    assert len(rows) == 8 and {row["label"] for row in rows} == {"'=low", "$hi^$"}
    assert all(row["file"].startswith(row["label"]) for row in rows)
    exported = run("export", model, "--out", tmp_path / "m.nir", "--data", tones, "--json")
    assert (exported["agreement"], exported["dt"], exported["graph_reset"]) == (1, 0.02, "zero")
    assert run("export", model, "--out", tmp_path / "m.nir", "--json")["synthetic"]
    assert run("evaluate", tmp_path / "m.nir", tones, "--json")["accuracy"] == 1
    assert set(run("analyse", model, tones, "--json")["rules"]) == {"ottt", "opzo", "dfa", "zo"}


def test_a_dgn_is_tested_and_analysed_but_not_exported(run, tones, tmp_path):
    model = tmp_path / "m"
    run(
        "train",
        tones,
        "--neuron",
        "dgn",
        "--layers",
        12,
        "--minutes",
        0.005,
        "--out",
        model,
        "--plot",
        tmp_path / "t.png",
    )
    outputs = ["--plot", tmp_path / "r.png", "--out", tmp_path / "r.csv"]
    conditions = run("robustness", model, tones, "--epsilon", 0.01, "--attacker", model, *outputs, "--json")[
        "conditions"
    ]
    assert len(conditions) == 16 == len((tmp_path / "r.csv").read_text().splitlines()) - 1
    analysis = run("analyse", model, tones, "--plot", tmp_path / "a.png", "--json")
    assert analysis["simulated_over_formula"] == pytest.approx(1, abs=0.1)
    assert "leak" in run("export", model, "--out", tmp_path / "m.nir", status=2)
    assert not (tmp_path / "m.nir").exists()


def test_from_images_to_an_integer_network(run, tmp_path):
    generator, images, model = np.random.default_rng(0), tmp_path / "images", tmp_path / "m"
    for channel, name in enumerate(("red", "green")):
        (images / name).mkdir(parents=True)
        for i in range(12):
            pixels = generator.integers(0, 100, (12, 12, 3), np.uint8)
            pixels[..., channel] += 100
            Image.fromarray(pixels).save(images / name / f"{i}.png")
    run(
        "train",
        images,
        "--neuron",
        "pit",
        "--layers",
        "c4,p",
        "--epochs",
        40,
        "--out",
        model,
        "--plot",
        tmp_path / "t.png",
    )
    assert run("export", model, "--out", tmp_path / "m.npz", "--data", images, "--json")["agreement"] == 1
    assert run("predict", tmp_path / "m.npz", images / "red" / "0.png", "--json")["predictions"][0]["label"] == "red"
    assert "Measured entropy" in run("analyse", model, images)
    assert "Added" not in run("robustness", model, images, "--epsilon", 0.01)
    before = (images / "red" / "0.png").read_bytes()
    assert "also an input" in run("evaluate", model, images, "--plot", images / "red" / "0.png", status=2)
    assert (images / "red" / "0.png").read_bytes() == before


def test_two_processes_train_the_model_that_one_does(run, tones, tmp_path):
    options = ["train", tones, "--rule", "opzo", "--layers", "12", "--updates", 4, "--device", "cpu", "--json"]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc_per_node", 2, "--master_addr", "127.0.0.1"]
    with socket.create_server(("127.0.0.1", 0)) as free:
        launcher += ["--master_port", free.getsockname()[1], "--no-python", Path(sys.executable).with_name("heptad")]
    command = map(str, [*launcher, "snn", *options, "--out", tmp_path / "two"])
    done = subprocess.run(list(command), capture_output=True, text=True, check=False, timeout=300)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["updates"] == run(*options, "--out", tmp_path / "one")["updates"] == 4
    one, two = (load_file(tmp_path / name / "model.safetensors") for name in ("one", "two"))
    assert any(name.startswith("learner.") for name in one)
    for name in one:
        np.testing.assert_allclose(two[name], one[name], atol=2e-3, err_msg=name)


def test_a_resumed_run_repeats_the_seed_and_the_validation(run, tones, tmp_path):
    common = ["train", tones, "--out", tmp_path / "m", "--json"]
    first = run(*common, "--seed", 3, "--validation", 0.4, "--trim", "--layers", 8, "--updates", 1)
    second = run(*common, "--resume", "--updates", 2)
    assert first["validation_samples"] == second["validation_samples"] == 16 and second["updates"] == 2
    assert "preset" in run(*common, "--resume", "--preset", "paper", status=2)
    assert "holds training data" in run("train", tones / "train", *common[2:], "--validation", tones, status=2)
    weights = tmp_path / "m" / "model.safetensors"
    assert "also an input" in run("predict", weights.with_name("config.json"), tones, "--out", weights, status=2)
    assert "also an input" in run(
        "robustness", "digits", tones, "--attacker", weights.parent, "--out", weights, status=2
    )
    assert "leave --size out" in run("predict", weights.parent, tones, "--size", 8, status=2)


def test_feature_vectors_train_one_at_a_time_beside_a_test_part_with_another_class(run, tmp_path):
    x, y, path = np.random.default_rng(0).normal(size=(12, 64)), np.arange(12) % 2, tmp_path / "v.npz"
    np.savez(path, x_train=x, y_train=y, x_test=x, y_test=y + 1)
    record = run("train", path, "--neuron", "pit", "--batch-size", 1, "--updates", 2, "--out", tmp_path / "m", "--json")
    assert record["architecture"]["shape"] == [64]
    assert "FGSM" in run("robustness", tmp_path / "m", path, "--split", "train", "--epsilon", 0.1)


def test_the_demo_learns_and_draws(run, tmp_path):
    record = run("demo", "--out", tmp_path, "--json")
    assert record["synthetic"] and record["validation_accuracy"] > 0.9
    assert (tmp_path / "snn.png").stat().st_size > 10_000


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--rule", "hebb"], "the rule is one of"),
        (["--rule", "opzo", "--neuron", "dgn"], "--rule bptt"),
        (["--layers", "c8"], "dense layers"),
        (["--dt", "fast"], "--dt is a time"),
        (["--neuron", "pit", "--threshold", "2"], "has no threshold"),
        (["--beta", "1.5"], "beta must be"),
        (["--validation", "1.5"], "between 0 and 1"),
        (["--minutes", "-1"], "minutes"),
        (["--resume"], "no checkpoint"),
    ],
)
def test_bad_options_are_named_and_nothing_is_written(run, tones, tmp_path, arguments, cause):
    assert cause in run("train", tones, "--out", tmp_path / "m", *arguments, status=2)
    assert not (tmp_path / "m").exists()


def test_bad_data_and_models_are_named(run, tones, tmp_path):
    assert "no labels" in run("train", tones / "test" / "=low", "--out", tmp_path / "m", status=2)
    assert "no such folder" in run("predict", tmp_path / "absent", tones, status=2)
    assert "config.json" in run("predict", tmp_path, tones, status=2)
    assert "no such file" in run("predict", tmp_path / "absent.nir", tones, status=2)


def test_a_refusal_names_the_file_at_fault(run, tmp_path):
    saved, labels = Path(__file__).with_name("saved"), tmp_path / "labels.txt"
    lif, pit, frames = saved / "lif", saved / "pit", saved / "inputs" / "frames.npz"
    labels.write_text("0\n1\n")
    for file, arguments in [
        (pit, ["robustness", lif, frames, "--attacker", pit]),
        (lif, ["analyse", lif, frames]),
        (lif, ["export", lif, "--out", tmp_path / "m.npz"]),
        (tmp_path / "m.txt", ["export", lif, "--out", tmp_path / "m.txt"]),
        (labels, ["evaluate", lif, frames, "--labels", labels]),
    ]:
        assert run(*arguments, status=2).startswith(f"Error: {file}")


def test_ctrl_c_while_the_kernels_load_ends_the_command(run, tones, tmp_path, monkeypatch):
    def interrupted(*arguments):
        signal.raise_signal(signal.SIGINT)
        return bptt_loss(*arguments)

    monkeypatch.setattr("heptad.snn.training.bptt_loss", interrupted)
    run("train", tones, "--layers", 4, "--minutes", 0.01, "--out", tmp_path / "m", status=130)
    assert not (tmp_path / "m").exists()


@pytest.mark.parametrize(("text", "value"), [("0.01", 0.01), ("10ms", 0.01), ("1E-3 s", 0.001), (".2us", 0.2 / 1e6)])
def test_times_take_units(text, value):
    assert seconds(text, "--dt") == value


@pytest.mark.parametrize("text", ["", "0", "-1", "nan", "1 day", "1e999"])
def test_other_times_are_refused(text):
    with pytest.raises(InputError):
        seconds(text, "--dt")


def test_help_loads_nothing_heavy():
    code = "import sys, heptad.snn, heptad.snn.cli; sys.exit(bool({'torch', 'numba', 'numpy'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_the_public_names_stay():
    promised = """DGN LIF PIT Architecture Condition CubaLIF Evaluation Exported IntegerLIF Model Network Settings
        evaluate evaluate_robustness export fit load_model open_classifier plot_model plot_robustness save_model
        train"""
    for name in promised.split():
        assert name in heptad.snn.__all__ and callable(getattr(heptad.snn, name))


@pytest.mark.real_data
def test_the_shipped_model_hears_digits_at_any_rate_and_in_a_noisy_room(run, data, tmp_path):
    folder = data / "snn" / "fsdd" / "wav"
    rows = run("predict", "digits", folder, "--json")["predictions"]
    assert sum(row["label"] == row["file"][0] for row in rows) >= 19
    generator = np.random.default_rng(0)
    for path in sorted(folder.glob("*.wav")):
        wave, rate = soundfile.read(path)
        wave = np.pad(soxr.resample(wave / np.abs(wave).max() / 2, rate, 44100), 44100)
        wave += 0.01 + generator.normal(0, 0.005, len(wave))
        soundfile.write(tmp_path / f"{path.stem}.flac", np.stack([wave, wave / 2], 1), 44100)
    labels = heptad.snn.load_model("digits").predict(tmp_path)
    assert sum(label == row["file"][0] for label, row in zip(labels, rows, strict=True)) >= 18


@pytest.mark.real_data
def test_a_graph_from_sinabs_scores_93_of_100(data):
    graph, path = heptad.snn.open_classifier(data / "snn/nir/cnn_sinabs.nir"), data / "snn/nmnist/nmnist_1100.npz"
    with np.load(path) as arrays:
        samples = graph.read(path, steps=30).take(arrays["sample_id"] > 60000)
    assert heptad.snn.evaluate(graph, samples).confusion.trace() == 93
