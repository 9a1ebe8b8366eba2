"""A training run's state as one safetensors file: the tensors, and a JSON tree that says where each belongs."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load, save

from heptad.shared.errors import InputError
from heptad.shared.files import atomic_write, read_bytes

FORMAT = 1
MOST_BYTES = 1 << 38
_TREE = "tree"


def pack(state: Any) -> bytes:
    """Serialise tensors, arrays, numbers and text, nested in dicts, lists and tuples."""
    tensors: dict[str, torch.Tensor] = {}

    def store(tensor: torch.Tensor) -> dict[str, Any]:
        name = str(len(tensors))
        plain = tensor.detach().resolve_conj().to("cpu", copy=True).contiguous()
        tensors[name] = torch.view_as_real(plain) if plain.is_complex() else plain
        return {"name": name, "complex": plain.is_complex(), "cpu": tensor.device.type == "cpu"}

    def describe(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return {"tensor": store(value)}
        if isinstance(value, np.ndarray):
            return {"array": store(torch.from_numpy(value.copy()))}
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, Mapping):
            return {"dict": [[describe(key), describe(item)] for key, item in value.items()]}
        if isinstance(value, list | tuple):
            return {"list" if isinstance(value, list) else "tuple": [describe(item) for item in value]}
        if value is None or isinstance(value, int | float | str):
            return value
        raise TypeError(f"a checkpoint cannot hold a {type(value).__name__}")

    tree = json.dumps(describe(state)).encode()
    return save({**tensors, _TREE: torch.frombuffer(bytearray(tree), dtype=torch.uint8)})


def unpack(content: bytes, device: torch.device) -> Any:
    """Undo `pack`. Tensors that were on an accelerator go to `device`."""
    tensors = load(content)

    def rebuild(node: Any) -> Any:
        if not isinstance(node, dict):
            return node
        ((kind, value),) = node.items()
        if kind == "dict":
            return {rebuild(key): rebuild(item) for key, item in value}
        if kind in ("list", "tuple"):
            return (list if kind == "list" else tuple)(rebuild(item) for item in value)
        tensor = tensors[value["name"]].clone()
        if value["complex"]:
            tensor = torch.view_as_complex(tensor)
        if kind == "array":
            return tensor.numpy()
        return tensor if value["cpu"] else tensor.to(device)

    return rebuild(json.loads(tensors[_TREE].numpy().tobytes()))


def write_checkpoint(path: Path, identity: Mapping[str, Any], state: Mapping[str, Any]) -> None:
    """Replace the checkpoint atomically. `identity` holds the settings that a resumed run must share."""
    content = pack({"format": FORMAT, "identity": json.dumps(dict(identity)), "state": state})
    with atomic_write(path) as stream:
        stream.write(content)


@contextmanager
def open_checkpoint(path: Path, identity: Mapping[str, Any], device: torch.device) -> Iterator[dict[str, Any]]:
    """Give the state of a run with these settings. An entry that does not fit within the block is named as damage."""
    if not path.is_file():
        raise InputError(f"{path}: there is no checkpoint to resume; start without --resume")
    content = read_bytes(path, limit=MOST_BYTES)
    try:
        record = unpack(content, device)
        if record["format"] != FORMAT:
            raise InputError(f"{path}: has format {record['format']!r}, and this release reads {FORMAT}; upgrade it")
        if changes := _differences(json.loads(record["identity"]), json.loads(json.dumps(dict(identity)))):
            raise InputError(
                f"{path}: is from a run with other settings ({'; '.join(changes)}); "
                "give the same ones, or start without --resume"
            )
        yield record["state"]
    except InputError:
        raise
    except (SafetensorError, AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"{path}: is damaged, or is not a checkpoint of this model ({cause})") from None


def _differences(then: dict[str, Any], now: dict[str, Any], prefix: str = "") -> list[str]:
    found = []
    for key in sorted(then.keys() | now.keys()):
        old, new = then.get(key), now.get(key)
        if isinstance(old, dict) and isinstance(new, dict):
            found += _differences(old, new, f"{prefix}{key}.")
        elif old != new:
            found.append(f"{prefix}{key} was {old!r:.80} and is now {new!r:.80}")
    return found
