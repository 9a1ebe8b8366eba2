"""From cells or sums to a model, and from sums to cells. All counts are synthetic, unless a test says otherwise."""

import signal
import subprocess
import sys
from dataclasses import replace

import anndata
import numpy as np
import pandas as pd
import pytest
import torch
import typer
from anndata import AnnData

from heptad.sciml import count_bridges as package
from heptad.sciml.count_bridges import by_type, deconvolve, load_model, sample, train
from heptad.sciml.count_bridges.cli import app
from heptad.sciml.count_bridges.model import as_model
from heptad.sciml.count_bridges.synthetic import TYPES, summed, tissue
from heptad.sciml.matrices.writing import write_h5ad
from heptad.shared import InputError

TINY = {"width": 32, "batch_size": 32, "learning_rate": 3e-3, "device": "cpu"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    out = tmp_path_factory.mktemp("counts") / "model"
    train(tissue(600, 0), label="cell_type", max_genes=100, updates=80, out=out, **TINY)
    return out


@pytest.fixture(scope="module")
def model(folder):
    return load_model(folder, "cpu")


@pytest.fixture(scope="module")
def truth():
    return tissue(160, 1)


@pytest.fixture(scope="module")
def spots(truth):
    return summed(truth, "spot")


def shares(truth):
    return pd.crosstab(truth.obs["spot"], truth.obs["cell_type"], normalize="index")


@pytest.mark.parametrize(
    ("options", "most"), [({}, 0.06), ({"learned": True, "steps": 1}, 0.06), ({"prior": False}, 0.2)]
)
def test_cells_add_up_and_have_the_true_proportions(model, truth, spots, options, most):
    cells = deconvolve(model, spots, cells="cells", **options)
    assert cells.X.dtype.kind == "i" and cells.X.min() == 0 and (summed(cells, "source").X != spots.X).nnz == 0
    assert cells.obs["source"].value_counts().to_dict() == spots.obs["cells"].to_dict()
    assert (cells.uns["proportions"] - shares(truth)).pow(2).mean(skipna=False).pow(0.5).mean() < most
    added = by_type(cells)
    assert (summed(added, "source").X != spots.X).nnz == 0 and added.obs["cells"].sum() == truth.n_obs


def test_training_brings_sampled_cells_closer_to_real_ones(model, truth):
    def distance(trained):
        drawn, real = (
            torch.tensor(one[:, list(model.genes)].X.toarray()).float() for one in (sample(trained, 320), truth)
        )
        totals = [x.sum(1, keepdim=True) for x in (drawn, real)]
        return 2 * torch.cdist(*totals).mean() - sum(torch.cdist(x, x).mean() for x in totals)

    untrained = train(tissue(600, 0), label="cell_type", max_genes=100, updates=1, **TINY | {"learning_rate": 1e-12})
    assert distance(model) < 0.6 * distance(untrained)


def test_known_labels_are_kept_and_not_counted_twice(model, truth, spots):
    known = truth.obs["cell_type"].where(truth.obs["cell_type"] == TYPES[0])
    units = truth.obs[["spot"]].assign(CELL_TYPE=known)
    cells = deconvolve(model, spots, units=units)
    assert (cells.obs["cell_type"][cells.obs["CELL_TYPE"].notna()] == TYPES[0]).all()
    assert (cells.obs["cell_type"] == TYPES[0]).sum() <= known.count() + 4
    with pytest.raises(InputError, match="the model only type A"):
        deconvolve(model, spots, units=units.assign(CELL_TYPE="b cell"))


def test_a_sums_annotations_reach_its_cells_and_types(model, spots):
    sums = spots[:2].copy()
    sums.obs["condition"] = ["ill", "well"]
    added = by_type(deconvolve(model, sums, cells=8)).obs
    assert set(zip(added["source"], added["condition"], strict=True)) == set(sums.obs["condition"].items())


def test_other_genes_in_another_order_and_empty_sums_stay_exact(model, spots):
    x = np.c_[spots.X.toarray()[:3, :9:-1], [7, 0, 1]] * np.array([1, 0, 1])[:, None]
    sums = AnnData(x, pd.DataFrame({"n": [1, 4, 0]}, list("abc")), pd.DataFrame(index=[*spots.var_names[:9:-1], "new"]))
    cells = deconvolve(model, sums, cells="n", thin=False, draws=2)
    assert list(cells.var_names) == list(sums.var_names) and "such as c" in " ".join(cells.uns["notes"])
    np.testing.assert_array_equal(summed(cells, "source").X.toarray(), x[:2])
    np.testing.assert_allclose(cells.layers["mean"].sum(0), x[:2].sum(0)[None])


def test_a_bulk_of_twenty_million_fractional_reads_is_thinned(model, truth):
    total = np.asarray(truth.X.sum(0), float)
    cells = deconvolve(model, AnnData(total * 2e7 / total.sum(), var=truth.var))
    assert cells.n_obs == 500 and cells.obs["thinned"].all() and "thinned counts" in " ".join(cells.uns["notes"])
    assert cells.X.sum() / 500 == pytest.approx(truth.X.sum() / truth.n_obs, rel=0.1)
    assert (cells.uns["proportions"].iloc[0] - truth.obs["cell_type"].value_counts(normalize=True)).abs().max() < 0.03


def test_sampled_cells_resemble_their_type_and_repeat_with_the_seed(model, truth):
    drawn = sample(model, 50, cell_type=TYPES[2])
    means = [np.asarray(truth[truth.obs["cell_type"] == kind, drawn.var_names].X.mean(0)).ravel() for kind in TYPES]
    assert np.corrcoef(drawn.X.toarray().mean(0), means)[0, 1:].argmax() == 2 and drawn.n_vars == 100
    assert (sample(model, 50, cell_type=TYPES[2]).X != drawn.X).nnz == 0


def test_a_two_valued_target_gives_both_values_in_one_step():
    data = AnnData(np.repeat([[2], [40]], 100, 0))
    drawn = sample(train(data, updates=250, **TINY | {"learning_rate": 0.01, "noise": 2}), 300, steps=1).X.toarray()
    assert (drawn < 10).mean() > 0.3 and (drawn > 32).mean() > 0.3


def test_em_recovers_each_components_mean_from_sums_alone():
    rng, means = np.random.default_rng(0), np.array([[30, 4, 10], [5, 25, 10]])
    labels = (rng.random((80, 4)) < rng.random((80, 1))).astype(int)
    units = pd.DataFrame({"spot": np.arange(80).repeat(4), "kind": labels.ravel()})
    options = {"units": units, "label": "kind", "likeness": 0.0, "batch_size": 16, "learning_rate": 0.01}
    trained = train(AnnData(rng.poisson(means[labels]).sum(1)), from_sums=True, updates=120, **TINY | options)
    found = [sample(trained, 200, cell_type=kind).X.toarray().mean(0) for kind in "01"]
    np.testing.assert_allclose(found, means, atol=4)


def test_coverage_is_modelled_along_windows():
    rng, kinds, peak = np.random.default_rng(0), np.repeat(["early", "late"], 30), 5.0 * (np.arange(20) < 10)
    x = rng.poisson(np.repeat(np.where(kinds[:, None] == "early", peak, peak[::-1]), 2, 1))
    data = AnnData(
        x, pd.DataFrame({"kind": kinds}).rename(index=str), pd.DataFrame({"w": list("ab") * 20}).rename(index=str)
    )
    trained = train(data, label="kind", along="w", updates=10, patch=8, **TINY)
    drawn = sample(trained, 20, cell_type="late", steps=2)[:, data.var_names].X.toarray().mean(0)
    assert drawn[:20].max() < 1 and drawn[20:].min() > 3
    np.testing.assert_array_equal(
        deconvolve(trained, AnnData(x[:3].sum(0)[None]), cells=3).X.sum(0), x[:3].sum(0)[None]
    )


def test_an_interrupted_run_resumes_to_the_same_weights(truth, tmp_path, monkeypatch):
    monkeypatch.setattr("heptad.shared.training.PROGRESS_SECONDS", 0)
    options = TINY | {"updates": 12, "label": "cell_type"}
    train(
        truth, out=tmp_path, on_progress=lambda done, _: done == 0.5 and signal.raise_signal(signal.SIGINT), **options
    )
    assert load_model(tmp_path).training["updates"] < 12
    states = (train(truth, **options | more)._denoiser.state_dict() for more in ({}, {"out": tmp_path, "resume": True}))
    torch.testing.assert_close(*states, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"cells": 0}, "whole number from 1"),
        ({"cells": 10**6}, "the limit is"),
        ({"cells": "nuclei"}, "The columns are: cells"),
        ({"units": pd.DataFrame({"spot": ["elsewhere"]})}, "they are called"),
        ({"units": pd.DataFrame({"area": [1]})}, "names each cell's sum"),
        ({"draws": 0}, "draws"),
        ({"seed": -1}, "seed must be a whole number from 0 .*, not -1"),
        ({"seed": None}, "seed must be .*, not None"),
        ({"device": "abacus"}, "device 'abacus'"),
    ],
)
def test_what_cannot_be_split_is_named(model, spots, options, said):
    with pytest.raises(InputError, match=said):
        deconvolve(model, spots, **options)


