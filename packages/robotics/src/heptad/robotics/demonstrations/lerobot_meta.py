"""The `meta` folder of a LeRobot data set: its features, its tasks and its list of episodes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from heptad.shared.errors import InputError
from heptad.shared.files import natural_cased

from . import limits
from .keys import is_colour
from .parquet import read_columns
from .pictures import picture_size
from .storage import filled, rate, read_json, read_objects, reading, whole

DATA_PATH = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
VIDEO_PATH = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
_V2_DATA_PATH = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
_V2_VIDEO_PATH = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"


@dataclass(frozen=True)
class Info:
    """What `meta/info.json` says. `shared` is true of v3, in which many episodes share a file."""

    root: Path
    version: str
    shared: bool
    fps: float | None
    episodes: int | None
    chunk_size: int
    data_path: str
    video_path: str
    cameras: dict[str, tuple[int, int]]
    videos: list[str]
    vectors: dict[str, int]
    names: dict[str, tuple[str, ...]]

    def file(self, template: str, **fields: int | str) -> Path:
        return filled(self.root, template, self.root / "meta" / "info.json", **fields)


@dataclass(frozen=True)
class Entry:
    """One episode's line of the metadata. `videos` gives each camera's file, and the second at which it starts."""

    number: int
    length: int | None
    tasks: list[str]
    data: Path
    videos: dict[str, tuple[Path, float]]


def read_info(root: Path) -> Info:
    """Read `meta/info.json`."""
    path = root / "meta" / "info.json"
    info = read_json(path)
    with reading(path):
        version = str(info["codebase_version"]).strip().lower().removeprefix("v")
        major = version.split(".")[0]
        if major not in ("2", "3"):
            raise InputError(f"{path}: is of LeRobot version {version!r}; v2.0, v2.1 and v3.0 can be read")
        shared = major == "3"
        result = Info(
            root,
            version,
            shared,
            rate(info.get("fps")),
            _count(info.get("total_episodes")),
            max(1, whole(info.get("chunks_size") or 1000)),
            str(info.get("data_path") or (DATA_PATH if shared else _V2_DATA_PATH)),
            str(info.get("video_path") or (VIDEO_PATH if shared else _V2_VIDEO_PATH)),
            cameras={},
            videos=[],
            vectors={},
            names={},
        )
        for key, feature in info["features"].items():
            with reading(f"{path}, feature {key!r}"):
                _add_feature(result, key, feature)
    return result


def read_tasks(info: Info) -> dict[int, str]:
    """Return the text of each task number. Without the file, the episodes' own lists of tasks serve."""
    tasks = {}
    if (path := info.root / "meta" / "tasks.parquet").exists():
        table, _ = read_columns(path, None)
        with reading(path):
            numbers = table.to_pydict()["task_index"]
            # The text is the index of a pandas table, which may have no name.
            for name in sorted(table.column_names, key=lambda name: name != "task"):
                if all(isinstance(text, str) for text in table[name].to_pylist()):
                    return dict(zip(map(whole, numbers), table[name].to_pylist(), strict=True))
    if (path := info.root / "meta" / "tasks.jsonl").exists():
        for line, row in read_objects(path):
            with reading(f"{path}, line {line}"):
                tasks[whole(row["task_index"])] = str(row["task"] or "")
    return tasks


