"""LeRobot data sets as their makers' tools leave them, written here without Heptad's writer."""

import io
import json
import shutil

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from heptad.robotics.demonstrations import limits, open_demonstrations, video
from heptad.robotics.images import resized
from heptad.shared.errors import InputError

TOP, WRIST = "observation.images.top", "observation.images.a_wrist"
LENGTHS = {0: 5, 3: 9, 4: 4, 12: 7}
LFS = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"


def picture(code):
    """Eight black or white bars that spell a number, which survives any codec."""
    bars = np.unpackbits(np.uint8([code])) * 255
    return np.ascontiguousarray(np.broadcast_to(bars.repeat(10)[None, :, None], (64, 80, 3)))


def codes(frames):
    return np.packbits(frames[:, 32, 5::10, 0] > 127, axis=1)[:, 0].tolist()


def expected(number):
    return [16 * number + step for step in range(LENGTHS[number])]


def film(path, numbers, codec="libx264", parameters="bframes=3:b-adapt=0:keyint=6:scenecut=0"):
    path.parent.mkdir(parents=True, exist_ok=True)
    options = {"x264-params": parameters} if codec == "libx264" else {"preset": "12", "g": "2"}
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate=30, options=options)
        stream.height, stream.width, stream.pix_fmt = 64, 80, "yuv420p"
        for code in numbers:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture(code), format="rgb24")))
        container.mux(stream.encode(None))


def png(code):
    stream = io.BytesIO()
    Image.fromarray(picture(code)).save(stream, "PNG")
    return stream.getvalue()


def rows(number):
    return [
        {
            "action": [code, -code],
            "gripper": step / 2,
            "observation.state": [[code, 1.0], [2.0, 3.0]],
            "timestamp": step / 20,  # far from the video's 30 Hz
            "frame_index": step,
            "episode_index": number,
            "task_index": number % 2,
            WRIST: {"bytes": png(255 - code), "path": "frame.png"},
        }
        for step, code in enumerate(expected(number))
    ]


def save(path, table):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(table), path, row_group_size=4)


def change(path, edit):
    table = pq.read_table(path).to_pylist()
    save(path, edit(table) or table)


def describe(root, **changes):
    path = root / "meta/info.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes))


