"""Noise, rounding and files that leave something unsaid. The terms must be right, within their stated errors."""

import numpy as np
import pytest

from heptad.sciml.kano import fit, fit_hamiltonian, fit_trajectories

X, T = np.linspace(0, 2 * np.pi, 64, endpoint=False), np.linspace(0, 1, 60)
WELL = np.linspace(-8, 8, 64, endpoint=False)
DRIFT = {"f_x": -1, "f_xx": 0.1}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def drifting(x, t):
    return sum(np.exp(-0.1 * k * k * t) * np.sin(k * (x - t) + k) / k for k in (1, 2, 3))


def waves(x, period, order):
    k, rng = 2 * np.pi / period * np.arange(9), np.random.default_rng(0)
    amplitudes = rng.normal(size=(40, 9, 2)) @ [1, 1j] / np.arange(1, 10)
    return ((amplitudes * (1j * k) ** order) @ np.exp(1j * np.outer(k, x))).real


def packets(t):
    """Twelve states under H = ξ²/4 + x²/2 + 0.3x, by diagonalisation."""
    xi, rng = 2 * np.pi * np.fft.fftfreq(64, 0.25), np.random.default_rng(0)
    kinetic = np.fft.ifft(xi[:, None] ** 2 / 4 * np.fft.fft(np.eye(64), axis=0), axis=0)
    energies, modes = np.linalg.eigh(kinetic + np.diag(WELL**2 / 2 + 0.3 * WELL))
    centre, width, speed = rng.uniform([-1.5, 0.5, -2], [1.5, 1, 2], (12, 3)).T[..., None]
    starts = np.exp(-(((WELL - centre) / width) ** 2) / 2 + 1j * speed * WELL)
    return np.einsum("sk,tk,nk->stn", starts @ modes.conj(), np.exp(-1j * np.outer(t, energies)), modes)


def assert_within_errors(model, truth):
    assert {term.expression for term in model.terms} == set(truth)
    for term in model.terms:
        assert abs(term.coefficient - truth[term.expression]) < 5 * term.uncertainty + 1e-11


@pytest.mark.parametrize("noise", [1e-5, 1e-2])
def test_noise_on_a_trajectory_neither_adds_nor_hides_a_term(noise):
    u = drifting(X, T[:, None])
    assert_within_errors(fit_trajectories(X, T, u + noise * np.random.default_rng(0).normal(size=u.shape)), DRIFT)


@pytest.mark.parametrize(("noise", "step"), [(0.007, 0.1), (0, 0.4)], ids=["noise", "splitting"])
def test_a_hamiltonian_is_within_its_errors(noise, step):
    psi = packets(t := step * np.arange(9))
    psi += noise * np.random.default_rng(1).normal(size=(*psi.shape, 2)) @ [1, 1j]
    assert_within_errors(fit_hamiltonian(WELL, t, psi=psi), {"x": 0.3, "x**2": 0.5, "xi**2": 0.25})


@pytest.mark.parametrize("size", [65, 101])
def test_errors_at_open_ends_do_not_cost_the_formula(size):
    x, k, c = np.linspace(0, 1, size), np.pi * np.arange(1, 9), np.random.default_rng(0).normal(size=(40, 8))
    (term,) = fit(x, c @ np.sin(np.outer(k, x)), -(c * k * k) @ np.sin(np.outer(k, x))).terms
    assert (term.expression, term.coefficient) == ("f_xx", pytest.approx(1, abs=1e-6))


def test_nor_does_single_precision_on_a_fine_grid():
    f, f_x, f_xx = (waves(np.arange(256) * np.pi / 128, 2 * np.pi, order) for order in range(3))
    assert_within_errors(fit(np.arange(256) * np.pi / 128, f.astype("f4"), (0.1 * f_xx - f_x).astype("f4")), DRIFT)


def test_rounded_points_add_no_term():
    f, f_x, f_xx = (waves(X, 2 * np.pi, order) for order in range(3))
    assert len(fit(X.round(4), f, np.sin(X) * f_x + f_xx).terms) == 2


def test_times_that_are_far_apart_are_remarked_on():
    t = np.linspace(0, 5, 10)
    assert any("far apart" in note for note in fit_trajectories(X, t, drifting(X, t[:, None])).notes)


def test_a_length_is_the_period_also_if_the_end_is_repeated(kano):
    x = np.linspace(0, 10, 65)
    np.savez("a.npz", inputs=waves(x, 10, 0), outputs=waves(x, 10, 2))
    assert kano("fit", "a.npz", "--length", 10, "--out", "m", "--json")["formula"] == "f_xx"


def test_a_square_trajectory_is_not_guessed_at(kano):
    np.savez("a.npz", x=X, u=drifting(X[:, None], np.arange(64) / 64))
    assert "--axes" in kano("fit", "a.npz", "--dt", 1 / 64, "--out", "m", status=2)


@pytest.mark.parametrize("indexing", ["xy", "ij"])
def test_a_meshgrid_tells_the_order_of_the_axes(kano, indexing):
    x, t = np.meshgrid(X, np.arange(64) / 64, indexing=indexing)
    np.savez("a.npz", x=x, t=t, u=drifting(x, t))
    terms = kano("fit", "a.npz", "--out", "m", "--json")["terms"]
    assert {term["expression"]: term["coefficient"] for term in terms} == pytest.approx(DRIFT)


def test_a_hamiltonian_takes_states_that_repeat_their_end(kano):
    psi = packets(t := 0.05 * np.arange(5))[:4]
    np.savez("a.npz", x=WELL, t=t, psi=psi)
    closed = psi.take(np.arange(65), -1, mode="wrap")
    np.savez("b.npz", x=np.linspace(-8, 8, 65), inputs=closed[:, 0], outputs=closed[:, -1])
    kano("hamiltonian", "a.npz", "--out", "m")
    assert kano("apply", "m", "b.npz", "--time", 0.2, "--out", "c.npz", "--json")["error"] < 1e-5
