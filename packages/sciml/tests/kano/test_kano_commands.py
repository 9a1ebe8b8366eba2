import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray
from scipy.io import savemat

from heptad.sciml.kano import load_model, save_model, synthetic
from heptad.shared.cli import main

MODEL_KEYS = {"formula", "terms", "validation_error", "spline_error", "coverage", "notes", "seconds", "out"}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def pairs(g3):
    np.savez("pairs.npz", x=g3.x, inputs=g3.f, outputs=g3.g)
    return "pairs.npz"


def found(record):
    return {term["expression"]: term["coefficient"] for term in record["terms"]}


def waves(x, t, rate):
    """A solution of the linear equation whose symbol is `rate`."""
    return sum(np.exp(1j * k * x + rate(k) * t[:, None] + 1j * k**2) / abs(k) for k in (1, -2, 3, 4))


def test_fit_and_apply(kano, pairs, smooth):
    record = kano("fit", pairs, "--out", "model", "--json")
    assert (record["formula"], set(record)) == ("f_xx + x*f_x + f**3", MODEL_KEYS | {"parameters"})
    x, (f, f_x, f_xx, *_) = smooth(96, seed=1)
    np.savez("new.npz", inputs=2 * f, outputs=(g := 8 * f**3 + 2 * x * f_x + 2 * f_xx))
    record = kano("apply", "model", "new.npz", "--out", "out.npz", "--json")
    assert set(record) == {"out", "shape", "used", "error", "notes"}
    assert record["error"] < 1e-12
    assert "the inputs reach f from" in record["notes"][0]
    np.testing.assert_allclose(np.load("out.npz")["outputs"], g, atol=1e-9)


def test_matlab_columns_with_named_keys_come_back_as_columns(kano, g3):
    savemat("pairs.mat", {"grid": g3.x[:, None], "a": g3.f.T, "y": g3.g.T})
    text = kano("fit", "pairs.mat", "--x", "grid", "--inputs", "a", "--outputs", "y", "--out", "model")
    assert "Gf = f_xx + x*f_x + f**3" in text
    assert "the axes of a were read as (x, samples)" in text
    kano("apply", "model", "pairs.mat", "--x", "grid", "--inputs", "a", "--out", "out.npz", "--splines")
    np.testing.assert_allclose(np.load("out.npz")["outputs"], g3.g.T, atol=1e-7)


def test_apply_remarks_on_inputs_that_are_not_periodic_or_are_square(kano, g3):
    save_model(g3.model, "model")
    np.savez("ramps.npz", inputs=np.tile(g3.x / 9, (64, 1)))
    notes = " ".join(kano("apply", "model", "ramps.npz", "--out", "out.npz", "--json")["notes"])
    assert "do not join up smoothly" in notes
    assert "were read as (samples, x)" in notes


def test_apply_takes_one_bare_function(kano, g3):
    save_model(g3.model, "model")
    np.save("f.npy", g3.f[:1])
    kano("apply", "model", "f.npy", "--out", "out.npz")
    np.testing.assert_allclose(np.load("out.npz")["outputs"], g3.g[:1], atol=1e-9, strict=True)


@pytest.mark.parametrize(("dims", "closed"), [(("t", "x"), True), (("x", "t"), False), (("t", "s"), False)])
def test_a_netcdf_trajectory_is_read_by_the_names_of_its_axes(kano, dims, closed):
    x, t, name = np.linspace(0, 2 * np.pi, 32, endpoint=closed), np.linspace(0, 0.3, 32), "".join(dims).strip("t")
    u = xarray.DataArray(waves(x, t, lambda k: -2j * k - 0.1 * k**2).real, {"t": t, name: x}, ("t", name))
    u.transpose(*dims).to_dataset(name="u").to_netcdf("u.nc", engine="h5netcdf")
    assert found(kano("fit", "u.nc", "--json")) == pytest.approx({"f_x": -2, "f_xx": 0.1})


def test_a_complex_netcdf_field_gives_its_equation_and_its_hamiltonian(kano):
    x, t = np.linspace(0, 2 * np.pi, 33), np.linspace(0, 0.1, 21)
    u = waves(x, t, lambda k: -0.25j * k**2)
    fields = {"u_real": (("t", "x"), u.real), "u_imag": (("t", "x"), u.imag)}
    xarray.Dataset(fields, {"t": t, "x": x}).to_netcdf("u.nc", engine="h5netcdf")
    assert found(kano("fit", "u.nc", "--json")) == pytest.approx({"I*f_xx": 0.25})
    assert found(kano("hamiltonian", "u.nc", "--out", "model", "--json")) == pytest.approx({"xi**2": 0.25})
    kano("apply", "model", "u.nc", "--time", 0.05, "--out", "out.npz")
    np.testing.assert_allclose(np.load("out.npz")["outputs"][:11], u[10:], atol=1e-9)


def test_a_square_trajectory_needs_its_axes_and_bare_arrays_their_scales(kano):
    x, t = synthetic.points(32), np.arange(32) / 100
    np.savez("u.npz", x=x, t=t, u=(u := waves(x, t, lambda k: -2j * k).real.T))
    assert "--axes tx or --axes xt" in kano("fit", "u.npz", status=2)
    assert found(kano("fit", "u.npz", "--axes", "xt", "--json")) == pytest.approx({"f_x": -2})
    np.savez("bare.npz", u=u.T[:20])
    assert "--dt" in kano("fit", "bare.npz", "--length", 1, status=2)
    assert found(kano("fit", "bare.npz", "--length", np.pi, "--dt", 0.01, "--json")) == pytest.approx({"f_x": -1})


