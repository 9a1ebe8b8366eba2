from types import SimpleNamespace

import numpy as np
import pytest

from heptad.sciml.kano import fit, fit_hamiltonian, synthetic


@pytest.fixture(scope="session")
def smooth():
    """Random functions of ten harmonics on [−π, π), and their exact derivatives."""

    def make(size=64, count=36, seed=0):
        rng = np.random.default_rng(seed)
        x, k = synthetic.points(size), np.arange(10)
        c = (rng.normal(size=(count, 10)) + 1j * rng.normal(size=(count, 10))) / (2 + 2 * k)
        return x, [((c * (1j * k) ** n) @ np.exp(1j * np.outer(k, x))).real for n in range(5)]

    return make


@pytest.fixture(scope="session")
def g3(smooth):
    """Pairs of f³ + xf′ + f″, and the model fitted to them."""
    x, (f, f_x, f_xx, *_) = smooth()
    g = f**3 + x * f_x + f_xx
    return SimpleNamespace(x=x, f=f, g=g, model=fit(x, f, g))


@pytest.fixture(scope="session")
def well():
    """Snapshots in the paper's double well, and the model fitted to both probabilities."""
    x, t = np.linspace(-2, 2, 64, endpoint=False), 1e-4 * np.arange(1, 4)
    initial = synthetic.wave_packets(x, 12, np.random.default_rng(0))
    psi = synthetic.evolution(x, synthetic.double_well(x), 0, initial, t)
    position, momentum = synthetic.probabilities(psi)
    model = fit_hamiltonian(x, t, initial=initial, position=position, momentum=momentum)
    return SimpleNamespace(x=x, t=t, initial=initial, psi=psi, position=position, momentum=momentum, model=model)


@pytest.fixture(scope="session")
def terms():
    """A model's coefficients by term."""
    return lambda model: {term.expression: term.coefficient for term in model.terms}
