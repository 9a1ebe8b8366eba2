"""White noise on snapshots. Where it is all there is, it would pass for a state that the operator must explain."""

import numpy as np
from scipy import fft

from .grid import Array


def noise_power(states: Array, dim: int) -> float:
    """The mean square of the white noise on states (times, …), seen at the top of their spectrum along `dim`, or 0."""
    peak = np.abs(states).max() or 1.0
    sizes = np.abs(fft.fft(np.moveaxis(states, dim, -1) / peak, norm="ortho"))
    wavenumber = 2 * np.abs(fft.fftfreq(sizes.shape[-1]))
    top, power = sizes[..., wavenumber > 0.7], np.mean(sizes.reshape(-1, len(wavenumber)) ** 2, axis=0)
    floor = float(np.mean(top**2))
    # Noise is new in each snapshot, whereas a state's own spectrum changes slowly in size.
    fresh = 0.3 * top.mean() < np.abs(np.diff(top, axis=0)).mean()
    return floor * peak**2 if fresh and floor <= 1e-2 * power.max() else 0.0


def without_noisy_wavenumbers(states: Array, dim: int, noise: float) -> Array:
    """Remove the wavenumbers, along a periodic `dim`, above those at which the states stand out from the noise."""
    if not noise:
        return states
    spectrum = fft.fft(np.moveaxis(states, dim, -1), norm="ortho")
    wavenumber = np.abs(fft.fftfreq(spectrum.shape[-1]))
    power = np.mean(np.abs(spectrum.reshape(-1, len(wavenumber))) ** 2, axis=0)
    kept = fft.ifft(spectrum * (wavenumber <= wavenumber[power > 3 * noise].max()), norm="ortho")
    return np.asarray(np.moveaxis(kept if np.iscomplexobj(states) else kept.real, -1, dim))


def without_noisy_places(states: Array, noise: float) -> Array:
    """Zero the points (last axis) that hold nothing but noise in every state."""
    power = np.mean(np.abs(states.reshape(-1, states.shape[-1])) ** 2, axis=0)
    return np.asarray(states * (power > min(2 * noise, 1e-2 * power.max())))
