"""From signals to what a linear model is given."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from heptad.shared import InputError

from ..signals import band_pass
from .covariances import (
    NEGLIGIBLE,
    Array,
    covariance,
    in_blocks,
    least_power,
    riemannian_mean,
    shrunk,
    spatial_filters,
    tangent_vectors,
)

Learnt = dict[str, NDArray[Any]]
MOST_NUMBERS = 1 << 29


@dataclass(frozen=True)
class Features:
    """`describe` sees one trial at a time and no label, so a benchmark runs it once for all its fits.

    `learn` takes the training trials' descriptions, with class numbers or, as floats, values. `vectors` applies that.
    """

    sfreq: float
    bands: Sequence[tuple[float, float]] = ()
    filters: int = 0
    frequencies: Sequence[float] = ()
    harmonics: int = 0
    skip: int = 0
    standardise: ClassVar[bool] = False

    def describe(self, signals: NDArray[Any]) -> NDArray[Any]:
        """Return an entry per trial of (trials, channels, samples)."""
        return signals

    def learn(self, described: NDArray[Any], targets: NDArray[Any]) -> Learnt:
        """Return the arrays that `vectors` needs."""
        return {}

    def vectors(self, described: NDArray[Any], learnt: Learnt) -> Array:
        """Return (trials, features)."""
        return described

    def _bank(self, signals: Array) -> Array:
        """Return (trials, bands, channels, samples after `skip`). Without bands, the signals are the one band."""
        signals = signals - signals.mean(-1, keepdims=True)
        if self.skip > signals.shape[-1] - 2:
            raise InputError(f"skip leaves nothing of trials that are {signals.shape[-1] / self.sfreq:g} s long")
        bank = np.stack([band_pass(signals, self.sfreq, *band) for band in self.bands] or [signals], 1)
        return np.asarray(bank[..., self.skip :], np.float64)


class Tangent(Features):
    """The shrunk covariance of all bands stacked as channels, in the tangent space at the training trials' mean."""

    def describe(self, signals: NDArray[Any]) -> Array:
        size, samples = signals.shape[1] * max(1, len(self.bands)), signals.shape[-1] - self.skip
        _check_size(len(signals) * size**2)
        return in_blocks(lambda x: shrunk(covariance(self._bank(x).reshape(-1, size, samples)), samples), signals)

    def learn(self, described: NDArray[Any], targets: NDArray[Any]) -> Learnt:
        powers = np.einsum("ncc->n", described)
        floor = least_power(powers)
        # A flat trial lies infinitely far from all others, and would drag the mean along.
        usable = described[powers > floor] if powers.any() else described
        return {"floor": floor, "mean": riemannian_mean(usable + floor * np.eye(described.shape[-1]))}

    def vectors(self, described: NDArray[Any], learnt: Learnt) -> Array:
        vectors = tangent_vectors(described + learnt["floor"] * np.eye(described.shape[-1]), learnt["mean"])
        return np.asarray(vectors * (np.einsum("ncc->n", described) > learnt["floor"])[:, None])


class Xdawn(Tangent):
    """The tangent vector of each class's filtered mean response stacked on the filtered trial (Rivet et al., 2009)."""

    def describe(self, signals: NDArray[Any]) -> NDArray[Any]:
        if not self.bands:
            return signals
        return in_blocks(lambda x: self._bank(x).reshape(len(x), -1, x.shape[-1]), signals)

    def learn(self, described: NDArray[Any], targets: NDArray[Any]) -> Learnt:
        total = in_blocks(covariance, described).mean(0) + covariance(described.mean(-1, dtype=np.float64).T)
        filters, responses = [], []
        for kind in np.unique(targets):
            response = described[targets == kind].mean(0, dtype=np.float64)
            best = spatial_filters(covariance(response), total)[1][::-1][: self.filters]
            filters.append(best / np.linalg.norm(best, axis=1, keepdims=True))
            responses.append(filters[-1] @ response)
        learnt = {"filters": np.concatenate(filters), "responses": np.concatenate(responses)}
        return learnt | super().learn(self._covariances(described, learnt), targets)

    def vectors(self, described: NDArray[Any], learnt: Learnt) -> Array:
        return super().vectors(self._covariances(described, learnt), learnt)

    def _covariances(self, signals: NDArray[Any], learnt: Learnt) -> Array:
        def stacked(block: Array) -> Array:
            responses = np.broadcast_to(learnt["responses"], (len(block), *learnt["responses"].shape))
            return shrunk(covariance(np.concatenate([responses, learnt["filters"] @ block], 1)), block.shape[-1])

        return in_blocks(stacked, signals)


