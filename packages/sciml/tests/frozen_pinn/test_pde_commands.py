"""`heptad pde`, and the public names."""

import subprocess
import sys

import numpy as np
import pytest
import xarray
from scipy.io import loadmat

from heptad.sciml import frozen_pinn
from heptad.sciml.frozen_pinn import Problem, example_path, fit, load_solution, read_problem, solve
from heptad.shared import ComputationError, InputError
from heptad.shared.cli import main

WAVE = example_path("wave")
DECAY = """
equation = "u_t = a*u_xx - b*c*u"
initial = "sin(x) + sin(3*x)"
time = [0, 1]
[domain]
x = [0, "pi"]
[boundary]
dirichlet = "0"
[parameters]
a = 0.5
b = 0
c = 1
unused = 1
"""


def wave(t, x):
    return np.sin(np.pi * x) * np.cos(2 * np.pi * t) + np.sin(4 * np.pi * x) * np.cos(8 * np.pi * t) / 2


def decay(seed, count=200, noise=0.01):
    rng = np.random.default_rng(seed)
    t, x = rng.random(count), np.pi * rng.random(count)
    u = sum(np.sin(k * x) * np.exp(-(0.1 * k * k + 0.7) * t) for k in (1, 3))
    return {"t": t, "x": x, "u": u + noise * rng.standard_normal(count)}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "decay.toml").write_text(DECAY)
    return tmp_path


def test_the_public_names():
    assert sorted(frozen_pinn.__all__) == [
        *("Fit", "Problem", "Solution", "example_path", "fit", "load_solution"),
        *("plot_fit", "plot_solution", "read_problem", "solve"),
    ]
    assert all(callable(getattr(frozen_pinn, name)) for name in frozen_pinn.__all__)


