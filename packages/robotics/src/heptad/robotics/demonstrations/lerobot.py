"""LeRobot v2.0, v2.1 and v3.0: rows in Parquet files, and frames in videos or in the rows."""

from collections import OrderedDict, defaultdict
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from heptad.shared.errors import InputError
from heptad.shared.files import read_bytes

from . import limits
from .lerobot_meta import Entry, read_entries, read_info, read_tasks
from .parquet import RowReader, numbers, read_columns
from .pictures import decoded
from .source import Source, Stored
from .storage import check_file, listed, reading
from .video import FrameIndex, VideoReader, check_video

_OPEN_VIDEOS = 8


@dataclass(frozen=True)
class _Rows:
    """Where an episode's rows are. Other episodes' may lie between them, if count < stop − start."""

    file: Path
    start: int
    stop: int
    count: int
    task: int | None


class LeRobot(Source):
    """A folder with `meta/info.json`. Lengths and tasks come from the rows, which are what LeRobot trains on."""

    def __init__(self, root: Path) -> None:
        super().__init__()
        self._info = info = read_info(root)
        self.format, self.fps = f"LeRobot v{info.version}", info.fps
        self.cameras, self.vectors, self.names = info.cameras, info.vectors, info.names
        self._entries = entries = read_entries(info)
        self._rows = self._locate()
        self.lengths = [rows.count for rows in self._rows]
        tasks = read_tasks(info)
        self.instructions = [
            (tasks[rows.task] if rows.task is not None and rows.task in tasks else next(iter(entry.tasks), "")).strip()
            for entry, rows in zip(entries, self._rows, strict=True)
        ]
        self._sharing: dict[Path, list[tuple[float, int]]] = defaultdict(list)
        for position, entry in enumerate(entries):
            for path, start in entry.videos.values():
                self._sharing[path].append((start, position))
        self._indexes: dict[Path, FrameIndex] = {}
        self._spans: dict[Path, dict[int, tuple[int, int]]] = {}
        folders = [root / name for name in ("meta", "data", "videos", "images")]
        found = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
        self.files = sorted({*found, *self._sharing, *(rows.file for rows in self._rows)})

        if info.episodes not in (None, len(entries)):
            self.warnings.append(f"meta/info.json counts {info.episodes} episodes, but {len(entries)} are listed.")
        if odd := [e.number for e, n in zip(entries, self.lengths, strict=True) if e.length not in (None, n)]:
            self.warnings.append(f"The rows differ in number from the listed length in episodes {listed(odd)}.")
        if several := [entry.number for entry in entries if len(set(entry.tasks)) > 1]:
            self.warnings.append(f"Episodes {listed(several)} have several tasks; each takes its first frame's.")

    def check(self, cameras: Sequence[str]) -> None:
        for camera in cameras:
            if camera in self._info.videos:
                first = {entry.videos[camera][0]: entry.number for entry in reversed(self._entries)}
                for path, number in sorted(first.items()):
                    check_video(path, f"the frames of {camera} for episode {number}")

    def read(
        self, indices: Sequence[int], cameras: Sequence[str], vectors: Sequence[str]
    ) -> Generator[Stored, None, None]:
        pictures = [camera for camera in cameras if camera not in self._info.videos]
        reader = RowReader([*vectors, *pictures], ["episode_index", "frame_index"])
        videos: OrderedDict[Path, VideoReader] = OrderedDict()
        try:
            for position in indices:
                entry, rows = self._entries[position], self._rows[position]
                place = f"{rows.file}, episode {entry.number}"
                with reading(place, pa.ArrowException):
                    table, steps = _in_order(reader.rows(rows.file, rows.start, rows.stop), entry, rows, place)
                    values = {key: numbers(table[key], self.vectors[key], f"{place}: {key}") for key in vectors}
                frames = {
                    camera: self._pictures(table[camera], f"{place}, {camera}")
                    if camera in pictures
                    else self._frames(videos, entry.videos[camera][0], position, steps)
                    for camera in cameras
                }
                yield Stored(place, values, frames)
        finally:
            for video in videos.values():
                video.close()

    def _locate(self) -> list[_Rows]:
        files: dict[Path, dict[int, _Rows]] = {}
        for entry in self._entries:
            if entry.data not in files:
                files[entry.data] = _scan(entry, self._info.shared)
        # Merged data sets are known to name the wrong file, and LeRobot does not notice, since it loads them all.
        anywhere = {number: rows for file in files.values() for number, rows in file.items()}
        located = []
        for entry in self._entries:
            rows = files[entry.data].get(entry.number) or anywhere.get(entry.number)
            if rows is None:
                raise InputError(f"{entry.data}: holds no rows of episode {entry.number}")
            located.append(rows)
        return located

    def _pictures(self, column: pa.ChunkedArray, place: str) -> Iterator[NDArray[np.uint8]]:
        for frame, cell in enumerate(column):
            with reading(f"{place}, frame {frame}"):
                value = cell.as_py()
                content = (value.get("bytes") or value.get("path")) if isinstance(value, dict) else value
                if isinstance(content, str):
                    path = self._info.file("{path}", path=content)
                    check_file(path, f"frame {frame} of {place}")
                    content = read_bytes(path, limit=limits.BLOCK_BYTES)
                pixels = decoded(content or b"", f"{place}, frame {frame}")
            yield pixels

    def _frames(
        self, videos: OrderedDict[Path, VideoReader], path: Path, position: int, steps: NDArray[np.int64]
    ) -> Iterator[NDArray[np.uint8]]:
        if path not in videos:
            videos[path] = VideoReader(path, self._indexes.get(path))
            if len(videos) > _OPEN_VIDEOS:
                videos.popitem(last=False)[1].close()
        videos.move_to_end(path)
        video = videos[path]
        if path not in self._spans:
            self._indexes[path], self._spans[path] = video.index, self._divide(path, video.index)
        first, available = self._spans[path][position]
        if available < len(steps):
            number = self._entries[position].number
            raise InputError(f"{path}: has {available} frames for episode {number}, which has {len(steps)} rows")
        # Where rows were dropped and the video was not, `frame_index` still says which frame each row saw.
        if steps[0] < 0 or steps[-1] >= available or (np.diff(steps) < 1).any():
            steps = np.arange(len(steps))
        yield from video.frames(first + steps)

    def _divide(self, path: Path, index: FrameIndex) -> dict[int, tuple[int, int]]:
        """Return the first frame, and the number of frames up to the next episode, of each episode in a video."""
        seconds, positions = zip(*sorted(self._sharing[path]), strict=True)
        lengths, total = np.array([self.lengths[position] for position in positions]), len(index.stamps)
        if lengths.sum() == total or not self._info.shared:
            firsts = lengths.cumsum() - lengths
        else:
            # Frames that no episode owns lie between the others, and only the start times say where.
            firsts = index.nearest(np.array(seconds))
        ends = np.append(firsts, total)[firsts.searchsorted(firsts, "right")]
        return {p: (int(first), int(end - first)) for p, first, end in zip(positions, firsts, ends, strict=True)}


