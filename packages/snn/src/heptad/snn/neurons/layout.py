"""Between torch's sequences and the kernels' arrays, without copying where the memory already suits."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_TYPES = {torch.float32: np.float32, torch.float64: np.float64}


def can_fuse(x: Tensor) -> bool:
    """Whether the compiled loops can take this tensor. All others take the plain torch path."""
    return x.device.type == "cpu" and x.dtype in _TYPES and x.numel() > 0


@dataclass(frozen=True)
class Layout:
    """Sequences (steps, batch, features) or (steps, batch, channels, ...) as arrays (steps, M), channels innermost."""

    shape: torch.Size
    dtype: torch.dtype

    def flat(self, x: Tensor | None) -> NDArray[Any]:
        """Return x as an array: with one row if it is the same at every step, and with none if it is None."""
        if x is None:
            return np.empty((0, 0), _TYPES[self.dtype])
        x = x.detach()[:1] if x.stride(0) == 0 else x.detach()
        x = x.movedim(2, -1) if x.dim() > 3 else x
        return x.to(self.dtype).contiguous().numpy().reshape(len(x), -1)

    def whole(self, x: Tensor | None) -> NDArray[Any]:
        """Return x as an array with a row for every step."""
        return self.flat(x.contiguous() if x is not None and x.stride(0) == 0 else x)

    def row(self, value: Tensor) -> NDArray[Any]:
        """Return a constant, of any shape that broadcasts to one step, as (M,)."""
        row: NDArray[Any] = self.flat(value.detach().expand(1, *self.shape[1:]))[0]
        return row

    def matrix(self, weight: Tensor | None) -> NDArray[Any]:
        """Return a weight matrix as an array, which is empty for None."""
        return self.flat(None) if weight is None else weight.detach().to(self.dtype).contiguous().numpy()

    def empty(self) -> NDArray[Any]:
        """Return a new array. NumPy asks for huge pages, which spares most of the page faults of a large one."""
        return np.empty((self.shape[0], self.shape[1:].numel()), _TYPES[self.dtype])

    def tensor(self, array: NDArray[Any]) -> Tensor:
        """Return the sequence that shares the array's memory."""
        if len(self.shape) <= 3:
            return torch.from_numpy(array.reshape(self.shape))
        return torch.from_numpy(np.moveaxis(array.reshape(*self.shape[:2], *self.shape[3:], self.shape[2]), -1, 2))
