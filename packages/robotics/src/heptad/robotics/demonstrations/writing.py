"""Episodes written as a LeRobot v3.0 data set."""

import json
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from heptad.shared.budgets import deferred_interrupts
from heptad.shared.errors import InputError
from heptad.shared.files import PathLike, expanded

from . import statistics
from .episode import Episode
from .lerobot_meta import DATA_PATH, VIDEO_PATH
from .video import VideoWriter

_FILES_PER_CHUNK = 1000
_DATA_MEGABYTES = 100
_VIDEO_MEGABYTES = 200
# LeRobot wants each frame within 0.1 ms of a time that it holds in float32, which is too coarse past 1,024 s.
_VIDEO_SECONDS = 500
_PREFIX = "observation.images."
# LeRobot reads the tasks with pandas, and takes their text from the table's index.
_TASKS_AS_PANDAS = {
    "index_columns": ["task"],
    "column_indexes": [],
    "columns": [
        {"name": name, "field_name": name, "pandas_type": kind, "numpy_type": dtype, "metadata": None}
        for name, kind, dtype in (("task_index", "int64", "int64"), ("task", "unicode", "object"))
    ],
}


def write_lerobot(
    folder: PathLike,
    episodes: Iterable[Episode],
    *,
    fps: int,
    action_names: Sequence[str] | None = None,
    state_names: Sequence[str] | None = None,
    robot: str | None = None,
) -> None:
    """Write episodes as a LeRobot v3.0 data set, with lossless video. The folder appears whole or not at all.

    Frames are encoded as the episodes arrive. Ctrl-C ends the data set after its last finished episode and returns;
    before the first, it is raised.

    Args:
        folder: A new or empty folder.
        episodes: All with the same cameras, image sizes and widths.
        fps: Frames per second.
        action_names, state_names: A name for each dimension.
        robot: The robot's type, for `meta/info.json`.
    """
    if not 1 <= fps <= 1000 or fps != int(fps):
        raise InputError(f"fps must be a whole number from 1 to 1000, not {fps}")
    names = {"action": action_names, "observation.state": state_names}
    with _staged(folder) as stage:
        writer = _Writer(stage, int(fps), names)
        try:
            stream = iter(episodes)
            while (episode := _next(stream, len(writer.lengths))) is not None:
                with deferred_interrupts() as interrupted, _writing(folder):
                    writer.add(episode)
                if interrupted.is_set():
                    break
            if not writer.lengths:
                raise InputError(f"{folder}: there are no episodes to write")
            with deferred_interrupts(), _writing(folder):
                writer.finish(robot)
        finally:
            writer.close()


def _next(stream: Iterator[Episode], finished: int) -> Episode | None:
    try:
        episode = next(stream)
    except StopIteration:
        return None
    except KeyboardInterrupt:
        if not finished:
            raise
        return None
    if not isinstance(episode, Episode):
        raise InputError(f"episode {finished} must be an Episode, not {type(episode).__name__}")
    return episode


@contextmanager
def _writing(folder: PathLike) -> Iterator[None]:
    try:
        yield
    except (OSError, av.FFmpegError) as error:
        raise InputError(f"{folder}: cannot be written: {error.strerror or error}") from None


@contextmanager
def _staged(folder: PathLike) -> Iterator[Path]:
    """Give a hidden folder whose content becomes that of `folder` if the block ends well."""
    target, hidden = expanded(folder).resolve(), f".heptad-{secrets.token_hex(6)}.part"
    with _writing(folder):
        existed = target.exists()
        if existed and not target.is_dir():
            raise InputError(f"{folder}: is a file; give a new folder")
        if existed and (held := next(target.iterdir(), None)):
            raise InputError(f"{folder}: is not empty (it holds {held.name}); give a new folder")
        # A folder that exists may be a mount or someone's working folder, so it is filled and not replaced.
        stage = (target if existed else target.parent) / hidden
        stage.mkdir(parents=True)
    try:
        yield stage
        with _writing(folder):
            if existed:
                for name in ("videos", "data", "meta"):
                    (stage / name).rename(target / name)
            else:
                stage.rename(target)
    finally:
        shutil.rmtree(stage, ignore_errors=True)


