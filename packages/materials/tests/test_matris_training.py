"""Training, on small synthetic frames."""

import json
import os
import pickle
import signal
import socket
import subprocess
import sys
from contextlib import nullcontext
from importlib import import_module

import ase.io
import numpy as np
import pytest
import torch
from ase import Atoms
from ase.build import bulk, molecule
from ase.calculators.singlepoint import SinglePointCalculator
from ase.units import GPa

from heptad.materials import MatRISCalculator
from heptad.materials.frames import read_frames
from heptad.materials.matris import evaluate, load_model, model, predict, save_model, train
from heptad.materials.matris.learning.denoising import Denoiser
from heptad.materials.matris.learning.start import fit_references
from heptad.materials.matris.plots import plot_predictions, plot_training
from heptad.materials.matris.preparing import split
from heptad.materials.matris.synthetic import alloy_frames
from heptad.shared.errors import ComputationError, InputError

TINY = {"blocks": 1, "width": 16, "cutoff": 4.0, "angle_cutoff": 2.8, "batch_size": 2, "device": "cpu"}
FLAGS = [word for name, value in TINY.items() for word in (f"--{name.replace('_', '-')}", value)]


@pytest.fixture(scope="module")
def frames():
    return alloy_frames(50)


@pytest.fixture(scope="module")
def folder(frames, tmp_path_factory):
    folder = tmp_path_factory.mktemp("matris") / "alloy"
    train(frames[:40], out=folder, updates=300, learning_rate=5e-3, energy_weight=10, **TINY)
    return folder


def relabelled(frames, change):
    copies = [atoms.copy() for atoms in frames]
    for number, (atoms, copy) in enumerate(zip(frames, copies, strict=True)):
        copy.calc = SinglePointCalculator(copy, **change(number, atoms, dict(atoms.calc.results)))
    return copies


def weights(trained):
    return torch.cat([p.detach().flatten() for p in trained.network.parameters()])


def test_a_model_learns_energies_forces_and_stress_of_unseen_frames(frames, folder):
    found = evaluate(folder, frames[40:])
    for name, (labels, _) in found.pairs.items():
        assert found.mae[name] < 0.5 * np.abs(labels - labels.mean()).mean(), name
    assert found.pairs["stress"][0, :6] == pytest.approx(frames[40].get_stress() / GPa)


def test_a_constant_per_element_changes_only_the_references(frames):
    def shifted(number, atoms, labels):
        return labels | {"energy": labels["energy"] - 9391.1 * (atoms.numbers == 79).sum() - 44640.7 * len(atoms)}

    plain, moved = (train(own, updates=3, optimizer="adamw", **TINY) for own in (frames, relabelled(frames, shifted)))
    assert (moved.references - plain.references)[[28, 78]] == pytest.approx([-44640.7, -54031.8], abs=1e-7)
    assert weights(moved) == pytest.approx(weights(plain), abs=1e-4)


def test_references_are_not_moved_by_one_crushed_cell():
    generator = np.random.default_rng(0)
    numbers = [generator.choice([1, 8, 26], 6) for _ in range(40)]
    energies = np.array([-0.5 * own.sum() for own in numbers]) + 5000 * (np.arange(40) == 3)
    assert fit_references(numbers, energies)[[0, 7, 25]] == pytest.approx([-0.5, -4, -13], abs=1e-3)


@pytest.mark.parametrize("denoise", [0, 0.5])
def test_an_interrupted_run_resumes_to_the_same_weights(frames, tmp_path, denoise):
    def stop(fraction, remark):
        os.kill(os.getpid(), signal.SIGTERM)

    whole = train(frames[:12], updates=24, denoise=denoise, seed=3, **TINY)
    first = train(frames[:12], out=tmp_path, updates=24, denoise=denoise, seed=3, on_progress=stop, **TINY)
    assert first.training["stopped"] == "interrupt"
    resumed = train(frames[:12], out=tmp_path, updates=24, resume=True, device="cpu")
    assert torch.equal(weights(resumed), weights(whole))
    with pytest.raises(InputError, match="other settings"):
        train(frames[1:13], out=tmp_path, updates=30, resume=True)


def test_a_batch_in_parts_has_the_gradient_of_the_whole(frames, monkeypatch):
    options = TINY | {"width": 12, "batch_size": 5, "updates": 2, "optimizer": "adamw", "check_stress": False}
    whole = train(frames[:6], **options)
    monkeypatch.setitem(model.BATCH_CHANNELS, True, 1)
    parts = train(frames[:6], **options)
    for one, other in zip(parts.training["history"], whole.training["history"], strict=True):
        assert one["loss"] == pytest.approx(other["loss"], rel=1e-5)
    assert weights(parts) == pytest.approx(weights(whole), abs=2e-5)


