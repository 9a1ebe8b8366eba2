"""One solve with given settings: sample, freeze, project, integrate; and again for each block of time."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count

import numpy as np

from ..statement.equations import Equations
from ..statement.expressions import Floats, Jet, T, evaluate
from .blocks import Block, on_grid
from .exponential import exponential_history
from .failures import Diverged, Unresolved
from .features import Activations
from .histories import History
from .layout import Layout, Settings, columns, finite, lay_out
from .planning import first_spacing, plan_blocks, spacing_at
from .residual import driven_sizes, field_sizes, field_values, mean_square, squared_residual
from .runs import Run
from .stepping import BLOW_UP, choose_integrator, integrate
from .system import System

# After each so many steps, a solve is given up if its residual is above LOST.
WATCH_STEPS, LOST = 600, 0.15


def evolve(
    equations: Equations,
    settings: Settings,
    rng: np.random.Generator,
    tick: Callable[[float], None],
    pilot: Run | None = None,
    *,
    frozen: bool = False,
) -> Run:
    """Solve in time. `pilot`, an earlier solve, guides the neurons, or if `frozen` lends its own."""
    assert equations.time is not None
    at_first = partial(_stacked, equations, _current(equations, [], equations.time[0]))
    if pilot and frozen:
        plan = [(layout.span, layout.spacing) for layout in pilot.layouts]
    else:
        plan = plan_blocks(equations, settings, pilot, at_first)
    layouts: list[Layout] = []
    blocks: list[Block] = []
    records, sizes = [], pilot and pilot.sizes
    open_choice = settings.integrator in ("auto", "exponential")
    for k, (span, spacing) in enumerate(plan):
        current = _current(equations, blocks, span[0])
        if pilot and frozen:
            layout = pilot.layouts[k]
        else:
            if spacing is None and equations.domain.dimension == 1:
                if blocks:
                    spacing = spacing_at(equations, settings, layouts, blocks, span[0])
                else:
                    spacing = first_spacing(equations, settings, at_first)
            layout = lay_out(equations, settings, span, rng, _guide(equations, current, pilot, span), spacing)
        tick(span[0])
        system = System(equations, layout, settings)
        start = system.fit(span[0], {part: current(system.nodes.points, part)[:, 0] for part in system.parts})
        if not np.isfinite(system.rate(span[0], start)).all() and not blocks:
            _name_undefined(system, start)
        sizes = sizes or _first_sizes(system, start)
        misfits = _start_misfits(system, start, current)
        if settings.lenient and not blocks:
            worst = max(math.sqrt(misfit) / sizes[Jet(u)] for u, misfit in misfits.items())
            settings = replace(settings, step_tolerance=max(settings.step_tolerance, min(worst / 2, 1e-3)))
        tick(span[0])
        scales = np.concatenate(
            [np.full(place.stop - place.start, sizes[part]) for part, place in system.parts.items()]
        )
        history: History | None = exponential_history(system, start) if open_choice else None
        if history is not None:
            settings = replace(settings, integrator="exponential")
        else:
            # Later blocks may be stiffer than the first, so an explicit choice is looked at again.
            if open_choice and settings.integrator in ("auto", "exponential", "DOP853"):
                settings = replace(settings, integrator=choose_integrator(system, start))
            history = integrate(
                system,
                start,
                settings.integrator,
                settings.step_tolerance,
                scales,
                _watcher(system, sizes, scales, tick),
            )
        offsets = tuple(system.parts[Jet(u)].start for u in equations.fields)
        blocks.append(Block(layout.features, tuple(system.bases[u].layer for u in equations.fields), offsets, history))
        layouts.append(layout)
        records.append(_observe(system, blocks[-1], misfits, scales, max(4, 24 // len(plan)), rng))
    return _judge(equations, settings, layouts, blocks, records)


Current = Callable[[Floats, Jet], Floats]


@dataclass(frozen=True, eq=False)
class _Record:
    """A block at some times: its output weights, and the mean squares of its fields and of their first misfit."""

    times: Floats
    weights: dict[Jet, Floats]
    squares: dict[Jet, float]
    misfits: dict[str, float]


def _current(equations: Equations, blocks: Sequence[Block], t: float) -> Current:
    """Return a function for a field or its rate at the start of the next block, as a column."""
    if not blocks:
        places = ("initial", "initial_velocity")
        return lambda x, part: finite(equations.initial[part], columns(x) | {T: t}, equations.domain, places[part.time])
    last = blocks[-1]
    state = last.history(np.array([t]))
    return lambda x, part: Activations(last.features, x).values(
        Jet(""), last.weights(state, equations.fields.index(part.field), part.time)
    )


def _stacked(equations: Equations, current: Current, x: Floats) -> Floats:
    return np.array([current(x, Jet(u)) for u in equations.fields])


def _guide(
    equations: Equations, current: Current, pilot: Run | None, span: tuple[float, float]
) -> Callable[..., Floats]:
    """Return the fields at the start of a block, or where they are flat then, at the end of the pilot's."""
    probes = equations.domain.sample(50, np.random.default_rng(0))
    if pilot and not any(np.ptp(current(probes, Jet(u))) for u in equations.fields):
        return lambda x: on_grid(pilot.blocks, x, np.array(span[1:]))[..., 0].T
    if span[0] == (equations.time or span)[0]:
        # A difference quotient may step outside the domain, where the initial values need not be defined.
        starts = [equations.initial[Jet(u)] for u in equations.fields]
        return lambda x: np.hstack([evaluate(u, columns(x) | {T: span[0]}) + 0 * x[:, :1] for u in starts])
    return lambda x: np.hstack([current(x, Jet(u)) for u in equations.fields])