class _Camera:
    """One camera's videos, and what the metadata says of them."""

    def __init__(self, root: Path, key: str, fps: int) -> None:
        self._root, self._key, self._fps = root, key, fps
        self._file = -1
        self.video: VideoWriter | None = None
        self.counts = np.zeros((3, 256), np.int64)
        self.rows: list[dict[str, Any]] = []

    def add(self, frames: NDArray[np.uint8]) -> None:
        video, key, fps = self.video, self._key, self._fps
        if video is None or video.bytes >= _VIDEO_MEGABYTES << 20 or video.count + len(frames) > _VIDEO_SECONDS * fps:
            if video is not None:
                video.finish()
            self._file += 1
            path = self._root / VIDEO_PATH.format(video_key=key, **_numbered(self._file))
            self.video = video = VideoWriter(path, fps, frames.shape[1], frames.shape[2])
        times = {"from_timestamp": video.count / fps, "to_timestamp": (video.count + len(frames)) / fps}
        video.add(frames)
        counts = statistics.histogram(frames)
        self.counts += counts
        row = {f"videos/{key}/{name}": value for name, value in (_numbered(self._file) | times).items()}
        summary = statistics.of_histogram(counts, len(frames))
        self.rows.append(row | {f"stats/{key}/{name}": value.tolist() for name, value in summary.items()})


