"""From crystals to a model, from SMILES strings to samples, and from samples to rates."""

import csv
import signal
from contextlib import nullcontext
from importlib import import_module

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from heptad.materials.crystals import Crystal, Molecule, read_crystal, read_crystals, write_cif
from heptad.materials.crystals.shells import cluster
from heptad.materials.oxtal import evaluate, load_model, predict, train
from heptad.materials.oxtal.composition import compose
from heptad.materials.oxtal.corpus import split
from heptad.materials.oxtal.evaluating import kind_of
from heptad.materials.oxtal.network.repulsion import repelled
from heptad.materials.oxtal.species import conformer_of
from heptad.materials.oxtal.writing import write_samples
from heptad.shared import InputError

TINY = {"single": 16, "pair": 8, "trunk_blocks": 1, "atom_width": 16, "width": 16, "blocks": 1, "atom_blocks": 0}
TINY |= {"geometry": 8, "atoms": 20, "batch_size": 1, "device": "cpu"}


def synthetic(*smiles, name="synthetic"):
    """Molecules in a row, in a roomy cell."""
    molecules = (Molecule(one, conformer_of(one, 99) + np.array([6.0 * k, 0, 0])) for k, one in enumerate(smiles))
    return Crystal(name, np.array([[6.0 * len(smiles), 0, 0], [0.5, 5.5, 0], [0.3, 0.8, 5.6]]), tuple(molecules))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder, crystals = tmp_path_factory.mktemp("oxtal") / "model", [synthetic("CCO")]
    train(crystals, validation=crystals, out=folder, updates=120, learning_rate=0.02, **TINY)
    return folder


def test_a_fitted_model_turns_noise_into_whole_molecules_that_keep_apart(model):
    result = evaluate(
        model, [synthetic("CCO"), synthetic("CCO"), synthetic("COC"), synthetic("CS")], samples=3, copies=4
    )
    assert {name: row["crystals"] for name, row in result.summary.items()} == {"held out": 1, "fitted": 1}
    assert result.summary["fitted"]["rmsd1_median"] < 0.25
    assert result.summary["fitted"]["Col_S"] < 1
    assert "S is outside the model's chemistry" in result.skipped[0]


def test_predict_writes_clusters_in_the_ratio_that_read_back(model, oxtal, tmp_path):
    options = "--ratio", "1:0.5", "--samples", 2, "--copies", 4, "--steps", 10, "--out", tmp_path / "out"
    record = oxtal("predict", model, "OCC", "[H]O[H]", *options, "--json")
    assert record["composition"] == {"CCO": 2, "O": 1}
    assert sorted(map(len, read_crystal(tmp_path / "out/sample_002.cif").molecules)) == [1, 1, 3, 3, 3, 3]
    assert (tmp_path / "out/packings.png").read_bytes().startswith(b"\x89PNG")
    assert "already holds samples" in oxtal("predict", model, "OCC", "O", *options, status=2)
    for smiles, problem in (("C1CC", "not a valid SMILES"), ("CC[Hg]C", "Hg is outside"), ("CC[O-]", "counter-ion")):
        assert problem in oxtal("predict", model, smiles, "--out", tmp_path / "other", status=2)
    assert not (tmp_path / "other").exists()


def test_a_seed_repeats_the_samples_and_a_saved_model_gives_the_same(model, tmp_path):
    load_model(model, "cpu").save(tmp_path / "again")
    runs = [
        predict(folder, "CCO", samples=4, copies=3, steps=4, seed=seed)
        for folder, seed in ((model, 0), (tmp_path / "again", 0), (model, 1))
    ]
    first, second, other = (np.array([[m.positions for m in one.molecules] for one in run.samples]) for run in runs)
    assert np.array_equal(first, second)
    assert len(np.unique(np.concatenate([first, other])[:, 0, 0, 0])) == 8


