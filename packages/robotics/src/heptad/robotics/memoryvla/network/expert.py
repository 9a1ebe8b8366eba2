"""The action expert: a diffusion transformer over one condition token and a chunk of noisy actions."""

import torch
from torch import Tensor, nn

from ..design import Design
from .diffusion import LEVELS, ddim, noised, sampling_levels
from .layers import Attention, TimeEncoding, feed_forward

DROPPED = 0.1
Sources = list[tuple[Tensor, Tensor]]


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.own, self.cross, self.mlp = Attention(width, heads), Attention(width, heads), feed_forward(width)

    def forward(self, x: Tensor, source: tuple[Tensor, Tensor]) -> Tensor:
        """x is (F, D, 1 + T, width): D chunks for each frame, which share its perceptual keys and values."""
        first, second, third = self.norms
        h = first(x).flatten(0, 1)
        x = x + self.own(h, *self.own.keys_and_values(h)).view_as(x)
        x = x + self.cross(second(x).flatten(1, 2), *source).view_as(x)
        return torch.add(x, self.mlp(third(x)))


class Expert(nn.Module):
    def __init__(self, design: Design, cognitive: int, action_dim: int) -> None:
        super().__init__()
        width, self.prediction = design.width, design.prediction
        self.level = TimeEncoding(min(width, 256), width)
        self.cognitive, self.perceptual = nn.Linear(cognitive, width), nn.Linear(design.perceptual, width)
        self.null = nn.Parameter(torch.zeros(cognitive))
        self.actions = nn.Linear(action_dim, width)
        self.positions = nn.Parameter(0.3 * torch.randn(1 + design.chunk, width))
        self.blocks = nn.ModuleList(Block(width, design.heads) for _ in range(design.depth))
        self.norm, self.out = nn.LayerNorm(width), nn.Linear(width, action_dim)
        for parameter in self.out.parameters():
            nn.init.zeros_(parameter)

    def forward(self, noisy: Tensor, condition: Tensor, sources: Sources) -> Tensor:
        """`noisy` is (F, D, T, A), and `condition` (F, D, width) the sum of the embedded level and cognitive token."""
        x = torch.cat([condition[:, :, None], self.actions(noisy)], 2) + self.positions
        for block, source in zip(self.blocks, sources, strict=True):
            x = block(x, source)
        output: Tensor = self.out(self.norm(x[:, :, 1:]))
        return output

    def loss(
        self,
        p: Tensor,
        c: Tensor,
        actions: Tensor,
        real: Tensor,
        draws: int,
        share: slice = slice(None),
        generator: torch.Generator | None = None,
    ) -> Tensor:
        """The mean squared error over the `real` (F, T) actions (F, T, A) of a batch.

        The tokens p (·, N, ·) and c (·, 1, ·) may be those of the frames `share` alone. The shares' losses, weighted by
        their sizes, then add up to the batch's, if their generators start alike.
        """
        shape, device = (len(actions), draws), actions.device
        places = torch.rand(shape, device=device, generator=generator)[share]
        noise = torch.randn(*shape, *actions.shape[1:], device=device, dtype=actions.dtype, generator=generator)[share]
        dropped = torch.rand(*shape, 1, device=device, generator=generator)[share] < DROPPED
        # Each frame gets one level from each of `draws` equal ranges.
        levels = ((torch.arange(draws, device=device) + places) * (LEVELS / draws)).long().clamp(max=LEVELS - 1)
        noisy, wanted = noised(actions[share, None], noise, levels, self.prediction)
        condition = torch.where(dropped, self.cognitive(self.null), self.cognitive(c))
        condition = condition + self.level(torch.arange(LEVELS, device=device))[levels]
        errors: Tensor = (self(noisy, condition, self._sources(p)) - wanted).square().mean((1, 3))
        return (errors * real[share]).sum() / (real.sum() * (len(errors) / len(actions)))

    def sample(self, p: Tensor, c: Tensor, noise: Tensor, steps: int, guidance: float) -> Tensor:
        """Turn noise (F, D, T, A) into as many chunks, by out = out_null + guidance·(out_c − out_null)."""
        levels, sources, count = sampling_levels(steps, self.prediction), self._sources(p), noise.shape[1]
        embedded = self.level(torch.tensor(levels, device=noise.device))
        both = c if guidance == 1 else torch.cat([c, self.null.expand_as(c)], 1)
        condition = self.cognitive(both).repeat_interleave(count, 1)

        def predict(x: Tensor, step: int) -> Tensor:
            output: Tensor = self(x.repeat(1, both.shape[1], 1, 1), condition + embedded[step], sources)
            return output if guidance == 1 else output[:, count:].lerp(output[:, :count], guidance)

        return ddim(predict, noise, levels, self.prediction)

    def _sources(self, p: Tensor) -> Sources:
        mapped = self.perceptual(p)
        return [block.cross.keys_and_values(mapped) for block in self.blocks if isinstance(block, Block)]