class _Writer:
    """Frames go to disk at once. The numbers, which are few beside them, wait for their quantiles."""

    def __init__(self, root: Path, fps: int, names: dict[str, Sequence[str] | None]) -> None:
        self._root, self._fps, self._names = root, fps, names
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._cameras: dict[str, _Camera] = {}
        self._vectors: dict[str, list[NDArray[np.float32]]] = {}
        self._instructions: list[str] = []
        self.lengths: list[int] = []

    def add(self, episode: Episode) -> None:
        images = {_video_key(camera): frames for camera, frames in episode.images.items()}
        vectors = {"action": episode.actions} | ({} if episode.state is None else {"observation.state": episode.state})
        arrays: dict[str, NDArray[Any]] = {**vectors, **images}
        shapes = {key: values.shape[1:] for key, values in arrays.items()}
        if len(images) < len(episode.images):
            raise InputError(f"two of the cameras {list(episode.images)} would be written under one name")
        if not self.lengths:
            for key, names in self._names.items():
                if names is not None and len(names) != (width := shapes.get(key, (0,))[0]):
                    raise InputError(f"{len(names)} names are given for {key}, which has {width} dimensions")
            self._shapes, self._vectors = shapes, {key: [] for key in vectors}
            self._cameras = {key: _Camera(self._root, key, self._fps) for key in images}
        elif shapes != self._shapes:
            raise InputError(f"episode {len(self.lengths)} has the shapes {shapes}, but the first has {self._shapes}")
        for key, frames in images.items():
            self._cameras[key].add(frames)
        for key, values in vectors.items():
            self._vectors[key].append(values.copy())
        self._instructions.append(episode.instruction)
        self.lengths.append(len(episode))

    def finish(self, robot: str | None) -> None:
        for camera in self._cameras.values():
            assert camera.video is not None
            camera.video.finish()
        tasks = {text: number for number, text in enumerate(dict.fromkeys(self._instructions))}
        lengths = np.array(self.lengths)
        starts, total = lengths.cumsum() - lengths, int(lengths.sum())
        steps = np.arange(total) - starts.repeat(lengths)
        counters = {
            "timestamp": (steps / self._fps).astype(np.float32),
            "frame_index": steps,
            "episode_index": np.arange(len(lengths)).repeat(lengths),
            "index": np.arange(total),
            "task_index": np.repeat([tasks[text] for text in self._instructions], lengths),
        }
        columns: dict[str, NDArray[Any]] = {key: np.concatenate(parts) for key, parts in self._vectors.items()}
        columns |= {key: values[:, None] for key, values in counters.items()}

        files = self._write_rows(columns, starts)
        self._write_episodes(columns, starts, files)
        table = pa.table({"task_index": list(tasks.values()), "task": list(tasks)})
        self._write_table("meta/tasks.parquet", table.replace_schema_metadata({"pandas": json.dumps(_TASKS_AS_PANDAS)}))
        summary = {key: statistics.of_all_rows(values) for key, values in columns.items()}
        summary |= {key: statistics.of_histogram(c.counts, total, quantiles=True) for key, c in self._cameras.items()}
        info = {
            "codebase_version": "v3.0",
            "robot_type": robot,
            "total_episodes": len(lengths),
            "total_frames": total,
            "total_tasks": len(tasks),
            "chunks_size": _FILES_PER_CHUNK,
            "data_files_size_in_mb": _DATA_MEGABYTES,
            "video_files_size_in_mb": _VIDEO_MEGABYTES,
            "fps": self._fps,
            "splits": {"train": f"0:{len(lengths)}"},
            "data_path": DATA_PATH,
            "video_path": VIDEO_PATH,
            "features": self._features(columns),
        }
        for name, content in {"stats": summary, "info": info}.items():
            text = json.dumps(content, indent=4, default=np.ndarray.tolist)
            (self._root / "meta" / f"{name}.json").write_text(text + "\n", encoding="utf-8")

    def close(self) -> None:
        for camera in self._cameras.values():
            if camera.video is not None:
                with suppress(OSError, av.FFmpegError):
                    camera.video.close()

    def _write_rows(self, columns: dict[str, NDArray[Any]], starts: NDArray[np.int64]) -> NDArray[np.int64]:
        """Write the data files, cut between episodes, and return each episode's file number."""
        table = pa.table({key: _column(values) for key, values in columns.items()})
        rows_per_file = max(1, int(_DATA_MEGABYTES * 2**20) * len(table) // table.nbytes)
        _, firsts, files = np.unique(starts // rows_per_file, return_index=True, return_inverse=True)
        edges = [*starts[firsts], len(table)]
        for file in range(len(firsts)):
            self._write_table(DATA_PATH.format(**_numbered(file)), table[edges[file] : edges[file + 1]])
        return files

    def _write_episodes(
        self, columns: dict[str, NDArray[Any]], starts: NDArray[np.int64], files: NDArray[np.int64]
    ) -> None:
        fields: dict[str, Any] = {
            "episode_index": np.arange(len(starts)),
            "tasks": [[text] for text in self._instructions],
            "length": self.lengths,
            "data/chunk_index": files // _FILES_PER_CHUNK,
            "data/file_index": files % _FILES_PER_CHUNK,
            "dataset_from_index": starts,
            "dataset_to_index": starts + self.lengths,
        }
        for camera in self._cameras.values():
            fields |= {name: [row[name] for row in camera.rows] for name in camera.rows[0]}
        for key, values in columns.items():
            fields |= {f"stats/{key}/{name}": v.tolist() for name, v in statistics.of_rows(values, starts).items()}
        fields |= {f"meta/episodes/{name}": np.zeros_like(starts) for name in ("chunk_index", "file_index")}
        self._write_table("meta/episodes/chunk-000/file-000.parquet", pa.table(fields))

    def _write_table(self, name: str, table: pa.Table) -> None:
        path = self._root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(table, path, row_group_size=8192)

    def _features(self, columns: dict[str, NDArray[Any]]) -> dict[str, Any]:
        features: dict[str, Any] = {}
        for key in self._cameras:
            height, width, channels = self._shapes[key]
            video = {"height": height, "width": width, "codec": "h264", "pix_fmt": "gbrp", "is_depth_map": False}
            video |= {"fps": self._fps, "channels": channels}
            features[key] = {
                "dtype": "video",
                "shape": [height, width, channels],
                "names": ["height", "width", "channels"],
                "info": {f"video.{name}": value for name, value in video.items()} | {"has_audio": False},
            }
        for key, values in columns.items():
            given = self._names.get(key)
            names = None if given is None else [str(name) for name in given]
            features[key] = {"dtype": values.dtype.name, "shape": [values.shape[1]], "names": names}
        return features


def _video_key(camera: str) -> str:
    """A key is also a folder's name, and LeRobot allows no slash in it."""
    name = re.sub(r"^(observation\.images\.|observations?[./]|obs/)", "", camera)
    return _PREFIX + (re.sub(r"[^\w.-]", "_", name).strip(".") or "image")


def _numbered(file: int) -> dict[str, Any]:
    return {"chunk_index": file // _FILES_PER_CHUNK, "file_index": file % _FILES_PER_CHUNK}


def _column(values: NDArray[Any]) -> pa.Array:
    """LeRobot stores a feature of width 1 as a plain number."""
    flat = pa.array(values.ravel())
    return flat if values.shape[1] == 1 else pa.FixedSizeListArray.from_arrays(flat, values.shape[1])
