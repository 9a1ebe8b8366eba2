"""Stage 1 on stretches that are read and split already."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from heptad.shared import InputError
from heptad.shared.training import Batch, Outcome, choose_device, train

from ..networks.fitting import rise_then_cosine
from .design import Design
from .fitting import Run, adamw, digest
from .model import Start
from .network.encoder import Encoder, MaskedModel, spectrum
from .network.whole import Names
from .stretches import Stretch, all_channels, rows_of, windows

MASKED = 0.5
BATCH, UPDATES = 16, 1000
RATES = {"small": 1e-2, "paper": 5e-4}
_VALIDATION_BATCHES, _BETWEEN_VALIDATIONS = 8, 100


class Examples(NamedTuple):
    """Signals (batch, rows, samples), each row's electrode, and which patches are masked (batch, rows, patches)."""

    signals: Tensor
    electrodes: Tensor
    masked: Tensor


class _Source:
    """Draws windows on a few electrodes each. A batch has one number of rows, so it comes from like montages."""

    def __init__(self, stretches: Sequence[Stretch], channels: Sequence[str], design: Design) -> None:
        self.design, self.size = design, design.span * design.patch
        self.stretches = [stretch for stretch in stretches if stretch.eeg.shape[1] >= self.size]
        if not self.stretches:
            raise InputError(
                f"pre-training needs {self.size / design.sfreq:g} s of unbroken EEG in both the training and the "
                "held-out part; give longer recordings, or a smaller span with --sizes"
            )
        self.amounts = np.array([stretch.eeg.size for stretch in self.stretches], np.float64)
        self.rows = np.array([min(design.rows, len(stretch.channels)) for stretch in self.stretches])
        montages = dict.fromkeys(stretch.channels for stretch in self.stretches)
        self.electrodes = {montage: np.array(rows_of(montage, channels)) for montage in montages}

    def draw(self, count: int, generator: np.random.Generator) -> Examples:
        rows = int(generator.choice(self.rows, p=self.amounts / self.amounts.sum()))
        odds, signals, electrodes = self.amounts * (self.rows == rows), [], []
        for number in generator.choice(len(odds), count, p=odds / odds.sum()):
            stretch = self.stretches[number]
            picked = generator.permutation(len(stretch.channels))[:rows]
            start = int(generator.integers(stretch.eeg.shape[1] - self.size + 1))
            signals.append(windows(stretch.eeg, [start], self.size)[0, picked])
            electrodes.append(self.electrodes[stretch.channels][picked])
        order = generator.random((count, rows * self.design.span)).argsort(1)
        masked = (order < MASKED * order.shape[1]).reshape(count, rows, -1)
        return Examples(*(torch.from_numpy(np.array(part)) for part in (signals, electrodes, masked)))


def _places(stretches: Sequence[Stretch], channels: Sequence[str], width: int) -> Tensor:
    """Return a vector for each electrode, such that electrodes with like signals have like vectors.

    From random vectors, attention needs thousands of updates to find out which electrodes are neighbours.
    """
    sums, counts = np.zeros((2, len(channels), len(channels)))
    for stretch in stretches:
        block = np.ix_(*[rows_of(stretch.channels, channels)] * 2)
        sums[block] += stretch.eeg @ stretch.eeg.T
        counts[block] += stretch.eeg.shape[1]
    values, vectors = np.linalg.eigh(sums / counts.clip(1))
    places = torch.from_numpy((vectors * np.sqrt(values.clip(0)))[:, -(width // 2 + 1) :]).float()
    turn: Tensor = torch.linalg.qr(torch.randn(width, places.shape[1]))[0]
    return places @ turn.T * (0.7 * math.sqrt(width))


@torch.no_grad()
def _spread_patches(encoder: Encoder, signals: Tensor) -> None:
    """Standardise the embedding on some patches, which would otherwise start near each other and share few codes."""
    z, last = encoder.embed(encoder.patches(signals).reshape(-1, 1, encoder.patch)), encoder.embed[-1]
    deviation = z.std(0) + 1e-6
    last.get_parameter("weight").div_(deviation[:, None])
    last.get_parameter("bias").sub_(z.mean(0)).div_(deviation)


def _judged(model: MaskedModel, batches: Sequence[Examples], place: torch.device) -> dict[str, float]:
    """Return the loss's terms beside what knowing nothing would give."""
    terms, codes, guesses = zip(*(model(*(part.to(place) for part in batch)) for batch in batches), strict=True)
    means = {name: float(np.mean([float(own[name]) for own in terms])) for name in terms[0]}
    shares = torch.cat(codes).bincount() / sum(map(len, codes))
    amplitudes = torch.cat([spectrum(model.encoder.patches(batch.signals))[0].flatten(0, 2) for batch in batches])
    entropy = float(torch.special.entr(shares).sum())
    return {
        # Fewer codes are easier to predict, so the cross-entropy counts by how far it is below their entropy.
        "score": entropy - sum(means.values()),
        "loss": sum(means.values()),
        "code_accuracy": float((torch.cat(codes) == torch.cat(guesses)).float().mean()),
        "commonest_code": float(shares.max()),
        "codes_used": float(shares.count_nonzero()),
        "amplitude_error": means["amplitude"] / (float(amplitudes.var(0).mean()) + 1e-12),
        "phase_error": means["phase"],
    }


def fit_encoder(
    training: Sequence[Stretch],
    held: Sequence[Stretch],
    design: Design,
    run: Run,
    *,
    batch_size: int = BATCH,
    learning_rate: float | None = None,
) -> tuple[Start, Outcome]:
    """Pre-train the encoder, and keep the weights that do best on the held-out part."""
    names, place = Names(all_channels([*training, *held])), choose_device(run.device)
    learning_rate = RATES[design.preset] if learning_rate is None else learning_rate
    if not 0 < learning_rate < 1e6:
        raise InputError(f"the learning rate must be above 0, not {learning_rate}")
    source, checks = (_Source(part, names.channels, design) for part in (training, held))
    fixed = [checks.draw(BATCH, np.random.default_rng(seed)) for seed in range(_VALIDATION_BATCHES)]
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(run.seed)
        model = MaskedModel(design, Encoder(design, len(names.channels)))
        _spread_patches(model.encoder, source.draw(BATCH, np.random.default_rng(run.seed)).signals)
        model.encoder.electrodes.data += _places(training, names.channels, design.width)

    def step(batch: Batch) -> Tensor:
        examples = source.draw(len(batch.whole), np.random.default_rng(batch.seed))
        loss = torch.stack(list(model(*(part[batch.share].to(place) for part in examples))[0].values())).sum()
        torch.autograd.backward(loss)
        return loss.detach()

    def encoder() -> Start:
        return Start(design, names, dict(model.encoder.state_dict(prefix="encoder.")))

    def keep() -> None:
        if run.out is not None:
            encoder().save(run.out)

    outcome = train(
        model,
        step,
        optimizer=adamw(model, lambda name: learning_rate, 0.05, place),
        samples=batch_size * _BETWEEN_VALIDATIONS,
        batch_size=batch_size,
        validate=lambda: _judged(model, fixed, place),
        schedule=rise_then_cosine(0.05),
        clip=3.0,
        identity=asdict(design)
        | {"data": digest(s.eeg for s in (*training, *held)), "rate of learning": learning_rate},
        keep=keep,
        **run.arguments(UPDATES),
    )
    return encoder(), outcome
