import numpy as np
import pytest
import sympy
from scipy.io import loadmat

from heptad.sciml.kano import fit_hamiltonian, load_model, save_model, synthetic
from heptad.shared import InputError

WELL = {"x**4": 1, "x**2": -1, "x": 1 / 16, "xi**2": 0.5}


def test_probabilities_give_the_double_well_without_its_constant(well, terms):
    assert terms(well.model) == pytest.approx(WELL, abs=1e-5)
    assert "constant" in well.model.notes[0]
    x = np.linspace(-1, 1, 9)
    assert np.ptp(well.model.potential(x, splines=True) - synthetic.double_well(x)) < 1e-3
    printed = sympy.lambdify(sympy.symbols("x xi"), sympy.sympify(well.model.formula))
    np.testing.assert_allclose(printed(x, 3 * x), well.model.potential(x) + well.model.kinetic(3 * x), atol=1e-9)


def test_wave_functions_give_the_constant_and_the_cubic_term(well, terms):
    psi = synthetic.evolution(well.x, synthetic.double_well(well.x), 1, well.initial, well.t)
    model = fit_hamiltonian(well.x, well.t, initial=well.initial, psi=psi)
    assert terms(model) == pytest.approx(WELL | {"1": 0.295, "Abs(psi)**2": 1}, abs=1e-5)
    assert model.nonlinearity(0.3, splines=True) == pytest.approx(0.09, abs=1e-4)


def test_position_alone_gives_a_changed_potential_and_mass(well, terms):
    # Time runs at 0.6 of the generator's rate, which scales the whole Hamiltonian.
    psi = synthetic.evolution(well.x, 5 * well.x**2 - well.x**3, 0, well.initial, 0.6 * well.t)
    model = fit_hamiltonian(well.x, well.t, initial=well.initial, position=np.abs(psi) ** 2)
    assert terms(model) == pytest.approx({"x**2": 3, "x**3": -0.6, "xi**2": 0.3}, abs=1e-4)


def test_a_potential_without_a_formula_keeps_its_splines(well):
    w = np.exp(np.sin(np.pi * well.x))
    model = fit_hamiltonian(
        well.x, well.t, initial=well.initial, psi=synthetic.evolution(well.x, w, 0, well.initial, well.t)
    )
    assert model.formula is None
    np.testing.assert_allclose(model.potential(well.x[20:44]), w[20:44], atol=1e-3)


def test_counts_give_coefficients_within_their_error_bars(well):
    rng, t = np.random.default_rng(0), 200 * well.t
    position, momentum = synthetic.probabilities(synthetic.evolution(well.x, 4 * well.x**2, 0, well.initial, t))
    # Momentum comes as frequencies, and by rising wavenumber.
    position, momentum = rng.multinomial(10**4, position), np.fft.fftshift(rng.multinomial(10**4, momentum), -1) / 1e4
    model = fit_hamiltonian(well.x, t, initial=well.initial, position=position, momentum=momentum)
    assert model.supervision == "counts"
    assert [term.expression for term in model.terms] == ["x**2", "xi**2"]
    for term, truth in zip(model.terms, (4, 0.5), strict=True):
        assert abs(term.coefficient - truth) < 3 * term.uncertainty < 0.15 * truth
    assert "left out, as too near the shot noise: x (" in model.notes[-1]


def test_a_saved_hamiltonian_evolves_new_states_on_a_finer_grid(well, tmp_path):
    save_model(well.model, tmp_path)
    x = np.linspace(-2, 2, 128, endpoint=False)
    psi, model = synthetic.wave_packets(x, 2, np.random.default_rng(1)), load_model(tmp_path)
    truth = synthetic.evolution(x, synthetic.double_well(x) - 0.295, 0, psi, np.array([0.01]))[:, 0]
    np.testing.assert_allclose(model.evolve(psi, 0.01), truth, atol=1e-7)
    np.testing.assert_allclose(model.evolve(truth, -0.01), psi, atol=1e-7)
    assert (model.terms, model.coverage) == (well.model.terms, well.model.coverage)


def test_bad_snapshots_are_named(well):
    good = {"initial": well.initial, "position": well.position}
    for change, message in [
        ({"initial": None}, "give either psi, or initial"),
        ({"psi": well.psi}, "give either psi, or initial"),
        ({"initial": well.initial[:3]}, r"initial has shape \(3, 64\).*\(12, 64\)"),
        ({"initial": 0 * well.initial}, r"initial\[0\] is zero"),
        ({"position": -well.position}, "position is negative"),
        ({"position": well.psi}, "position is complex"),
        ({"position": well.position[:, :2]}, "holds 2 times, but t has 3"),
        ({"momentum": (1e4 * well.momentum).round()}, "probabilities of 12 states and momentum holds counts"),
        ({"position": None, "psi": well.position}, "psi is real"),
    ]:
        with pytest.raises(InputError, match=message):
            fit_hamiltonian(well.x, well.t, **good | change)
    with pytest.raises(InputError, match="count on from the initial states"):
        fit_hamiltonian(well.x, well.t - 1, **good)


@pytest.mark.real_data
def test_a_published_oscillator_gives_its_hamiltonian(data, terms):
    arrays = loadmat(data / "pde/pdefind/harmonic_osc.mat")
    model = fit_hamiltonian(arrays["x"], arrays["t"][:25], psi=arrays["usol"][:25])
    assert terms(model) == pytest.approx({"x**2": 0.5, "xi**2": 0.5}, abs=1e-5)
