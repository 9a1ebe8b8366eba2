"""Distances between systems, and between the recordings that they are fitted to."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple, dataclass, fields
from functools import partial
from typing import Any, TypeVar

import numpy as np

from heptad.shared.errors import ComputationError, InputError
from heptad.shared.jobs import workers

from .choosing import choose, held_out_errors
from .estimating import Settings
from .fitting import fit_prepared
from .maths import Array
from .maths.groups import GroupTest, group_test
from .maths.scores import Distances, between, padded
from .preparing import Prepared, divide
from .recording import Recording
from .system import System

T = TypeVar("T")
Pair = tuple[Array, Array]

SCORES = tuple(entry.name for entry in fields(Distances))


@dataclass(frozen=True, eq=False)
class Comparison:
    """A matrix for each score of `Distances`, in the order of the recordings. DMD has none that needs B."""

    systems: list[System]
    window: int
    rank: int
    joint: Array | None
    state: Array
    input: Array | None
    separate_state: Array
    separate_input: Array | None
    # For each score, the distance between the two halves of each recording; None where a half is too short.
    noise_floor: dict[str, list[float | None]]
    groups: list[str] | None
    tests: dict[str, GroupTest]
    angular: bool
    inputs_aligned: bool
    warnings: tuple[str, ...]

    @property
    def names(self) -> list[str]:
        return [system.name for system in self.systems]

    @property
    def matrices(self) -> dict[str, Array]:
        return {name: matrix for name in SCORES if (matrix := getattr(self, name)) is not None}


def distances(
    first: System | tuple[Any, Any],
    second: System | tuple[Any, Any],
    *,
    angular: bool = False,
    align_inputs: bool = False,
) -> Distances:
    """Compare two fitted systems, or two pairs (A, B). The smaller gets states that do nothing.

    `angular` gives angles in place of Frobenius norms. `align_inputs` also rotates the space of inputs, for inputs that
    only stand in for the true ones; it is implied where their numbers differ.
    """
    pairs, different = _alike([first, second])
    return _between(angular, align_inputs or different, *pairs)


def compare(
    recordings: Sequence[Recording],
    *,
    method: str = "subspace",
    window: int | None = None,
    rank: int | None = None,
    components: int = 20,
    centre: bool = True,
    scale: bool = False,
    angular: bool = False,
    align_inputs: bool = False,
    groups: Sequence[Any] | None = None,
    seed: int = 0,
    jobs: int = 1,
    scheduler: str | None = None,
    on_progress: Callable[[float, str], None] | None = None,
) -> Comparison:
    """Fit every recording with one window and rank, as `fit` does, and measure all pairs as `distances` does.

    `groups` gives a label to each recording, and adds permutation tests.
    """
    settings = Settings(method, window, rank, components, centre, scale)
    if len(recordings) < 2:
        raise InputError(f"a comparison needs at least two recordings, not {len(recordings)}")
    labels = None if groups is None else _labels(groups, len(recordings))
    data = [settings.prepare(recording) for recording in recordings]
    with workers(jobs, scheduler) as spread:

        def each(stage: int, doing: str, function: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
            results: dict[int, T] = {}
            for position, result in spread(function, items):
                results[position] = result
                if on_progress:
                    on_progress((stage + len(results) / len(data)) / 3, doing)
            return [results[position] for position in range(len(results))]

        tables = each(0, "choosing", partial(held_out_errors, settings), data)
        sizes = choose(settings, data, tables)
        # The fit needs only a recording's description, so its arrays are not sent again.
        described = (
            recording.select([int(np.argmax([*map(len, recording.outputs)]))], slice(1)) for recording in recordings
        )
        work = zip(described, data, (table.get(sizes) for table in tables), strict=True)
        systems, halves = zip(*each(1, "fitting", partial(_fit_with_halves, settings, *sizes), work), strict=True)
        pairs, different = _alike(systems)
        measure = partial(_between, angular, align_inputs or different)
        rows = each(2, "comparing", partial(_row, measure, pairs), enumerate(halves))

    matrices: dict[str, Any] = dict.fromkeys(SCORES)
    floor: dict[str, list[float | None]] = {}
    for name in SCORES if method != "dmd" else ("state", "separate_state"):
        lower = np.zeros((len(data), len(data)))
        lower[np.tril_indices(len(data), -1)] = [getattr(found, name) for row, _ in rows for found in row]
        matrices[name], floor[name] = lower + lower.T, [getattr(own, name, None) for _, own in rows]
    warnings = [warning for system in systems for warning in system.warnings]
    warnings += [
        f"{s.name}: a half is too short to give a noise floor" for s, h in zip(systems, halves, strict=True) if not h
    ]
    if different and not align_inputs:
        warnings.append("the recordings differ in their number of inputs, so the spaces of inputs were aligned")
    if (intervals := [s.interval for s in systems if s.interval]) and max(intervals) > 1.01 * min(intervals):
        warnings.append(f"time steps range from {min(intervals):g} to {max(intervals):g}, which alone changes A and B")
    return Comparison(
        list(systems),
        *sizes,
        **matrices,
        noise_floor=floor,
        groups=labels,
        tests={name: group_test(matrices[name], labels, seed) for name in floor} if labels else {},
        angular=angular,
        inputs_aligned=align_inputs or different,
        warnings=tuple(warnings),
    )


def _labels(groups: Sequence[Any], count: int) -> list[str]:
    labels = [str(group) for group in groups]
    if len(labels) != count:
        raise InputError(f"there are {len(labels)} group labels for {count} recordings")
    if not 1 < len(Counter(labels)) < count:
        raise InputError("a test needs at least two groups, and two recordings in one of them")
    return labels


def _fit_with_halves(
    settings: Settings, window: int, rank: int, item: tuple[Recording, Prepared, float | None]
) -> tuple[System, list[Pair]]:
    recording, data, error = item
    system, halves = fit_prepared(settings, recording, data, window, rank, error), []
    for half in divide(data.pieces, 2):
        if settings.obstacle(half, data.m, window) or not (states := settings.states(half, data.m, window, rank)).rank:
            return system, []
        model = states.model(states.rank)
        halves.append(padded(model.A, model.B, rank, data.m))
    return system, halves


def _row(
    measure: Callable[[Pair, Pair], Distances], pairs: list[Pair], item: tuple[int, list[Pair]]
) -> tuple[list[Distances], Distances | None]:
    """Return one system's distances to those before it, and the distance between its halves."""
    k, halves = item
    return [measure(earlier, pairs[k]) for earlier in pairs[:k]], measure(*halves) if halves else None


