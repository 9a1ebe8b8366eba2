"""One update and one validation of a training run."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from ase import Atoms
from torch import Tensor, nn

from heptad.shared.errors import ComputationError
from heptad.shared.soap import Soap
from heptad.shared.training import Batch

from .graphs import Graph, join
from .learning.denoising import Denoiser, draw_noise
from .learning.objective import Loss, Weights, exact_gradient, nudged_gradient, terms_of
from .model import Model, graph_of, in_batches, within_gpu_memory
from .predicting import compare, results_of
from .recipes import Recipe


@dataclass
class Learner:
    """`labelled` are the training frames with one of the labels `learnt`, and `frames` are all of them."""

    model: Model
    loss: Loss
    denoiser: Denoiser
    recipe: Recipe
    frames: Sequence[Atoms]
    labelled: Sequence[Atoms]
    validation: Sequence[Atoms]
    learnt: Sequence[str]

    @property
    def weights(self) -> Weights:
        return Weights(*(getattr(self.recipe, f"{name}_weight") for name in Weights._fields))

    def optimizer(self) -> torch.optim.Optimizer:
        """Return an optimiser of the weights that the run can reach, so that no other decays."""
        network, recipe = self.model.network, self.recipe
        last = f"blocks.{network.design.blocks - 1}"
        idle = [f"{last}.line_refinement.edge_"] + ["moment_head"] * ("magmoms" not in self.learnt)
        idle += [] if recipe.denoise else [f"{last}.atom_refinement.edge_", "denoiser"]
        named: list[tuple[str, nn.Parameter]] = [
            *network.named_parameters(),
            *self.denoiser.named_parameters("denoiser"),
        ]
        matrices: list[Tensor] = []
        others: list[Tensor] = []
        for name, p in named:
            if not name.startswith(tuple(idle)):
                (matrices if p.ndim > 1 and not name.endswith(("elements", "affine")) else others).append(p)
        if recipe.optimizer == "soap":
            return Soap(matrices, others, recipe.learning_rate, recipe.weight_decay)
        groups: list[dict[str, Any]] = [{"params": matrices}, {"params": others, "weight_decay": 0.0}]
        return torch.optim.AdamW(groups, recipe.learning_rate, weight_decay=recipe.weight_decay, foreach=True)

    def warm_up(self) -> None:
        """Compile and import what an update needs, before the clock of the budget starts."""
        network, graph = self.model.network, graph_of(self.model, min(self.labelled, key=len))
        if network.fused:
            nudged_gradient(network, self.loss, self._joined([graph] * min(self.recipe.batch_size, 2)), {}, 1)
            network.zero_grad()

    @within_gpu_memory()
    def step(self, batch: Batch) -> float:
        """Leave the gradient of the batch's mean loss. A large batch goes through in parts."""
        generator, network = np.random.default_rng(batch.seed), self.model.network
        if batch.fraction < self.recipe.denoise:
            drawn = generator.integers(len(self.frames), size=len(batch.whole))[batch.share]
            return self._denoise([(self.frames[n], [batch.seed, n]) for n in drawn.tolist()], learn=True)
        frames, sign, loss = [self.labelled[n] for n in batch.indices], float(generator.choice([-1, 1])), 0.0
        labels = map(self._labels, frames)
        for part in in_batches((graph_of(self.model, atoms) for atoms in frames), network):
            weights = Weights(*(weight * len(part) / len(frames) for weight in self.weights))
            terms = terms_of([next(labels) for _ in part], [len(g.numbers) for g in part], weights, network.scale)
            inputs = network, self.loss, self._joined(part), terms
            loss += nudged_gradient(*inputs, sign) if network.fused else exact_gradient(*inputs)
        # The mean weighs each process by its frames, so this gives the tally of the global batch, up to a factor.
        batch.mean([self.loss.tally.div_(len(frames))])
        self.loss.adapt()
        return loss

    def validate(self) -> dict[str, float]:
        """Return the mean absolute errors, and as the score the negative of their weighted sum."""
        if self.recipe.denoise == 1:
            loss = self._denoise([(atoms, [n]) for n, atoms in enumerate(self.validation)], learn=False)
            return {"score": -loss, "denoising": loss}
        # Without this, the kernels would work out the weights' gradients along with the forces.
        self.model.network.requires_grad_(False)
        try:
            # The error of an energy that is not learnt is that of an arbitrary zero, and would choose the weights.
            truth = [{k: v for k, v in atoms.calc.results.items() if k in self.learnt} for atoms in self.validation]
            errors = compare(self.validation, truth, results_of(self.model, self.validation)).mae
        except ComputationError:
            return {"score": np.nan}
        finally:
            self.model.network.requires_grad_(True)
        # An error's length is about twice its mean component, so that this is close to the loss.
        weights = self.weights._replace(forces=2 * self.weights.forces)._asdict()
        return {"score": -sum(weights[name] * error for name, error in errors.items()), **errors}

    def _labels(self, atoms: Atoms) -> dict[str, Any]:
        labels = dict(atoms.calc.results)
        if "energy" in labels:
            labels["energy"] -= self.model.references[atoms.numbers - 1].sum()
        return labels

    def _joined(self, graphs: Sequence[Graph]) -> Graph:
        return join(graphs).to(self.model.network.scale.device, self.model.network.scale.dtype)

    def _denoise(self, seeded: Sequence[tuple[Atoms, list[int]]], *, learn: bool) -> float:
        network, total = self.model.network, 0.0
        noises = [draw_noise(len(atoms), seed) for atoms, seed in seeded]
        pairs = [(atoms, noise) for (atoms, _), noise in zip(seeded, noises, strict=True)]
        moved = (Atoms(a.numbers, a.positions + noise, cell=a.cell, pbc=a.pbc) for a, noise in pairs)
        columns = (np.hstack([a.calc.results.get("forces", 0 * noise), noise]) for a, noise in pairs)
        for part in in_batches((graph_of(self.model, atoms) for atoms in moved), network):
            forces, noise = (
                torch.from_numpy(np.concatenate([next(columns) for _ in part])).to(network.scale).chunk(2, 1)
            )
            loss = self.denoiser.loss(network, self._joined(part), forces, noise) * (len(part) / len(seeded))
            if learn:
                torch.autograd.backward(loss)
            total += loss.item()
        return total
