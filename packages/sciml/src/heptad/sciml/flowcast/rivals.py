"""The forecasts that a model is compared with. Each maps (past, H, W) in mm/h to (members, frames, H, W)."""

import io
import warnings
from contextlib import redirect_stdout
from importlib import import_module

import numpy as np

from heptad.shared.extras import install_command

from .fields import DRY, Field, to_signal
from .motion import extrapolate, motion_of

WET_DB, DRY_DB = -10.0, -15.0
NO_STEPS = (
    f"STEPS is left out, since it needs pysteps and a C compiler to build it; {install_command('sciml', 'steps')}"
)


def persistence(past: Field, frames: int) -> Field:
    return np.broadcast_to(np.nan_to_num(past[-1]), (1, frames, *past.shape[1:]))


def extrapolation(past: Field, frames: int) -> Field:
    """Move the last frame along the optical flow. What comes from outside the data is taken as dry."""
    return np.nan_to_num(extrapolate(past[-1], motion_of(to_signal(past)), frames))[None]


def has_steps() -> bool:
    """Whether pysteps is there. It is loaded now, so that this counts in no forecast's time."""
    try:
        with redirect_stdout(io.StringIO()):
            import_module("pysteps")
    except ImportError:
        return False
    return True


def decibels(rain: Field) -> Field:
    """Return 10 log₁₀ R, with one low value for dry and no data, as pysteps takes it."""
    return np.asarray(np.where(rain >= DRY, 10 * np.log10(np.fmax(rain, DRY), dtype=float), DRY_DB))


def steps(past: Field, frames: int, members: int, pixel_km: float, step_minutes: float, seed: int) -> Field:
    """Run pysteps's STEPS on the last three frames, with Lucas-Kanade motion and the settings of its own example."""
    recent = decibels(past[-3:])
    if (recent[-1] < WET_DB).all():
        return np.zeros((members, frames, *past.shape[1:]), np.float32)
    with redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        from pysteps import motion, nowcasts

        drawn = nowcasts.get_method("steps")(
            recent,
            motion.get_method("lucaskanade")(recent),
            frames,
            n_ens_members=members,
            n_cascade_levels=6,
            precip_thr=WET_DB,
            kmperpixel=pixel_km,
            timestep=step_minutes,
            noise_method="nonparametric",
            vel_pert_method="bps",
            mask_method="incremental",
            seed=seed % (1 << 32),
        )
    return np.asarray(np.where(drawn >= WET_DB, 10 ** (drawn / 10), 0), np.float32)
