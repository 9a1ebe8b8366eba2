"""L = 4 (w(σ) MSE + smooth LDDT) + 0.03 distogram."""

import torch
from torch import Tensor

from .denoiser import BINS, Context, Network
from .rigid import fitted, moved_at_random

DIFFUSION, DISTOGRAM = 4.0, 0.03
NEAR, THRESHOLDS = 15.0, (0.5, 1.0, 2.0, 4.0)  # Å
FIRST_EDGE, LAST_EDGE = 2.3125, 21.6875
LOG_MEAN, LOG_SPREAD = -1.2, 1.5  # of σ / σ_d


def aligned_mse(denoised: Tensor, truth: Tensor) -> Tensor:
    """Return, for each draw, a third of the mean squared error after the truth is fitted rigidly onto it."""
    return (denoised - fitted(truth.expand_as(denoised), denoised)).square().mean((1, 2))


def smooth_lddt(denoised: Tensor, truth: Tensor) -> Tensor:
    """Return, for each draw, 1 − the mean of ¼ Σ sigmoid(t − |Δd|) over the pairs that are truly within 15 Å."""
    true = torch.pdist(truth)
    errors = (torch.stack([torch.pdist(draw) for draw in denoised]) - true).abs()
    scores = (errors.new_tensor(THRESHOLDS)[:, None, None] - errors).sigmoid().mean(0)
    near = (true < NEAR).to(scores)
    return 1 - scores @ near / near.sum().clamp(min=1)


def distogram_loss(network: Network, context: Context, truth: Tensor) -> Tensor:
    """Return the cross-entropy of each pair's distance, by bin, under what the trunk alone expects."""
    logits = network.distogram(context.z + context.z.transpose(0, 1)).flatten(0, 1)
    bins = torch.bucketize(torch.cdist(truth, truth), torch.linspace(FIRST_EDGE, LAST_EDGE, BINS - 1).to(truth))
    return (
        -torch.log_softmax(logits, -1).flatten().index_select(0, (context.inputs.kinds * BINS + bins).flatten()).mean()
    )


def losses(
    network: Network, context: Context, truth: Tensor, draws: int, generator: torch.Generator, *, turn: bool = True
) -> dict[str, Tensor]:
    """Return the three terms and their sum, for one cluster's coordinates as (N, 3). Levels are drawn by strata."""
    spread, truth = network.design.spread(len(truth)), truth - truth.mean(0)
    shares = (torch.arange(draws) + torch.rand(draws, generator=generator)) / draws
    sigma = (spread * (LOG_MEAN + LOG_SPREAD * torch.special.ndtri(shares.clamp(1e-4, 1 - 1e-4))).exp()).to(truth)
    clean = truth.expand(draws, -1, -1)
    clean = moved_at_random(clean, generator) if turn else clean
    noise = torch.randn(clean.shape, generator=generator).to(truth)
    denoised = network(clean + sigma[:, None, None] * noise, sigma, context)
    terms = {
        "mse": ((sigma**-2 + spread**-2) * aligned_mse(denoised, truth)).mean(),
        "lddt": smooth_lddt(denoised, truth).mean(),
        "distogram": distogram_loss(network, context, truth),
    }
    return terms | {"loss": DIFFUSION * (terms["mse"] + terms["lddt"]) + DISTOGRAM * terms["distogram"]}