def test_the_command_writes_cells_proportions_and_counts_by_type(counts, folder, spots, tmp_path):
    table = spots.to_df().T.rename(columns={spots.obs_names[0]: "=1+1"})
    table.to_csv(tmp_path / "bulks.csv")
    files = {"--out": "cells.h5ad", "--proportions": "p.csv", "--by-type": "t.csv", "--plot": "cells.png"}
    words = [part for flag, name in files.items() for part in (flag, tmp_path / name)]
    record = counts("deconvolve", folder, tmp_path / "bulks.csv", "--cells", 10, *words, "--json")
    assert (record["cells"], record["thinned"]) == (10 * spots.n_obs, [])
    cells = anndata.read_h5ad(tmp_path / "cells.h5ad")
    assert (summed(cells, "source").X != spots.X).nnz == 0 and set(cells.obs["cell_type"]) == set(TYPES)
    found, spread, added = (pd.read_csv(tmp_path / name, index_col=0) for name in ("p.csv", "p_sd.csv", "t.csv"))
    assert tuple(found) == tuple(spread) == TYPES and found.index[0] == "'=1+1" and (spread.values > 0).any()
    np.testing.assert_allclose(found.sum(axis=1), 1, atol=1e-4)
    assert added[spots.var_names].sum().tolist() == table.sum(axis=1).tolist()
    counts("deconvolve", folder, tmp_path / "bulks.csv", "--proportions", tmp_path / "bulks.csv", status=2)
    error = counts("deconvolve", folder, tmp_path / "bulks.csv", "--units", tmp_path / "bulks.csv", status=2)
    assert "bulks.csv: has no column that names" in error