class Csp(Features):
    """The log power through each band's common spatial patterns, or for regression through SPoC's filters."""

    def describe(self, signals: NDArray[Any]) -> Array:
        _check_size(len(signals) * max(1, len(self.bands)) * signals.shape[1] ** 2)
        return in_blocks(lambda x: covariance(self._bank(x)), signals)

    def learn(self, described: NDArray[Any], targets: NDArray[Any]) -> Learnt:
        learnt = {f"filters{band}": self._filters(described[:, band], targets) for band in range(described.shape[1])}
        powers = self._powers(described, learnt)
        floor = least_power(powers)
        return learnt | {"floor": floor, "typical": np.median(powers, 0) + floor}

    def vectors(self, described: NDArray[Any], learnt: Learnt) -> Array:
        return _logarithms(self._powers(described, learnt), learnt)

    def _filters(self, matrices: Array, targets: NDArray[Any]) -> Array:
        if targets.dtype.kind == "f":
            contrasts = [(np.tensordot(targets - targets.mean(), matrices, 1), matrices.mean(0))]
        else:
            means = np.stack([matrices[targets == kind].mean(0) for kind in np.unique(targets)])
            rests = (means.sum(0) - means) / (len(means) - 1)
            # The second of two classes would give the first's filters again.
            contrasts = list(zip(means - rests, means + rests, strict=True))[: 1 if len(means) == 2 else None]
        solved = [spatial_filters(*contrast) for contrast in contrasts]
        each = -(-self.filters // len(contrasts))
        return np.concatenate([filters[np.argsort(-np.abs(values))[:each]] for values, filters in solved])

    def _powers(self, described: Array, learnt: Learnt) -> Array:
        banks = [learnt[f"filters{band}"] for band in range(described.shape[1])]
        return np.concatenate([((w @ described[:, band]) * w).sum(-1) for band, w in enumerate(banks)], 1)


class BandPower(Features):
    """The logarithm of each channel's mean Welch density in each band, from segments of 2 s."""

    standardise = True

    def describe(self, signals: NDArray[Any]) -> Array:
        from scipy.signal import welch

        segment = max(2, round(2 * self.sfreq))
        hertz = np.fft.rfftfreq(segment, 1 / self.sfreq)
        members = np.stack([(hertz >= low) & (hertz < (high or np.inf)) for low, high in self.bands], 1)
        if not members.any(0).all():
            low, high = self.bands[int(np.argmin(members.any(0)))]
            raise InputError(f"the band from {low:g} to {high:g} Hz holds no frequency of a spectrum in 0.5 Hz steps")

        def powers(block: Array) -> Array:
            density = welch(block, self.sfreq, nperseg=min(segment, block.shape[-1]), nfft=segment)[1]
            return np.asarray(density @ (members / members.sum(0))).reshape(len(block), -1)

        return in_blocks(powers, signals)

    def learn(self, described: NDArray[Any], targets: NDArray[Any]) -> Learnt:
        floor = least_power(described)
        return {"floor": floor, "typical": np.median(described, 0) + floor}

    def vectors(self, described: NDArray[Any], learnt: Learnt) -> Array:
        return _logarithms(described, learnt)


class Cca(Features):
    """The first canonical correlation with the sines and cosines of each frequency's harmonics (Lin et al., 2006)."""

    def describe(self, signals: NDArray[Any]) -> Array:
        time, references = np.arange(signals.shape[-1]) / self.sfreq, []
        for frequency in self.frequencies:
            tones = frequency * np.arange(1, self.harmonics + 1)
            angles = 2 * np.pi * tones[tones < self.sfreq / 2, None] * time
            references.append(_orthonormal(np.concatenate([np.sin(angles), np.cos(angles)])))

        def correlations(block: Array) -> Array:
            basis = _orthonormal(self._bank(block).reshape(len(block), -1, len(time)))
            return np.stack([np.linalg.svd(basis @ waves.T, compute_uv=False)[:, 0] for waves in references], 1)

        return in_blocks(correlations, signals)


def _orthonormal(signals: Array) -> Array:
    """Return orthonormal rows that span the centred signals, with rows of zeros for the rank that they lack."""
    centred = signals - signals.mean(-1, keepdims=True)
    powers, axes = np.linalg.eigh(centred @ centred.mT)
    scales = np.where(powers > NEGLIGIBLE * powers[..., -1:], powers, np.inf) ** -0.5
    return np.asarray(scales[..., None] * (axes.mT @ centred))


def _logarithms(powers: Array, learnt: Learnt) -> Array:
    """Return log(power / typical). What is flat, now or in training, says nothing and counts as typical."""
    known = (powers > learnt["floor"]) & (learnt["typical"] > 2 * learnt["floor"])
    return np.asarray(np.log(np.where(known, powers / learnt["typical"], 1)))


def _check_size(numbers: int) -> None:
    if numbers > MOST_NUMBERS:
        raise InputError(
            f"the trials' covariances would take {numbers / 2**27:.1f} GiB, and the limit is "
            f"{MOST_NUMBERS >> 27} GiB; keep fewer channels (--channels) or give fewer bands"
        )