FEATURES = {
    WRIST: {"dtype": "image", "shape": [3, 64, 80]},
    "observation.images.front": {"dtype": "video", "shape": [64, 80, 3], "info": {"video.is_depth_map": True}},
    TOP: {"dtype": "video", "shape": [64, 80, 3]},
    "action": {"dtype": "float32", "shape": [2], "names": {"motors": ["lift", "turn"]}},
    "gripper": {"dtype": "float64", "shape": [1], "names": [["grip"]]},
    "observation.state": {"dtype": "float32", "shape": [2, 2], "names": None},
}
TASKS = ["stack the cups", "öffne die Tür"]


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    v2, v3 = (tmp_path_factory.mktemp(name) for name in ("v2", "v3"))
    describe(v2, codebase_version="v2.1", fps=30, chunks_size=10, features=FEATURES)
    lines = [{"episode_index": n, "tasks": ["stale"], "length": length} for n, length in LENGTHS.items()]
    (v2 / "meta/episodes.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    (v2 / "meta/tasks.jsonl").write_text("\n".join(json.dumps({"task_index": i, "task": TASKS[i]}) for i in (0, 1)))
    for number in LENGTHS:
        save(v2 / f"data/chunk-00{number // 10}/episode_{number:06d}.parquet", rows(number))
        film(v2 / f"videos/chunk-00{number // 10}/{TOP}/episode_{number:06d}.mp4", expected(number))

    describe(v3, codebase_version="v3.0", fps=30, features=FEATURES)
    save(v3 / "meta/tasks.parquet", [{"task_index": i, "__index_level_0__": TASKS[i]} for i in (1, 0)])
    places = {0: (0, 0, 0), 3: (0, 0, 5), 4: (1, 0, 14), 12: (1, 1, 0)}
    lines = [
        {"episode_index": n, "tasks": ["stale"], "length": LENGTHS[n], "data/chunk_index": 0, "data/file_index": data}
        | {f"videos/{TOP}/chunk_index": 0, f"videos/{TOP}/file_index": file, f"videos/{TOP}/from_timestamp": at / 30}
        for n, (data, file, at) in places.items()
    ]
    for file, numbers in enumerate([(0, 3), (4, 12)]):
        save(v3 / f"meta/episodes/chunk-000/file-00{file}.parquet", lines[2 * file : 2 * file + 2])
        save(v3 / f"data/chunk-000/file-00{file}.parquet", [row for number in numbers for row in rows(number)])
    film(v3 / SHARED, expected(0) + expected(3) + expected(4))
    film(v3 / f"videos/{TOP}/chunk-000/file-001.mp4", expected(12))
    return {"v2": v2, "v3": v3}


SHARED = f"videos/{TOP}/chunk-000/file-000.mp4"
LIST, ROWS = "meta/episodes/chunk-000/file-000.parquet", "data/chunk-000/file-000.parquet"


@pytest.fixture
def v2(originals, tmp_path):
    return shutil.copytree(originals["v2"], tmp_path / "v2")


@pytest.fixture
def v3(originals, tmp_path):
    return shutil.copytree(originals["v3"], tmp_path / "v3")


def seen(root, indices=None):
    return [codes(episode.images[TOP]) for episode in open_demonstrations(root).episodes(indices)]


@pytest.mark.parametrize("version", ["v2", "v3"])
def test_each_row_meets_its_own_frames_in_any_order(originals, version):
    found = open_demonstrations(originals[version], cameras=["all"], action=["gripper", "action"])
    assert (found.lengths, found.fps, found.warnings) == ([5, 9, 4, 7], 30, [])
    assert found.all_cameras == {WRIST: (64, 80), TOP: (64, 80)}
    assert (found.cameras, found.action_names) == ((TOP, WRIST), ("grip", "lift", "turn"))
    assert (found.action_dim, found.state_dim) == (3, 4)
    assert set(found.files) == {path for path in originals[version].rglob("*") if path.is_file()}
    order = [2, 0, 3, 1, 1, 2]
    for position, episode in zip(order, found.episodes(order), strict=True):
        number = list(LENGTHS)[position]
        wanted = expected(number)
        assert codes(episode.images[TOP]) == wanted == codes(255 - episode.images[WRIST])
        assert episode.actions.tolist() == [[step / 2, code, -code] for step, code in enumerate(wanted)]
        assert episode.state.tolist() == [[code, 1, 2, 3] for code in wanted]
        assert episode.instruction == TASKS[number % 2]


def test_frames_are_resized_as_a_policy_resizes_them(originals):
    found = open_demonstrations(originals["v3"], cameras=["a_wrist"])
    frames = next(found.episodes([1], size=24)).images[WRIST]
    assert np.array_equal(frames, [resized(picture(255 - code), 24) for code in expected(3)])


@pytest.mark.parametrize(
    "coding", [{"codec": "libsvtav1"}, {"parameters": "open-gop=1:keyint=4:bframes=3:b-adapt=0:scenecut=0"}]
)
def test_av1_and_open_groups_of_pictures_seek_exactly(v3, coding):
    film(v3 / SHARED, expected(0) + expected(3) + expected(4), **coding)
    assert seen(v3, [2, 1, 0, 2]) == [expected(n) for n in (4, 3, 0, 4)]


def test_start_times_that_drift_do_not_move_frames(v3):
    change(v3 / LIST, lambda table: table[1].update({f"videos/{TOP}/from_timestamp": 7.4 / 30}))
    assert seen(v3) == [expected(n) for n in LENGTHS]


def test_an_episode_struck_from_the_list_leaves_the_others_in_place(v3):
    change(v3 / LIST, lambda table: table[1:])
    describe(v3, total_episodes=4)
    assert seen(v3) == [expected(n) for n in (3, 4, 12)]
    assert "counts 4 episodes, but 3" in open_demonstrations(v3).warnings[0]


def test_rows_that_are_shuffled_or_filed_elsewhere_are_found(v3):
    change(v3 / ROWS, lambda table: [table[i] for i in np.random.default_rng(0).permutation(len(table))])
    change(v3 / LIST, lambda table: table[1].update({"data/file_index": 1}))
    assert seen(v3) == [expected(n) for n in LENGTHS]
    assert next(open_demonstrations(v3).episodes([1])).actions[:, 0].tolist() == expected(3)


def test_dropped_rows_keep_their_own_frames(v2):
    change(v2 / "data/chunk-000/episode_000003.parquet", lambda table: table[2:4] + table[6:])
    assert seen(v2, [1]) == [[50, 51, 54, 55, 56]]
    assert "episodes 3" in open_demonstrations(v2).warnings[0]


def test_a_late_episode_is_sought_and_opening_decodes_nothing(v3, monkeypatch):
    decoded, advance = [], video.VideoReader._advance

    def counting(reader, stamp):
        reader._decoded = (decoded.append(frame) or frame for frame in reader._decoded)
        return advance(reader, stamp)

    monkeypatch.setattr(video.VideoReader, "_advance", counting)
    found = open_demonstrations(v3)
    assert not decoded
    next(found.episodes([2]))
    assert 4 <= len({frame.pts for frame in decoded}) <= 4 + 6


def test_images_may_lie_beside_the_rows(v2):
    def unpack(table):
        for step, row in enumerate(table):
            (v2 / f"{step}.png").write_bytes(row[WRIST]["bytes"])
            row[WRIST] = {"bytes": None, "path": f"{step}.png"}

    change(v2 / "data/chunk-000/episode_000000.parquet", unpack)
    assert codes(255 - next(open_demonstrations(v2, cameras=[WRIST]).episodes()).images[WRIST]) == expected(0)


def test_metadata_reads_alike_from_windows_and_from_a_folder_above(v2):
    for path in (v2 / "meta").iterdir():
        path.write_bytes(path.read_text().replace("\n", "\r\n\r\n").encode("utf-16"))
    assert open_demonstrations(v2.parent).instructions == [TASKS[n % 2] for n in LENGTHS]
    (v2 / "meta/tasks.jsonl").unlink()
    assert open_demonstrations(v2 / "meta/info.json").instructions == ["stale"] * 4


def test_files_may_be_links_as_in_the_hub_cache(v3, tmp_path):
    (v3 / SHARED).rename(tmp_path / "blob")
    (v3 / SHARED).symlink_to(tmp_path / "blob")
    assert seen(v3, [1]) == [expected(3)]


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        (SHARED, lambda path: path.unlink(), r"file-000.mp4: is missing.*top for episode 0"),
        (SHARED, lambda path: path.write_text(LFS), r"file-000.mp4: is a Git LFS pointer"),
        (SHARED, lambda path: path.write_bytes(path.read_bytes()[:-40]), r"file-000.mp4: is cut short"),
        (ROWS, lambda path: path.write_text(LFS), r"file-000.parquet: is a Git LFS pointer"),
        (ROWS, lambda path: path.write_bytes(path.read_bytes()[:-9]), r"file-000.parquet: cannot be read"),
        (ROWS, lambda path: change(path, lambda table: table[:5]), r"file-000.parquet: holds no rows of episode 3"),
        ("meta/info.json", lambda path: path.write_text('{\n"fps": 30,\n}'), r"info.json, line 3: is not valid JSON"),
        ("meta/info.json", lambda path: path.write_text('{"codebase_version": "v3.0"}'), r"json: lacks 'features'"),
        ("meta/info.json", lambda path: path.write_text('{"codebase_version": "v1.6"}'), r"version '1.6'"),
    ],
)
def test_opening_names_a_damaged_file(v3, name, damage, message):
    damage(v3 / name)
    with pytest.raises(InputError, match=message):
        open_demonstrations(v3)


