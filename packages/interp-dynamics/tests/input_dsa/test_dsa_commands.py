import csv
import json

import numpy as np
import pytest
from PIL import Image

from harness.cluster import loopback_cluster
from heptad.interp_dynamics.input_dsa import comparing, distances, read_recording


@pytest.fixture
def files(plant, tmp_path, monkeypatch):
    """Two recordings of one system, and one of a second that has the same A."""
    monkeypatch.chdir(tmp_path)
    names = ["a.npz", "=b$_{$.npz", "c.npz"]
    for k, name in enumerate(names):
        data = plant(states=3).run((800,), noise=0.02, seed=k)
        np.savez(name, outputs=data.outputs[0], inputs=data.inputs[0] / (3 if k == 2 else 1))
    return names


def write(path, **columns):
    np.savetxt(path, np.column_stack(list(columns.values())), delimiter=",", header=",".join(columns), comments="")


def test_compare_gives_matrices_in_argument_order_and_saves_them(run, files, tmp_path):
    (tmp_path / "groups.csv").write_text("file,group\na,weak\n=b$_{$,weak\nc,$strong_{$\n")
    found = run("dsa", "compare", *files[::-1], "--out", "out", "--groups", "groups.csv", "--plot", "p.png", "--json")
    state, given = np.array(found["state"]), np.array(found["input"])
    assert given[0, 1] > 10 * given[1, 2] and state.max() < 0.2
    assert found["groups"] == ["$strong_{$", "weak", "weak"]
    assert json.loads((tmp_path / "out/comparison.json").read_text()).items() >= found.items()
    with np.load("out/systems.npz") as saved:
        again = distances((saved["A_0"], saved["B_0"]), (saved["A_2"], saved["B_2"]))
    assert again.joint == pytest.approx(found["joint"][0][2])
    rows = list(csv.reader((tmp_path / "out/joint.csv").read_text(encoding="utf-8-sig").splitlines()))
    assert [[float(cell) for cell in row[1:]] for row in rows[1:]] == found["joint"]
    assert not any(cell.startswith("=") for row in rows for cell in row)
    assert Image.open("p.png").width > 1000
    table = run("dsa", "compare", *files, "--groups", "groups.csv")
    assert all(words in table for words in ("a – c", "Noise floor", "p, groups differ"))


def test_a_cluster_does_the_work_and_gives_the_same_comparison(run, files, monkeypatch):
    alone = run("dsa", "compare", *files, "--json")
    # From here on this process can neither fit nor measure. The worker imports its own copy.
    monkeypatch.setattr(comparing, "fit_prepared", None)
    monkeypatch.setattr(comparing, "between", None)
    with loopback_cluster() as cluster:
        spread = run("dsa", "compare", *files, "--scheduler", cluster.scheduler_address, "--json")
    for score in comparing.SCORES:
        np.testing.assert_allclose(spread[score], alone[score], rtol=0, atol=1e-12)
        np.testing.assert_allclose(spread["noise_floor"][score], alone["noise_floor"][score], rtol=0, atol=1e-12)
    assert all(spread[key] == alone[key] for key in ("names", "window", "rank", "warnings"))


def test_a_second_comparison_leaves_nothing_stale_and_other_files_are_safe(run, files, tmp_path):
    run("dsa", "compare", *files, "--out", "out")
    assert (
        run("dsa", "compare", *files, "--out", "out", "--method", "dmd", "--plot", "p.png", "--json")["joint"] is None
    )
    assert not (tmp_path / "out/joint.csv").exists()
    (tmp_path / "input.csv").write_text("mine")
    assert "no part of an earlier comparison" in run("dsa", "compare", *files, "--out", ".", status=2)
    assert (tmp_path / "input.csv").read_text() == "mine"


def test_files_of_one_name_are_told_apart_by_their_folders(run, files, tmp_path):
    for folder, name in zip("xy", files, strict=False):
        (tmp_path / folder).mkdir()
        (tmp_path / name).rename(tmp_path / folder / "run.npz")
    assert run("dsa", "compare", "x/run.npz", "y/run.npz", "--json")["names"] == ["x/run", "y/run"]


def test_fit_then_predict_from_columns_in_another_order(run, plant, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    truth = plant(states=3, inputs=2)
    (y, u), (new_y, new_u) = ((data.outputs[0], data.inputs[0]) for data in (truth.run(), truth.run(seed=1)))
    write("log.csv", heat=u[:, 0], fan=u[:, 1], top=y[:, 0], base=y[:, 1])
    found = run("dsa", "fit", "log.csv", "--inputs", "heat,fan", "--out", "fit", "--plot", "fit.png", "--json")
    values = np.sort_complex([complex(*value) for value in found["eigenvalues"]])
    np.testing.assert_allclose(values, np.sort_complex(np.linalg.eigvals(truth.A)), atol=1e-6)
    assert "600 steps in 1 trial\n" in run("dsa", "fit", "log.csv", "--inputs", "heat,fan").replace(" \n", "\n")
    write("plan.csv", fan=new_u[:, 1], heat=new_u[:, 0])
    for name in ("made.csv", "made.npz"):
        assert run("dsa", "predict", "fit", "plan.csv", "--out", name, "--json")["free"]
        np.testing.assert_allclose(read_recording(name).outputs[0][200:], new_y[200:], atol=1e-5)
    write("later.csv", base=new_y[:, 1], fan=new_u[:, 1], top=new_y[:, 0], heat=new_u[:, 0])
    assert run("dsa", "predict", "fit", "later.csv", "--plot", "later.png", "--json")["r2"] > 0.99
    assert "is also an input" in run("dsa", "predict", "fit", "plan.csv", "--out", "plan.csv", status=2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["compare", "a.npz"], "at least two"),
        (["compare", "a.npz", "gone.npz"], "gone.npz"),
        (["fit", "a.npy"], "np.savez"),
        (["fit", "gone"], "gone: does not exist"),
        (["fit", "."], "is a folder"),
        (["fit", "a.npz", "--window", "500"], "at least 1002 steps"),
        (["predict", ".", "a.npz"], "config.json"),
        (["predict", ".", "a.npz", "--out", "b.xlsx"], ".npz or .csv"),
    ],
)
def test_bad_input_exits_2_with_its_cause(run, files, arguments, message):
    assert message in run("dsa", *arguments, status=2)


def test_the_demo_leaves_a_picture(run, tmp_path):
    found = run("dsa", "demo", "--out", tmp_path, "--seed", 100, "--json")
    assert found["tests"]["joint"]["p"] < 0.001
    assert Image.open(tmp_path / "dsa.png").width > 1000