def _first_sizes(system: System, start: Floats) -> dict[Jet, float]:
    """Return a guess at the norm of each field and rate: that of its start, or of what its data add to it."""
    norms = {part: float(np.linalg.norm(start[place])) for part, place in system.parts.items()}
    if not any(norms.values()):
        moments = np.linspace(*system.layout.span, 33)
        push = max(float(np.linalg.norm(system.rate(t, start))) for t in moments)
        stiffness = max(float(np.linalg.norm(system.matrix, 1)), 1 / system.duration)
        norms = dict.fromkeys(norms, push / math.sqrt(stiffness / system.duration))
    return field_sizes(system.equations, norms)


def _name_undefined(system: System, start: Floats) -> None:
    equations, neurons = system.equations, Activations(system.layout.features, system.nodes.points)
    values = field_values(equations.right, neurons, system.nodes, system.weights(start[:, None]))
    values[T] = system.layout.span[0]
    for right in equations.right:
        finite(right, values, equations.domain, "equation, with the initial values")


def _start_misfits(system: System, start: Floats, current: Current) -> dict[str, float]:
    """Return each field's mean square misfit at a block's start. Where diffusion wipes it out, it counts for less."""
    equations, layout, nodes = system.equations, system.layout, system.layout.fresh.interior
    neurons, weights = Activations(layout.features, nodes.points), system.weights(start[:, None])
    misfits = {}
    for u, order, slopes in zip(equations.fields, equations.orders, equations.slopes, strict=True):
        diffusion = {jet: a for jet, a in slopes.items() if jet.field == u and order == 1 and jet.order in (2, 4)}
        values = field_values([Jet(u), *diffusion.values()], neurons, nodes, weights) | {T: layout.span[0]}
        damping = np.nan_to_num(layout.gain({jet: evaluate(a, values) for jet, a in diffusion.items()}, nodes))
        misfit = values[Jet(u)] - current(nodes.points, Jet(u))
        misfits[u] = mean_square(misfit / np.sqrt(1 + damping * system.duration), nodes)
    return misfits


def _with_rates(system: System, times: Floats, states: Floats) -> dict[Jet, Floats]:
    """Return the output weights of each field and of each of its derivatives in time, the highest too."""
    rates = system.weights(np.column_stack([system.rate(t, y) for t, y in zip(times, states.T, strict=True)]))
    return {Jet(part.field, part.time + 1): c for part, c in rates.items()} | system.weights(states)


def _watcher(
    system: System, sizes: Mapping[Jet, float], scales: Floats, tick: Callable[[float], None]
) -> Callable[[float, Floats], None]:
    steps = count(1)

    def watch(t: float, state: Floats) -> None:
        tick(t)
        # A solution that is far above its usual size may be blowing up, and is followed to see when.
        if next(steps) % WATCH_STEPS == 0 and (growth := float(np.linalg.norm(state / scales))) < 100:
            weights = _with_rates(system, np.array([t]), state[:, None])
            if (
                squared_residual(system.equations, system.layout, np.array([t]), weights, sizes)
                > (LOST * max(growth, 1)) ** 2
            ):
                raise Unresolved(math.nan)

    return watch


def _observe(
    system: System, block: Block, misfits: dict[str, float], scales: Floats, moments: int, rng: np.random.Generator
) -> _Record:
    layout, nodes = system.layout, system.layout.fresh.interior
    start, end = layout.span
    times = start + (end - start) * np.concatenate([[0], (np.arange(moments) + rng.random(moments)) / moments, [1]])
    states = block.history(times)[: system.size]
    if not (sound := np.abs(states / scales[:, None]).max(axis=0) < BLOW_UP).all():
        times = np.linspace(start, times[np.argmin(sound)], 200)
        sound = np.abs(block.history(times)[: system.size] / scales[:, None]).max(axis=0) < BLOW_UP
        raise Diverged(times[sound.cumprod().sum() - 1] if sound[0] else start)
    weights, neurons = _with_rates(system, times, states), Activations(layout.features, nodes.points)
    values = {part: neurons.values(Jet(""), weights[part]) for part in system.parts}
    squares = {part: mean_square(value[:, 1:-1], nodes) for part, value in values.items()}
    return _Record(times[1:-1], {part: c[:, 1:-1] for part, c in weights.items()}, squares, misfits)


def _judge(
    equations: Equations,
    settings: Settings,
    layouts: Sequence[Layout],
    blocks: Sequence[Block],
    records: Sequence[_Record],
) -> Run:
    shares = np.array([layout.span[1] - layout.span[0] for layout in layouts])
    shares /= shares.sum()
    norms = {part: math.sqrt(shares @ [record.squares[part] for record in records]) for part in records[0].squares}
    sizes = field_sizes(equations, driven_sizes(equations, layouts[-1], records[-1].times, records[-1].weights, norms))
    square = sum(
        share * squared_residual(equations, layout, record.times, record.weights, sizes)
        + sum(misfit / sizes[Jet(u)] ** 2 for u, misfit in record.misfits.items())
        for share, layout, record in zip(shares, layouts, records, strict=True)
    )
    return Run(settings, tuple(layouts), tuple(blocks), math.sqrt(square) if square >= 0 else math.inf, sizes)
