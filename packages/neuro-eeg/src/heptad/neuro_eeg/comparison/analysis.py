"""Means, ranks and paired tests, with the subject as the unit."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from . import statistics
from .protocols import CROSSED
from .result import Difference, Summary, better
from .statistics import Array

# One score, by the subject of the row and the subject that is scored. The two differ under protocols 3 and 6.
Table = Mapping[tuple[str, str], float]
Tables = Mapping[tuple[str, int], Table]
FAMILIES = ("protocol", "all")


def summarise(tables: Tables, chance: Mapping[str, float], metric: str, seed: int) -> list[Summary]:
    """Return a summary for each decoder and protocol."""
    summaries = []
    for (name, protocol), table in tables.items():
        values = _views(table, protocol)[0]
        level = 0.0 if protocol == 6 else float(_views({cell: chance[cell[1]] for cell in table}, protocol)[0].mean())
        spread: tuple[float | None, float | None, float | None] = None, None, None
        if len(values) > 1:
            spread = float(values.std(ddof=1)), *_interval(table, protocol, seed)
        rank = _ranks(tables, protocol, metric).get(name)
        summaries.append(Summary(name, protocol, len(values), float(values.mean()), *spread, level, rank))
    return summaries


def overall_ranks(summaries: Sequence[Summary]) -> dict[str, float]:
    """Return each decoder's mean rank over the protocols in which all decoders are ranked."""
    ranks = {(s.decoder, s.protocol): s.rank for s in summaries if s.rank is not None}
    names = list(dict.fromkeys(s.decoder for s in summaries))
    shared = [p for p in sorted({s.protocol for s in summaries}) if all((name, p) in ranks for name in names)]
    return {name: float(np.mean([ranks[name, p] for p in shared])) for name in names if shared}


def between_decoders(tables: Tables, metric: str, seed: int) -> list[Difference]:
    """Test each pair of decoders under each protocol, on the subjects that both have."""
    tests = []
    for ((first, protocol), one), ((second, same), other) in combinations(tables.items(), 2):
        if protocol == same and (gaps := {cell: _gap(one[cell], other[cell]) for cell in one if cell in other}):
            if better(metric, protocol) * _views(gaps, protocol)[0].mean() < 0:
                first, second, gaps = second, first, {cell: -gap for cell, gap in gaps.items()}
            tests += _test(protocol, first, second, gaps, seed)
    return sorted(tests, key=lambda test: test.protocol)


def against_chance(tables: Tables, chance: Mapping[str, float], seed: int) -> list[Difference]:
    """Test each decoder against a constant answer, and its drop against none."""
    tests = []
    for (name, protocol), table in tables.items():
        gaps = {cell: _gap(value, 0.0 if protocol == 6 else chance[cell[1]]) for cell, value in table.items()}
        tests += _test(protocol, name, None, gaps, seed)
    return sorted(tests, key=lambda test: test.protocol)


def correct(tests: Sequence[Difference], correction: str, family: str, alpha: float) -> list[Difference]:
    """Correct over each protocol's tests, or over all. A finding needs both tests, so the greater p is corrected."""
    families: dict[int, list[Difference]] = {}
    for test in tests:
        families.setdefault(test.protocol if family == "protocol" else 0, []).append(test)
    results = []
    for members in families.values():
        values = statistics.corrected(np.array([max(t.wilcoxon_p, t.permutation_p) for t in members]), correction)
        for test, p in zip(members, values.tolist(), strict=True):
            results.append(replace(test, p=p, family=len(members), significant=p <= alpha))
    return results


def _test(protocol: int, first: str, second: str | None, gaps: Table, seed: int) -> list[Difference]:
    """Return the test, or nothing for a single subject."""
    views = _views(gaps, protocol)
    if (subjects := min(map(len, views))) < 2:
        return []
    p = max(map(statistics.wilcoxon, views)), max(statistics.sign_flip(view, seed) for view in views)
    return [Difference(protocol, first, second, subjects, float(views[0].mean()), *_interval(gaps, protocol, seed), *p)]


def _gap(one: float, other: float) -> float:
    """Equal means that were summed in another order must not count as a win."""
    return 0.0 if abs(one - other) <= 1e-12 * max(abs(one), abs(other)) else one - other


def _views(table: Table, protocol: int) -> list[Array]:
    """Return a value per subject of the rows. Protocols 3 and 6 add one per scored subject, and the jackknife's.

    Those protocols' rows share their test subjects. A decoder that happens to suit one of them gains in every row, so
    a test of the rows alone finds differences that are not there. A subject is also both trained on and scored, and
    only its pseudo-value n·mean − (n − 1)·(the mean without it in either role) holds both of its effects.
    """
    rows = np.array(list(_means(table, 0).values()))
    if protocol not in CROSSED:
        return [rows]
    views, values, cells = (
        [rows, np.array(list(_means(table, 1).values()))],
        np.array(list(table.values())),
        np.array(list(table)),
    )
    without = [values[(cells != subject).all(1)] for subject in np.unique(cells)]
    if all(map(len, without)):
        views.append(len(without) * values.mean() - (len(without) - 1) * np.array([rest.mean() for rest in without]))
    return views


def _means(table: Table, axis: int) -> dict[str, float]:
    grouped: dict[str, list[float]] = {}
    for cell, value in table.items():
        grouped.setdefault(cell[axis], []).append(value)
    return {subject: sum(values) / len(values) for subject, values in grouped.items()}


def _interval(table: Table, protocol: int, seed: int) -> tuple[float, float]:
    lows, highs = zip(*(statistics.interval(view, seed) for view in _views(table, protocol)), strict=True)
    return min(lows), max(highs)


def _ranks(tables: Tables, protocol: int, metric: str) -> dict[str, float]:
    """Return the decoders' mean ranks over the subjects that all of them have."""
    rows = {name: _means(table, 0) for (name, number), table in tables.items() if number == protocol}
    shared = [subject for subject in next(iter(rows.values())) if all(subject in row for row in rows.values())]
    each = [statistics.ranks(-better(metric, protocol) * np.array([row[s] for row in rows.values()])) for s in shared]
    return dict(zip(rows, np.mean(each, 0).tolist(), strict=True)) if each else {}