def test_it_trains_on_the_labels_that_exist_and_says_what_is_missing(frames):
    def patchy(number, atoms, labels):
        moments = {"magmoms": np.where(atoms.numbers == 29, -1.5, 0.3)}
        return [{"energy": labels["energy"]}, {"forces": labels["forces"]} | moments, {}][number % 3]

    notes = []
    trained = train(
        relabelled(frames, patchy), updates=120, learning_rate=5e-3, magmoms_weight=5, on_note=notes.append, **TINY
    )
    assert trained.labels == ("energy", "forces", "magmoms")
    assert any("33 of 50 frames lack forces" in note for note in notes)
    assert "No frame has a stress." in notes
    (found,) = predict(trained, frames[0])
    assert found.get_magnetic_moments() == pytest.approx(np.where(found.numbers == 29, 1.5, 0.3), abs=0.15)


def test_stress_in_kbar_is_refused_before_training(frames, tmp_path):
    def kbar(number, atoms, labels):
        return labels | {"stress": -10 * labels["stress"] / GPa}

    with pytest.raises(InputError, match="--stress-unit kbar --stress-sign vasp"):
        train(relabelled(frames, kbar), out=tmp_path / "model", updates=1, **TINY)
    assert not (tmp_path / "model").exists()


def test_fine_tuning_starts_from_the_model_and_takes_up_a_new_zero_and_a_new_element(frames, folder):
    def shifted(number, atoms, labels):
        return labels | {"energy": labels["energy"] - 100 * len(atoms)}

    silver = bulk("Ag")
    silver.calc = SinglePointCalculator(silver, energy=-3.0)
    before = evaluate(folder, frames[40:]).mae
    tuned = train([*relabelled(frames[:40], shifted), silver], start=folder, updates=1, device="cpu")
    after = evaluate(tuned, relabelled(frames[40:], shifted)).mae
    assert tuned.elements == ("Cu", "Ag", "Au")
    assert after["forces"] == pytest.approx(before["forces"], rel=0.05)
    assert after["energy"] < 2 * before["energy"]
    assert predict(tuned, silver)[0].get_potential_energy() == pytest.approx(-3, abs=0.05)


def test_denoising_needs_no_labels_and_leaves_a_model_to_fine_tune(frames, tmp_path):
    perfect = [bulk("Cu").repeat(2) for _ in range(20)]
    pretrained = train(perfect, out=tmp_path, updates=150, denoise=1, learning_rate=5e-3, **TINY)
    # Predicting no displacement errs by 1.5 times the noise.
    assert pretrained.training["validation"]["denoising"] < 0.8
    with pytest.raises(InputError, match="fine-tune it"):
        MatRISCalculator(tmp_path)
    tuned = train(frames, start=tmp_path, updates=1, device="cpu")
    assert (weights(tuned) - weights(pretrained)).abs().max() < 0.01


def test_denoising_a_trained_model_leaves_no_stale_energies(frames, folder):
    denoised = train(frames[:4], start=folder, updates=1, denoise=1, device="cpu")
    with pytest.raises(InputError, match="fine-tune it"):
        MatRISCalculator(denoised)
    raised = relabelled(frames[:4], lambda n, atoms, labels: {"energy": labels["energy"] + 8})
    again, fresh = train(raised, start=denoised, updates=1, device="cpu"), train(raised, updates=1, **TINY)
    assert again.references == pytest.approx(fresh.references)


def test_validation_scores_only_what_is_learnt_and_notes_say_what_is_left_open(frames, folder):
    forces = relabelled(frames[:4], lambda n, atoms, labels: {"forces": labels["forces"]})
    silver = bulk("Ag")
    silver.calc = SinglePointCalculator(silver, forces=np.zeros((1, 3)))
    run = train([*forces, silver], validation=frames[4:6], start=folder, updates=1, device="cpu").training
    assert run["history"][0]["score"] == pytest.approx(-10 * run["validation"]["forces"])
    assert any("still gives energy, stress" in note for note in run["notes"])
    assert any("No energy is learnt for Ag," in note for note in run["notes"])
    with pytest.raises(InputError, match=r"no validation frame has a label that is learnt \(forces\)"):
        train(forces, validation=relabelled(frames[:1], lambda *_: {"energy": 1.0}), updates=1, **TINY)


def test_a_bad_frame_is_named_by_its_place_among_those_given(frames):
    spoilt = [atoms.copy() for atoms in frames[:20]]
    for number in (19, 12):
        spoilt[number].positions[1] = spoilt[number].positions[0]
        with pytest.raises(InputError, match=f"structure {number} .* on top"):
            train(spoilt, updates=1, denoise=1, **TINY)


