"""Training on single cells, or on sums alone."""

import hashlib
import json
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from anndata import AnnData

from heptad.shared import InputError
from heptad.shared import training as loop
from heptad.shared.files import PathLike
from heptad.shared.folders import check_folder
from heptad.shared.locations import CHECKPOINT, check_resume
from heptad.shared.schedules import warm_cosine
from heptad.shared.settings import sort_settings

from ..matrices.genes import identities
from . import units as tables
from .design import Design, choose_design
from .model import KIND, Model
from .network import Denoiser, Side
from .profiles import Profiles, profiles_of
from .steps import CellLearner, Learner, Recipe, SumLearner
from .units import Progress

PASS, EXAMPLES = 250, 600  # updates between validations; cells
HELD_OUT, CELLS_IN_A_SPOT = 0.1, 8
BULK = 1_000_000  # reads
EM_EPOCHS, EM_UPDATES = 28, 500  # the default budget from sums, which a longer run overfits; at least


@torch.inference_mode(False)  # which also undoes a caller's `no_grad`
def train(
    data: AnnData | PathLike,
    *,
    label: str | None = None,
    size: str | None = None,
    from_sums: bool = False,
    cells: int | str | None = None,
    units: pd.DataFrame | None = None,
    along: str | None = None,
    layer: str | None = None,
    max_genes: int = 3000,
    out: PathLike | None = None,
    minutes: float | None = None,
    updates: int | None = None,
    preset: str = "small",
    resume: bool = False,
    device: str = "auto",
    on_progress: Progress | None = None,
    **settings: Any,
) -> Model:
    """Train on cells, with the `obs` columns `label` and `size` as side information.

    The default budget is 2 minutes, or 28 passes over sums.

    With `from_sums`, each row is a sum of `cells` cells (a number or a column), or of those that the table `units`
    lists; `label` and `size` are then that table's. With `along`, the columns are positions, and that column of `var`
    names each one's window. `settings` are the command's other options, such as `rate` and `seed`.
    """
    shape, way = sort_settings("train", settings, Design, Recipe)
    if from_sums and preset == "small":
        shape, way = {"likeness": 0.7, "width": 64, "steps": 1} | shape, {"learning_rate": 2e-3} | way
    design, recipe = choose_design(preset, bool(along), shape), Recipe(**way)
    folder = None if out is None else Path(out)
    if folder:
        check_folder(folder, KIND)
    check_resume(folder, resume)
    if max_genes < 1 or (along and from_sums) or (not from_sums and not (cells is None and units is None)):
        raise InputError("--max-genes must be positive; --cells and --units go with --from-sums, and --along does not")
    data = tables.counts_of(data, layer, fractional=from_sums)
    x, notes, table = data.X, list(data.uns.get("heptad_notes", ())), data.obs
    if from_sums:
        table, counts = tables.cells_of_sums(data, cells, units, partial(_estimated, x, notes), notes)
        x, counts = x[counts > 0], counts[counts > 0]
    if x.shape[0] < 4 or not x.nnz:
        raise InputError(f"training needs at least 4 rows with counts, and there are {int((x.getnnz(1) > 0).sum())}")
    types = tables.types_in(table, label)
    if size is not None and not np.nansum(sizes := tables.numbers(table, size, "--size")):
        raise InputError(f"--size {size}: holds no positive number")
    usual = None if size is None else (size, float(np.nanmean(sizes)))
    side, rng = tables.side_of(table, label, types, usual), np.random.default_rng(recipe.seed)
    held_out, fitted = np.split(rng.permutation(x.shape[0]), [min(2000, max(1, round(HELD_OUT * x.shape[0])))])
    if from_sums:
        profiles = _guessed(x, counts, side, fitted, len(types), design.likeness)
    else:
        profiles = profiles_of(x[fitted], side.labels.numpy()[fitted], len(types))
    modelled, windows = _windows(data.var, along) if along else (_informative(profiles, max_genes, notes), 0)
    x, own = x[:, modelled], profiles.columns(modelled)
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(recipe.seed % (1 << 64))
        spreads = torch.tensor(own.variances[0]).sqrt().clamp(min=0.1)
        denoiser = Denoiser(design, torch.tensor(own.means), spreads, windows)
    learner: Learner = (SumLearner if from_sums else CellLearner)(denoiser, recipe, x, side, fitted, held_out)
    batch_size, shown = recipe.batch_size, fitted[: 0 if from_sums or along else EXAMPLES]
    if isinstance(learner, SumLearner):
        learner.edges, batch_size = np.r_[0, counts.cumsum()], max(2, round(2 * batch_size / counts.mean()))
        if minutes is None and updates is None:
            updates = max(EM_UPDATES, EM_EPOCHS * len(fitted) // batch_size)
    examples = np.column_stack([side.labels.numpy()[shown], x[shown].toarray()]).astype(np.float32)
    record = {"recipe": asdict(recipe), "from_sums": from_sums, "label": label, "rows": len(fitted), "notes": notes}
    record["type_shares"] = (np.bincount(side.labels.numpy(), minlength=len(types) + 1)[1:] / len(table)).tolist()
    model = Model(learner.mean, identities(data.var), modelled, profiles, examples, usual, types, record)
    digest = hashlib.sha256(x.data.tobytes() + side.labels.numpy().tobytes() + side.sizes.numpy().tobytes()).hexdigest()
    outcome = loop.train(
        denoiser,
        learner.step,
        optimizer=torch.optim.Adam(denoiser.parameters(), recipe.learning_rate, fused=True),
        samples=len(fitted) * -(-PASS * batch_size // len(fitted)),
        batch_size=batch_size,
        validate=learner.validate,
        extra={"mean": learner.mean},
        minutes=2 if minutes is None and updates is None else minutes,
        updates=updates,
        schedule=partial(warm_cosine, warm_up=0.02),
        clip=1.0,
        seed=recipe.seed,
        device=device,
        checkpoint=folder and folder / CHECKPOINT,
        resume=resume,
        identity=json.loads(json.dumps({**asdict(design), **asdict(recipe), "data": digest[:16]})),
        keep=(lambda: model.save(folder)) if folder else None,
        on_progress=on_progress,
    )
    record |= outcome.summary() | {"validation_loss": outcome.best["loss"]}
    if folder and outcome.main:
        model.save(folder)
    return model


def _estimated(x: Any, notes: list[str]) -> Any:
    """Return the number of cells in each sum, from its depth."""
    depths = np.asarray(x.sum(1)).ravel()
    typical = np.median(depths[depths > 0]) if depths.any() else 1
    if typical > BULK:
        raise InputError(f"sums of {typical:,.0f} reads are bulks, too large to learn cells from; train on a reference")
    notes.append(f"Cell numbers are estimated from depth, with {CELLS_IN_A_SPOT} in the median sum; see --cells.")
    return np.where(depths > 0, (CELLS_IN_A_SPOT * depths / typical).round().clip(1, 100), 0).astype(np.int64)


def _guessed(x: Any, counts: Any, side: Side, fitted: Any, types: int, likeness: float) -> Profiles:
    """Return the moments of a cell that the sums imply, alike for all types."""
    exposures = np.add.reduceat(side.exposure[:, 0].double().numpy(), np.r_[0, counts.cumsum()[:-1]])[fitted]
    x = x[fitted].astype(float)
    means = np.asarray(x.sum(0)).ravel() / exposures.sum()
    variances = ((x.multiply(x).T @ (1 / exposures) - means**2 * exposures.sum()) / len(fitted)).clip(means)
    variances = means + (variances - means) / (1 + likeness * (counts.mean() - 1))
    rows = (np.tile(part, (types + 1, 1)).astype(np.float32) for part in (means, variances))
    return Profiles(next(rows), next(rows), np.zeros(types + 1, np.float32))


def _informative(profiles: Profiles, most: int, notes: list[str]) -> Any:
    """Return the genes with counts, or if those are too many, those whose variance is furthest above their mean."""
    means, variances = profiles.means[0], profiles.variances[0]
    if len(counted := np.flatnonzero(means > 0)) > most:
        notes.append(f"The denoiser has the {most:,} most variable of {len(counted):,} genes; see --max-genes.")
    return np.sort(counted[np.argsort((means - variances)[counted], kind="stable")[:most]])


def _windows(var: pd.DataFrame, along: str) -> tuple[Any, int]:
    codes, names = pd.factorize(tables.column(var, along, "--along"), use_na_sentinel=False)
    if len(set(lengths := np.bincount(codes).tolist())) > 1 or not 2 <= lengths[0] <= 8192:
        raise InputError(
            f"--along {along}: windows need one length, of 2 to 8,192, not {min(lengths)} to {max(lengths)}"
        )
    return np.argsort(codes, kind="stable"), len(names)
