import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

from heptad.interp_dynamics import input_dsa
from heptad.interp_dynamics.input_dsa import Recording, fit, load_system
from heptad.interp_dynamics.input_dsa.maths import grams
from heptad.interp_dynamics.input_dsa.synthetic import crossed_systems
from heptad.shared.errors import ComputationError, InputError


def gap(found, wanted):
    costs = np.abs(found[:, None] - wanted)
    assert len(found) == len(wanted)
    return costs[linear_sum_assignment(costs)].max()


@pytest.mark.parametrize("inputs", [1, 3])
@pytest.mark.parametrize("sizes", [{"window": 5, "rank": 6}, {}, {"scale": True}], ids=["given", "chosen", "scaled"])
def test_a_partly_seen_system_is_recovered(plant, sizes, inputs):
    truth = plant(inputs=inputs)
    system = fit(truth.run((300, 170, 411)), **sizes)
    assert gap(system.eigenvalues, np.linalg.eigvals(truth.A)) < 1e-6
    response = [truth.C @ np.linalg.matrix_power(truth.A, i) @ truth.B for i in range(20)]
    np.testing.assert_allclose(system.impulse_response(20), response, atol=1e-6)


def test_dmdc_recovers_a_wholly_seen_system_and_dmd_a_free_one(plant):
    truth = plant(seen=6, inputs=2)
    system = fit(truth.run(), method="dmdc", window=1, rank=6)
    np.testing.assert_allclose(system.C @ system.A @ np.linalg.inv(system.C), truth.A, atol=1e-8)
    np.testing.assert_allclose(system.C @ system.B, truth.B, atol=1e-8)
    part, starts = plant(), np.random.default_rng(1).standard_normal((20, 6))
    free = fit(Recording([part.respond(np.zeros((25, 1)), x) for x in starts]), method="dmd", window=5, rank=6)
    assert gap(free.eigenvalues, np.linalg.eigvals(part.A)) < 1e-6


def test_coloured_input_misleads_dmd_alone(plant):
    truth = plant()
    white, coloured = (truth.run((3000,), colour=colour) for colour in (0, 0.9))
    apart = {
        method: gap(*(fit(data, method=method, window=6, rank=6).eigenvalues for data in (white, coloured)))
        for method in ("subspace", "dmd")
    }
    assert apart["subspace"] < 1e-6
    assert apart["dmd"] > 0.05


def test_windows_never_cross_trials(plant):
    truth, rng = plant(), np.random.default_rng(0)
    u = list(rng.standard_normal((6, 60, 1)))
    y = [truth.respond(trial, 100 * rng.standard_normal(6)) for trial in u]
    wanted = np.linalg.eigvals(truth.A)
    assert gap(fit(Recording(y, u), window=4, rank=6).eigenvalues, wanted) < 1e-6
    assert gap(fit(Recording(np.vstack(y), np.vstack(u)), window=4, rank=6).eigenvalues, wanted) > 0.01


def test_a_missing_value_cuts_its_trial(plant):
    truth = plant()
    data = truth.run()
    data.outputs[0][200:203, 1] = data.inputs[0][400] = np.nan
    system = fit(data, window=4, rank=6)
    assert gap(system.eigenvalues, np.linalg.eigvals(truth.A)) < 1e-6
    assert "4 of 600 steps lack a value" in system.warnings[0]


@given(st.lists(st.integers(0, 30), min_size=1, max_size=6), st.integers(1, 7), st.integers(0, 1), st.integers(1, 3))
def test_window_sums_equal_those_of_stacked_windows(lengths, span, spare, channels):
    rng = np.random.default_rng(0)
    trials = [rng.standard_normal((T, channels)) for T in [*lengths, span + spare]]
    rows = np.array([w[t : t + span].ravel() for w in trials for t in range(len(w) - span - spare + 1)])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(grams, "CHUNK", 40)
        sums = grams.window_sums(trials, span, spare)
    assert sums.count == len(rows)
    np.testing.assert_allclose(sums.outer, rows.T @ rows, atol=1e-10)
    np.testing.assert_allclose(sums.total, rows.sum(0), atol=1e-10)


