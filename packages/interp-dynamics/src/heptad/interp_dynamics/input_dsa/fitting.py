"""Fitting one recording."""

import numpy as np

from heptad.shared.errors import ComputationError, InputError

from .choosing import RANKS, choose, held_out_errors
from .estimating import Settings
from .preparing import Prepared
from .recording import Recording
from .system import System

# Below this held-out R², a fit describes little but noise. In few steps, the best of many fits reaches LUCK/steps.
POOR, LUCK = 0.01, 16


def fit(
    recording: Recording,
    *,
    method: str = "subspace",
    window: int | None = None,
    rank: int | None = None,
    components: int = 20,
    centre: bool = True,
    scale: bool = False,
    check: bool = True,
) -> System:
    """Fit x′ = Ax + Bu, y = Cx by subspace DMDc, or by `method` "dmdc" or "dmd".

    `window` and `rank` are chosen on a held-out quarter unless given, and the system is then fitted on everything.
    With both given, `check=False` skips that quarter's R². The outputs are reduced to at most `components` principal
    components, or not at all for 0. `centre` fits offsets. `scale` gives each input, and the outputs together, unit
    variance, so that B no longer depends on their units.
    """
    settings = Settings(method, window, rank, components, centre, scale)
    data = settings.prepare(recording)
    errors = held_out_errors(settings, data) if check or not (window and rank) else {}
    sizes = choose(settings, [data], [errors])
    return fit_prepared(settings, recording, data, *sizes, errors.get(sizes))


def fit_prepared(
    settings: Settings, recording: Recording, data: Prepared, window: int, rank: int, error: float | None
) -> System:
    """Fit all of `data`. `error` is 1 − R² on held-out data, if that is known."""
    name, m, q = data.name, data.m, data.pieces[0].shape[1] - data.m
    if obstacle := settings.obstacle(data.pieces, m, window):
        raise InputError(f"{name}: {obstacle}. Give longer or more trials, or a smaller --window or --components")
    if rank > window * q:
        raise InputError(f"{name}: rank {rank} from {q} outputs needs a window of at least {-(-rank // q)}")
    states = settings.states(data.pieces, m, window, rank)
    if not states.rank:
        raise ComputationError(f"{name}: nothing in the outputs follows from the past, so there is no state to fit")
    model = states.model(states.rank)
    radius = np.abs(np.linalg.eigvals(model.A)).max()
    dropped = sum(len(piece) <= settings.lost(window) for piece in data.pieces)
    poor = max(POOR, LUCK / sum(map(len, data.pieces)))
    remarks = {
        f"the data holds only {states.rank} of the {rank} states": states.rank < rank,
        f"{dropped} of {len(data.pieces)} trials are too short for the window of {window}": dropped > 0,
        "the inputs repeat themselves or each other, so A and B are not fully told apart": not states.excited,
        f"the fit is unstable (an eigenvalue has modulus {radius:.3f}), which inflates joint distances": radius > 1,
        f"the fit predicts almost nothing of held-out data (R² {1 - (error or 0):.3f})": (error or 0) > 1 - poor,
        f"rank {rank} is the highest that is tried; try a larger --rank": not settings.rank and rank == RANKS[-1],
    }
    warnings = (*data.warnings, *(f"{name}: {remark}" for remark, holds in remarks.items() if holds))
    names = recording.input_names if m else None, recording.output_names
    r2 = None if error is None else 1 - error
    interval = None if recording.interval is None else float(recording.interval)
    return System(model, data.coordinates, settings.method, int(window), name, r2, *names, interval, warnings)
