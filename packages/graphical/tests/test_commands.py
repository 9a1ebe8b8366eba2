import ctypes
import math
import signal

import numba
import numpy as np
import pytest
from PIL import Image

from heptad.graphical import generate, read_model, solve, stereo_model
from heptad.graphical.spanning_tree_map.demo import LABELS, synthetic_pair
from heptad.shared.cli import main

MODEL = "MARKOV 2 2 2 2  1 0  2 0 1  2 0.9 0.1  4 0.8 0.2 0 1"


@pytest.fixture
def model(tmp_path):
    (tmp_path / "m.uai").write_text(MODEL)
    return tmp_path / "m.uai"


def test_solve_prints_writes_and_draws_the_answer(model, tmp_path, mrf):
    result = mrf("solve", model, "--out", tmp_path / "m.MPE", "--plot", tmp_path / "m.png", "--json")
    assert (result["assignment"], result["optimal"]) == ([0, 0], True)
    assert result["energy"] == result["lower_bound"] == pytest.approx(-math.log(0.72))
    assert result["seconds"] > 0
    assert (tmp_path / "m.MPE").read_text() == "MPE\n2 0 0\n"
    assert Image.open(tmp_path / "m.png").width > 500
    assert "proven optimal" in mrf("solve", model)


def test_evidence_beside_the_model_is_found_and_can_be_overridden(model, tmp_path, mrf):
    (tmp_path / "m.uai.evid").write_text("1 0 1")
    (tmp_path / "other.evid").write_text("1\n1 1 1")
    assert mrf("solve", model, "--json")["assignment"] == [1, 1]
    assert mrf("solve", model, "--evidence", tmp_path / "other.evid", "--json")["assignment"] == [0, 1]
    assert mrf("solve", model, "--no-evidence", "--json")["assignment"] == [0, 0]


def test_bad_input_exits_2_and_no_answer_exits_1(model, tmp_path, capsys):
    (tmp_path / "bad.evid").write_text("2 0 1 1 0")
    (tmp_path / "none.uai").write_text("MARKOV 1 2 2 1 0 1 0 2 0 1 2 1 0")
    for arguments, expected, cause in [
        ([model, "--evidence", tmp_path / "bad.evid"], 2, "bad.evid: the evidence is impossible: it leaves factor 1"),
        ([tmp_path / "missing.uai"], 2, "missing.uai: cannot be read"),
        ([model, "--out", model], 2, "also an input"),
        ([model, "--plot", tmp_path / "m.txt"], 2, "must end in"),
        ([model, "--seconds", "0"], 2, "seconds"),
        ([tmp_path / "none.uai", "--out", tmp_path / "none.MPE"], 1, "no feasible labelling"),
    ]:
        assert main(["mrf", "solve", *map(str, arguments)]) == expected
        out, error = capsys.readouterr()
        assert cause in error and not out
    assert model.read_text() == MODEL
    assert not (tmp_path / "none.MPE").exists()


@pytest.mark.parametrize(
    ("cost", "formula"), [("potts", lambda d: np.where(d, 1, 0.1)), ("squared", np.square), ("absolute", abs)]
)
def test_generate_writes_the_papers_costs(cost, formula, tmp_path, mrf):
    mrf("generate", "grid", "--nodes", 16, "--cost", cost, "--out", tmp_path / "g.uai.xz")
    x = np.random.default_rng(0).integers(5, size=(4, 4))
    pairwise = read_model(tmp_path / "g.uai.xz").energy(x.ravel()) - generate("grid", nodes=16, coupling=0).energy(
        x.ravel()
    )
    assert pairwise == pytest.approx(sum(formula(np.diff(x, axis=axis)).sum() for axis in (0, 1)))


def test_stereo_recovers_a_known_disparity_in_every_format(tmp_path, mrf):
    *views, truth = synthetic_pair(1)
    pictures = [tmp_path / "left.png", tmp_path / "right.bmp"]
    for view, path in zip(views, pictures, strict=True):
        Image.fromarray(view.astype(np.uint8)).save(path)
    found = []
    for name in ("d.png", "d.pfm", "d.npy"):
        result = mrf("stereo", *pictures, "--out", tmp_path / name, "--labels", LABELS, "--sweeps", 30, "--json")
        stored = np.load(tmp_path / name) if name == "d.npy" else np.array(Image.open(tmp_path / name))
        found.append(stored / result["scale"])
    assert (found[0] == truth).mean() > 0.9
    assert (found[0] == found[1]).all()
    assert (found[0] == found[2]).all()
    Image.new("L", (9, 9)).save(pictures[1])
    assert "right.bmp: the left picture is 220×150 and the right one 9×9" in mrf(
        "stereo", *pictures, "--out", tmp_path / "d.png", status=2
    )


def test_sixteen_bit_and_palette_pictures_cost_what_plain_ones_do(tmp_path):
    grey = np.random.default_rng(0).integers(100, 140, (2, 6, 9)).astype(np.uint8)
    x = np.random.default_rng(1).integers(3, size=(6, 9))
    for convert in (lambda a: Image.fromarray(a.astype(np.uint16) * 257), lambda a: Image.fromarray(a).convert("P")):
        for name, view in zip("lr", grey, strict=True):
            convert(view).save(tmp_path / f"{name}.png")
        from_files = stereo_model(tmp_path / "l.png", tmp_path / "r.png", labels=3)
        assert from_files.energy(x) == pytest.approx(stereo_model(*grey, labels=3).energy(x))


def test_ctrl_c_in_a_callback_of_the_compiler_is_not_lost(model, mrf, monkeypatch):
    """LLVM calls back through ctypes, which drops an exception."""
    compiled = []

    def compile_kernels(method):
        ctypes.CFUNCTYPE(None)(lambda: signal.raise_signal(signal.SIGINT))()
        compiled.append(numba.njit(lambda: 1)())

    monkeypatch.setattr("heptad.graphical.spanning_tree_map.solver.compile_kernels", compile_kernels)
    assert mrf("solve", model, status=130) == ""
    assert not compiled


def test_the_demo_leaves_a_picture(tmp_path, mrf):
    result = mrf("demo", "--out", tmp_path, "--json")
    assert result["picture"] == str(tmp_path / "mrf.png")
    assert result["lower_bound"] <= result["energy"]
    assert Image.open(result["picture"]).width > 500


@pytest.mark.real_data
def test_the_real_stereo_model_has_the_reference_energies(data):
    model = stereo_model(
        *(data / f"mrf/stereo/motorcycle_{side}.png" for side in ("left", "right")), labels=16, shrink=4
    )
    assert model.energy(model._graph.unary.reshape(125, 185, 16).argmin(axis=2)) == pytest.approx(353_592.5, rel=1e-4)
    found = solve(model, gap=0.003, sweeps=10**4)
    assert found.lower_bound <= 158_065.1
    assert found.energy <= 1.005 * 158_065.1


def test_a_deep_pair_gets_one_scale(tmp_path):
    left = np.random.default_rng(0).integers(0, 1000, (12, 40)).astype(np.uint16)
    right = np.roll(left, -3, axis=1)
    right[0, 0] = 1024
    Image.fromarray(left).save(tmp_path / "l.png")
    Image.fromarray(right).save(tmp_path / "r.png")
    assert (solve(stereo_model(tmp_path / "l.png", tmp_path / "r.png", labels=6)).assignment[:, 4:] == 3).all()