def test_the_call_that_began_a_run_resumes_it_with_numpys_numbers_and_under_no_grad(frames, tmp_path):
    options = {"preset": "small", "cutoff": np.float32(3), "width": np.int64(8), "seed": np.int64(1), "device": "cpu"}
    with torch.no_grad():
        train(frames[:4], out=tmp_path, updates=1, **options)
    assert train(frames[:4], out=tmp_path, updates=2, resume=True, **options).training["updates"] == 2


def test_forces_that_differ_by_rounding_can_be_drawn():
    dimer = Atoms("Cu2")
    dimer.calc = SinglePointCalculator(dimer, energy=0.0, forces=[[1, 0, 0], [-1 - 2e-16, 0, 0]])
    assert sum(bar.get_height() for bar in plot_predictions([dimer]).axes[1].patches) == 2


def test_the_denoisers_displacements_turn_with_the_atoms(frames, folder):
    network, turn = load_model(folder).network, torch.linalg.qr(torch.arange(9.0).reshape(3, 3).cos())[0]
    graph = model.graph_of(load_model(folder), frames[0]).to(torch.device("cpu"), torch.float32)
    denoiser, forces = Denoiser(16), torch.tensor(frames[0].get_forces()).float()
    with torch.no_grad():
        before = denoiser(network, graph, forces)
        after = denoiser(network, type(graph)(**vars(graph) | {"vectors": graph.vectors @ turn}), forces @ turn)
        assert (before - denoiser(network, graph, 0 * forces)).abs().max() > 1e-3
    assert after == pytest.approx(before @ turn, abs=1e-4)


def test_validation_is_every_tenth_frame_and_never_an_elements_only_one():
    frames = [Atoms("He" if number == 19 else "H", info={"number": number}) for number in range(30)]
    assert [atoms.info["number"] for atoms in split(frames)[1]] == [9, 29]
    assert [atoms.info["number"] for atoms in split(frames[:3])[1]] == [2]
    with pytest.raises(InputError, match="too few"):
        split(frames[:1])


def test_a_diverging_run_says_so(frames):
    with pytest.raises(ComputationError, match="diverged"):
        train(frames[:10], updates=30, learning_rate=1e30, **TINY)


def test_a_saved_or_pickled_model_gives_the_same_results_and_warns_of_close_atoms(frames, folder, tmp_path):
    save_model(load_model(folder), tmp_path)
    first, second = MatRISCalculator(folder), pickle.loads(pickle.dumps(MatRISCalculator(tmp_path)))
    assert np.array_equal(first.get_forces(frames[0]), second.get_forces(frames[0]))
    assert second.contact is None
    assert "magmoms" not in second.implemented_properties
    second.get_forces(Atoms("Cu2Au", [[0, 0, 0], [0, 0, 2.6], [0, 1.5, 2.6]]))
    fitted = [atoms.repeat(2) for number, atoms in enumerate(frames[:40]) if number % 10 != 9]
    seen = min(a.get_all_distances(mic=True)[a.numbers == 29][:, a.numbers == 79].min(initial=9) for a in fitted)
    assert {second.contact.first, second.contact.second} == {1, 2}
    assert (second.contact.distance, second.contact.seen) == pytest.approx((1.5, seen))


