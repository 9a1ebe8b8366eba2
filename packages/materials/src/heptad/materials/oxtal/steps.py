"""One update, the running mean of the weights, and validation."""

import math
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from heptad.shared import ComputationError, InputError
from heptad.shared.schedules import follow
from heptad.shared.soap import Soap
from heptad.shared.training import Batch

from ..crystals.crystal import Crystal
from .cropping import CROPS, Cropper
from .network.denoiser import Network
from .network.inputs import inputs_for
from .network.losses import losses

AVERAGING, WARM_UP, DECAY_FROM = 0.999, 0.01, 0.5
CONFORMERS = 3  # of each species, that training draws its reference from
VALIDATED, VALIDATION_DRAWS = 32, 6


@dataclass(frozen=True)
class Recipe:
    atoms: int = 144  # in a crop, at most
    crop: str = "s4"
    batch_size: int = 2  # crops
    draws: int = 4  # of noise, for each
    turn: bool = True  # centre, turn and shift each draw at random
    optimizer: str = "soap"
    learning_rate: float = 3e-3
    weight_decay: float = 0.01
    seed: int = 0

    def __post_init__(self) -> None:
        if self.crop not in CROPS or self.optimizer not in ("soap", "adamw"):
            raise InputError(f"the crop is one of {', '.join(CROPS)}, and the optimizer soap or adamw")
        for name, least in (("atoms", 4), ("batch_size", 1), ("draws", 1), ("seed", 0)):
            if not (isinstance(value := getattr(self, name), int) and value >= least):
                raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")
        if not (0 < self.learning_rate < math.inf and 0 <= self.weight_decay < math.inf):
            raise InputError("learning_rate must be positive, and weight_decay at least 0")


PUBLISHED = {"atoms": 640, "batch_size": 1, "draws": 32, "optimizer": "adamw", "learning_rate": 1e-3}


def schedule(fraction: float) -> float:
    """Rise briefly, hold, and fall in a line over the second half."""
    return min(1.0, 0.05 + fraction / WARM_UP, 0.02 + (1 - fraction) / (1 - DECAY_FROM))


class Learner:
    """`mean` holds the running mean of the weights, which is what is validated and saved."""

    def __init__(
        self, network: Network, recipe: Recipe, fitted: Sequence[Crystal], held_out: Sequence[Crystal]
    ) -> None:
        self.network, self.recipe, self.mean = network, recipe, deepcopy(network).requires_grad_(False).eval()
        self.fitted, self.held_out = ([Cropper(one, recipe.atoms) for one in part] for part in (fitted, held_out))

    def optimizer(self) -> torch.optim.Optimizer:
        tables = {p for m in self.network.modules() if isinstance(m, nn.EmbeddingBag) for p in m.parameters()}
        every, recipe = list(self.network.parameters()), self.recipe
        matrices, others = ([p for p in every if (p.ndim > 1 and p not in tables) == flag] for flag in (True, False))
        if recipe.optimizer == "soap":
            return Soap(matrices, others, recipe.learning_rate, recipe.weight_decay)
        groups = [{"params": matrices, "weight_decay": recipe.weight_decay}, {"params": others, "weight_decay": 0.0}]
        return torch.optim.AdamW(groups, recipe.learning_rate, betas=(0.9, 0.95), fused=True)

    def step(self, batch: Batch) -> float:
        total = 0.0
        for place in range(len(batch.whole))[batch.share]:
            cropper = self.fitted[batch.whole[place] % len(self.fitted)]
            rng = np.random.default_rng([batch.seed, place])
            terms = self._losses(self.network, cropper, self.recipe.crop, self.recipe.draws, rng, self.recipe.turn)
            torch.autograd.backward(terms["loss"] / len(batch.indices))
            total += terms["loss"].item() / len(batch.indices)
        batch.apply()
        follow(self.mean, self.network, batch.update, AVERAGING)
        return total

    def validate(self) -> dict[str, float]:
        """Score the same S⁴ crops, turns and noise every time, whatever is trained on."""
        croppers = [self.held_out[n * len(self.held_out) // VALIDATED] for n in range(VALIDATED)]
        found = [
            self._losses(self.mean, one, "s4", VALIDATION_DRAWS, np.random.default_rng(n), True)
            for n, one in enumerate(croppers)
        ]
        means = {key: float(np.mean([terms[key].item() for terms in found])) for key in found[0]}
        return {"score": -means["loss"], **means}

    @staticmethod
    def _losses(
        network: Network, cropper: Cropper, crop: str, draws: int, rng: np.random.Generator, turn: bool
    ) -> dict[str, Tensor]:
        molecules, where = cropper.crop(crop, rng), network.distogram.weight
        smiles, first = [molecule.smiles for molecule in molecules], int(rng.integers(CONFORMERS))
        try:
            inputs = inputs_for(smiles, network.design, first, rng)
        except ComputationError:
            # Training has checked that the first conformer exists.
            inputs = inputs_for(smiles, network.design, 0, rng)
        truth = torch.from_numpy(np.concatenate([molecule.positions for molecule in molecules])).to(where)
        generator = torch.Generator().manual_seed(int(rng.integers(1 << 62)))
        return losses(network, network.context(inputs.to(where.device)), truth, draws, generator, turn=turn)