def test_the_gram_route_equals_least_squares_and_an_svd(plant):
    data, p, n = plant(inputs=2).run((250, 300), noise=0.3), 5, 4
    parts = [(y, u, t) for y, u in zip(data.outputs, data.inputs, strict=True) for t in range(p, len(y) - p)]
    Z = np.array([np.r_[u[t - p : t].ravel(), y[t - p : t].ravel()] for y, u, t in parts])
    Uf, Yf = (np.array([part[k][part[2] : part[2] + p].ravel() for part in parts]) for k in (1, 0))
    weights = np.linalg.lstsq(np.hstack([Uf, Z]), Yf)[0][Uf.shape[1] :]
    _, S, Vt = np.linalg.svd((Z @ weights).T / np.sqrt(len(Z)), full_matrices=False)
    X = (np.sqrt(S[:n] * len(Z))[:, None] * Vt[:n]).T
    now = np.flatnonzero(np.diff([t for *_, t in parts]) == 1)
    AB = np.linalg.lstsq(np.hstack([X[now], Uf[now, :2]]), X[now + 1])[0].T
    system = fit(data, window=p, rank=n, centre=False)
    # The signs of the states are free.
    np.testing.assert_allclose(np.abs(np.hstack([system.A, system.B])), np.abs(AB), atol=1e-8)
    assert gap(system.eigenvalues, np.linalg.eigvals(AB[:, :n])) < 1e-8


def test_eigenvalues_equal_those_of_the_authors_package():
    from DSA.subspace_dmdc import SubspaceDMDc

    data = crossed_systems(100, steps=400, repeats=1)[0][0]
    theirs = SubspaceDMDc(data.outputs, data.inputs, n_delays=10, rank=8)
    theirs.fit()
    ours = fit(data, window=10, rank=8, centre=False)
    assert gap(ours.eigenvalues, np.linalg.eigvals(np.asarray(theirs.A_v))) < 1e-6


def test_the_size_of_b_does_not_depend_on_the_length(plant):
    short, long = (fit(plant().run((T,), noise=0.01), window=8, rank=6, check=False) for T in (4000, 64_000))
    assert np.linalg.norm(long.B) == pytest.approx(np.linalg.norm(short.B), rel=0.02)


def test_offsets_and_units_change_no_eigenvalue_and_scale_frees_b_of_them(plant):
    data = plant().run(noise=0.1)
    other = Recording(1e-6 * data.outputs[0] + 1e-3, 1e4 * data.inputs[0] - 5e4)
    first, second = (fit(one, window=5, rank=4, scale=True) for one in (data, other))
    assert gap(first.eigenvalues, second.eigenvalues) < 1e-8
    np.testing.assert_allclose(np.abs(first.B), np.abs(second.B), atol=1e-8)
    np.testing.assert_allclose(second.predict(other.inputs[0]), 1e-6 * first.predict(data.inputs[0]) + 1e-3)


def test_noise_adds_no_states(plant):
    assert fit(plant(states=2).run((4000,), noise=0.5)).rank == 2


def test_lifted_inputs_explain_a_system_driven_by_their_square(plant):
    u = np.random.default_rng(0).standard_normal((800, 1))
    data = Recording(plant().respond(u**2), u)
    assert fit(data.lifted(inputs=np.square)).r2 > 0.999999
    assert fit(data).r2 < 0.95


def test_new_inputs_are_predicted_and_an_output_never_predicts_itself(plant):
    truth = plant()
    system, u = fit(truth.run(), window=5, rank=6), np.random.default_rng(5).standard_normal((300, 1))
    np.testing.assert_allclose(system.predict(u)[200:], truth.respond(u)[200:], atol=1e-5)
    noisy, y = fit(truth.run(noise=0.3), window=5, rank=6), truth.respond(u)
    changed = y.copy()
    changed[50] += 10
    moved = np.abs(noisy.predict(u, changed) - noisy.predict(u, y)).max(1)
    assert not moved[:51].any()
    assert moved[51] > 0


def test_missing_outputs_give_a_forecast_and_are_not_read_as_zeros(plant):
    truth = plant()
    system, data = fit(truth.run(), window=5, rank=6), truth.run((60, 45), seed=3)
    hidden = [np.vstack([y[:30], np.full_like(y[30:], np.nan)]) for y in data.outputs]
    for found, wanted in zip(system.predict(data.inputs, hidden), data.outputs, strict=True):
        np.testing.assert_allclose(found[30:], wanted[30:], atol=1e-4)