def _scan(entry: Entry, shared: bool) -> dict[int, _Rows]:
    """Find the episodes in a data file. In v2 the whole file is one, whatever number its rows still carry."""
    path = entry.data
    table, count = read_columns(path, ["episode_index", "task_index"], f"the rows of episode {entry.number}")
    if not count:
        return {}
    with reading(path, pa.ArrowException):
        has_tasks = "task_index" in table.column_names and not table["task_index"].null_count
        tasks = numbers(table["task_index"], 1, f"{path}: task_index")[:, 0] if has_tasks else None
        if shared:
            owners = numbers(table["episode_index"], 1, f"{path}: episode_index")[:, 0]
            found, starts, counts = np.unique(owners, return_index=True, return_counts=True)
            stops = count - np.unique(owners[::-1], return_index=True)[1]
            spans = zip(found.tolist(), starts.tolist(), stops.tolist(), counts.tolist(), strict=True)
        else:
            spans = zip([entry.number], [0], [count], [count], strict=True)
        return {
            int(number): _Rows(path, start, stop, size, None if tasks is None else int(tasks[start]))
            for number, start, stop, size in spans
        }


def _in_order(table: pa.Table, entry: Entry, rows: _Rows, place: str) -> tuple[pa.Table, NDArray[np.int64]]:
    """Return the episode's own rows in the order of their `frame_index`, and that index."""
    if rows.count < len(table):
        table = table.filter(numbers(table["episode_index"], 1, f"{place}: episode_index")[:, 0] == entry.number)
    if "frame_index" not in table.column_names or table["frame_index"].null_count:
        return table, np.arange(len(table))
    steps = numbers(table["frame_index"], 1, f"{place}: frame_index")[:, 0].astype(np.int64)
    # An index that repeats has started again somewhere, and then the order of the rows is the better guide.
    if (np.diff(steps) < 0).any() and len(np.unique(steps)) == len(steps):
        return table.take(steps.argsort()), np.sort(steps)
    return table, steps
