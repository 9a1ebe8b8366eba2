"""Low-rank adaptation of the query and value maps."""

from copy import deepcopy

import torch
from torch import Tensor, nn

from .attention import ParallelAttention
from .decoder import Network

RANK, ALPHA = 8, 16


class Adapted(nn.Module):
    """W + (α / r) B A, with W frozen and B zero at first."""

    def __init__(self, base: nn.Linear) -> None:
        super().__init__()
        self.base, bound = base, base.in_features**-0.5
        self.a = nn.Parameter(base.weight.new_empty(RANK, base.in_features).uniform_(-bound, bound))
        self.b = nn.Parameter(base.weight.new_zeros(base.out_features, RANK))

    def weight(self) -> Tensor:
        return torch.addmm(self.base.weight, self.b, self.a, alpha=ALPHA / RANK)

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.linear(x, self.weight())


def adapt(network: Network) -> None:
    """Freeze all but the head, and add the adapters."""
    network.requires_grad_(False)
    network.head.requires_grad_(True)
    for layer in [module for module in network.modules() if isinstance(module, ParallelAttention)]:
        for name in ("query", "value"):
            setattr(layer, name, Adapted(getattr(layer, name)))


@torch.no_grad()
def merged(network: Network) -> Network:
    """Return a copy in which the adapters, if there are any, are added to their maps."""
    network = deepcopy(network)
    for layer in [module for module in network.modules() if isinstance(module, ParallelAttention)]:
        for name in ("query", "value"):
            if isinstance(adapted := getattr(layer, name), Adapted):
                adapted.base.weight.copy_(adapted.weight())
                setattr(layer, name, adapted.base)
    return network.requires_grad_(True)
