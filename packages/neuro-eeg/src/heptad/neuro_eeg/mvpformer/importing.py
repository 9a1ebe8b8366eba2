"""Weights in the layout of braindecode's MVPFormer."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pywt
import torch
from safetensors.torch import load_file
from torch import Tensor

from heptad.shared import InputError
from heptad.shared.files import PathLike, read_text
from heptad.shared.folders import ARRAYS, CONFIG, MOST_BYTES

from .design import MOST, Design
from .model import Model
from .network.decoder import Network

# Heptad's names: braindecode's
_OUTER = {
    "tokens.norm.weight": "patch_embed.ln.weight",
    "tokens.shape.weight": "patch_embed.proj.weight",
    "decoder.tables.time": "positional_embedding.weight",
    "decoder.tables.channel": "channel_embedding.weight",
    "decoder.norm.weight": "ln_f.weight",
    "head.weight": "final_layer.weight",
}
_BLOCK = {
    "norm": "ln_1",
    "attention.query": "attn.q_attn",
    "attention.time": "attn.position_net",
    "attention.channel": "attn.channel_net",
    "attention.out": "attn.c_proj",
    **{name: f"mlp.{name}_proj" for name in ("gate", "up", "down")},
}
# The published sizes and braindecode's default. Shapes alone do not tell the number of heads.
_HEADS = {768: 12, 2048: 16, 256: 8}


def import_model(
    source: PathLike | torch.nn.Module,
    *,
    rate: float | None = None,
    heads: int | None = None,
    segment: int | None = None,
) -> Model:
    """Return a model from braindecode's MVPFormer: the module, its `save_pretrained` folder, or a file of weights.

    `rate` in Hz, the number of `heads` and the samples in a `segment` are needed where the source does not state them.
    """
    weights: Mapping[str, Tensor]
    config: dict[str, Any]
    if isinstance(source, torch.nn.Module):
        weights, config, where = source.state_dict(), getattr(source, "get_config", dict)(), "the module"
    else:
        (weights, config), where = _read(Path(source)), str(source)
    given = {"sfreq": rate, "n_heads": heads, "segment_len": segment}
    try:
        return _convert(weights, config | {name: value for name, value in given.items() if value is not None})
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
    except KeyError as error:
        raise InputError(f"{where}: is not braindecode's MVPFormer, since it has no weight {error.args[0]}") from None
    except (RuntimeError, TypeError, ValueError, ZeroDivisionError, IndexError) as error:
        raise InputError(f"{where}: its weights and sizes do not fit each other ({str(error)[:200]})") from None


def _read(path: Path) -> tuple[Mapping[str, Tensor], dict[str, Any]]:
    file = path / ARRAYS if path.is_dir() else path
    wanted = "give a folder from save_pretrained, or a state dict as .safetensors or .pt"
    if not file.is_file():
        raise InputError(f"{file}: there is no such file; {wanted}")
    if file.stat().st_size > MOST_BYTES:
        raise InputError(f"{file}: holds more than the limit of {MOST_BYTES:,} bytes")
    try:
        weights = load_file(file) if file.suffix == ".safetensors" else torch.load(file, "cpu", weights_only=True)
        beside = file.with_name(CONFIG)
        config = json.loads(read_text(beside, limit=1 << 24)) if file.name == ARRAYS and beside.is_file() else {}
    except Exception as error:  # torch.load raises any kind on a damaged file.
        raise InputError(f"{path}: cannot be read as plain weights ({type(error).__name__}); {wanted}") from None
    weights = weights.get("state_dict", weights) if isinstance(weights, dict) else None
    if not (
        weights
        and isinstance(weights, dict)
        and isinstance(config, dict)
        and all(map(torch.is_tensor, weights.values()))
    ):
        raise InputError(f"{path}: holds no dictionary of weights")
    return weights, config


def _convert(theirs: Mapping[str, Tensor], config: dict[str, Any]) -> Model:
    weights = {ours: theirs[name] for ours, name in _OUTER.items()}
    width, coefficients = weights["tokens.shape.weight"].shape
    if not (heads := config.get("n_heads") or _HEADS.get(width)):
        raise InputError("does not state its number of heads; pass --heads")
    if not str(config.get("activation", "SiLU")).rstrip("'>").endswith("SiLU"):
        raise InputError(f"has the activation {config['activation']}, and MVPFormer's is SiLU")
    layers = len({found[1] for name in theirs if (found := re.match(r"blocks\.(\d+)\.", name))})
    for layer in range(layers):
        ours, block = f"decoder.blocks.{layer}.", f"blocks.{layer}."
        weights |= {f"{ours}{own}.weight": theirs[f"{block}{name}.weight"] for own, name in _BLOCK.items()}
        key, value = theirs[f"{block}attn.c_attn.weight"].chunk(2)
        biases = theirs[f"{block}attn.attn_bias"].view(3, -1, width // heads)
        weights |= {
            f"{ours}attention.{n}": w for n, w in (("key.weight", key), ("value.weight", value), ("biases", biases))
        }
    segment, lags = config.get("segment_len") or _segment(coefficients), len(weights["decoder.tables.time"])
    if not (rate := config.get("sfreq") or (512 if segment == 2560 else None)):
        raise InputError("does not state its sampling rate; pass --rate")
    outputs, pooled = weights["head.weight"].shape
    design = Design(
        rate=float(rate),
        segment=segment,
        context=-(-config["n_times"] // segment) if config.get("n_times") else min(25, lags),
        width=width,
        layers=layers,
        heads=heads,
        kv_heads=len(theirs["blocks.0.attn.position_net.weight"]) * heads // width,
        inner=len(theirs["blocks.0.mlp.up_proj.weight"]),
        window=config.get("local_window", 10),
        lags=lags,
        channels=len(weights["decoder.tables.channel"]),
        dropout=config.get("drop_prob", 0.1),
        indexing="published",
        amplitude="none",
        centre=False,
        pooling="mean" if pooled == width else "concat",
        terms=("content", "time", "channel")[not config.get("global_att", True) :],
    )
    if outputs == 1:  # One logit is the log odds of the second class.
        weights["head.weight"], outputs = torch.cat([0 * weights["head.weight"], weights["head.weight"]]), 2
    channels = tuple(str(number + 1) for number in range(pooled // width)) if pooled > width else ()
    with torch.random.fork_rng([]):
        network = Network(design, outputs, len(channels))
    network.load_state_dict(weights)
    if not all(parameter.isfinite().all() for parameter in network.parameters()):
        raise InputError("has weights that are not finite")
    return Model(network.eval(), design, tuple(map(str, range(outputs))), "1" if outputs == 2 else None, channels)


def _segment(coefficients: int) -> int:
    """Return the length whose transform has this many coefficients. Of two neighbours, the even one is meant."""

    def size(samples: int) -> int:
        details = []
        for _ in range(pywt.dwt_max_level(samples, "db4")):
            details.append(samples := pywt.dwt_coeff_len(samples, 8, "periodic"))
        return sum(details) + samples

    lengths = range(max(1, coefficients - 100), min(coefficients, MOST["segment"]) + 1)
    if len(fitting := [n for n in lengths if size(n) == coefficients and n % 2 == 0]) != 1:
        raise InputError("does not state the length of its segments; pass --segment")
    return fitting[0]
