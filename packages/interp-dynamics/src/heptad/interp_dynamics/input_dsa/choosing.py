"""Choosing the window and the rank by prediction on held-out data."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from heptad.shared.errors import InputError

from .estimating import Settings
from .maths import Array
from .maths.kalman import predictions, stack
from .preparing import Prepared, divide

WINDOWS = (1, 2, 3, 5, 8, 12, 20, 40)
RANKS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 20)
# No window is tried whose past holds more values than this, since the time grows as their cube.
WIDEST = 1200
# Held-out data is filtered in stretches side by side. The first steps of each only settle the filter.
SETTLING, SCORED, MOST_STRETCHES = 20, 60, 400

Errors = dict[tuple[int, int], float]


def held_out_errors(settings: Settings, data: Prepared) -> Errors:
    """Fit three quarters, and return 1 − R² of one-step predictions on the rest, for each (window, rank) that fits."""
    m, q = data.m, data.pieces[0].shape[1] - data.m
    settling = min(SETTLING, int(np.median([len(piece) for piece in data.pieces])) // 4)
    training, held = divide(data.pieces, 4, settling)
    stretches, scored = _stretches(held, settling)
    u, y = stretches[..., :m], stretches[..., m:]
    variance = float((y[scored] ** 2).sum())
    if not variance:
        return {}
    windows = [p for p in WINDOWS if p * (m + q) <= WIDEST and not settings.obstacle(training, m, p, margin=2)]
    errors: Errors = {}
    for p in [settings.window] if settings.window else windows or WINDOWS[:1]:
        ranks = [n for n in ([settings.rank] if settings.rank else RANKS) if n <= p * q]
        if not ranks or settings.obstacle(training, m, p):
            continue
        states = settings.states(training, m, p, ranks[-1])
        if not states.rank:
            continue
        with np.errstate(all="ignore"):
            models = stack([states.model(min(n, states.rank)) for n in ranks])
            missed = predictions(models, u, y, [True] * len(u)).swapaxes(0, 1)[:, scored] - y[scored]
            shares = (missed**2).sum((1, 2)) / variance
        errors |= {(p, n): float(share) for n, share in zip(ranks, shares, strict=True) if np.isfinite(share)}
    return errors


def choose(settings: Settings, data: Sequence[Prepared], tables: Sequence[Errors]) -> tuple[int, int]:
    """Return the smallest rank that predicts nearly as well as the best, over all recordings, with its best window.

    States that barely help to predict have eigenvalues that are mostly noise, and these would swamp the distances.
    Nearly as well means within 1% of the best R², and at most twice its error.
    """
    if settings.window and settings.rank:
        return settings.window, settings.rank
    for one, table in zip(data, tables, strict=True):
        if not table:
            raise InputError(f"{one.name}: {_why_none(settings, one)}")
    means = {key: np.mean([t[key] for t in tables]) for key in tables[0] if all(key in t for t in tables)}
    if not means:
        raise InputError("no window and rank suit all the recordings; pass --window and --rank")
    best = min(means.values())
    allowed = best + min(best, 0.01 * abs(1 - best)) + 1e-10
    rank = min(n for (_, n), error in means.items() if error <= allowed)
    return min((key for key in means if key[1] == rank), key=lambda key: round(means[key], 10))


def _why_none(settings: Settings, data: Prepared) -> str:
    q = data.pieces[0].shape[1] - data.m
    window = settings.window or -(-(settings.rank or 1) // q)
    if obstacle := settings.obstacle(data.pieces, data.m, window):
        return f"{obstacle}. Give longer or more trials, or a smaller --window, --rank or --components"
    return "too little varying data is left to hold a quarter out; pass both --window and --rank"


def _stretches(pieces: Sequence[Array], settling: int) -> tuple[Array, NDArray[np.bool_]]:
    """Return an array (T, stretches, channels), and which of its steps are scored."""
    cut = [piece[s : s + settling + SCORED] for piece in pieces for s in range(0, len(piece) - settling, SCORED)]
    cut = cut[:: max(1, -(-len(cut) // MOST_STRETCHES))]
    longest = max(map(len, cut), default=0)
    joined, scored = np.zeros((longest, len(cut), pieces[0].shape[1])), np.zeros((longest, len(cut)), bool)
    for k, stretch in enumerate(cut):
        joined[: len(stretch), k], scored[settling : len(stretch), k] = stretch, True
    return joined, scored