def test_help_loads_nothing_heavy_and_a_solve_needs_no_torch():
    code = f"""
import sys
from heptad.shared.cli import main
assert main(["pde", "examples"]) == 0 and "numpy" not in sys.modules
assert main(["pde", "solve", {str(WAVE)!r}, "--out", "u.nc"]) == 0 and "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


def test_solve_writes_a_grid_and_a_picture(pde, here):
    record = pde("solve", WAVE, "--out", "u.nc", "--plot", "u.png", "--json")
    assert set(record) == {
        *("error_estimate", "seconds", "tolerance", "converged", "interrupted", "error", "difference"),
        *("unknowns", "coordinates", "settings", "out", "save", "plot"),
    }
    grid = xarray.load_dataset("u.nc")
    assert (grid.u.dims, grid.attrs["error_estimate"]) == (("t", "x"), record["error_estimate"])
    assert abs(grid.u - wave(grid.t, grid.x)).max() < 1e-8
    assert (here / "u.png").read_bytes().startswith(b"\x89PNG")


def test_solve_adds_a_column_to_a_table(pde, here):
    (here / "at.csv").write_text("x,sensor,t\n0.2,a,0.31\n1,b,1\n")
    pde("solve", WAVE, "--at", "at.csv", "--out", "u.csv")
    header, *rows = (line.split(",") for line in (here / "u.csv").read_text().splitlines())
    assert (header, rows[0][:3]) == (["x", "sensor", "t", "u"], ["0.2", "a", "0.31"])
    assert [float(row[3]) for row in rows] == pytest.approx([wave(0.31, 0.2), 0], abs=1e-8)


def test_a_complex_field_on_a_disc_is_masked_and_split(pde, here):
    (here / "p.toml").write_text(
        'equation = "lap(u) = 0"\ndomain.disc.radius = 1\nboundary.dirichlet = "(x + i*y)^2"\ntitle = "$ \\\\frac $"'
    )
    pde("solve", "p.toml", "--out", "u.nc", "--grid", "5x9", "--plot", "u.svg")
    grid = xarray.load_dataset("u.nc")
    assert float(grid.u_imag.sel(x=0.5, y=-0.25)) == pytest.approx(-0.25, abs=1e-6)
    assert np.isnan([grid.u_real[0, 0], grid.u_imag[0, 0]]).all()


@pytest.mark.parametrize("name", ["beam", "nls", "plate", "heat10d"])
def test_a_saved_solution_is_the_same_solution(name, pde):
    problem = read_problem(example_path(name))
    u = solve(problem, tolerance=1e-2, seconds=300)
    u.save("model")
    again = load_solution("model")
    assert again.to_xarray(7, 3).identical(u.to_xarray(7, 3))
    assert (again.settings, again.time, again.error) == (u.settings, u.time, u.error)
    pde("evaluate", "model", "--out", "u.nc", "--grid", "7", "--plot", "u.png")


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("model.safetensors", b"block0", b"block1", "is damaged"),
        ("config.json", b'"format": 1', b'"format": 2', "upgrade"),
        ("config.json", b'"blocks": [', b'"bricks": [', "is damaged"),
    ],
)
def test_a_damaged_folder_is_named(pde, here, file, old, new, message):
    pde("solve", WAVE, "--save", "model")
    (path := here / "model" / file).write_bytes(path.read_bytes().replace(old, new))
    assert message in pde("evaluate", "model", status=2)


def test_calling_a_solution():
    u = solve(read_problem(example_path("heat10d")), seconds=300)
    x = np.random.default_rng(0).uniform(-1, 1, (4, 10))
    assert u("u_x3", t=0.5, x=x) == pytest.approx(-np.sin(x.mean(axis=1)) * np.exp(-0.5) / 10, abs=1e-5)
    assert u(t=0.5, x=x[:0]).shape == (0,)
    for arguments, message in [
        ({"t": 2, "x": x}, "outside the problem's time"),
        ({"t": 0, "x": 2 * x}, "outside the domain"),
        ({"x": x}, "by name"),
    ]:
        with pytest.raises(InputError, match=message):
            u(**arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--at", "at.csv", "--out", "u.csv"], "at.csv, line 3: x = 4 is outside the domain"),
        (["--at", "at.csv", "--out", "at.csv"], "is also an input"),
        (["--out", "u.csv"], "pass --at"),
        (["--out", "u.nc", "--times", "0.5,3"], "t = 3 is outside"),
        (["--out", "u.nc", "--grid", "1000000000"], "more than the limit"),
        (["--save", "decay.toml"], "is a file"),
        (["--set", "A=1"], "did you mean 'a'"),
        (["--width", "0"], "width: must be a whole number"),
        (["--tolerance", "nan"], "tolerance: must be a number"),
        (["--sampler", "conformal"], "in the plane"),
    ],
)
def test_a_slip_exits_2_and_writes_nothing(here, arguments, message, capsys):
    (here / "at.csv").write_text("t,x\n0,1\n0,4\n")
    status = main(["pde", "solve", "decay.toml", *map(str, arguments)])
    out, error = capsys.readouterr()
    assert (status, out, message in error) == (2, "", True), error
    assert sorted(path.name for path in here.iterdir()) == ["at.csv", "decay.toml"]


def test_a_blow_up_exits_1(pde, here):
    (here / "p.toml").write_text('equation = "u_t = u^2"\ninitial = "2"\ntime = [0, 2]\ndomain.x = [0, 1]')
    error = pde("solve", "p.toml", "--out", "u.nc", status=1)
    assert ("blows up at t = 0.499" in error or "t = 0.5," in error) and not (here / "u.nc").exists()


def test_examples_are_listed_and_copied_but_never_over_a_users_work(pde, here):
    listed = pde("examples", "--json")["examples"]
    assert {entry["benchmark"][0] for entry in listed if entry["benchmark"]} == set("123456789")
    pde("examples", "--out", "all")
    pde("examples", "wave")
    assert all(read_problem(here / "all" / f"{entry['name']}.toml") for entry in listed)
    (here / "wave.toml").write_text("mine")
    pde("examples", "wave", status=2)
    assert (here / "wave.toml").read_text() == "mine"


def test_the_demo_leaves_a_picture(pde, here):
    assert pde("demo", "--json")["picture"] == "pde-demo.png"
    assert (here / "pde-demo.png").stat().st_size > 10_000


def test_fit_recovers_two_parameters(pde, here):
    np.savetxt("data.csv", np.column_stack(list(decay(0).values())), delimiter=",", header="t,x,u", comments="")
    record = pde("fit", "decay.toml", "data.csv", "--unknown", "a,b", "--out", "o.csv", "--plot", "o.png", "--json")
    assert record["parameters"] == pytest.approx({"a": 0.1, "b": 0.7}, rel=0.02)
    assert record["noise"] == pytest.approx(0.01, rel=0.15)
    assert record["intervals"]["a"][0] < record["parameters"]["a"] < record["intervals"]["a"][1]
    assert set(record) >= {"standard_errors", "confidence", "correlation", "measurements", "error_estimate", "seconds"}
    assert (here / "o.csv").read_text().startswith("t,x,u,u_fit\n")


def test_the_intervals_are_those_of_the_closed_form():
    from scipy.optimize import curve_fit

    data = decay(1)
    data["sigma"] = np.where(data["t"] < 0.5, 1.0, 3.0)
    data["u"][:5] = np.nan

    def model(where, a, b):
        return sum(np.sin(k * where[1]) * np.exp(-(a * k * k + b) * where[0]) for k in (1, 3))

    estimates, covariance = curve_fit(
        model, (data["t"][5:], data["x"][5:]), data["u"][5:], [0.1, 0.7], data["sigma"][5:]
    )
    result = fit(read_problem("decay.toml"), data, ["a", "b"], seconds=300)
    assert list(result.parameters.values()) == pytest.approx(estimates, rel=1e-4)
    assert list(result.standard_errors.values()) == pytest.approx(np.sqrt(np.diag(covariance)), rel=1e-2)
    assert np.ptp(result.intervals["a"]) / 2 == pytest.approx(1.972 * result.standard_errors["a"], rel=1e-3)


@pytest.mark.parametrize(("start", "truth"), [(0, 3e6), (1e-6, 3e6), (5e6, 0)])
def test_a_first_guess_need_not_have_the_right_size(start, truth):
    keys = {"domain": {"x": [0, 1]}, "time": [2020, 2021], "boundary": {"neumann": 0}, "initial": "300 + cos(pi*x)"}
    problem = Problem("2e6*u_t = 2e5*u_xx + q", **keys, parameters={"q": start})
    t, x = np.random.default_rng(0).random((2, 30))
    u = 300 + np.cos(np.pi * x) * np.exp(-0.1 * np.pi**2 * t) + truth / 2e6 * t
    assert fit(problem, {"t": 2020 + t, "x": x, "u": u}, "q").parameters["q"] == pytest.approx(truth, abs=10)


def test_an_interrupt_keeps_the_estimates_reached():
    def progress(fraction, remark):
        if fraction:
            raise KeyboardInterrupt

    result = fit(read_problem("decay.toml"), decay(0), ["a", "b"], progress=progress)
    assert (result.interrupted, result.parameters) == (True, pytest.approx({"a": 0.1, "b": 0.7}, rel=0.02))


def test_a_steady_problem_is_fitted_too():
    problem = Problem("u_xx = k^2*u", domain={"x": [0, 1]}, boundary={"dirichlet": 1}, parameters={"k": 1})
    x = np.linspace(0, 1, 9)
    assert fit(problem, {"x": x, "u": np.cosh(7 * (x - 0.5)) / np.cosh(3.5)}, "k").parameters["k"] == pytest.approx(7)


@pytest.mark.parametrize(
    ("names", "kind", "message"),
    [
        (["b", "c"], ComputationError, "cannot tell b and c apart"),
        (["unused"], ComputationError, "do not depend on unused"),
        (["nu"], InputError, "no real constant"),
    ],
)
def test_a_parameter_that_cannot_be_had_is_named(names, kind, message):
    with pytest.raises(kind, match=message):
        fit(read_problem("decay.toml").with_parameters(b=1), decay(0), names)


@pytest.mark.real_data
@pytest.mark.parametrize(("name", "file", "bound"), [("kdv", "KdV", 1e-6), ("allen_cahn", "AC", 2e-5)])
def test_published_solutions_are_reproduced(data, name, file, bound):
    content = loadmat(data / f"pde/raissi/{file}.mat")
    values = solve(read_problem(example_path(name)), seconds=300)(t=content["tt"], x=content["x"].T)
    assert np.linalg.norm(values - content["uu"]) < bound * np.linalg.norm(content["uu"])


@pytest.mark.real_data
def test_the_plate_matches_comsol(pde, data):
    arguments = [
        "--at",
        data / "pde/pinnacle/poisson1_cg_data.dat",
        "--tolerance",
        "1e-3",
        "--seconds",
        "300",
        "--json",
    ]
    assert pde("solve", example_path("plate"), *arguments)["difference"] < 1e-3
