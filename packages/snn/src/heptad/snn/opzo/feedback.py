"""What a rule adds to a network: its feedback matrices, and readouts of the hidden layers."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ..settings import Settings
from ..synapses import Synapse


class Feedback(nn.Module):
    """`matrix` holds every layer's Mᵀ side by side, (classes, neurons): random for `dfa`, and learnt for `opzo`.

    `steps` counts the time steps that it has averaged, in full batches. `readouts` are keyed by the layer, from 0.
    """

    matrix: Tensor
    steps: Tensor

    def __init__(self, sizes: Sequence[int], classes: int, settings: Settings, seed: int) -> None:
        super().__init__()
        self.sizes, self.momentum = list(sizes), settings.momentum
        self.register_buffer("matrix", torch.zeros(classes if settings.rule in ("dfa", "opzo") else 0, sum(sizes)))
        self.register_buffer("steps", torch.zeros(()))
        # The caller's random state stays as it is, so that every rule can start from the same weights.
        with torch.random.fork_rng([]):
            # An offset keeps these draws from repeating those of a network that was made with the same seed.
            torch.default_generator.manual_seed((seed + 0x5EED) % (1 << 63))
            read = [i for i in range(len(sizes)) if settings.local_loss or i + 1 == settings.intermediate]
            self.readouts = nn.ModuleDict({str(i): Synapse(sizes[i], classes) for i in read})
            if settings.rule == "dfa":
                for part in self.matrices():
                    part.normal_(std=settings.feedback_scale / math.sqrt(part.shape[1]))

    def matrices(self) -> list[Tensor]:
        """Return each layer's Mᵀ, (classes, n), as a view."""
        return list(torch.split(self.matrix, self.sizes, 1))

    def absorb(self, estimate: Tensor, steps: float) -> None:
        """Take `steps` steps of M ← λ·M + (1 − λ)·estimate. What is stored is M/(1 − λᵏ), which has no pull to zero."""
        self.steps += steps
        self.matrix.lerp_(estimate, (1 - self.momentum**steps) / (1 - self.momentum ** float(self.steps)))
