"""Two witnesses of what the stress of some frames should be: their forces, and their energies under strain.

Each is asked about a candidate stress [F, 6] for the same frames, in eV/Å³ and Voigt's order.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from ase import Atoms
from numpy.typing import NDArray

from .pairs import FLOOR, implied_stress

Array = NDArray[np.float64]

# What one file's check looks at, at most.
MOST_FRAMES, MOST_ATOMS, MOST_STEPS = 200, 8000, 200
# A stress below this, in eV/Å³, is rounding, or zero by symmetry.
_NOISE = 2e-5


def deviator(stress: Array) -> Array:
    """Return stresses without their pressure, with the shear scaled so that dot products are those of the tensors."""
    return np.hstack([stress[:, :3] - stress[:, :3].mean(axis=1, keepdims=True), np.sqrt(2) * stress[:, 3:]])


def _directions(vectors: Array) -> Array:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-300))


class Forces:
    """Compares the deviator of a stress with that of a pair potential fitted to the forces."""

    source = "forces"

    def __init__(self, frames: Sequence[Atoms], labels: Sequence[dict[str, Any]]) -> None:
        pushed = [n for n, found in enumerate(labels) if "forces" in found and found["forces"].std() > FLOOR / 2]
        sample = np.random.default_rng(0).permutation(np.array(pushed, int))[:MOST_FRAMES]
        atoms = np.cumsum([len(frames[n]) for n in sample])
        sample = sample[(atoms <= MOST_ATOMS) | ((np.arange(len(sample)) < 16) & (atoms <= 2 * MOST_ATOMS))]
        implied = np.zeros((0, 6))
        if len(sample):
            implied, explained = implied_stress([frames[n] for n in sample], [labels[n]["forces"] for n in sample])
            telling = (explained > 0.3) & (np.linalg.norm(deviator(implied), axis=1) > _NOISE)
            sample, implied = sample[telling], implied[telling]
        self.sample = sample
        # A run at fixed cell has a standing stress that a pair potential may get wrong, so only its changes count.
        runs = _same([frames[n].numbers.tobytes() + frames[n].cell.array.round(4).tobytes() for n in sample])
        runs &= runs.sum(axis=1, keepdims=True) >= 5
        self._centring = np.eye(len(sample)) - runs / np.maximum(runs.sum(axis=1, keepdims=True), 1)
        self.expected = self._centring @ deviator(implied)
        # Frames that are nearly copies of each other share one vote.
        directions = _directions(self.expected)
        alike = _same([np.unique(frames[n].numbers).tobytes() for n in sample]) & (abs(directions @ directions.T) > 0.9)
        self.weights = (np.linalg.norm(self.expected, axis=1) > _NOISE) / np.maximum(alike.sum(axis=1), 1)
        self.count = int(np.count_nonzero(self.weights))

    def labelled(self, stress: Array) -> Array:
        """Return what is to be compared with `expected`."""
        return np.asarray(self._centring @ deviator(stress[self.sample]))

    def _cosines(self, stress: Array, part: slice = slice(None)) -> Array:
        return np.asarray((_directions(self.labelled(stress)[:, part]) * _directions(self.expected[:, part])).sum(1))

    def agreement(self, stress: Array) -> float:
        """Return the mean cosine between the two deviators, from −1 to 1."""
        return float(self.weights @ self._cosines(stress) / max(self.weights.sum(), 1e-9))

    def is_clear(self, agreement: float) -> bool:
        """Return whether chance cannot explain an agreement. Unrelated deviators have a cosine of variance 1/5."""
        return abs(agreement) > 0.3 and bool(abs(agreement) * np.sqrt(5 * self.weights.sum()) > 4)

    def ratios(self, stress: Array) -> Array:
        """Return the logarithm of how many times too large the stress is, for each frame that counts."""
        sizes = [np.linalg.norm(each[self.weights > 0], axis=1) for each in (self.labelled(stress), self.expected)]
        # The labels hold a part that the fit misses, which makes them the larger by about this much.
        missed = max(abs(self.agreement(stress)), 0.5) ** -0.5
        return np.asarray(np.log(np.maximum(sizes[0], 1e-300) / sizes[1] / missed))

    def prefers(self, stress: Array, other: Array) -> tuple[bool, int, int]:
        """Return whether the shear of `stress` fits clearly better than that of `other`, and the frames for each."""
        mine, theirs = (self._cosines(each, slice(3, 6)) for each in (stress, other))
        weights = self.weights * (np.linalg.norm(self.expected[:, 3:], axis=1) > _NOISE)
        total = max(weights.sum(), 1e-9)
        gain = mine - theirs
        mean = weights @ gain / total
        spread = max(np.sqrt(weights @ (gain - mean) ** 2 / total), 0.4)
        clear = weights @ mine / total > 0.4 and mean > 0.2 and mean * np.sqrt(total) > 3 * spread
        # Only a frame that fits the other order all but exactly is a sign of a mixed file.
        return bool(clear), int(((gain > 0.3) & (weights > 0)).sum()), int(((gain < -0.5) & (theirs > 0.99)).sum())


def _same(keys: Sequence[bytes]) -> NDArray[np.bool_]:
    numbers = {key: number for number, key in enumerate(keys)}
    codes = np.array([numbers[key] for key in keys], int)
    return np.asarray(codes[:, None] == codes)


class Energies:
    """Compares the work V σ:ε between two frames of nearly one geometry with ΔE + F·Δu, by the trapezoid rule."""

    source = "energies"

    def __init__(self, frames: Sequence[Atoms], labels: Sequence[dict[str, Any]]) -> None:
        steps = []
        for a, b in _neighbours(frames, [n for n, found in enumerate(labels) if "energy" in found]):
            if step := _step(frames[a], frames[b], labels[a], labels[b]):
                steps.append((a, b, *step))
        self.count = len(steps)
        self._ends = np.array([step[:2] for step in steps], int).reshape(-1, 2)
        self._levers = np.array([step[2] for step in steps]).reshape(-1, 2, 6)
        self.expected = np.array([step[3] for step in steps])

    def _quotients(self, stress: Array) -> Array:
        return np.asarray((stress[self._ends] * self._levers).sum(axis=(1, 2)) / self.expected)

    def _close(self, stress: Array) -> NDArray[np.bool_]:
        quotients = self._quotients(stress)
        usual = np.median(quotients)
        return np.asarray(np.abs(quotients - usual) < 0.3 * abs(usual))

    def agreement(self, stress: Array) -> float:
        """Return the share of steps whose work is one and the same multiple of the expected, with its sign."""
        return float(self._close(stress).mean() * np.sign(np.median(self._quotients(stress)))) if self.count else 0.0

    def is_clear(self, agreement: float) -> bool:
        """Return whether chance cannot explain an agreement."""
        return self.count >= 4 and abs(agreement) >= 0.75

    def ratios(self, stress: Array) -> Array:
        """Return the logarithm of how many times too large the stress is, for each step."""
        return np.asarray(np.log(np.maximum(np.abs(self._quotients(stress)), 1e-300)))

    def prefers(self, stress: Array, other: Array) -> tuple[bool, int, int]:
        """Return whether `stress` fits clearly better than `other`, and the steps for each."""
        mine, theirs = self._close(stress), self._close(other)
        wins, losses = int((mine & ~theirs).sum()), int((theirs & ~mine).sum())
        return wins >= 4 + 5 * losses, wins, losses


def _neighbours(frames: Sequence[Atoms], having: Sequence[int]) -> list[tuple[int, int]]:
    """Return pairs of frames with the same atoms that follow each other, or have the most similar cells."""
    groups: dict[bytes, list[int]] = {}
    for number in having:
        groups.setdefault(frames[number].numbers.tobytes(), []).append(number)
    pairs = set()
    for members in [members for members in groups.values() if len(members) > 1][:MOST_STEPS]:
        members = members[:MOST_FRAMES]
        cells = np.array([frames[number].cell.array.ravel() for number in members])
        squares = (cells**2).sum(axis=1)
        distances = squares[:, None] + squares - 2 * cells @ cells.T
        distances[distances < 1e-6 * squares] = np.inf
        near = [*enumerate(distances.argmin(axis=1)), *pairwise(range(len(members)))]
        pairs |= {(members[min(a, b)], members[max(a, b)]) for a, b in near if np.isfinite(distances[a, b])}
    ordered = sorted(pairs)
    return [ordered[n] for n in np.random.default_rng(0).permutation(len(ordered))[:MOST_STEPS]]


def _step(a: Atoms, b: Atoms, first: dict[str, Any], second: dict[str, Any]) -> tuple[Array, float] | None:
    """Return what multiplies the two stresses [2, 6] to give the work, and that work, for a small, clean step."""
    one, two = a.cell.array, b.cell.array
    gradient = np.linalg.solve((one + two) / 2, two - one) if np.linalg.det(one + two) else np.ones((3, 3))
    if np.abs(gradient).max() > 0.1:
        return None
    shift = b.positions @ np.linalg.inv(two) - a.positions @ np.linalg.inv(one)
    shift = (shift - shift.round()) @ (one + two) / 2
    forced = "forces" in first and "forces" in second
    if np.abs(shift - shift.mean(axis=0)).max() > (0.1 if forced else 1e-3):
        return None
    inner = float(((first["forces"] + second["forces"]) * shift).sum() / 2) if forced else 0.0
    work = second["energy"] - first["energy"] + inner
    if abs(work) < max(1e-3 * len(a), abs(inner)):
        return None
    strain = np.array([*np.diag(gradient), *(gradient + gradient.T)[[1, 0, 0], [2, 2, 1]]])
    return np.outer([a.cell.volume / 2, b.cell.volume / 2], strain), work
