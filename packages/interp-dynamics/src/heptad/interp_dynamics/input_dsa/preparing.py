"""From a recording to the unbroken, centred and reduced pieces that are fitted."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.linalg import eigh

from heptad.shared.errors import InputError

from .maths import Array
from .maths.identify import NEGLIGIBLE
from .recording import Recording

# With fewer pieces than this, each is cut in time when a share of the data is wanted.
ENOUGH_PIECES = 8
MOST_CHANNELS = 12_000


@dataclass(frozen=True)
class Coordinates:
    """The fit sees (u − input_mean)/input_scale, and (y − output_mean)·basis/output_scale."""

    input_mean: Array
    input_scale: Array
    output_mean: Array
    output_scale: Array  # one number
    basis: Array  # (channels, components), orthonormal

    def join(self, inputs: Array, outputs: Array) -> Array:
        reduced = (outputs - self.output_mean) @ (self.basis / self.output_scale)
        return np.concatenate([(inputs - self.input_mean) / self.input_scale, reduced], -1)

    def outputs(self, reduced: Array) -> Array:
        return reduced @ (self.output_scale * self.basis.T) + self.output_mean


@dataclass(frozen=True)
class Prepared:
    name: str
    pieces: list[Array]  # (T, m + components), inputs first
    coordinates: Coordinates
    warnings: tuple[str, ...]

    @property
    def m(self) -> int:
        return len(self.coordinates.input_mean)


def prepare(recording: Recording, *, use_inputs: bool, components: int, centre: bool, scale: bool) -> Prepared:
    """Cut the trials where a value is missing, and turn the outputs to their leading principal components."""
    name, warnings = recording.name, []
    y, u = np.concatenate(recording.outputs), np.concatenate(recording.inputs)[:, : None if use_inputs else 0]
    if use_inputs and not u.shape[1]:
        advice = "Name them with --inputs, or pass --method dmd, which needs none."
        raise InputError(f"{name}: has no inputs. {advice} {recording._offered}".strip())
    if not 0 < y.shape[1] <= MOST_CHANNELS:
        raise InputError(f"{name}: has {y.shape[1]:,} output channels; from 1 to {MOST_CHANNELS:,} can be fitted")
    lengths = np.array([len(trial) for trial in recording.outputs])
    starts = np.zeros(len(y) + 1, bool)
    starts[np.cumsum(lengths) - lengths] = True
    if not (whole := ~(np.isnan(y).any(1) | np.isnan(u).any(1))).all():
        if not whole.any():
            raise InputError(f"{name}: every step lacks a value; {_emptiest(recording, y, u)}")
        warnings.append(f"{name}: {(~whole).sum():,} of {len(y):,} steps lack a value, and trials were cut there")
        starts[1:] |= ~whole
        y, u, starts = y[whole], u[whole], starts[:-1][whole]
    for channel in np.flatnonzero(np.ptp(u, axis=0) <= 1e-12 * np.abs(u).max(0)):
        raise InputError(
            f"{name}: input {_label(recording.input_names, channel)} is constant, so its effect cannot be told from "
            "an offset. Leave it out, or pass --method dmd if there is no other"
        )
    if not np.ptp(y, axis=0).any():
        raise InputError(f"{name}: the outputs are constant, and so have no dynamics")

    input_mean, output_mean = (x.mean(0) * centre for x in (u, y))
    y -= output_mean
    covariance, q = y.T @ y / len(y), y.shape[1]
    variances, basis = eigh(covariance, subset_by_index=(max(0, q - (components or q)), q - 1), check_finite=False)
    kept = np.flatnonzero(variances > NEGLIGIBLE * variances[-1])[::-1]
    if 0 < components < q and (share := variances.sum() / covariance.trace()) < 0.9995:
        warnings.append(
            f"{name}: its {q} outputs were reduced to {components} principal components, with {share:.1%} of the "
            "variance (--components)"
        )
    input_scale = u.std(0) if scale else np.ones(u.shape[1])
    output_scale = np.array([np.sqrt(variances.sum()) if scale else 1.0])
    coordinates = Coordinates(input_mean, input_scale, output_mean, output_scale, basis[:, kept])
    joined = np.concatenate([(u - input_mean) / input_scale, y @ (coordinates.basis / output_scale)], 1)
    edges = [*np.flatnonzero(starts[: len(y)]).tolist(), len(y)]
    return Prepared(name, [joined[a:b] for a, b in pairwise(edges)], coordinates, tuple(warnings))


def divide(pieces: Sequence[Array], parts: int, overlap: int = 0) -> tuple[list[Array], list[Array]]:
    """Return the rest, and one of `parts` shares: whole pieces if there are enough, else the end of each.

    An end begins `overlap` steps early. The division does not depend on the order of the pieces.
    """
    lengths = [len(piece) for piece in pieces]
    if len(pieces) < ENOUGH_PIECES or max(lengths) > 2 * sum(lengths) / ENOUGH_PIECES:
        cuts = [length - length // parts for length in lengths]
        ends = [piece[max(0, cut - overlap) :] for piece, cut in zip(pieces, cuts, strict=True)]
        return [piece[:cut] for piece, cut in zip(pieces, cuts, strict=True)], ends
    # A few digits of a piece's energy serve as a random number that no rotation of the channels changes.
    ordered = sorted(pieces, key=lambda piece: (len(piece), zlib.crc32(f"{np.vdot(piece, piece):.5e}".encode())))
    return [piece for k, piece in enumerate(ordered) if k % parts != 1], ordered[1::parts]


def _label(names: Sequence[str] | None, channel: int | np.intp) -> str:
    return repr(names[int(channel)]) if names else str(channel + 1)


def _emptiest(recording: Recording, y: Array, u: Array) -> str:
    missing = np.isnan(np.concatenate([y, u], 1)).mean(0)
    worst, q = missing.argmax(), y.shape[1]
    which = (
        f"output {_label(recording.output_names, worst)}"
        if worst < q
        else f"input {_label(recording.input_names, worst - q)}"
    )
    return f"{which} is missing in {missing[worst]:.0%} of them"