def test_a_camera_that_is_not_chosen_may_be_absent(v3):
    shutil.rmtree(v3 / "videos")
    assert len(list(open_demonstrations(v3, cameras=["a_wrist"]).episodes())) == 4


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        (SHARED, lambda path: film(path, range(16)), r"file-000.mp4: has 2 frames for episode 4, which has 4"),
        (SHARED, lambda path: film(path, range(14)), r"file-000.mp4: has 0 frames for episode 4"),
        (SHARED, lambda path: path.write_text("no video " * 9), r"file-000.mp4: cannot be read"),
        (ROWS, lambda p: change(p, lambda t: t[7].update(action=[0, np.nan])), r"episode 3: action .* frame 2, dim"),
        (ROWS, lambda p: change(p, lambda t: t[7].update(action=[0, None])), r"episode 3: action is not finite"),
        (ROWS, lambda p: change(p, lambda t: t[7].update(action=[0])), r"episode 3: action has 1 values at frame 2"),
        (ROWS, lambda p: change(p, lambda t: t[6][WRIST].update(bytes=png(1)[:60])), r"3, .*wrist, frame 1: cannot"),
    ],
)
def test_reading_names_the_place_of_damage(v3, name, damage, message):
    damage(v3 / name)
    with pytest.raises(InputError, match=message):
        list(open_demonstrations(v3, cameras=["all"]).episodes())


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("../v2/{file_index}.parquet", "leads out"),
        ("..\\v2\\{file_index}.parquet", "leads out"),
        ("/data/{file_index}.parquet", "leads out"),
        ("{file_index.__class__}", "may use only"),
        ("{file_index:0999999999d}", "may use only"),
    ],
)
def test_a_path_template_is_only_data(v3, template, message):
    describe(v3, data_path=template)
    with pytest.raises(InputError, match=message):
        open_demonstrations(v3)