def test_the_commands_train_predict_and_evaluate_from_files(run, frames, tmp_path):
    data, out = tmp_path / "frames.xyz", tmp_path / "model"
    named = [atoms.copy() for atoms in frames[:20]]
    for atoms, source in zip(named, frames, strict=False):
        atoms.info["REF_energy"], atoms.arrays["REF_forces"] = source.get_potential_energy(), source.get_forces()
    ase.io.write(data, named)
    options = *FLAGS, "--seed", 3, "--plot", tmp_path / "run.png"
    trained = run("train", data, "--out", out, "--updates", 12, *options, "--json")
    assert (trained["labels"], trained["frames"]) == (["energy", "forces"], 18)
    assert "No frame has a stress" in run.stderr
    assert "14 updates" in run("train", data, "--out", out, "--updates", 14, "--resume")
    assert "seed" in run("train", data, "--out", out, "--updates", 15, "--resume", "--seed", 0, status=2)
    record = run("predict", out, data, "--out", tmp_path / "out.extxyz", "--plot", tmp_path / "out.png", "--json")
    written, calculator = ase.io.read(tmp_path / "out.extxyz", ":"), MatRISCalculator(out)
    assert written[3].get_potential_energy() == pytest.approx(record["structures"][3]["energy"])
    assert written[3].get_forces() == pytest.approx(calculator.get_forces(named[3]), abs=1e-5)
    assert written[3].get_stress() == pytest.approx(calculator.get_stress(named[3]), abs=1e-6)
    scores = run("evaluate", out, data, "--out", tmp_path / "e.csv", "--plot", tmp_path / "parity.png", "--json")
    errors = [np.abs(a.get_forces() - b.get_forces()).mean() for a, b in zip(written, frames, strict=False)]
    assert scores["mae"]["forces"] == pytest.approx(np.mean(errors), abs=1e-5)
    assert float((tmp_path / "e.csv").read_text().splitlines()[4].split(",")[-1]) == pytest.approx(errors[3], abs=1e-5)
    assert all((tmp_path / f"{name}.png").stat().st_size > 5000 for name in ("run", "out", "parity"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["train", "DATA", "--out", "NEW", "--preset", "huge"], "preset 'huge' is not known"),
        (["train", "DATA", "--out", "NEW", "--angle-cutoff", "6"], "at most the cutoff"),
        (["train", "DATA", "--out", "NEW", "--learning-rate", "nan"], "--learning-rate must be above 0"),
        (["train", "DATA", "--out", "NEW", "--minutes", "0"], "minutes must be a positive"),
        (["train", "DATA", "--out", "NEW", "--seed", 2**64], "--seed must be below"),
        (["train", "DATA", "--out", "NEW", "--resume"], "no checkpoint"),
        (["train", "DATA", "--out", "NEW", "--from", "MODEL", "--width", "64"], "cannot become 64"),
        (["train", "DATA", "--out", "MODEL", "--from", "MODEL"], "also an input"),
        (["train", "DATA", "--out", "DATA"], "is a file"),
        (["train", "WATER", "--out", "NEW"], "no frame has an energy"),
        (["predict", "MODEL", "WATER"], "frame 0: the model never saw H, O"),
        (["predict", "MODEL", "DATA", "--out", "DATA"], "also an input"),
        (["predict", "MODEL", "WATER", "--out", "CIF"], "would not keep the results"),
        (["predict", "NEW", "DATA"], "no such model"),
        (["evaluate", "MODEL", "WATER"], "no frame has an energy"),
    ],
)
def test_bad_input_is_named(run, frames, folder, tmp_path, arguments, cause):
    paths = {"DATA": tmp_path / "a.extxyz", "WATER": tmp_path / "w.xyz", "NEW": tmp_path / "new", "MODEL": folder}
    paths["CIF"] = tmp_path / "out.cif"
    ase.io.write(paths["DATA"], frames[:4])
    ase.io.write(paths["WATER"], molecule("H2O"))
    assert cause in run(*[paths.get(word, word) for word in arguments], status=2)


def test_two_processes_train_the_model_of_one(frames, tmp_path):
    ase.io.write(tmp_path / "a.traj", relabelled(frames[:10], lambda n, atoms, labels: {"forces": labels["forces"]}))
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    (tmp_path / "go.py").write_text("import sys\nfrom heptad.shared.cli import main\nsys.exit(main(sys.argv[1:]))\n")
    launch = f"-m torch.distributed.run --nproc_per_node 2 --master_addr 127.0.0.1 --master_port {port} go.py"
    command = "matris train a.traj --out two --updates 5 --optimizer adamw --json"
    words = [sys.executable, *launch.split(), *command.split(), *map(str, FLAGS)]
    printed = subprocess.run(words, cwd=tmp_path, capture_output=True, check=True, timeout=600).stdout
    alone = train(tmp_path / "a.traj", updates=5, optimizer="adamw", **TINY)
    assert json.loads(printed)["validation"]["forces"] == pytest.approx(
        alone.training["validation"]["forces"], rel=2e-3
    )


def test_the_demo_leaves_a_picture_with_silicons_phonons(run, tmp_path):
    record = run("demo", "--out", tmp_path, "--updates", 2, "--json")
    assert record["highest_frequency"] == pytest.approx(15.1, abs=0.8)
    assert record["excursion"] < 1e-3
    assert (tmp_path / "matris.png").stat().st_size > 20_000


def test_ctrl_c_ends_the_demo(run, tmp_path, monkeypatch):
    interrupting = nullcontext(lambda *_: signal.raise_signal(signal.SIGINT))
    monkeypatch.setattr(import_module("heptad.materials.matris.cli.demo"), "progress", lambda label: interrupting)
    run("demo", "--out", tmp_path, status=130)
    assert not any(tmp_path.iterdir())


def test_the_picture_of_a_run_shows_its_losses_against_updates(folder):
    trained = load_model(folder)
    training, validation, _ = plot_training(trained).axes[0].lines
    assert training.get_xydata().tolist() == [[row["update"], row["loss"]] for row in trained.training["history"]]
    assert validation.get_xdata()[validation.get_ydata(orig=False).argmin()] == trained.training["best_update"]


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("name", "file", "most"), [("si", "mlearn/Si_train.extxyz.gz", 0.08), ("universal", "universal/mpf-TP.xyz.gz", 0.6)]
)
def test_a_shipped_model_predicts_the_forces_of_real_frames(data, name, file, most):
    assert evaluate(name, read_frames(data / "materials" / file, index="9:200:20")).mae["forces"] < most
