"""A network in the layout that tools for ordinary torch models expect."""

from contextlib import ExitStack
from functools import partial
from typing import Any

from torch import Tensor, nn

from .network import Network


class BatchFirst(nn.Module):
    """Takes (batch, steps, *shape) and gives logits. Every step counts, so padding is heard as silence.

    The spikes of layer i pass through the module `layers.i` as (batch, steps, ...), for a hook to read or change.
    """

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
        self.layers = nn.ModuleList(nn.Identity() for _ in network.fires())

    def forward(self, x: Tensor) -> Tensor:
        with ExitStack() as hooks:
            for fire, layer in zip(self.network.fires(), self.layers, strict=True):
                hooks.enter_context(fire.register_forward_hook(partial(_through, layer)))
            logits: Tensor = self.network(x.transpose(0, 1).contiguous())
        return logits


def _through(layer: nn.Module, fire: nn.Module, arguments: Any, spikes: Tensor) -> Tensor:
    passed: Tensor = layer(spikes.transpose(0, 1))
    return passed.transpose(0, 1).contiguous()