def test_a_periodic_sample_gets_its_cell_and_equal_packings_one_number(tmp_path):
    crystal, rng = synthetic("CC(C)O"), np.random.default_rng(0)
    heap = tuple(Molecule("CC(C)O", conformer_of("CC(C)O", 0) + rng.uniform(0, 30, 3)) for _ in range(16))
    parts = heap, cluster(crystal, 0, 27).molecules, cluster(crystal, 0, 20).molecules
    write_samples(tmp_path, tuple(Crystal(f"sample_{n}", None, molecules) for n, molecules in enumerate(parts)))
    rows = list(csv.DictReader((tmp_path / "samples.csv").read_text().splitlines()))
    assert [(row["packing"], row["cell_file"]) for row in rows[:2]] == [("2", ""), ("1", "sample_1_cell.cif")]
    assert (rows[2]["packing"], read_crystal(tmp_path / rows[1]["cell_file"]).density) == (
        "1",
        pytest.approx(crystal.density),
    )


def test_train_reads_a_folder_skips_what_it_cannot_use_and_goes_on_from_a_model(model, oxtal, tmp_path):
    for name, smiles in (("a", "CCN"), ("b", "CC#N"), ("c", "CCCl"), ("long", "C" * 3 + "(C)(C)C")):
        write_cif(tmp_path / f"{name}.cif", synthetic(smiles, name=name))
    (tmp_path / "broken.cif").write_text("data_x\n_cell_length_a 5\n")
    options = "--start", model, "--updates", 2, "--atoms", 10, "--plot", tmp_path / "t.png", "--out", tmp_path / "m"
    record = oxtal("train", tmp_path, *options, "--json")
    # CCN and CC#N have one skeleton, so they stay on one side.
    assert {record["crystals"], record["validation_crystals"]} == {1, 2}
    assert (record["validation_seen"], len(record["skipped"]), "O" in record["elements"]) == (0, 2, True)
    assert all(word in oxtal.stderr for word in ("broken.cif", "cannot hold two"))
    found = oxtal(
        "evaluate",
        tmp_path / "m",
        tmp_path,
        "--samples",
        1,
        "--copies",
        2,
        "--steps",
        3,
        "--plot",
        tmp_path / "e.png",
        "--json",
    )
    assert found["summary"]["fitted"]["crystals"] == record["crystals"]


def test_a_stopped_run_resumes_to_the_same_averaged_weights(tmp_path):
    def interrupt(fraction, remark):
        if remark.startswith("epoch"):
            signal.raise_signal(signal.SIGINT)

    crystals = [synthetic("CCO", "O")]
    options = {"validation": crystals, "updates": 3, **TINY}
    assert train(crystals, out=tmp_path, on_progress=interrupt, **options).training["stopped"] == "interrupt"
    resumed, whole = train(crystals, out=tmp_path, resume=True, **options), train(crystals, **options)
    torch.testing.assert_close(resumed._network.state_dict(), whole._network.state_dict(), rtol=0, atol=0)


def test_a_compound_is_on_one_side_in_all_its_forms():
    forms = [
        synthetic("C[C@H](N)C(=O)O"),
        synthetic("C[C@@H]([NH3+])C(=O)[O-]", "O"),
        synthetic("CCS"),
        synthetic("CCCS", "O"),
    ]
    for seed in range(6):
        fitted, held_out = split(forms, seed)
        assert (forms[0] in fitted) == (forms[1] in fitted)
        assert 1 <= len(held_out) <= 2


def test_salts_racemates_and_open_centres():
    assert compose("C[NH3+].[Cl-]").counts == {"C[NH3+]": 1, "[Cl-]": 1}
    assert compose(["C[NH3+]", "[O-]S(=O)(=O)[O-]"], "4:2").cluster(2).count("C[NH3+]") == 4
    racemate = compose(["C[C@H](N)O", "O"], racemic=True)
    assert (racemate.counts, len(racemate.cluster(15))) == ({"C[C@H](N)O": 1, "C[C@@H](N)O": 1, "O": 2}, 32)
    assert (len(compose("CC(N)O").notes), racemate.notes) == (1, ())
    for ratio in ("1", "1:0", "a:b", "1:nan", "1:0.01"):
        with pytest.raises(InputError, match="--ratio"):
            compose(["CCO", "O"], ratio)


