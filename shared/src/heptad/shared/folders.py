"""Saved models: a folder with `config.json` and `model.safetensors`."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load, save

from heptad.shared.errors import InputError
from heptad.shared.files import PathLike, atomic_write, check_outputs, read_bytes, read_text
from heptad.shared.locations import ARRAYS, CONFIG

__all__ = ["ARRAYS", "CONFIG", "FORMAT", "check_folder", "open_folder", "save_folder"]

FORMAT = 1
MOST_BYTES = 1 << 33


def check_folder(folder: PathLike, kind: str) -> None:
    """Refuse, before any work is done, a place where saving would fail or replace anything but a model of this kind."""
    folder = Path(folder)
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: is a file, and a model is saved as a folder; give another name")
    check_outputs([folder / CONFIG, folder / ARRAYS])
    if (folder / CONFIG).exists() or (folder / ARRAYS).exists():
        try:
            _read_config(folder, kind)
        except InputError:
            raise InputError(f"{folder}: holds something other than a saved {kind}; give another name") from None


def save_folder(folder: PathLike, kind: str, config: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> None:
    """Write both files in full before either replaces an earlier one. Complex arrays keep their precision."""
    check_folder(folder, kind)
    real = {}
    for name, array in arrays.items():
        if np.iscomplexobj(array):
            real[f"{name}:real"], real[f"{name}:imag"] = array.real, array.imag
        else:
            real[name] = array
    content = save({name: np.array(array, order="C") for name, array in real.items()})
    record = {"format": FORMAT, "kind": kind, **config, "sha256": hashlib.sha256(content).hexdigest()}
    with atomic_write(Path(folder) / CONFIG) as text, atomic_write(Path(folder) / ARRAYS) as data:
        text.write(json.dumps(record, indent=2, allow_nan=False).encode() + b"\n")
        data.write(content)


@contextmanager
def open_folder(folder: PathLike, kind: str) -> Iterator[tuple[dict[str, Any], dict[str, NDArray[Any]]]]:
    """Give a saved model's settings and arrays. A missing or ill-shaped entry within the block is named as damage."""
    folder = Path(folder)
    config = _read_config(folder, kind)
    content = read_bytes(folder / ARRAYS, limit=MOST_BYTES)
    if hashlib.sha256(content).hexdigest() != config.get("sha256"):
        raise InputError(f"{folder / ARRAYS}: is damaged, or is not the file that was saved with {CONFIG}")
    try:
        arrays = load(content)
        for name in [name.removesuffix(":real") for name in arrays if name.endswith(":real")]:
            arrays[name] = arrays.pop(f"{name}:real") + 1j * arrays.pop(f"{name}:imag")
        yield config, arrays
    except InputError:
        raise
    except (SafetensorError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"{folder}: is damaged ({type(error).__name__}: {error})") from None


def _read_config(folder: Path, kind: str) -> dict[str, Any]:
    if not folder.exists():
        raise InputError(f"{folder}: there is no such folder; give that of a saved {kind}")
    if not (folder / CONFIG).is_file():
        raise InputError(f"{folder}: is not the folder of a saved {kind}, since it has no {CONFIG}")
    text = read_text(folder / CONFIG, limit=1 << 26)
    try:
        config = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{folder / CONFIG}: is not JSON ({error})") from None
    if not isinstance(config, dict) or config.get("kind") != kind:
        raise InputError(f"{folder}: does not hold a saved {kind}")
    if config.get("format") != FORMAT:
        raise InputError(f"{folder}: has format {config.get('format')!r}, and this release reads {FORMAT}; upgrade it")
    return config
