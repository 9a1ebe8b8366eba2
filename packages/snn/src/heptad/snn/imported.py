"""Classifiers that come from a file: a NIR graph, or a folded network."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from heptad.shared import InputError
from heptad.shared.files import PathLike
from heptad.shared.locations import locate

from .classifier import Classifier
from .data import Encoding, Samples, read_samples
from .model import load_model
from .pit.folded import Folded
from .pit.storage import load_folded


class FoldedModule(nn.Module):
    """A folded network behind the calling convention of the others."""

    def __init__(self, folded: Folded) -> None:
        super().__init__()
        self.folded = folded

    def forward(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        return torch.from_numpy(self.folded.run(x.numpy(), None if lengths is None else lengths.numpy())[0])


@dataclass
class Imported(Classifier):
    """A file from another tool states no `encoding`, and its classes are the numbers of its outputs."""

    network: nn.Module
    classes: tuple[str, ...]
    encoding: Encoding | None
    shape: tuple[int, ...]
    dt: float | None = None

    def read(self, source: Any, *, labelled: bool = True, **options: Any) -> Samples:
        if isinstance(source, Samples):
            return source
        if self.encoding is not None:
            return self._read_as(self.encoding, source, labelled, options)
        options["dt"] = options.get("dt") or self.dt
        samples = read_samples(source, labelled=labelled, **options)
        if samples.encoding.still:
            shape = self.shape if len(self.shape) == 3 and self.shape[0] in (1, 3) else samples.encoding.shape
            plain = Encoding("images", shape, mean=(0.0,) * shape[0], std=(1.0,) * shape[0])
            samples = read_samples(source, encoding=plain, labelled=labelled, **options)
            self.network.steps = options.get("steps") or 1  # type: ignore[assignment]
            samples.notes.append(
                f"The graph states no scaling, so it is shown pixels from 0 to 1 for {self.network.steps} steps."
            )
        return samples if samples.labels is None else self._numbered(samples)

    def _numbered(self, samples: Samples) -> Samples:
        """Match classes to outputs: by number if they are named so, and otherwise in their sorted order."""
        if all(name.isdecimal() and int(name) < len(self.classes) for name in samples.classes):
            numbers = np.array([int(name) for name in samples.classes])
            return replace(samples, labels=numbers[samples.labels], classes=self.classes)
        if len(samples.classes) != len(self.classes):
            raise InputError(
                f"the graph has {len(self.classes)} outputs and the data {len(samples.classes)} classes; "
                "name each class by the number of its output, from 0"
            )
        samples.notes.append(f"The graph's outputs are taken to be, in order: {', '.join(samples.classes)}.")
        return samples


def open_classifier(
    path: PathLike, *, dt: float | None = None, reset: str | None = None, graph_dt: float | None = None
) -> Classifier:
    """Open a model folder, a shipped model's name, a NIR file or a folded .npz. The options are `read_nir`'s."""
    file = Path(path)
    if file.suffix.lower() in (".nir", ".npz") and not file.exists():
        raise InputError(f"{path}: there is no such file")
    saved = not file.is_file() or locate(file) != file
    if (saved or file.suffix.lower() == ".npz") and (reset is not None or graph_dt is not None):
        raise InputError(f"{path}: is not a NIR file, and only those take a reset or a graph's step")
    if saved:
        return load_model(path)
    if file.suffix.lower() == ".npz":
        folded = load_folded(path)
        classes = folded.classes or tuple(map(str, range(len(folded.layers[-1].bias))))
        return Imported(FoldedModule(folded), classes, folded.encoding, folded.shape)
    from .exchange import read_nir

    graph = read_nir(path, dt=dt, reset=reset, graph_dt=graph_dt)
    about, outputs = graph.metadata, graph.classes
    names = about.get("classes", list(range(outputs)))
    if not isinstance(names, list) or len(names) != outputs:
        raise InputError(f"{path}: its list of classes does not fit its {outputs} outputs")
    encoding = Encoding.from_json(about["encoding"]) if "encoding" in about else None
    return Imported(graph, tuple(map(str, names)), encoding, graph.shape, graph.dt)
