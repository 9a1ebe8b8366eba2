"""The content of a NIR file. `nir.read` has no size limit, and does not say which node it fails on."""

import io
import json
import math
from dataclasses import asdict, dataclass
from typing import Any

import h5py

from heptad.shared import InputError
from heptad.shared.files import PathLike, read_bytes

FORMAT = 1
MOST_BYTES = 1 << 32
MOST_ENTRIES = 100_000
DEEPEST = 40


@dataclass(frozen=True)
class Record:
    """What NIR has no place for, kept in the graph's metadata.

    The time constants are written for steps of `graph_dt` seconds, each of which takes `dt` seconds of data (None if
    the data has no time). `reset` is the model's rule. A still frame is shown for `steps` steps.
    """

    dt: float | None
    graph_dt: float | None
    reset: str
    steps: int | None
    metadata: dict[str, Any]

    def as_metadata(self) -> dict[str, Any]:
        """Return the graph's metadata: the step and the rule in the open for other tools, and everything as JSON."""
        text = json.dumps({"format": FORMAT, **asdict(self)}, allow_nan=False)
        return {"dt": self.graph_dt, "model_reset": self.reset, "heptad": text}


def read_tree(path: PathLike) -> dict[str, Any]:
    """Return a file's graph as nested dicts of arrays and text."""
    content = read_bytes(path, limit=MOST_BYTES)
    size = entries = 0

    def read(group: Any, depth: int) -> dict[str, Any]:
        nonlocal size, entries
        entries += len(group)
        if entries > MOST_ENTRIES or depth > DEEPEST:
            raise InputError(f"{path}: has more than {MOST_ENTRIES:,} entries or {DEEPEST} levels, which is the limit")
        tree: dict[str, Any] = {}
        for name in group:
            item = None if isinstance(group.get(name, getlink=True), h5py.ExternalLink) else group[name]
            if isinstance(item, h5py.Group):
                tree[name] = read(item, depth + 1)
                continue
            if item is None or item.external or item.is_virtual:
                raise InputError(f"{path}: its entry {name!r} lies in another file; a NIR graph is one file")
            size += math.prod(item.shape or ()) * max(item.dtype.itemsize, 4)
            if size > MOST_BYTES:
                raise InputError(f"{path}: holds more than the limit of {MOST_BYTES:,} bytes")
            value = item[()]
            tree[name] = value.decode(errors="replace") if isinstance(value, bytes) else value
        return tree

    try:
        with h5py.File(io.BytesIO(content), "r") as file:
            tree = read(file["node"], 0) if isinstance(file.get("node"), h5py.Group) else {}
    except InputError:
        raise
    except (OSError, ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError):
        raise InputError(f"{path}: is not a NIR file, or is damaged: it cannot be read as HDF5") from None
    if str(tree.get("type")) != "NIRGraph":
        raise InputError(f"{path}: is an HDF5 file, but holds no NIR graph")
    return tree


def read_record(tree: dict[str, Any]) -> Record | None:
    """Return what Heptad recorded in a graph, if it wrote it."""
    if "heptad" not in tree.get("metadata", {}):
        return None
    fields = json.loads(tree["metadata"]["heptad"])
    if (found := fields.pop("format")) != FORMAT:
        raise InputError(f"its metadata has format {found!r}, and this release reads {FORMAT}; upgrade it")
    record = Record(**fields)
    if not isinstance(record.metadata, dict) or not (record.steps is None or record.steps in range(1, 1 << 20)):
        raise InputError("its metadata is damaged")
    return record
