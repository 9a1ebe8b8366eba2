"""Masked pre-training over data sets with different montages."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from heptad.shared import InputError
from heptad.shared.locations import CHECKPOINT
from heptad.shared.training import Batch, Outcome, choose_device, train

from ..backbone import Shape
from ..corpus import Corpus
from ..networks.fitting import decaying_weights, rise_then_cosine
from ..networks.scaling import scale
from ..networks.storage import load_backbone, new_backbone, save_backbone, start_identity
from ..trials import Trials
from .autoencoder import MaskedAutoencoder, choose_visible, masked_error
from .encoder import Encoder, to_patches

CLIP = 500.0  # µV
# Validation during training looks at this many patches of each set, spread over its windows.
_VALIDATION_PATCHES = 8000
# `small` starts on crops of this many patches a channel, and reaches whole windows at this share of its run.
_FIRST_CROP, _GROWN_AT = 2, 0.9

Predictor = Callable[[Tensor, Sequence[str], Tensor], Tensor]


def standardised(trials: Trials) -> Trials:
    """Return the trials at 128 Hz, clipped to ±500 µV about each channel's mean, and with deviation 1 per channel."""
    trials = trials.at_rate(128.0)
    signals, size = np.empty_like(trials.signals), max(1, (1 << 20) // trials.signals[0].size)
    for block in (slice(first, first + size) for first in range(0, len(trials), size)):
        signals[block] = scale(scale(trials.signals[block], "fixed").clip(-CLIP, CLIP), "channel")
    return replace(trials, signals=signals)


def relative_error(predict: Predictor, trials: Trials, device: torch.device, *, patch: int = 16) -> float:
    """Return the squared error on hidden patches of standardised trials over that of predicting zero. Masks repeat."""
    patches = to_patches(torch.from_numpy(trials.signals), patch)
    visible = choose_visible(torch.rand(patches.shape[:2], generator=torch.Generator().manual_seed(0)))
    size, error, zero = max(1, 4096 // patches.shape[1]), 0.0, 0.0
    with torch.no_grad():
        for block, kept in zip(torch.split(patches, size), torch.split(visible, size), strict=True):
            predicted = predict(block.to(device), trials.channels, kept.to(device)).cpu()
            error += float(masked_error(predicted, block, kept).sum())
            zero += float(masked_error(torch.zeros_like(block), block, kept).sum())
    return error / zero if zero else 1.0


def pretrain_autoencoder(
    corpus: Corpus,
    *,
    preset: str = "small",
    sizes: Mapping[str, Any] | None = None,
    start: str | None = None,
    minutes: float | None = None,
    updates: int | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    seed: int = 0,
    device: str = "auto",
    out: Path | None = None,
    resume: bool = False,
    on_progress: Callable[[float, str], None] | None = None,
) -> tuple[MaskedAutoencoder, Outcome]:
    """Pre-train an encoder, from random weights or from `start`. With `out`, the best one is kept there."""
    if learning_rate is not None and not 0 < learning_rate < math.inf:
        raise InputError(f"the learning rate must be above 0, not {learning_rate}")
    if start is not None and (sizes or preset != "small"):
        raise InputError(f"{start}: has its own size, so there is no use for a preset or sizes")
    seen, digest, place = corpus.seen(), corpus.digest(), choose_device(device)
    corpus = Corpus([*map(standardised, corpus.training)], [*map(standardised, corpus.validation)])
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        encoder = new_backbone(Encoder.name, preset, sizes or {}) if start is None else load_backbone(start)
        if not isinstance(encoder, Encoder):
            raise InputError(f"{start}: is {encoder.name}, and cannot be the start of {Encoder.name}")
        for trials in (*corpus.training, *corpus.validation):
            encoder.adopt(Shape(trials.channels, trials.signals.shape[-1], trials.sfreq))
            if trials.signals.shape[-1] // encoder.patch * len(trials.channels) < 4:
                raise InputError(f"{trials.name}: its windows hold fewer than four patches; give a greater --length")
        model, small = MaskedAutoencoder(encoder), encoder.preset == "small"
        if small and start is None:
            model.start_as_copier()
    encoder.seen = {name: sorted({*encoder.seen.get(name, ()), *seen.get(name, ())}) for name in encoder.seen | seen}
    learning_rate = learning_rate or (2e-3 if small else 3e-4)
    held = [
        t.take(slice(None, None, -(-t.signals.size // (encoder.patch * _VALIDATION_PATCHES))))
        for t in corpus.validation
    ]

    def validate() -> dict[str, float]:
        error = float(np.mean([relative_error(model, trials, place, patch=encoder.patch) for trials in held]))
        return {"score": -error, "masked_error": error}

    def keep() -> None:
        if out is not None:
            save_backbone(encoder, out)

    encoder.record = {"objective": "masked patches", "learning_rate": learning_rate, "seed": seed}
    encoder.record["seconds_per_window"] = max(trials.seconds for trials in corpus.training)
    # The authors pre-train without dropout. The encoder keeps its own rates for fine-tuning.
    with encoder.without_dropout():
        outcome = train(
            model,
            _step(model, corpus, growing=small),
            optimizer=_optimizer(model, learning_rate, table_factor=3.0 if small else 1.0, place=place),
            samples=len(corpus),
            batch_size=batch_size or (16 if small else 64),
            validate=validate,
            minutes=minutes,
            updates=updates,
            epochs=epochs,
            schedule=rise_then_cosine(0.05),
            clip=1.0,
            seed=seed,
            device=device,
            checkpoint=None if out is None else out / CHECKPOINT,
            resume=resume,
            identity={"data": digest, "learning rate": learning_rate, **start_identity(encoder)},
            keep=keep,
            on_progress=on_progress,
        )
    encoder.record |= {"updates": outcome.best_update, "masked_error": outcome.best["masked_error"]}
    if outcome.main:
        keep()
    return model, outcome


def _optimizer(model: nn.Module, rate: float, table_factor: float, place: torch.device) -> torch.optim.Optimizer:
    decaying = decaying_weights(model)
    groups: list[dict[str, Any]] = [
        {"params": [], "weight_decay": 0.05},
        {"params": [], "weight_decay": 0.0},
        # The decoder's electrode vectors start at zero, beside sinusoids of size 1. A short run lets them catch up.
        {"params": [], "weight_decay": 0.0, "lr": rate * table_factor},
    ]
    for name, parameter in model.named_parameters():
        groups[2 if name.endswith("table.weight") else 0 if id(parameter) in decaying else 1]["params"].append(
            parameter
        )
    return torch.optim.AdamW(groups, rate, (0.9, 0.95), fused=place.type != "mps")


def _step(model: MaskedAutoencoder, corpus: Corpus, *, growing: bool) -> Callable[[Batch], Tensor]:
    """A batch holds one montage. Its set is drawn by the amount of its signal, so that short windows cannot crowd it.

    While `growing`, a window is cropped to a few patches at first, and to more as the run goes on. Attention finds the
    other electrodes of the same moment much sooner among few tokens, and a short crop costs little.
    """
    patch, amounts = model.encoder.patch, np.array([trials.signals.size for trials in corpus.training])

    def step(batch: Batch) -> Tensor:
        generator = np.random.default_rng(batch.seed)
        trials = corpus.training[generator.choice(len(amounts), p=amounts / amounts.sum())]
        count, channels, samples = trials.signals.shape
        segments = samples // patch
        if growing and segments > _FIRST_CROP:
            grown = min(batch.fraction / _GROWN_AT, 1) ** 1.5
            segments = round(_FIRST_CROP * math.pow(segments / _FIRST_CROP, grown))
        size = len(batch.whole)
        rows = generator.choice(count, size, replace=count < size)[batch.share]
        offset = int(generator.integers(samples - segments * patch + 1))
        noise = torch.from_numpy(generator.random((size, segments * channels), np.float32)[batch.share])
        signals = torch.from_numpy(trials.signals[rows, :, offset : offset + segments * patch])
        patches, kept = to_patches(signals, patch).to(batch.device), choose_visible(noise).to(batch.device)
        loss = masked_error(model(patches, trials.channels, kept, offset // patch), patches, kept).mean()
        torch.autograd.backward(loss)
        return loss.detach()

    return step