def _between(angular: bool, align_inputs: bool, first: Pair, second: Pair) -> Distances:
    with np.errstate(all="ignore"):
        try:
            found = between(*first, *second, angular, align_inputs)
            if all(value is None or np.isfinite(value) for value in astuple(found)):
                return found
        except (np.linalg.LinAlgError, ValueError):
            pass
    raise ComputationError("the powers of an unstable A overflow; try a smaller rank")


def _alike(systems: Sequence[System | tuple[Any, Any]]) -> tuple[list[Pair], bool]:
    """Return (A, B) of one size, with named inputs in one order, and whether the inputs differ in number."""
    pairs = []
    order = next((system.input_names for system in systems if isinstance(system, System) and system.input_names), ())
    for system in systems:
        A, B = (system.A, system.B) if isinstance(system, System) else (np.asarray(part, float) for part in system)
        B = B[:, None] if B.ndim == 1 else B
        if not (A.ndim == B.ndim == 2 and 0 < len(A) == A.shape[1] == len(B)):
            raise InputError(f"A must be n × n and B n × m, not {A.shape} and {B.shape}")
        if not (np.isfinite(A).all() and np.isfinite(B).all()):
            raise InputError("A and B must be finite")
        names = system.input_names if isinstance(system, System) else None
        if names and len(set(names)) == len(names) and sorted(names) == sorted(order):
            B = B[:, [names.index(name) for name in order]]
        pairs.append((A, B))
    counts = {B.shape[1] for _, B in pairs}
    if len(counts) > 1 and 0 in counts:
        raise InputError("a system with inputs cannot be compared with one without; fit both with the method dmd")
    n = max(len(A) for A, _ in pairs)
    return [padded(A, B, n, max(counts)) for A, B in pairs], len(counts) > 1
