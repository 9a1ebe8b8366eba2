"""Writing a model for other tools, and checking the file against the model."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from heptad.shared import InputError
from heptad.shared.files import PathLike

from .imported import FoldedModule
from .model import Model
from .pit.folding import fold
from .pit.storage import load_folded, save_folded
from .scoring import batches, device_of


@dataclass(frozen=True)
class Exported:
    """`agreement` is the share of `samples` that the written file, read back, gives the model's class.

    They are `synthetic` if no data was given. `details` has what belongs to the `format`, "nir" or "folded".
    """

    format: str
    samples: int
    synthetic: bool
    agreement: float
    largest_difference: float
    details: dict[str, Any]


def export(
    model: Model, path: PathLike, data: Any = None, *, graph_dt: float | None = None, bits: int | None = None
) -> Exported:
    """Write a NIR graph (.nir), or an integer-only network (.npz) with weights of `bits` bits, by default 24."""
    suffix = Path(path).suffix.lower()
    if suffix not in (".nir", ".npz"):
        raise InputError(f"{path}: the name must end in .nir, or in .npz for an integer-only network")
    if (bits if suffix == ".nir" else graph_dt) is not None:
        raise InputError(f"{path}: bits belong to an .npz, and a graph's step to a .nir")
    check = _synthetic(model) if data is None else batches(model.read(data, labelled=False))
    if suffix == ".npz":
        return _export_folded(model, path, check, 24 if bits is None else bits, synthetic=data is None)
    from .exchange import export_nir

    about = {"classes": list(model.classes), "encoding": model.encoding.to_json()}
    step = {} if graph_dt is None else {"graph_dt": graph_dt}
    result = export_nir(model.network, path, dt=model.encoding.dt, metadata=about, check=check, **step)
    assert result.agreement is not None and result.largest_difference is not None
    details = {
        name: getattr(result, name) for name in ("dt", "graph_dt", "model_reset", "graph_reset", "spike_agreement")
    }
    return Exported("nir", result.samples, data is None, result.agreement, result.largest_difference, details)


@torch.no_grad()
def _export_folded(
    model: Model, path: PathLike, check: Iterator[tuple[Tensor, Tensor]], bits: int, *, synthetic: bool
) -> Exported:
    save_folded(fold(model, bits=bits), path)
    folded, device = FoldedModule(load_folded(path)), device_of(model.network.eval())
    pairs = [(model.network(x.to(device), lengths.to(device)).cpu(), folded(x, lengths)) for x, lengths in check]
    ours, theirs = map(torch.cat, zip(*pairs, strict=True))
    agreement = float((ours.argmax(1) == theirs.argmax(1)).double().mean())
    return Exported("folded", len(ours), synthetic, agreement, float((ours - theirs).abs().max()), {"bits": bits})


def _synthetic(model: Model) -> Iterator[tuple[Tensor, Tensor]]:
    """Give 128 inputs of noise: Gaussian images, or spikes whose rate differs by sample and channel."""
    encoding, generator = model.encoding, torch.Generator().manual_seed(0)
    steps = 1 if encoding.still else min(encoding.steps or 50, 100)
    for _ in range(16):
        if encoding.still:
            x = torch.randn(1, 8, *encoding.shape, generator=generator)
        else:
            rates = 0.4 * torch.rand(8, *encoding.shape, generator=generator) ** 3
            x = (torch.rand(steps, *rates.shape, generator=generator) < rates).float()
        yield x, torch.full((8,), steps)