@pytest.mark.parametrize("limit", ["EPISODE_BYTES", "EPISODE_FRAMES", "FILE_ROWS", "PICTURE_PIXELS", "BLOCK_BYTES"])
def test_limits_are_held(originals, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 8)
    with pytest.raises(InputError, match=r"(limit (of|is)|1 to) 8"):
        list(open_demonstrations(originals["v3"]).episodes())


def test_positions_are_checked_before_anything_is_read(originals):
    with pytest.raises(InputError, match="no episode 12; they run from 0 to 3"):
        open_demonstrations(originals["v3"]).episodes([0, 12])


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("name", "layout", "frames", "width", "film_name", "before", "table_name"),
    [
        ("g1_bottle", "LeRobot v2.1", 8442, 26, "episode_000013.mp4", 13, "episode_000013.parquet"),
        ("panel_button", "LeRobot v3.0", 10002, 34, "file-001.mp4", 12, "file-000.parquet"),
    ],
)
def test_real_sets_agree_with_plain_decoding(data, name, layout, frames, width, film_name, before, table_name):
    root = data / "robot" / name
    found = open_demonstrations(root)
    assert (found.format, len(found), sum(found.lengths), found.warnings) == (layout, 24, frames, [])
    assert found.action_dim == found.state_dim == len(found.action_names) == width
    episode, first = next(found.episodes([13])), sum(found.lengths[before:13])
    with av.open(str(next(root.rglob(film_name)))) as container:
        numbered = zip(range(first + len(episode)), container.decode(video=0), strict=False)
        plain = [frame.to_ndarray(format="rgb24") for n, frame in numbered if n >= first and (n - first) % 20 == 0]
    assert np.array_equal(episode.images[found.cameras[0]][::20], plain)
    table = pq.read_table(next((root / "data").rglob(table_name)), filters=[("episode_index", "=", 13)])
    assert episode.actions.tolist() == table[found.action_keys[0]].to_pylist()
    assert episode.instruction in ("Pick up the yellow bottle on the table.", "lingzu teleoperation")