def test_the_filter_nears_the_best_possible_error():
    # A scalar state under process noise Q = 1 and sensor noise R = 1 has the innovation variance P + R.
    rng, a, T = np.random.default_rng(0), 0.9, 20_000
    u, x = rng.standard_normal(T), np.zeros(T)
    for t, w in enumerate(rng.standard_normal(T - 1)):
        x[t + 1] = a * x[t] + u[t] + w
    y, P = x + rng.standard_normal(T), (a**2 + np.sqrt(a**4 + 4)) / 2
    system = fit(Recording(y[: T // 2], u[: T // 2]))
    errors = system.predict(u[T // 2 :], y[T // 2 :])[:, 0] - y[T // 2 :]
    assert errors.var() == pytest.approx(P + 1, rel=0.05)


def test_the_gramian_is_the_limit_of_its_partial_sums(plant):
    system = fit(plant().run(), window=5, rank=6)
    np.testing.assert_allclose(system.gramian(), system.gramian(400), atol=1e-9)
    np.testing.assert_allclose(system.gramian(1), system.B @ system.B.T)


def test_an_unstable_fit_is_flagged(plant):
    system = fit(plant(radius=1.05).run((40,) * 20), window=4, rank=6)
    assert any("unstable" in warning for warning in system.warnings)
    with pytest.raises(ComputationError, match="unstable"):
        system.gramian()
    with pytest.raises(ComputationError, match="overflows"):
        system.predict(np.ones((20_000, 1)))


def test_a_saved_system_predicts_the_same(plant, tmp_path):
    data = plant(seen=5).run(noise=0.1)
    data.input_names, data.interval = ("Strom µA",), 0.5
    system = fit(data, components=3, scale=True)
    system.save(tmp_path / "fit")
    opened = load_system(tmp_path / "fit")
    assert (opened.input_names, opened.interval, opened.warnings) == (("Strom µA",), 0.5, system.warnings)
    np.testing.assert_allclose(*(s.predict(data.inputs, data.outputs) for s in (opened, system)), atol=1e-12)


NOISE = np.random.default_rng(0).standard_normal((300, 3))


@pytest.mark.parametrize(
    ("outputs", "inputs", "options", "message"),
    [
        (NOISE, np.full(300, 0.1), {}, "input 1 is constant"),
        (NOISE.reshape(30, 10, 3), NOISE[::-1, :1].reshape(30, 10, 1), {"window": 5}, "at least 12 steps"),
        (NOISE.reshape(100, 3, 3), NOISE[::-1, :1].reshape(100, 3, 1), {}, "at least 4 steps"),
        (NOISE, None, {}, "has no inputs"),
        (np.ones((300, 2)), NOISE, {}, "outputs are constant"),
        (NOISE, NOISE[:200], {}, "300 steps of outputs and 200 of inputs"),
        (NOISE * [1, np.nan, 1], NOISE, {}, "output 2 is missing in 100%"),
        (NOISE * [1, np.inf, 1], NOISE, {}, "step 1, channel 2"),
        (NOISE + 1j, NOISE, {}, "real numbers"),
        (NOISE, NOISE[::-1], {"window": 1, "rank": 9}, "needs a window of at least 3"),
        (NOISE, NOISE[::-1], {"window": 40, "rank": 2}, "unknowns"),
        (NOISE, NOISE[::-1], {"window": 0}, "at least 1"),
        (NOISE, NOISE[::-1], {"method": "n4sid"}, "choose subspace, dmdc, dmd"),
    ],
)
def test_what_cannot_be_fitted_gets_a_message(outputs, inputs, options, message):
    with pytest.raises(InputError, match=message):
        fit(Recording(outputs, inputs), **options)


def test_doubtful_fits_say_so(plant):
    assert "almost nothing" in " ".join(fit(Recording(NOISE[:, :2], NOISE[:, 2])).warnings)
    u = np.sin(0.3 * np.arange(500))[:, None]
    assert "repeat themselves" in " ".join(fit(Recording(plant().respond(u), u), window=4, rank=2).warnings)


def test_the_public_names_are_these():
    assert " ".join(input_dsa.__all__) == (
        "Comparison Distances GroupTest Recording System compare distances fit load_system plot_comparison "
        "plot_system read_recording record"
    )
    assert all(getattr(input_dsa, name).__name__ == name for name in input_dsa.__all__)


def test_fitting_and_saving_load_no_torch(plant, tmp_path):
    data = plant().run()
    np.savez(tmp_path / "a.npz", outputs=data.outputs[0], inputs=data.inputs[0])
    code = (
        "import sys; from heptad.shared.cli import main\n"
        "assert not main(['dsa', 'fit', 'a.npz', '--out', 'fit']) and not main(['dsa', 'compare', 'a.npz', 'a.npz'])\n"
        "assert not main(['dsa', 'predict', 'fit', 'a.npz']) and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True, capture_output=True)
