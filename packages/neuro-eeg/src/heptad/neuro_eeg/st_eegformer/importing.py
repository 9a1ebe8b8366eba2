"""Encoders in braindecode's layout: `model.safetensors` and `config.json`, in a folder or on the Hugging Face Hub."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from heptad.shared import InputError
from heptad.shared.files import PathLike
from heptad.shared.folders import ARRAYS, CONFIG, MOST_BYTES

from ..channels import channel_key
from ..locations import read_config
from .encoder import Encoder
from .slots import SLOTS

_TABLE = "channel_pos.embedding.weight"
# Heptad's name within a block: braindecode's
_BLOCK = {
    "norm1": "0.fn.0",
    "projection": "0.fn.1.projection",
    "norm2": "1.fn.0",
    "widen": "1.fn.1.0",
    "narrow": "1.fn.1.3",
}


def import_encoder(source: PathLike) -> Encoder:
    """Read braindecode's STEEGFormer from a folder, or download it by a name such as braindecode/STEEGFormer-small."""
    folder = Path(source).parent if Path(source).is_file() else Path(source)
    if not folder.exists():
        folder = _download(str(source))
    config, path = read_config(folder), folder / ARRAYS
    if not path.is_file():
        raise InputError(f"{folder}: has no {ARRAYS}; a pickled pytorch_model.bin or .pth is not read")
    if path.stat().st_size > MOST_BYTES:
        raise InputError(f"{path}: holds more than the limit of {MOST_BYTES:,} bytes")
    try:
        weights = load_file(path)
    except (SafetensorError, OSError) as error:
        raise InputError(f"{path}: is damaged ({error})") from None
    try:
        encoder = from_braindecode(weights, config)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    encoder.record = {"imported": Path(source).name}
    return encoder


def from_braindecode(weights: Mapping[str, Tensor], config: Mapping[str, Any]) -> Encoder:
    """Return the encoder in a state dict of braindecode's. `config` gives `num_heads`. The head is left out."""
    if _TABLE not in weights:
        raise InputError(f"is not braindecode's STEEGFormer, since it has no weight {_TABLE}")
    if not str(config.get("activation", "GELU")).rstrip("'>").endswith("GELU"):
        raise InputError(f"has the activation {config['activation']}, and ST-EEGFormer's is GELU")
    if not isinstance(heads := config.get("num_heads"), int):
        raise InputError(f"its {CONFIG} does not give num_heads, which the weights cannot tell")
    try:
        state = _renamed(weights)
        width, patch = state["embedding.weight"].shape
        depth, expansion = sum(name.endswith("qkv.bias") for name in state), len(state["layers.0.widen.bias"]) // width
        with torch.random.fork_rng([]):
            encoder = Encoder(width, depth, heads, patch=patch, expansion=expansion, channels=_rows(state, config))
        encoder.load_state_dict(state)
    except InputError:
        raise
    except (LookupError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"does not have the weights of a STEEGFormer ({' '.join(str(error).split())[:200]})") from None
    if not all(value.isfinite().all() for value in state.values()):
        raise InputError("has weights that are not finite")
    sizes = {"width": width, "depth": depth, "heads": heads}
    fitting = [name for name, preset in Encoder.presets.items() if sizes.items() <= preset.items()]
    encoder.preset = fitting[0] if fitting else "paper" if width >= 256 else "small"
    return encoder.eval()


def _renamed(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    state = {"table.weight": weights[_TABLE], "class_token": weights["cls_token"].flatten()}
    depth = len({name.split(".")[1] for name in weights if name.startswith("encoder.")})
    for kind in ("weight", "bias"):
        state[f"embedding.{kind}"], state[f"norm.{kind}"] = weights[f"patch_embed.proj.{kind}"], weights[f"norm.{kind}"]
        for n in range(depth):
            state |= {f"layers.{n}.{ours}.{kind}": weights[f"encoder.{n}.{its}.{kind}"] for ours, its in _BLOCK.items()}
            parts = [weights[f"encoder.{n}.0.fn.1.{part}.{kind}"] for part in ("queries", "keys", "values")]
            state[f"layers.{n}.qkv.{kind}"] = torch.cat(parts)
    return state


def _rows(state: Mapping[str, Tensor], config: Mapping[str, Any]) -> list[str]:
    """Name the table's rows. A model that was given its own rows for named channels keeps them."""
    count = len(state["table.weight"])
    names = list(SLOTS) if count == len(SLOTS) else [f"spare {row}" for row in range(count)]
    keys = [channel_key(channel["ch_name"]) for channel in config.get("chs_info") or ()]
    if keys and (rows := config.get("chan_pos_idx")):
        names = [f"former {name}" if name in keys else name for name in names]
        for key, row in zip(keys, rows, strict=True):
            names[row] = key
    return names


def _download(name: str) -> Path:
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) or Path(name).parent.is_dir():
        raise InputError(f"{name}: is no model folder, shipped model or hub name")
    from huggingface_hub import hf_hub_download

    try:
        hf_hub_download(name, CONFIG)
        return Path(hf_hub_download(name, ARRAYS)).parent
    except Exception as error:  # the hub's client passes on the errors of whichever HTTP library it uses
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise InputError(
            f"{name}: is no folder here, and could not be downloaded from the Hugging Face Hub ({cause}); "
            f"save its {CONFIG} and {ARRAYS} in a folder, and name that"
        ) from None
