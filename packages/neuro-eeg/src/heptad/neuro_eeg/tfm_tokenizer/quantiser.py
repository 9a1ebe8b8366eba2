"""Vector quantisation, with codes that follow moving averages."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

EPSILON = 1e-5
# A code is dead once its count is below this share of the mean count.
DEAD = 0.1
# The distances that are held at once, which then stay in the processor's cache.
_BLOCK = 1 << 20


class Quantiser(nn.Module):
    """`codebook` is e, (codes, width). `counts` and `sums` are the moving averages n and w. Only `learn` moves them."""

    counts: Tensor
    sums: Tensor

    def __init__(self, codes: int, width: int, decay: float = 0.99, commitment: float = 1.0) -> None:
        super().__init__()
        self.decay, self.commitment = decay, commitment
        self.codebook = nn.Parameter(functional.normalize(torch.randn(codes, width)), requires_grad=False)
        self.register_buffer("counts", torch.ones(codes))
        self.register_buffer("sums", self.codebook.detach().clone())

    @torch.no_grad()
    def nearest(self, z: Tensor) -> Tensor:
        """Return the index of the code nearest to each of (…, width): the largest z·e − ‖e‖²/2."""
        codes = torch.cat([self.codebook, -0.5 * self.codebook.square().sum(1, keepdim=True)], 1).T.contiguous()
        rows = functional.pad(z.reshape(-1, z.shape[-1]), (0, 1), value=1.0)
        size = min(len(rows), _BLOCK // codes.shape[1] * (1 if z.is_cpu else 64))
        scores, found = rows.new_empty(size, codes.shape[1]), []
        for block in torch.split(rows, size):
            each = torch.mm(block, codes, out=scores[: len(block)])
            # NumPy's argmax is vectorised, and several times quicker than torch's.
            found.append(torch.from_numpy(each.numpy().argmax(1)) if z.is_cpu else each.argmax(1))
        return torch.cat(found).view(z.shape[:-1])

    def forward(self, z: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the codes, through which gradients pass straight to z, their indices, and a loss for each.

        The loss is ‖sg(z) − e‖² + β‖z − sg(e)‖² as means. It takes the raw code, since its two gradients would cancel
        after the straight-through step. The moving averages minimise the first term.
        """
        tokens = self.nearest(z)
        codes = self.codebook.detach()[tokens]
        error = (z - codes).square().mean(-1)
        return z + (codes - z).detach(), tokens, error.detach() + self.commitment * error

    @torch.no_grad()
    def start(self, z: Tensor, generator: np.random.Generator) -> None:
        """Put the codes on rows of (rows, width). Where rows are too few, the repeats die and restart."""
        chosen = np.resize(generator.permutation(len(z)), len(self.codebook))
        self.codebook.copy_(z[chosen])
        self.sums.copy_(self.codebook)
        self.counts.fill_(1)

    @torch.no_grad()
    def learn(
        self,
        z: Tensor,
        tokens: Tensor,
        lots: Tensor,
        add_up: Callable[[Sequence[Tensor]], None] = lambda tensors: None,
    ) -> None:
        """Move the codes towards their rows of z (rows, width), and restart the dead ones on rows.

        `lots` numbers the rows of the whole batch from 0 in a random order, and dead code i takes the row with lot i.
        Where processes share the batch, `add_up` replaces tensors by their sums over the processes.
        """
        dead = (self.counts < DEAD * self.counts.mean()).nonzero()[:, 0]
        # With a last coordinate of 1, one sum gives a count too.
        rows, drawn = functional.pad(z, (0, 1), value=1.0), lots < len(dead)
        assigned = rows.new_zeros(len(self.codebook), rows.shape[1]).index_add_(0, tokens, rows)
        fresh = torch.zeros_like(assigned).index_add_(0, dead[lots[drawn]], rows[drawn])
        add_up([assigned, fresh])
        self.counts.lerp_(assigned[:, -1], 1 - self.decay)
        self.sums.lerp_(assigned[:, :-1], 1 - self.decay)
        restarted, allowance = fresh[:, -1] > 0.5, self.counts.mean() / 2
        self.counts[restarted], self.sums[restarted] = allowance, allowance * fresh[restarted, :-1]
        total = self.counts.sum()
        smoothed = (self.counts + EPSILON) * total / (total + len(self.counts) * EPSILON)
        self.codebook.copy_(self.sums / smoothed[:, None])
