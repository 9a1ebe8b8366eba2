"""Modes: groups of channels that contribute together, and the classes that they fire for."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from heptad.shared.errors import ComputationError, InputError
from heptad.shared.schedules import cosine
from heptad.shared.settings import choose_preset
from heptad.shared.training import Batch, train

from .autoencoder import Autoencoder
from .measuring import Array, Progress

LEAST_INPUTS = 20
HELD_OUT = 0.15
# A mode whose loading correlates with a class by more than this is a mode of that class.
CLASS_MODE = 0.2
FLAT_EPOCHS = 10
WARM_UP = 0.3


@dataclass(frozen=True)
class Recipe:
    """How modes are fitted. With `epochs` the rate is halved on plateaus; with `updates` it falls along a cosine.

    `penalty` is on the dictionary. The last four are not the paper's, and make a short fit to few inputs work: the
    least number of modes; a higher rate for the dictionary, which then starts at zero; the price of one mode's firing,
    as a share of the variance; and noise on the encoder's input, as a share of the deviation.
    """

    per_channel: int
    threshold: float
    rate: float
    penalty: float
    batch_size: int
    updates: int | None = None
    epochs: int | None = None
    least: int = 1
    dictionary_rate: float | None = None
    price: float = 0.0
    noise: float = 0.0


PRESETS = {
    "small": Recipe(
        per_channel=1,
        threshold=0.8,
        rate=1e-3,
        penalty=5e-5,
        batch_size=64,
        updates=600,
        least=128,
        dictionary_rate=1e-2,
        price=0.01,
        noise=1.0,
    ),
    "paper": Recipe(per_channel=3, threshold=0.8, rate=5e-5, penalty=5e-5, batch_size=128, epochs=300),
    "paper-retina": Recipe(per_channel=10, threshold=0.9, rate=1e-5, penalty=1e-4, batch_size=128, epochs=800),
}


@dataclass(frozen=True)
class Modes:
    """The modes that fire for some input, out of `fitted`.

    `r2` is the share of the variance about the channels' means that they explain in the held-out inputs. Those never
    give a gradient, but choose the epoch that is kept.
    """

    _network: Autoencoder
    fitted: int
    r2: float

    @property
    def living(self) -> int:
        """The number of modes."""
        return len(self._network.atoms)

    @property
    def dictionary(self) -> Array:
        """The modes (living, channels), in the units of the values."""
        return (self._network.dictionary * self._network.scale).detach().numpy()

    def loadings(self, values: ArrayLike) -> Array:
        """Return each input's codes (inputs, living): zero, or between the threshold and one."""
        with torch.no_grad():
            rows = _matrix(values, len(self._network.offset))
            return torch.cat([self._network(part) for part in torch.split(rows, 4096)]).numpy()

    def score(self, values: ArrayLike) -> float:
        """Return R² of the reconstruction of these inputs, against their channels' means."""
        rows = _matrix(values, len(self._network.offset)).numpy()
        if not (total := rows.var(0, dtype=np.float64).mean()):
            raise InputError("R² needs inputs that differ from each other")
        residual = rows - self.loadings(rows) @ self.dictionary - self._network.offset.numpy()
        return float(1 - np.square(residual, dtype=np.float64).mean() / total)

    def correlations(self, values: ArrayLike, labels: Sequence[Hashable]) -> dict[Any, Array]:
        """Return, for each class, the correlation of every mode's loading with that class's 0/1 indicator."""
        codes = self.loadings(values).astype(np.float64)
        if len(labels) != len(codes):
            raise InputError(f"there are {len(labels)} labels for {len(codes)} inputs")
        codes -= codes.mean(0)
        norms = np.linalg.norm(codes, axis=0)
        found = {}
        for label, rows in rows_by_class(labels).items():
            spread = norms * math.sqrt(len(rows) * (1 - len(rows) / len(codes)))
            found[label] = np.divide(codes[rows].sum(0), spread, out=np.zeros(self.living), where=spread > 0)
        return found


def rows_by_class(labels: Any) -> dict[Any, list[int]]:
    """Return the rows of each label, in the order in which the labels first appear."""
    rows: dict[Any, list[int]] = {}
    for row, label in enumerate(labels.tolist() if hasattr(labels, "tolist") else labels):
        rows.setdefault(label, []).append(row)
    return rows


def _matrix(values: ArrayLike, width: int | None = None) -> Tensor:
    rows = torch.tensor(np.ascontiguousarray(values, np.float32))
    if rows.ndim != 2 or not rows.numel() or rows.shape[1] != (width or rows.shape[1]):
        raise InputError(f"the values must have the shape (inputs, {width or 'channels'}), not {tuple(rows.shape)}")
    if not rows.isfinite().all():
        raise InputError("the values hold NaN or infinity")
    return rows


