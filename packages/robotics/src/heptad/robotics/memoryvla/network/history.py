"""The ways to carry a stream of tokens through time: the paper's bank, and its rivals.

Each is called on episodes (B, T, N, d) for the frames `at` (B, Q), or takes one `step` with its own kind of state.
"""

from typing import Any

import torch
from torch import Tensor, nn

from ..design import Design
from .memory import Memory

STACKED = 4


def _pick(tokens: Tensor, at: Tensor) -> Tensor:
    return tokens[torch.arange(len(at), device=at.device).view(-1, *[1] * (at.ndim - 1)), at]


class Present(nn.Module):
    """No memory."""

    def forward(self, tokens: Tensor, *, at: Tensor) -> Tensor:
        return _pick(tokens, at)

    def step(self, tokens: Tensor, time: int, state: None) -> tuple[Tensor, None]:
        return tokens, None


class Stack(nn.Module):
    """Each token of the last four frames, side by side. The first frame stands in for those before it."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mix = nn.Linear(STACKED * width, width)

    def forward(self, tokens: Tensor, *, at: Tensor) -> Tensor:
        frames = (at[..., None] - torch.arange(STACKED, device=at.device)).clamp(min=0)
        return _pick(tokens, at).add(self.mix(_pick(tokens, frames).transpose(2, 3).flatten(3)))

    def step(self, tokens: Tensor, time: int, state: list[Tensor] | None) -> tuple[Tensor, list[Tensor]]:
        state = [tokens, *(state or [tokens] * STACKED)[:-1]]
        return tokens + self.mix(torch.cat(state, -1)), state


class Recurrent(nn.Module):
    """A GRU over the cognitive token, as in robomimic's BC-RNN."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gru, self.norm = nn.GRU(width, width, batch_first=True), nn.LayerNorm(width)
        # The update gates start at time constants from 2 to 100 steps, so that gradients span a long wait.
        with torch.no_grad():
            self.gru.get_parameter("bias_hh_l0")[width : 2 * width] = torch.empty(width).uniform_(1, 99).log()

    def forward(self, tokens: Tensor, *, at: Tensor) -> Tensor:
        return _pick(tokens, at).add(self.norm(_pick(self.gru(tokens[:, :, 0])[0], at))[:, :, None])

    def step(self, tokens: Tensor, time: int, state: Tensor | None) -> tuple[Tensor, Any]:
        output, state = self.gru(tokens, state)
        return tokens + self.norm(output), state


History = Memory | Present | Stack | Recurrent


def history(design: Design, stream: str, width: int) -> History:
    if design.memory == "none" or design.banks not in ("both", stream):
        return Present()
    if design.memory == "gru":
        return Recurrent(width) if stream == "cognitive" else Present()
    if design.memory == "stack":
        return Stack(width)
    return Memory(
        width,
        design.capacity,
        merge=design.memory == "merge",
        time_encoding=design.time_encoding,
        gate=design.fusion == "gate",
        detach=design.detach,
        write_fused=design.write_fused,
    )


def reach(design: Design) -> int | None:
    """Return how many earlier frames can bear on an action, or None for all."""
    if design.memory == "fifo" and not design.write_fused:
        return design.capacity
    return {"none": 0, "stack": STACKED - 1}.get(design.memory)
