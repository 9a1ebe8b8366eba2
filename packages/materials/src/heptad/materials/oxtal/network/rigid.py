"""Rigid motions. Points are rows, so a rotation acts from the right."""

import torch
from torch import Tensor


def best_turns(covariances: Tensor) -> Tensor:
    """Return the proper rotations R that bring a R closest to b, from aᵀb as (..., 3, 3). This is Kabsch's fit."""
    u, _, vt = torch.linalg.svd(covariances.nan_to_num())
    u[..., 2] *= torch.linalg.det(u @ vt).sign()[..., None]
    return torch.matmul(u, vt)


@torch.no_grad()
def fitted(points: Tensor, onto: Tensor) -> Tensor:
    """Return `points` moved rigidly onto others. Both are (B, N, 3)."""
    centred, centre = points - points.mean(1, keepdim=True), onto.mean(1, keepdim=True)
    return centred @ best_turns(centred.mT @ (onto - centre)) + centre


def moved_at_random(x: Tensor, generator: torch.Generator, shift: float = 1.0) -> Tensor:
    """Centre each draw of (B, N, 3), turn it uniformly and properly, and shift it by normal noise."""
    turns = best_turns(torch.randn(len(x), 3, 3, generator=generator)).to(x)
    return (x - x.mean(1, keepdim=True)) @ turns + shift * torch.randn(len(x), 1, 3, generator=generator).to(x)
