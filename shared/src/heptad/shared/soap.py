"""SOAP: Adam in the eigenbasis of Shampoo's preconditioner (Vyas and colleagues, arXiv 2409.11321)."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

MOMENTUM, SQUARES, FACTORS = 0.9, 0.99, 0.99
REFRESH = 20  # updates between two power iterations
CLIP = 2.0  # times the running mean of the gradient's norm
# The first gradients span few directions, and along the others Adam would take whole steps after rounding errors. Two
# runs that only add in another order would then part at once. So weak directions are damped, less with each update.
DAMPING, FADING = 0.1, 0.9


class Soap(torch.optim.Optimizer):
    """`matrices` are preconditioned on both sides and decayed, and `others` get plain Adam.

    A step of a small network is short, so all matrices of one shape are handled as one stack, and all else as one
    vector. A missing gradient counts as zero.
    """

    def __init__(self, matrices: Iterable[Tensor], others: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        ordered = sorted(matrices, key=lambda p: tuple(p.shape[-2:]))
        self._sizes: dict[tuple[int, ...], int] = {}
        for p in ordered:
            self._sizes[tuple(p.shape[-2:])] = self._sizes.get(tuple(p.shape[-2:]), 0) + p.numel()
        self._decayed = sum(self._sizes.values())
        super().__init__([*ordered, *others], {"lr": lr, "weight_decay": weight_decay})

    def _stacks(self, flat: Tensor) -> list[Tensor]:
        parts = flat[: self._decayed].split_with_sizes(list(self._sizes.values()))
        return [part.view(-1, *shape) for part, shape in zip(parts, self._sizes, strict=True)]

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        parameters: Sequence[Tensor] = group["params"]
        gradient = torch.cat([(torch.zeros_like(p) if p.grad is None else p.grad).reshape(-1) for p in parameters])
        norm, state = float(gradient.norm()), self.state[parameters[0]]
        if not state:
            sides = [[g.new_zeros(len(g), size, size) for size in g.shape[1:]] for g in self._stacks(gradient)]
            state |= {"count": 0, "norm": norm, "factors": sides, "bases": [], "damping": DAMPING}
            state |= {"mean": torch.zeros_like(gradient), "square": torch.zeros_like(gradient)}
        if norm > CLIP * state["norm"] > 0:
            gradient, norm = gradient * (CLIP * state["norm"] / norm), CLIP * state["norm"]
        state["norm"] += 0.02 * (norm - state["norm"])
        for g, (left, right) in zip(self._stacks(gradient), state["factors"], strict=True):
            left.baddbmm_(g, g.mT, beta=FACTORS, alpha=1 - FACTORS)
            right.baddbmm_(g.mT, g, beta=FACTORS, alpha=1 - FACTORS)
        state["count"] += 1
        # A checkpoint may hold no damping, and then its run has none.
        count, damping = state["count"], state.get("damping", 0.0) * FADING ** state["count"]
        if count % REFRESH == 0 or count < REFRESH:
            self._refresh(state, damping)
        rotated = self._rotate(gradient, state["bases"])
        state["square"].mul_(SQUARES).addcmul_(rotated, rotated, value=1 - SQUARES)
        # The floor keeps the moments of unused weights clear of subnormal numbers, which are slow.
        state["square"].clamp_(min=1e-24)
        mean = self._rotate(state["mean"].lerp_(gradient.add_(1e-24), 1 - MOMENTUM), state["bases"])
        square = state["square"] / (1 - SQUARES**count)
        for stack in self._stacks(square) if damping > 1e-6 else ():
            stack += damping**2 * stack.mean((1, 2), keepdim=True)
        mean /= square.sqrt_().add_(1e-8).mul_(1 - MOMENTUM**count)
        # When a basis turns, momentum comes to lie in directions whose second moment is still near zero.
        mean.clamp_(-1, 1)
        change = self._rotate(mean, [[q.mT for q in pair] for pair in state["bases"]])
        weights = torch.cat([p.reshape(-1) for p in parameters])
        weights[: self._decayed] *= 1 - group["lr"] * group["weight_decay"]
        parts = weights.sub_(change, alpha=group["lr"]).split_with_sizes([p.numel() for p in parameters])
        for p, part in zip(parameters, parts, strict=True):
            p.copy_(part.view_as(p))

    def _rotate(self, flat: Tensor, bases: list[list[Tensor]]) -> Tensor:
        out = flat.clone()
        for source, target, (left, right) in zip(self._stacks(flat), self._stacks(out), bases, strict=True):
            torch.bmm(torch.bmm(left.mT, source), right, out=target)
        return out

    def _refresh(self, state: dict[str, Any], damping: float) -> None:
        """Move each basis by one power iteration, its directions and their second moments sorted by eigenvalue."""
        if not state["bases"]:
            state["bases"] = [[torch.eye(f.shape[-1]).to(f).expand_as(f) for f in pair] for pair in state["factors"]]
        for square, factors, bases in zip(self._stacks(state["square"]), state["factors"], state["bases"], strict=True):
            for side, factor in enumerate(factors):
                size = factor.diagonal(dim1=1, dim2=2).mean(1)[:, None, None]
                # The shift leaves the basis as it is in the directions that no gradient has had.
                moved = (factor / size.clamp(min=1e-30)) @ bases[side] + (1e-5 + damping) * bases[side]
                order = (moved * bases[side]).sum(1).argsort(dim=1, descending=True, stable=True)
                square.copy_(square.take_along_dim(order[:, None, :] if side else order[:, :, None], 1 + side))
                # QR of many small matrices is far slower on a GPU.
                sorted_ = moved.take_along_dim(order[:, None, :], 2)
                bases[side] = torch.linalg.qr(sorted_.cpu())[0].to(factor.device).contiguous()
