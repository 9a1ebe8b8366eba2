"""Stimuli and spike times as people keep them, and the command that decomposes them."""

import contextlib

import h5py
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.io import savemat

from heptad.interp_dynamics.codec import spikes
from heptad.interp_dynamics.codec.spikes import read_array, read_recording
from heptad.shared.errors import InputError

VALUES = np.array([[0.5, -1], [2, 3.25], [4, 5]])


@pytest.mark.parametrize(
    "text",
    [
        "0.5 -1\n2   3.25\n4 5",
        '\ufeffSteps\r\n"x","y"\r\n0.5, -1\r\n\r\n"2",3.25,\r\n4,5e0 # last\r\n',
        "x;y\n0,5;−1\n2;3,25\n;\n4;5\n",
        "0,5\t-1\n2\t3,25\n4\t5\n",
    ],
)
def test_tables_read_alike(tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    assert_array_equal(read_array(tmp_path / "a.csv"), VALUES)


def test_arrays_read_alike_and_are_never_guessed(tmp_path, monkeypatch):
    np.save(tmp_path / "a.npy", VALUES)
    savemat(tmp_path / "one.mat", {"steps": VALUES, "rate": 30, "name": "texture"})
    savemat(tmp_path / "two.mat", {"steps": VALUES, "times": np.arange(3)})
    with h5py.File(tmp_path / "new.mat", "w", userblock_size=512) as file:
        file["steps"] = VALUES.T
    for name in ("a.npy", "one.mat", "two.mat:steps", "new.mat"):
        assert_array_equal(read_array(tmp_path / name), VALUES)
    np.save(tmp_path / "objects.npy", np.array([{}, {}]))
    (tmp_path / "gap.csv").write_text("x,y\n#N/A,2\n4,6\n")
    monkeypatch.setattr(spikes, "MOST_VALUES", 5)
    for name, message in (("two.mat", "steps, times; name one"), ("objects.npy", "cannot be read"), ("a.npy", "limit")):
        with pytest.raises(InputError, match=message):
            read_array(tmp_path / name)
    monkeypatch.undo()
    with pytest.raises(InputError, match="line 2"):
        read_array(tmp_path / "gap.csv")


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(["a.txt", "a.npy", "a.mat"]), st.text('01.,;\t \n"-enaf#', max_size=20))
def test_any_file_is_read_or_refused(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with contextlib.suppress(InputError):
        assert np.isfinite(read_array(tmp_path / name)).all()


def test_spikes_are_counted_in_their_frames_and_wrong_units_are_named(tmp_path):
    stimulus, times, cell = (tmp_path / name for name in ("stimulus.npy", "times.txt", "cell.txt"))
    np.save(stimulus, np.arange(40).reshape(2, 20))
    np.savetxt(times, 1000 + 100 * np.arange(20))
    np.savetxt(cell, [0.5, 1.05, 1.21, 1.29, 2.95, 3.05])
    for timing in ({"frame_times": times, "unit": "ms"}, {"frame_rate": 10, "start": 1}):
        frames, counts = read_recording(stimulus, [cell], **timing)
        assert frames[1].tolist() == [1, 21] and counts[:, 0].tolist() == [1, 0, 2, *[0] * 16, 1]
    with pytest.raises(InputError, match="--frame-unit ms"):
        read_recording(stimulus, [cell], frame_times=times)
    with pytest.raises(InputError, match="must be in seconds"):
        read_recording(stimulus, [times], frame_rate=10)
    np.save(stimulus, np.ones((20, 30)))
    with pytest.raises(InputError, match="--time-axis"):
        read_recording(stimulus, [cell], frame_rate=10)


def test_the_command_finds_the_filter_of_a_synthetic_cell(run, tmp_path):
    random = np.random.default_rng(0)
    np.save(tmp_path / "stimulus.npy", stimulus := random.normal(size=(3000, 2)))
    counts = random.poisson(np.exp(np.roll(stimulus[:, 1], 2)))
    np.savetxt(tmp_path / "cell.txt", np.repeat(np.arange(3000) + 0.5, counts) / 30)
    files = ("codec", "retina", tmp_path / "stimulus.npy", tmp_path / "cell.txt")
    sizes = ("--frame-rate", 30, "--window", 6, "--updates", 200, "--clips", 150)
    record = run(*files, *sizes, "--out", tmp_path / "a.npz", "--plot", tmp_path / "a.png", "--json")
    assert record["test"][0] > 0.6 and record["completeness_error"] < 0.01
    with np.load(tmp_path / "a.npz") as saved:
        assert np.unravel_index(saved["mean"].argmax(), (2, 6)) == (1, 3)
        assert saved["clips"].tolist() == [row["clips"] for row in record["fields"]]
    assert "--frame-rate" in run(*files, status=2)
    assert "is also an input" in run(*files, *sizes, "--out", files[2], status=2)


@pytest.mark.real_data
def test_the_real_cells_fire_as_often_as_published(data):
    folder = data / "interp/retina"
    cells = [folder / f"13_SP_{cell}.txt" for cell in ("C807", "C1803")]
    timing = {"frame_times": f"{next(folder.glob('*frametimings.mat'))}:ftimes", "unit": "ms", "start": -0.025}
    frames, counts = read_recording(folder / "motionSteps.mat", cells, **timing)
    assert frames.shape == (27_001, 2) and counts[:27_000].sum(0).tolist() == [3433, 3194]
