"""Episodes built by hand, and the LeRobot folder that they become."""

import json
import signal
import subprocess
import sys

import av
import numpy as np
import pyarrow.parquet as pq
import pytest

from heptad.robotics.demonstrations import Episode, open_demonstrations, video, write_lerobot, writing
from heptad.shared.errors import InputError

TOP, SIDE = "observation.images.top", "observation.images.side_1"


def made(seed, height=17):
    """Noise of odd sizes, which any loss or subsampling would change."""
    random, length = np.random.default_rng(seed), [1, 7, 23, 4, 5][seed]
    images = {
        "top": random.integers(0, 256, (length, height, 21, 3)),
        "obs/side/1": random.integers(9, 99, (length, 8, 6, 3)),
    }
    return Episode(images, random.normal(size=(length, 3)), f"tâche {seed % 2}", random.normal(size=length))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Five episodes, over several chunks and files."""
    monkeypatch.setattr(writing, "_VIDEO_SECONDS", 1)
    monkeypatch.setattr(writing, "_DATA_MEGABYTES", 5e-4)
    monkeypatch.setattr(writing, "_FILES_PER_CHUNK", 2)
    write_lerobot(tmp_path / "new" / "set", map(made, range(5)), fps=10, action_names=["x", "y", "z"], robot="arm")
    return tmp_path / "new" / "set"


def test_what_is_written_reads_back_exactly(folder):
    found = open_demonstrations(folder, cameras=["all"])
    assert (found.format, found.fps, found.action_names, found.warnings) == ("LeRobot v3.0", 10, ("x", "y", "z"), [])
    assert len(list(folder.glob("data/*/*"))) > 1 and len(list(folder.glob(f"videos/{TOP}/*/*"))) == 3
    for seed, read in zip([4, 2, 0, 1, 3], found.episodes([4, 2, 0, 1, 3]), strict=True):
        given = made(seed)
        assert np.array_equal(read.images[TOP], given.images["top"])
        assert np.array_equal(read.images[SIDE], given.images["obs/side/1"])
        assert np.array_equal(read.actions, given.actions) and np.array_equal(read.state, given.state)
        assert read.instruction == given.instruction


def test_timestamps_and_row_numbers_lead_to_the_frames_as_lerobot_follows_them(folder):
    info = json.loads((folder / "meta/info.json").read_text())
    assert (info["total_episodes"], info["total_frames"], info["total_tasks"]) == (5, 40, 2)
    rows = [row for path in sorted(folder.glob("data/*/*")) for row in pq.read_table(path).to_pylist()]
    assert [row["index"] for row in rows] == list(range(40)) and isinstance(rows[0]["observation.state"], float)
    assert set(info["features"]) == {*rows[0], TOP, SIDE}
    tasks = pq.read_table(folder / "meta/tasks.parquet")
    assert tasks.schema.pandas_metadata["index_columns"] == ["task"]
    for seed, entry in enumerate(pq.read_table(folder / "meta/episodes/chunk-000/file-000.parquet").to_pylist()):
        place = {name: entry[f"videos/{TOP}/{name}"] for name in ("chunk_index", "file_index")}
        with av.open(str(folder / info["video_path"].format(video_key=TOP, **place))) as container:
            frames = {round(frame.time, 4): frame for frame in container.decode(video=0)}
        own = rows[entry["dataset_from_index"] : entry["dataset_to_index"]]
        shown = [frames[round(entry[f"videos/{TOP}/from_timestamp"] + row["timestamp"], 4)] for row in own]
        assert np.array_equal([frame.to_ndarray(format="rgb24") for frame in shown], made(seed).images["top"])
        assert shown[0].key_frame and tasks["task"][own[0]["task_index"]].as_py() == f"tâche {seed % 2}"
        assert np.allclose(entry["stats/action/std"], made(seed).actions.std(axis=0))


def test_statistics_are_those_of_all_frames(folder):
    stats = json.loads((folder / "meta/stats.json").read_text())
    actions = np.concatenate([made(seed).actions for seed in range(5)])
    colours = np.concatenate([made(seed).images["obs/side/1"] for seed in range(5)]).reshape(-1, 3) / 255
    for name, measure in {"min": np.min, "max": np.max, "mean": np.mean, "std": np.std, "q50": np.median}.items():
        assert np.allclose(stats["action"][name], measure(actions, axis=0), atol=1e-6)
        assert np.allclose(stats[SIDE][name], measure(colours, axis=0)[:, None, None], atol=0.003 * (name == "q50"))
    assert stats["action"]["count"] == stats[SIDE]["count"] == [40]


def stopping(count, error):
    yield from map(made, range(count))
    raise error


def test_ctrl_c_keeps_the_finished_episodes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_lerobot(".", stopping(2, KeyboardInterrupt), fps=10)
    assert [len(read) for read in open_demonstrations(".").episodes()] == [1, 7]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data", "meta", "videos"]


def test_ctrl_c_while_encoding_finishes_that_episode(tmp_path, monkeypatch):
    add = video.VideoWriter.add

    def interrupted(writer, frames):
        add(writer, frames)
        if frames.shape[:2] == (7, 17):
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(video.VideoWriter, "add", interrupted)
    write_lerobot(tmp_path, map(made, range(5)), fps=10)
    assert [len(read) for read in open_demonstrations(tmp_path, cameras=["all"]).episodes()] == [1, 7]


@pytest.mark.parametrize(
    ("episodes", "options", "error", "message"),
    [
        (lambda: stopping(2, OSError("the simulator's own")), {}, OSError, "simulator's own"),
        (lambda: stopping(0, KeyboardInterrupt), {}, KeyboardInterrupt, None),
        (list, {}, InputError, "no episodes"),
        (lambda: [made(0), made(1, height=9)], {}, InputError, "episode 1 has the shapes"),
        (lambda: [made(0)], {"state_names": ["a", "b"]}, InputError, "2 names are given"),
        (lambda: [made(0)], {"fps": 2.5}, InputError, "whole number"),
    ],
)
def test_a_failure_leaves_nothing(tmp_path, episodes, options, error, message):
    with pytest.raises(error, match=message):
        write_lerobot(tmp_path / "set", episodes(), **{"fps": 10} | options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("name", "message"), [(".", "not empty"), (".notes", "is a file"), (".notes/a", "cannot be")])
def test_a_place_in_use_is_refused_before_any_work(tmp_path, name, message):
    (tmp_path / ".notes").write_text("mine")
    with pytest.raises(InputError, match=message):
        write_lerobot(tmp_path / name, stopping(0, AssertionError), fps=10)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_an_episode_converts_what_it_is_given():
    episode = Episode([np.full((4, 4, 3), 0.2)] * 2, [1, 2], state=[[1, 2], [3, 4]])
    assert episode.images["image"].dtype == np.uint8 and (episode.images["image"] == 51).all()
    assert (episode.actions.shape, episode.actions.dtype, episode.state.dtype) == ((2, 1), np.float32, np.float32)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"images": np.zeros((3, 4, 4, 3))}, "'image' has 3 frames, but there are 2 actions"),
        ({"images": np.zeros((2, 3, 4, 4))}, "height, width, 3"),
        ({"images": np.full((2, 4, 4, 3), -0.5)}, "from 0 to 255"),
        ({"images": {}}, "at least one camera"),
        ({"actions": []}, "at least one frame"),
        ({"actions": [[1], [1, 2]]}, "same shape"),
        ({"actions": [0, 1e300]}, "not finite at frame 1"),
        ({"state": [1]}, "state has 1 frames"),
        ({"instruction": None}, "must be text"),
    ],
)
def test_an_episode_refuses_what_cannot_be_one(change, message):
    with pytest.raises(InputError, match=message):
        Episode(**{"images": np.zeros((2, 4, 4, 3)), "actions": [1, 2]} | change)


def test_an_episode_loads_no_readers_libraries():
    code = "import sys; from heptad.robotics.demonstrations import Episode, open_demonstrations; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "av", "pyarrow", "h5py"} & set(loaded)