def read_entries(info: Info) -> list[Entry]:
    """Return the episodes in the order of their numbers, which may have gaps."""
    entries: dict[int, Entry] = {}
    paths: dict[tuple[str, int, int], Path] = {}
    for place, row in _rows(info):
        with reading(place):
            number = whole(row["episode_index"])
            if info.shared:
                data = _shared_file(info, row, "", paths)
                starts = {key: float(row[f"videos/{key}/from_timestamp"]) for key in info.videos}
                videos = {key: (_shared_file(info, row, key, paths), starts[key]) for key in info.videos}
            else:
                fields = {"episode_chunk": number // info.chunk_size, "episode_index": number}
                data = info.file(info.data_path, **fields)
                videos = {key: (info.file(info.video_path, video_key=key, **fields), 0.0) for key in info.videos}
            entry = Entry(number, _count(row.get("length")), _texts(row.get("tasks")), data, videos)
            if entries.setdefault(number, entry) != entry:
                raise InputError(f"{place}: episode {number} is listed a second time, and differently")
    return [entries[number] for number in sorted(entries)]


def _rows(info: Info) -> Iterator[tuple[str, dict[str, Any]]]:
    if not info.shared:
        path = info.root / "meta" / "episodes.jsonl"
        yield from ((f"{path}, line {line}", row) for line, row in read_objects(path))
        return
    folder = info.root / "meta" / "episodes"
    files = sorted((path for path in folder.rglob("*.parquet") if not path.name.startswith(".")), key=natural_cased)
    if not files:
        raise InputError(f"{folder}: holds no Parquet file, so the episodes cannot be told apart")
    wanted = ["episode_index", "length", "tasks", "data/chunk_index", "data/file_index"]
    wanted += [
        f"videos/{key}/{name}" for key in info.videos for name in ("chunk_index", "file_index", "from_timestamp")
    ]
    for path in files:
        table, _ = read_columns(path, wanted)
        with reading(path):
            rows = table.to_pylist()
        yield from ((f"{path}, row {number}", row) for number, row in enumerate(rows))


def _shared_file(info: Info, row: dict[str, Any], camera: str, known: dict[tuple[str, int, int], Path]) -> Path:
    prefix, template = (f"videos/{camera}", info.video_path) if camera else ("data", info.data_path)
    chunk, file = whole(row[f"{prefix}/chunk_index"]), whole(row[f"{prefix}/file_index"])
    if (camera, chunk, file) not in known:
        known[camera, chunk, file] = info.file(template, video_key=camera, chunk_index=chunk, file_index=file)
    return known[camera, chunk, file]


def _add_feature(info: Info, key: str, feature: dict[str, Any]) -> None:
    kind = str(feature["dtype"]).strip().lower()
    if kind in ("video", "image"):
        details = {**(feature.get("video_info") or {}), **(feature.get("info") or {})}
        shape = _shape(feature["shape"])
        size = picture_size([*shape, 1] if len(shape) == 2 else shape)
        if size is None:
            raise ValueError(f"{shape} is not the shape of a picture")
        depth = any(details.get(name) is True for name in ("is_depth_map", "video.is_depth_map"))
        if not depth and (size[2] > 1 or is_colour(key)):
            info.cameras[key] = size[:2]
            if kind == "video":
                info.videos.append(key)
    elif kind.startswith(("float", "double", "int", "uint", "bool")):
        width = math.prod(_shape(feature["shape"]))
        if 0 < width <= limits.VECTOR_WIDTH:
            info.vectors[key] = width
            if len(names := _names(feature.get("names"))) == width:
                info.names[key] = tuple(names)


def _count(value: Any) -> int | None:
    """A count serves only to warn that the rows disagree with it, so a bad one is no reason to refuse."""
    try:
        return whole(value)
    except (TypeError, ValueError, OverflowError):
        return None


def _shape(value: Any) -> list[int]:
    return [whole(size) for size in (value if isinstance(value, list) else [value])]


def _names(value: Any) -> list[str]:
    """Names come as a list, a list in a list, {"motors": [...]} or {name: position}."""
    if isinstance(value, dict) and all(isinstance(position, int) for position in value.values()):
        return sorted(value, key=value.__getitem__)
    if isinstance(value, dict | list):
        return [name for part in (value.values() if isinstance(value, dict) else value) for name in _names(part)]
    return [] if value is None else [str(value)]


def _texts(value: Any) -> list[str]:
    given: Sequence[Any] = value if isinstance(value, list) else [value]
    return [text for text in given if isinstance(text, str)]