def test_hamiltonian_from_probabilities(kano, well):
    np.savez("well.npz", **{key: getattr(well, key) for key in ("x", "t", "initial", "position", "momentum")})
    record = kano("hamiltonian", "well.npz", "--out", "model", "--plot", "h.png", "--json")
    assert (set(record), record["supervision"]) == (MODEL_KEYS | {"supervision"}, "probabilities")
    assert record["formula"] == well.model.formula == load_model("model").formula
    assert Path("h.png").read_bytes().startswith(b"\x89PNG")
    assert "--time" in kano("apply", "model", "well.npz", "--out", "out.npz", status=2)


def test_stacked_layers_resume_with_their_saved_shape(kano, pairs):
    first = kano("fit", pairs, "--layers", 3, "--width", 2, "--minutes", 1e-4, "--out", "model", "--json")
    second = kano("fit", pairs, "--resume", "--updates", 5, "--out", "model", "--plot", "p.png", "--json")
    assert second["formula"] is None
    assert second["parameters"] == first["parameters"]
    assert second["validation_error"] <= first["validation_error"] * (1 + 1e-5)
    assert Path("p.png").exists()


def test_bad_input_exits_2_and_leaves_nothing(kano, pairs, g3, capsys):
    np.savez("uneven.npz", x=g3.x**3, inputs=g3.f, outputs=g3.g)
    np.savez("nan.npz", x=g3.x, inputs=g3.f, outputs=np.where(g3.g > 9, np.nan, g3.g))
    np.savez("short.npz", x=g3.x[:50], inputs=g3.f, outputs=g3.g)
    np.savez("unlike.npz", x=g3.x, inputs=g3.f, outputs=g3.g[1:])
    np.savez("nameless.npz", a=g3.f)
    Path("text.npz").write_text("x,inputs\n1,2\n")
    for file, *arguments, message in [
        ("uneven.npz", "x is an uneven grid"),
        ("nan.npz", r"outputs\[\d+, \d+\] is NaN"),
        ("short.npz", r"inputs has shape \(36, 64\).* x has 50 points"),
        ("unlike.npz", r"outputs has shape \(35, 64\)"),
        ("nameless.npz", r"has no array 'inputs'; name one with --inputs. It holds a \(36, 64\)"),
        ("text.npz", "is not a NumPy, MATLAB, NetCDF or HDF5 file"),
        ("absent.npz", "cannot be read"),
        (pairs, "--inputs", "f", "has no array 'f'"),
        (pairs, "--axes", "xy", "--axes xy does not describe"),
        (pairs, "--validation", 1, "validation share"),
    ]:
        status = main(["kano", "fit", file, "--out", "model", *map(str, arguments)])
        out, error = capsys.readouterr()
        assert (status, out) == (2, "")
        assert re.search(f"{file}: .*{message}", error), error
    assert "--layers" in kano("fit", pairs, "--minutes", 1, status=2)
    assert not Path("model").exists()


def test_nothing_else_is_overwritten(kano, pairs, g3):
    save_model(g3.model, "model")
    Path("other").mkdir()
    Path("other/config.json").write_text("{}")
    before = Path(pairs).read_bytes()
    assert "is also an input" in kano("apply", "model", pairs, "--out", pairs, status=2)
    kano("fit", pairs, "--out", pairs, status=2)
    kano("fit", pairs, "--out", "other", status=2)
    assert (Path(pairs).read_bytes(), Path("other/config.json").read_text()) == (before, "{}")


@pytest.mark.parametrize(
    "damage",
    [
        lambda config: config.pop("axes"),
        lambda config: config["terms"][0].update(factors=[["q", "power", 1]]),
        lambda config: config["terms"][0].update(factors=[["f", "tan", 1]]),
        lambda config: config["pointwise"][0][0].update(variable="z7"),
    ],
)
def test_a_damaged_model_is_named(kano, pairs, g3, damage):
    save_model(g3.model, "model")
    damage(config := json.loads(Path("model/config.json").read_text()))
    Path("model/config.json").write_text(json.dumps(config))
    assert "model: is damaged" in kano("apply", "model", pairs, "--out", "out.npz", status=2)


def test_a_fit_by_least_squares_never_loads_torch(pairs):
    code = "import sys; from heptad.shared.cli import main; main(sys.argv[1:]); print(*sys.modules)"
    command = [sys.executable, "-c", code, "kano", "fit", pairs, "--out", "model"]
    modules = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert "heptad.sciml.kano.growth" in modules
    assert "torch" not in modules


def test_demo(kano):
    record = kano("demo", "--json")
    assert set(record) == MODEL_KEYS | {"parameters", "test_error", "picture", "data"}
    assert record["test_error"] < 1e-9
    assert Path(record["picture"]).read_bytes().startswith(b"\x89PNG")


@pytest.mark.real_data
def test_a_published_file_is_read_as_it_is(kano, data):
    record = kano("fit", data / "pde/raissi/KS_chaotic.mat", "--json")
    assert found(record) == pytest.approx({"f*f_x": -1, "f_xx": -1, "f_xxxx": -1}, abs=1e-4)
