"""Linear systems whose truth is known."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy.signal import dlsim, lfilter

from heptad.interp_dynamics.input_dsa import Recording


@dataclass
class Plant:
    A: np.ndarray
    B: np.ndarray
    C: np.ndarray

    def respond(self, u, start=None):
        return dlsim((self.A, self.B, self.C, np.zeros((len(self.C), self.B.shape[1])), 1), u, x0=start)[1]

    def run(self, lengths=(600,), noise=0.0, colour=0.0, seed=0, name="plant"):
        rng = np.random.default_rng(seed)
        u = [lfilter([1], [1, -colour], rng.standard_normal((T, self.B.shape[1])), axis=0) for T in lengths]
        y = [self.respond(trial, rng.standard_normal(len(self.A))) for trial in u]
        return Recording([trial + noise * rng.standard_normal(trial.shape) for trial in y], u, name=name)


@pytest.fixture(scope="session")
def plant():
    def make(seed=0, states=6, seen=2, inputs=1, radius=0.9):
        rng = np.random.default_rng(seed)
        A = rng.standard_normal((states, states))
        A *= radius / np.abs(np.linalg.eigvals(A)).max()
        return Plant(A, rng.standard_normal((states, inputs)), np.eye(states)[:seen])

    return make