def recipe_for(preset: str, count: int | None, threshold: float | None, updates: int | None) -> Recipe:
    """Return a preset with the user's changes, having checked them."""
    recipe = choose_preset(preset, PRESETS)
    if count is not None and not 1 <= count <= 100_000:
        raise InputError(f"the number of modes must be from 1 to 100,000, not {count}")
    if threshold is not None and not 0 <= threshold < 1:
        raise InputError(f"the threshold must be at least 0 and below 1, not {threshold}")
    if updates is not None and updates < 1:
        raise InputError(f"updates must be at least 1, not {updates}")
    recipe = recipe if threshold is None else replace(recipe, threshold=threshold)
    return recipe if updates is None else replace(recipe, updates=updates, epochs=None)


@dataclass
class _Plateau:
    """A factor on the rate, halved whenever the loss has not fallen for FLAT_EPOCHS validations."""

    factor: float = 1.0
    best: float = math.inf
    flat: int = 0

    def see(self, loss: float) -> None:
        self.flat = 0 if loss < self.best * (1 - 1e-4) else self.flat + 1
        self.best = min(self.best, loss)
        if self.flat >= FLAT_EPOCHS:
            self.factor, self.flat = self.factor / 2, 0


def fit_modes(
    values: ArrayLike,
    *,
    preset: str = "small",
    count: int | None = None,
    threshold: float | None = None,
    nonnegative: bool = False,
    centre: bool = False,
    updates: int | None = None,
    seed: int = 0,
    device: str = "auto",
    on_progress: Progress | None = None,
) -> Modes:
    """Fit `count` modes to `values` (inputs, channels), such as `contributions(...).net[layer]`. 15% are held out.

    Codes below `threshold` are zero. `nonnegative` holds for the dictionary. `centre` first takes off each channel's
    mean, which the paper does not. `updates` replaces the preset's length of training.
    """
    recipe = recipe_for(preset, count, threshold, updates)
    rows = _matrix(values)
    if len(rows) < LEAST_INPUTS:
        raise InputError(f"modes need at least {LEAST_INPUTS} inputs, and there are {len(rows)}")
    order = np.random.default_rng(seed).permutation(len(rows))
    held, fit = (rows[part] for part in np.split(order, [round(HELD_OUT * len(rows))]))
    if not ((held != held[0]).any() and (fit != fit[0]).any()):
        raise ComputationError("the values hardly differ between inputs, so there are no modes to find")
    fitted = count or max(recipe.least, recipe.per_channel * rows.shape[1])
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        network = Autoencoder(rows.shape[1], fitted, recipe.threshold, nonnegative)
    network.offset += fit.mean(0) * centre
    network.scale *= (fit - network.offset).double().std()
    if recipe.dictionary_rate:
        nn.init.zeros_(network.atoms)
    deviation = float(fit.double().var(0).mean().sqrt())
    price, plateau = recipe.price * (deviation / float(network.scale)) ** 2, _Plateau()
    groups: list[dict[str, Any]] = [
        {"params": [*network.encoder.parameters(), network.gates.weight], "lr": recipe.rate},
        {"params": [network.atoms], "lr": recipe.dictionary_rate or recipe.rate},
    ]

    def step(batch: Batch) -> Tensor:
        if nonnegative:
            # A weight left below zero would get no gradient, and never return.
            network.atoms.data.clamp_(min=0)
        clean = fit[batch.indices].to(batch.device)
        codes = network(clean + recipe.noise * deviation * torch.randn_like(clean))
        loss: Tensor = network.error(clean, codes) + recipe.penalty * network.dictionary.abs().mean()
        # The price comes in slowly, since a mode that is silenced before it has learned anything is lost.
        loss += price * min(1, batch.fraction / WARM_UP) * codes.sum(1).mean()
        torch.autograd.backward(loss)
        return loss

    def validate() -> dict[str, float]:
        codes = network(clean := held.to(network.scale.device))
        plateau.see(loss := float(network.error(clean, codes) + price * codes.sum(1).mean()))
        return {"score": -loss}

    with torch.enable_grad():
        outcome = train(
            network,
            step,
            optimizer=torch.optim.Adam(groups, fused=True),
            samples=len(fit),
            batch_size=recipe.batch_size,
            validate=validate,
            updates=recipe.updates,
            epochs=recipe.epochs,
            schedule=(lambda _: plateau.factor) if recipe.epochs else cosine,
            seed=seed,
            device=device,
            on_progress=on_progress,
        )
    if outcome.stopped == "interrupt":
        raise KeyboardInterrupt
    modes = Modes(network.cpu(), fitted, 0.0)
    network.keep(torch.as_tensor(modes.loadings(fit).any(0)))
    if not modes.living:
        raise ComputationError("no mode fires for any input; try a lower threshold or more modes")
    return replace(modes, r2=modes.score(held))
