"""The sessions of Luo, Kim and colleagues, in which rats count clicks from the left and the right."""

from typing import Any

import numpy as np

from heptad.shared.errors import InputError

from ..recording import Recording
from .containers import Entries
from .request import Request

# The files count spikes in steps of 10 ms from the first click.
STEP, USUAL_BIN = 0.01, 0.03
SIDES = {"left": "trials.clicktimes.L", "right": "trials.clicktimes.R"}


def from_rat_session(request: Request, entries: Entries) -> Recording:
    """Return spike counts as outputs and click counts as inputs. `outputs` chooses brain areas, and `inputs` sides."""
    request.refuse("rat sessions, whose trials start at the first click", "axes", "align")
    width = request.bin or USUAL_BIN
    if not (steps := round(width / STEP)) or abs(width / STEP - steps) > 1e-6:
        raise request.error(f"counts spikes every {STEP} s, so --bin must be a multiple of that, not {width}")
    start, stop = request.span or (0, 1e6)
    if start < 0:
        raise request.error("has no spikes before the first click, so --span must start at 0 or later")
    first, last = round(start / STEP), round(stop / STEP)
    sides = [list(SIDES)[k] for k in request.match(request.inputs or ["*"], list(SIDES), "input")]
    try:
        areas = [str(area) for area in np.ravel(entries["neurons.brainarea"]())]
        neurons = request.match(request.outputs, areas, "brain area") if request.outputs else range(len(areas))
        trains, clicks = entries["trials.spiketrains"](), [entries[SIDES[side]]() for side in sides]
        if not np.ndim(entries["trials.ntimesteps"]()):
            trains, clicks = [trains], [[times] for times in clicks]
        outputs, inputs = [], []
        for trial, *times in zip(trains, *clicks, strict=True):
            counts = np.array(list(trial), float).reshape(len(areas), -1)[neurons, first:last].T
            bins = len(counts) // steps
            outputs.append(counts[: bins * steps].reshape(bins, steps, len(neurons)).sum(1))
            inputs.append(np.column_stack([_counted(np.ravel(side) - first * STEP, width, bins) for side in times]))
    except InputError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise request.error(f"looks like a session of rat clicks, but is incomplete ({error})") from None
    if not any(map(len, outputs)):
        raise request.error(f"no trial holds a whole bin of {width} s; --bin and --span are in seconds")
    names = [f"{areas[k]} {k + 1}" for k in neurons]
    return Recording(outputs, inputs, name=request.name, output_names=names, input_names=sides, interval=width)


def _counted(times: Any, width: float, bins: int) -> Any:
    places = np.floor(times / width + 1e-9)
    return np.bincount(places[(places >= 0) & (places < bins)].astype(int), minlength=bins)