@settings(max_examples=150)
@given(st.text("CNOcn12()[]=#+-@H. *%é", max_size=10))
def test_any_text_is_a_neutral_set_of_single_molecules_or_is_refused(text):
    try:
        counts = compose(text).counts
    except InputError:
        return
    assert not any("." in name for name in counts)
    assert compose(list(counts), list(counts.values())).counts == counts


@pytest.mark.real_data
def test_the_kinds_of_real_crystals_are_the_indexs(data):
    folder = data / "materials/crystals"
    kinds = {row["id"]: row["kind"] for row in csv.DictReader((folder / "cod_index.csv").read_text().splitlines())}
    crystals, _ = read_crystals(folder / "cod_validation.cif.gz")
    assert np.mean([kind_of(crystal) == kinds[crystal.name] for crystal in crystals]) > 0.95


def test_hands_and_copies_are_those_that_were_asked_for():
    mixture = compose("CC(N)C(=O)O", racemic=True)
    assert set(mixture.counts) == {"C[C@H](N)C(=O)O", "C[C@@H](N)C(=O)O"} and "mirror image" in mixture.notes[0]
    assert len(mixture.cluster(4)) == 4
    assert len(compose(["Oc1ccccc1", "Nc1ccccc1"], np.array([1, 1])).cluster(15)) == 30
    assert not compose(["C1C2CC3CC1CC(C2)C3", "C1CC2CCC1C2", "COP(=O)(O)[O-].[NH4+]"]).notes
    with pytest.raises(InputError, match="bare proton"):
        compose("[H+].[Cl-].CN")


def test_mirror_images_are_forms_of_one_compound(model):
    hands = [synthetic("C[C@H](O)CC"), synthetic("C[C@@H](O)CC")]
    assert len(evaluate(model, hands, samples=1, copies=2, steps=2).trials) == 1


def test_ctrl_c_keeps_the_finished_samples(model):
    def interrupt(fraction, remark):
        raise KeyboardInterrupt

    result = predict(model, "CCO", samples=9, copies=2, steps=2, on_progress=interrupt)
    assert len(result.samples) == 1 and "Stopped early" in result.notes[-1]


def test_ctrl_c_ends_the_demo(oxtal, tmp_path, monkeypatch):
    interrupting = nullcontext(lambda *_: signal.raise_signal(signal.SIGINT))
    monkeypatch.setattr(import_module("heptad.materials.oxtal.cli.demo"), "progress", lambda label: interrupting)
    monkeypatch.setattr("heptad.materials.oxtal.predicting.sample", lambda _, like, *rest: torch.randn_like(like))
    oxtal("demo", "--out", tmp_path, status=130)
    assert not any(tmp_path.iterdir())


def test_the_shipped_model_packs_whole_molecules_without_collisions(oxtal, tmp_path):
    record = oxtal("demo", "--samples", 2, "--out", tmp_path, "--json")
    assert record["samples"][0]["collisions"] == 0 and record["samples"][1]["rmsd1_median"] < 0.15
    assert (tmp_path / "oxtal.png").read_bytes().startswith(b"\x89PNG")
    assert "S" in load_model("COD").elements


def test_repulsion_parts_molecules_that_overlap_and_leaves_others_alone():
    x, members = (
        torch.tensor([[[0.0, 0, 0], [-1.5, 0, 0], [2, 0, 0], [20, 0, 0]]]),
        torch.tensor([[0.5, 0.5, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]),
    )
    denoise = repelled(lambda x, sigma: x, torch.full([4], 1.7), members)
    moved = denoise(x, torch.tensor([0.1]))[0, :, 0]
    assert (moved[2] - moved[0], moved[3]) == pytest.approx((2.85, 20)) and -1.925 < moved[1] < -1.5
    assert torch.equal(denoise(x, torch.tensor([3.0])), x)


def test_a_cluster_that_flies_apart_is_drawn_again(model, monkeypatch):
    factors = iter([torch.tensor([1, 1e12])[:, None, None], 1])
    monkeypatch.setattr(
        "heptad.materials.oxtal.predicting.sample", lambda _, like, *rest: torch.ones_like(like) * next(factors)
    )
    assert [one.molecules[0].positions.max() for one in predict(model, "CCO", samples=2, repel=True).samples] == [1, 1]
