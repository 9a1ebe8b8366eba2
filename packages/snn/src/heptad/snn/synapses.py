"""Dense and convolutional weights, applied to all steps of a sequence at once."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from .sparse import project

STANDARDISING_FLOOR = 1e-4


def each_step(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Apply a function of a batch to a sequence, once only if the sequence is the same at every step."""
    once = x[:1] if x.stride(0) == 0 else x
    return _as_sequence(function(once.flatten(0, 1)), x)


def transmit(x: Tensor, weights: Sequence[Tensor], bias: Tensor | None = None, stride: int = 1) -> list[Tensor]:
    """Return a sequence's product with each weight: (out, in) on flattened frames, or (out, in, k, k), zero-padded."""
    rows = (x[:1] if x.stride(0) == 0 else x).flatten(0, 1)
    if weights[0].dim() == 2:
        products = project(rows.flatten(1), weights, bias)
    else:
        rows = rows.to(weights[0].dtype).contiguous(memory_format=torch.channels_last)
        products = [functional.conv2d(rows, weight, bias, stride, weight.shape[-1] // 2) for weight in weights]
    return [_as_sequence(product, x) for product in products]


def _as_sequence(rows: Tensor, x: Tensor) -> Tensor:
    result = torch.unflatten(rows, 0, (-1, x.shape[1]))
    return result if len(result) == len(x) else result.expand(len(x), *result.shape[1:])


class Synapse(nn.Module):
    """A dense layer (`kernel` 0) or a convolution, on (steps, batch, ...). `matrix()` gives the weights in effect."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        *,
        kernel: int = 0,
        stride: int = 1,
        bias: bool = True,
        standardise: bool = False,
        scale: float = 1.0,
    ) -> None:
        super().__init__()
        self.stride, self.scale = stride, scale
        shape = (outputs, inputs, kernel, kernel) if kernel else (outputs, inputs)
        bound = math.prod(shape[1:]) ** -0.5
        self.weight = nn.Parameter(torch.empty(shape).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(outputs).uniform_(-bound, bound)) if bias else None
        self.gain = nn.Parameter(torch.ones(outputs)) if standardise else None

    def matrix(self) -> Tensor:
        """Return scale·w, or with standardisation scale·gain·(w − mean)/√(var·fan_in + 10⁻⁴) for each row."""
        if self.gain is None:
            return self.weight if self.scale == 1 else self.scale * self.weight
        rows = self.weight.flatten(1)
        centred = rows - rows.mean(1, keepdim=True)
        norm = (centred.square().sum(1) + STANDARDISING_FLOOR).sqrt()
        result: Tensor = (centred * (self.scale * self.gain / norm)[:, None]).view_as(self.weight)
        return result

    def forward(self, x: Tensor) -> Tensor:
        return transmit(x, [self.matrix()], self.bias, self.stride)[0]
