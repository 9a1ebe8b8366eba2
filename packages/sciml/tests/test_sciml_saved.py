"""Models and checkpoints in format 1 still open, and give what they gave.

A released version wrote the folders under saved/ from synthetic data, and `outputs.json` holds its results for the
inputs below. These files are never regenerated: if a test here fails, users' models have broken too.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from anndata import AnnData

from heptad.sciml import count_bridges, flowcast, frozen_pinn, kano

SAVED = Path(__file__).parent / "saved"
FOLDERS = sorted(path.parent.name for path in SAVED.glob("*/outputs.json"))
FLOWCAST = {"past": 2, "future": 2, "crop": 16, "coder_widths": (2,), "widths": (2,), "heads": 1, "attention_from": 0}
FLOWCAST |= {"batch_size": 2, "coder_batch_size": 2, "bfloat16": False, "device": "cpu"}
COUNTS = {"label": "kind", "width": 4, "noise": 2, "heads": 1, "layers": 2, "batch_size": 8, "device": "cpu"}


def rain():
    """A shower that moves east."""
    t, y, x = np.ogrid[:8, :16, :16]
    times = np.datetime64("2000-06-01T12:00") + np.timedelta64(5, "m") * np.arange(8)
    values = (30 - (x - t - 4) ** 2 - (y - 7) ** 2).clip(0) / 2
    return xr.DataArray(values, {"time": times}, ("time", "y", "x"), attrs={"units": "mm/h"})


def cells():
    row, gene = np.ogrid[:24, :8]
    obs = pd.DataFrame({"kind": ["a", "b"] * 12, "area": 50.0 + np.arange(24)}).rename(index="cell{}".format)
    var = pd.DataFrame({"window": list("ppppqqqq")}).rename(index="gene{}".format)
    return AnnData((row * 7 + gene * 3) % 5 + 9 * ((row + gene) % 2), obs, var)


def waves(size=16):
    x, n = np.linspace(-np.pi, np.pi, size, endpoint=False), np.arange(12)[:, None]
    return x, np.sin((1 + n % 3) * x + n) * (1 + n / 12)


def of_solution(folder):
    u = frozen_pinn.load_solution(folder)
    where = {name: np.array([0.1, 0.2, 0.35]) + 0.05 * n for n, name in enumerate(u.coordinates)}
    where |= {"t": np.array([0.01, 0.12, 0.19])} if u.time else {}
    return {what: u(what, **where) for name in u.unknowns for what in (name, f"{name}_x")}


def of_kano(folder):
    model, (x, f) = kano.load_model(folder), waves()
    if isinstance(model, kano.Hamiltonian):
        psi = np.exp(-(np.linspace(-6, 6, 32, endpoint=False) ** 2) / 2 + 0j)
        return {"formula": model.evolve(psi, 0.1)[::4], "splines": model.evolve(psi, 0.1, splines=True)[::4]}
    f = f[4:5, :, None] * np.cos(x) if "y" in model.coverage else f[4:5]
    return {"formula": model(f).ravel()[:16], "splines": model(f, splines=True).ravel()[:16]}


def of_flowcast(folder):
    nowcast = flowcast.predict(folder, rain(), members=2, steps=2, device="cpu")
    return {"rates": nowcast["rain_rate"].values[..., ::5, ::5]}


def of_counts(folder):
    model, data = count_bridges.load_model(folder, "cpu"), cells()
    sums = AnnData(data.X[:3].sum(0)[None], var=data.var)
    found = {"sampled": count_bridges.sample(model, 3).X.toarray()}
    for prior in (True, False):
        found[f"prior {prior}"] = count_bridges.deconvolve(model, sums, cells=3, prior=prior).X.toarray()
    return found


# The start of a folder's name: what is computed, and how closely it repeats. Rain rates are rounded to 0.01.
READERS = {"pde": (of_solution, 1e-7), "kano": (of_kano, 1e-5), "flowcast": (of_flowcast, 0.011)}
READERS["counts"] = (of_counts, 0)


def outputs(folder):
    found = READERS[folder.name.split("-")[0]][0](folder)
    parts = {name: np.ravel(values) for name, values in found.items()}
    return {name: np.r_[v.real, v.imag] if np.iscomplexobj(v) else v for name, v in parts.items()}


def test_every_method_has_saved_models():
    assert {name.split("-")[0] for name in FOLDERS} == set(READERS)


@pytest.mark.parametrize("name", FOLDERS)
def test_a_saved_model_gives_what_it_gave(name):
    found, expected = outputs(SAVED / name), json.loads((SAVED / name / "outputs.json").read_text())
    assert found.keys() == expected.keys()
    for key, values in expected.items():
        np.testing.assert_allclose(found[key], values, rtol=0, atol=READERS[name.split("-")[0]][1], err_msg=key)


def test_stacked_layers_resume(tmp_path):
    (x, f), folder = waves(), shutil.copytree(SAVED / "kano-stack", tmp_path / "model")
    model = kano.fit(x, f, np.abs(f), training=kano.Training(layers=2, width=2, updates=1, folder=folder, resume=True))
    assert model._splines.state["updates"] == 21


def test_a_flowcast_checkpoint_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr("heptad.sciml.flowcast.steps.CASES", 1)
    folder = shutil.copytree(SAVED / "flowcast-small", tmp_path / "model")
    model = flowcast.train(rain(), validation=rain(), updates=41, out=folder, resume=True, **FLOWCAST)
    assert [row["update"] for row in model.training["history"]] == [40, 41]


def test_a_count_bridges_checkpoint_resumes(tmp_path):
    folder = shutil.copytree(SAVED / "counts-cells", tmp_path / "model")
    model = count_bridges.train(cells(), size="area", updates=41, out=folder, resume=True, **COUNTS)
    assert [row["update"] for row in model.training["history"]] == [40, 41]
