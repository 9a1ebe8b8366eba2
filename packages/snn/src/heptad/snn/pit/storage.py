"""A folded network as an .npz file of plain arrays."""

import json
import operator
from pathlib import Path
from typing import Any

import numpy as np

from heptad.shared import InputError
from heptad.shared.files import PathLike, atomic_write

from ..data import Encoding, numpy_files
from ..data.tree import File
from .folded import DECAY_POINT, INPUT_POINT, POTENTIAL_POINT, READOUT_POINT, Array, Connection, Folded, FoldedLayer

KIND, FORMAT = "folded spiking network", 1
_POINTS = {"input": INPUT_POINT, "potential": POTENTIAL_POINT, "readout": READOUT_POINT, "decay": DECAY_POINT}


def save_folded(folded: Folded, path: PathLike) -> None:
    """Write `config`, which is JSON, and for layer i from 1 and its connection j from 0 the arrays `i.bias`, `i.unit`,
    `i.j.weight` and `i.j.gain`. `FoldedLayer` and `Connection` say what they mean.
    """
    arrays: dict[str, Any] = {}
    for i, layer in enumerate(folded.layers, 1):
        arrays |= {f"{i}.bias": layer.bias, f"{i}.unit": layer.unit}
        for j, c in enumerate(layer.connections):
            arrays |= {f"{i}.{j}.weight": c.weight, f"{i}.{j}.gain": c.gain}
    config = {
        "kind": KIND,
        "format": FORMAT,
        **{name: getattr(folded, name) for name in ("shape", "levels", "beta", "repeats", "bits", "classes")},
        "fraction_bits": None if folded.bits is None else _POINTS,
        "encoding": None if folded.encoding is None else folded.encoding.to_json(),
        "layers": [
            [{"source": c.source, "stride": c.stride, "pool": c.pool} for c in layer.connections]
            for layer in folded.layers
        ],
    }
    arrays = {name: array for name, array in arrays.items() if array is not None}
    with atomic_write(path) as stream:
        np.savez_compressed(stream, config=np.array(json.dumps(config)), **arrays)


def load_folded(path: PathLike) -> Folded:
    """Read what `save_folded` wrote."""
    arrays = numpy_files.load(File(Path(path).name, str(path)))
    try:
        config = json.loads(str(arrays["config"]))
        kind, version = config["kind"], config["format"]
    except (KeyError, TypeError, ValueError):
        kind = version = None
    if kind != KIND:
        raise InputError(f"{path}: is not a {KIND}; `heptad snn export MODEL --out model.npz` writes one")
    if version != FORMAT:
        raise InputError(f"{path}: has the format {version}, and this version reads {FORMAT}; update heptad-snn")
    try:
        return _assemble(config, arrays)
    except KeyError as error:
        raise InputError(f"{path}: is damaged: {error} is missing") from None
    except (InputError, TypeError, ValueError) as error:
        raise InputError(f"{path}: is damaged: {error}") from None


def _assemble(config: dict[str, Any], arrays: dict[str, Array]) -> Folded:
    whole = operator.index

    def connection(name: str, entry: dict[str, Any]) -> Connection:
        height, width = map(whole, entry["pool"])
        weight, gain = arrays[f"{name}.weight"], arrays.get(f"{name}.gain")
        return Connection(whole(entry["source"]), weight, whole(entry["stride"]), (height, width), gain)

    layers = [
        FoldedLayer(
            tuple(connection(f"{i}.{j}", entry) for j, entry in enumerate(entries)),
            arrays[f"{i}.bias"],
            arrays.get(f"{i}.unit"),
        )
        for i, entries in enumerate(config["layers"], 1)
    ]
    return Folded(
        layers=tuple(layers),
        shape=tuple(map(whole, config["shape"])),
        levels=whole(config["levels"]),
        beta=float(config["beta"]),
        repeats=None if config["repeats"] is None else whole(config["repeats"]),
        bits=None if config["bits"] is None else whole(config["bits"]),
        encoding=None if config["encoding"] is None else Encoding.from_json(config["encoding"]),
        classes=tuple(map(str, config["classes"])),
    )