def test_a_type_with_a_slash_keeps_its_name(counts, model, spots, tmp_path):
    names = ["Mono", "Mono/Macro", "Mono_Macro", "T"]
    replace(model, cell_types=tuple(names)).save(tmp_path / "model")
    write_h5ad(spots[:3].copy(), file := tmp_path / "spots.h5ad")
    out, table = tmp_path / "cells.h5ad", tmp_path / "shares.tsv"
    counts("deconvolve", tmp_path / "model/config.json", file, "--out", out, "--proportions", table)
    cells = anndata.read_h5ad(out)
    assert list(cells.obs["cell_type"].cat.categories) == names and "Mono/Macro" in counts.stderr
    saved = cells.uns["proportions"].set_axis(list(cells.uns["cell_types"]), axis=1)
    np.testing.assert_allclose(saved[names], pd.read_table(table)[names], atol=1e-6)


def test_a_model_is_copied_to_another_device(model, monkeypatch):
    assert as_model(model, "auto") is model and as_model(model, "cpu") is model
    monkeypatch.setattr("heptad.sciml.count_bridges.model.choose_device", torch.device)
    assert as_model(model, "meta")._denoiser.means.is_meta and not model._denoiser.means.is_meta


def test_the_commands_learn_from_sums_and_areas(counts, truth, spots, tmp_path):
    write_h5ad(spots, file := tmp_path / "spots.h5ad")
    truth.obs[["spot", "x", "y"]].assign(area=np.resize([50, 200], truth.n_obs)).to_csv(
        units := tmp_path / "nuclei.csv"
    )
    model, out = tmp_path / "model", tmp_path / "cells.h5ad"
    counts(
        "train",
        file,
        "--from-sums",
        "--units",
        units,
        "--size",
        "area",
        "--updates",
        2,
        "--out",
        model,
        "--seed",
        10**23,
    )
    counts("deconvolve", model, file, "--units", units, "--out", out, "--plot", tmp_path / "p.png")
    cells = anndata.read_h5ad(out)
    assert np.corrcoef(cells.obs["area"], cells.X.toarray().sum(1))[0, 1] > 0.8 and "cell_type" not in cells.obs
    counts("deconvolve", model, file, "--out", out)
    assert "estimated" in counts.stderr
    assert "train with --label" in counts(
        "deconvolve", model, file, "--out", out, "--by-type", tmp_path / "t.csv", status=2
    )
    assert counts("sample", model, "--cells", 7, "--out", out, "--json")["cells"] == 7


def test_the_demo_says_that_it_is_synthetic(counts, tmp_path):
    record = counts("demo", "--updates", 2, "--out", tmp_path, "--json")
    assert record["wrong_sums"] == 0 and record["data"].startswith("synthetic")
    assert (tmp_path / "counts.png").read_bytes().startswith(b"\x89PNG")


def test_the_public_names_and_flags():
    """Programs rely on these. Add to them; take nothing away."""
    assert set(package.__all__) == {"Model", "by_type", "deconvolve", "load_model", "sample", "train"}
    run = "--out --seed --device --plot --json"
    reading = f"{run} --layer --genes --genome --metadata --cells --units"
    expected = {
        "train": f"{reading} --label --size --from-sums --along --minutes --updates --resume --preset --max-genes "
        "--rate --likeness --batch-size --samples --learning-rate",
        "deconvolve": f"{reading} --proportions --by-type --thin --prior --learned --draws --steps",
        "sample": f"{run} --cells --cell-type --steps",
        "demo": f"{run} --updates",
    }
    for name, command in typer.main.get_command(app).commands.items():
        assert {flag for option in command.params for flag in option.opts if "--" in flag} == set(
            expected[name].split()
        )


def test_importing_the_commands_loads_nothing_heavy():
    code = "import sys, heptad.sciml.count_bridges.cli; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "heptad.sciml.count_bridges" in modules and not {"numpy", "torch", "anndata"} & set(modules)
