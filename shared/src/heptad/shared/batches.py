"""One update of a training run: its samples, its seeds, and the step of the optimiser over all processes."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from heptad.shared.devices import Processes
from heptad.shared.norms import pooled_mean, pooled_norms

# An odd stride visits every seed once before any repeats.
_STRIDE, _SEEDS = 0x9E3779B1, 1 << 31


class Order:
    """Samples and seeds as functions of the run's seed and the update, so that a checkpoint needs no random state."""

    def __init__(self, samples: int, batch_size: int, seed: int, processes: Processes) -> None:
        self.per_epoch = -(-samples // batch_size)
        self._samples, self._seed, self._device = samples, seed % (1 << 64), processes.device
        bases = np.random.SeedSequence(self._seed).generate_state(2 + processes.count).tolist()
        self._common, self._validation, self._own = bases[0], bases[1], bases[2 + processes.rank]
        self._epoch = -1
        self._permutation = np.empty(0, np.int64)

    def samples(self, update: int) -> NDArray[np.int64]:
        """Return the global batch. An epoch's batches differ in size by one at most, so none is a noisy remnant."""
        epoch, position = divmod(update, self.per_epoch)
        if epoch != self._epoch:
            self._epoch = epoch
            self._permutation = np.random.default_rng([self._seed, epoch + 1]).permutation(self._samples)
        start, stop = position * self._samples // self.per_epoch, (position + 1) * self._samples // self.per_epoch
        return self._permutation[start:stop]

    def seed(self, update: int) -> int:
        """Return the seed that all processes share in this update."""
        return int(self._common + update * _STRIDE) % _SEEDS

    def seed_torch(self, update: int | None) -> None:
        """Seed torch for this process's part of an update, or, given None, alike for every validation."""
        seed = (self._validation if update is None else self._own + update * _STRIDE) % _SEEDS
        # torch.manual_seed visits every backend, which takes longer than the rest of the loop.
        torch.default_generator.manual_seed(seed)
        if self._device.type == "cuda":
            torch.cuda.default_generators[self._device.index].manual_seed(seed)
        elif self._device.type == "mps":
            torch.mps.manual_seed(seed)


class Stepper:
    """Steps an optimiser so that every process ends with the same weights."""

    def __init__(self, optimizer: torch.optim.Optimizer, clip: float | None, processes: Processes) -> None:
        self.optimizer, self.clip, self.processes = optimizer, clip, processes
        self.parameters: list[Tensor] = [p for group in optimizer.param_groups for p in group["params"]]
        self._rates = [group["lr"] for group in optimizer.param_groups]

    def scale_rates(self, factor: float) -> None:
        """Set each group's rate to `factor` times the one that it came with."""
        for group, rate in zip(self.optimizer.param_groups, self._rates, strict=True):
            group["lr"] = rate * factor

    def pending(self) -> bool:
        """Whether any gradient waits to be applied."""
        return any(parameter.grad is not None for parameter in self.parameters)

    def clear(self) -> None:
        """Drop the gradients."""
        for parameter in self.parameters:
            parameter.grad = None

    def apply(self, weight: float) -> None:
        """Average the gradients over the processes, clip them, step, and drop them."""
        if self.processes.count > 1:
            # A branch of the model may have been taken in some shares only.
            users = self.processes.add(*(float(weight > 0 and p.grad is not None) for p in self.parameters))
            for parameter, used in zip(self.parameters, users, strict=True):
                if not used:
                    parameter.grad = None
                elif parameter.grad is None:
                    parameter.grad = torch.zeros_like(parameter)
            self.processes.mean([p.grad for p in self.parameters if p.grad is not None], weight)
        if self.clip is not None:
            nn.utils.clip_grad_norm_(self.parameters, self.clip)
        self.optimizer.step()
        self.clear()


@dataclass(frozen=True)
class Batch:
    """What a step function is given.

    `whole` is the global batch, and `indices`, which is `whole[share]` and never empty, is this process's part.
    `seed` (below 2³¹) is the same on all processes: draw noise for `whole` with it, and take `share` of that.
    `update` counts the updates before this one, and `fraction` is the share of the budget that they used.
    """

    indices: NDArray[np.int64]
    whole: NDArray[np.int64]
    share: slice
    seed: int
    update: int
    fraction: float
    device: torch.device
    _weight: float = field(repr=False)
    _stepper: Stepper = field(repr=False)

    def mean(self, tensors: Iterable[Tensor]) -> None:
        """Replace each tensor, in place, by its mean over the processes, weighted by their shares."""
        self._stepper.processes.mean([tensors] if isinstance(tensors, Tensor) else tensors, self._weight)

    def average(self, own: Tensor) -> Tensor:
        """Like `mean`, as a new tensor through which gradients pass."""
        return pooled_mean(own, self._stepper.processes, self._weight)

    def pooled(self, model: nn.Module) -> AbstractContextManager[None]:
        """Give the model's batch norms the statistics of the global batch. All processes must call each as often."""
        return pooled_norms(model, self._stepper.processes, self._weight)

    def apply(self) -> None:
        """Average `.grad` over the processes, clip it, step the optimiser, and set every `.grad` to None."""
        self._stepper.apply(self._weight)


@contextmanager
def equal_buffers(model: nn.Module, batch: Batch) -> Iterator[None]:
    """Average over the processes what the block does to the model's saved float buffers."""

    def buffers() -> list[Tensor]:
        saved = model.state_dict().keys()
        return [b.detach() for name, b in model.named_buffers() if name in saved and b.is_floating_point()]

    before = [buffer.clone() for buffer in buffers()]
    yield
    after = buffers()
    # A mean of the values themselves would let rounding move a constant buffer a little in each update.
    changes = [torch.where(new == old, 0, new - old) for old, new in zip(before, after, strict=True)]
    batch.mean(changes)
    for old, new, change in zip(before, after, changes, strict=True):
        new.copy_(old + change)
