"""The models that a decoder starts from, sent along with it to a worker that shares no disk with the command."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from pathlib import Path
from typing import Any

from heptad.shared.files import read_bytes
from heptad.shared.folders import MOST_BYTES
from heptad.shared.locations import ARRAYS, CONFIG

from ..decoder import Decoder
from ..locations import SHIPPED, locate

# For "pretrained" and "tokenizer", the content of each of that model's files
Carried = Mapping[str, Mapping[str, bytes]]


def pack_models(estimator: Any) -> Carried:
    """Read the user's own folders that a decoder names. A worker has the shipped models, and fetches a hub's itself."""
    if not isinstance(estimator, Decoder) or not hasattr(estimator, "_source"):
        return {}
    sources = {"pretrained": estimator._source(), "tokenizer": _sizes(estimator).get("tokenizer")}
    folders = {option: locate(source) for option, source in sources.items() if isinstance(source, str | Path)}
    return {
        option: {name: read_bytes(folder / name, limit=MOST_BYTES) for name in (CONFIG, ARRAYS)}
        for option, folder in folders.items()
        if folder.parent != SHIPPED and (folder / CONFIG).is_file() and (folder / ARRAYS).is_file()
    }


@contextmanager
def with_models(estimator: Any, carried: Carried) -> Iterator[Any]:
    """Give a copy of the decoder that names temporary folders on this machine, with those files in them."""
    if not carried:
        yield estimator
        return
    decoder = copy(estimator)
    with tempfile.TemporaryDirectory(prefix="heptad-") as scratch:
        for option, files in carried.items():
            (folder := Path(scratch, option)).mkdir()
            for name, content in files.items():
                (folder / name).write_bytes(content)
            decoder.set_params(
                **{option: folder} if option == "pretrained" else {"sizes": _sizes(decoder) | {option: folder}}
            )
        yield decoder


def _sizes(decoder: Decoder) -> dict[str, Any]:
    sizes = getattr(decoder, "sizes", None)
    return dict(sizes) if isinstance(sizes, Mapping) else {}
