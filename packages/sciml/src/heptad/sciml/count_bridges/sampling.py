"""Drawing new cells."""

import numpy as np
import pandas as pd
import torch
from anndata import AnnData
from scipy import sparse

from heptad.shared import InputError
from heptad.shared.files import PathLike

from .model import Model, as_model
from .network import Side
from .profiles import labels_for
from .sampler import draw
from .units import Progress, check_sampling

AT_ONCE = 256


def sample(
    model: Model | PathLike,
    cells: int = 1000,
    *,
    cell_type: str | None = None,
    steps: int | None = None,
    seed: int = 0,
    device: str = "auto",
    on_progress: Progress | None = None,
) -> AnnData:
    """Return cells over the denoiser's genes, of one type or in the training data's proportions, with `cell_type`."""
    check_sampling(seed, cells=cells, steps=steps or 1)
    model, rng = as_model(model, device), np.random.default_rng(seed)
    types, denoiser, shares = model.cell_types, model._denoiser, np.array(model.training["type_shares"])
    if cell_type is not None and cell_type not in types:
        raise InputError(f"the model has no cell type {cell_type!r}; it has {', '.join(types) or 'no labels'}")
    shares = shares if cell_type is None else np.array(types) == cell_type
    labels = labels_for(shares / shares.sum(), cells, rng) if types else np.zeros(cells, np.int64)
    side = Side(torch.tensor(labels), torch.full([cells], torch.nan)).to(denoiser.means.device)
    generator, parts = torch.Generator().manual_seed(int(rng.integers(1 << 62))), []
    for first in range(0, cells, AT_ONCE):
        x = draw(denoiser, side[first : first + AT_ONCE], steps or denoiser.design.steps, generator)
        parts.append(sparse.csr_matrix(x.cpu().numpy(), dtype=np.int32))
        if on_progress:
            on_progress((first + len(x)) / cells, f"{first + len(x):,} of {cells:,} cells")
    obs = pd.DataFrame(index=[f"cell-{n + 1}" for n in range(cells)])
    if types:
        obs["cell_type"] = pd.Categorical.from_codes(labels - 1, list(types))
    var = pd.DataFrame({kind: np.array(names, object)[model._modelled] for kind, names in model._genes.items()})
    return AnnData(sparse.vstack(parts, "csr"), obs, var.set_index("name").rename_axis(None))
