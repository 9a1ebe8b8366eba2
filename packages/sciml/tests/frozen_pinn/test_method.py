"""The properties that the method's parts must have."""

from dataclasses import replace

import numpy as np
import pytest
import sympy
from scipy import linalg

from heptad.sciml.frozen_pinn import Problem, example_path, read_problem, solve
from heptad.sciml.frozen_pinn import trials as trials_module
from heptad.sciml.frozen_pinn.numerics.basis import make_basis
from heptad.sciml.frozen_pinn.numerics.blocks import on_grid
from heptad.sciml.frozen_pinn.numerics.evolution import evolve
from heptad.sciml.frozen_pinn.numerics.failures import Diverged
from heptad.sciml.frozen_pinn.numerics.features import Activations, Features, Pole
from heptad.sciml.frozen_pinn.numerics.histories import Exponential
from heptad.sciml.frozen_pinn.numerics.layout import Settings, lay_out
from heptad.sciml.frozen_pinn.numerics.nodes import gauss, interior_nodes
from heptad.sciml.frozen_pinn.numerics.sampling import Draw, draw_features, pair_neurons
from heptad.sciml.frozen_pinn.numerics.system import System
from heptad.sciml.frozen_pinn.statement.expressions import Jet
from heptad.shared import ComputationError

VALUE, PATIENT = Jet(""), {"seconds": 300}
LINE = {"domain": {"x": [0, 1]}, "time": [0, 1]}


def example(name, **keys):
    return Problem(**(read_problem(example_path(name))._keys | keys))


def once(problem, seed=0, **settings):
    with np.errstate(all="ignore"):
        return evolve(problem._equations, Settings(**settings), np.random.default_rng(seed), lambda t: None)


def distance(values, truth):
    return np.linalg.norm(values - truth) / np.linalg.norm(truth)


def cole_hopf(t, x, nu=0.01 / np.pi):
    """Burgers' solution from −sin πx, as a ratio of two integrals."""
    y = x[:, None] - np.sqrt(4 * nu * t) * (z := np.linspace(-16, 16, 2001))
    exponent = -np.cos(np.pi * y) / (2 * np.pi * nu) - z**2
    kernel = np.exp(exponent - exponent.max(axis=1, keepdims=True))
    return -(np.sin(np.pi * y) * kernel).sum(axis=1) / kernel.sum(axis=1)


JETS = [Jet("", axes=axes) for axes in [(), (0,), (0, 1), (1, 1, 1), (0, 0, 1, 1)]]
JETS += [Jet("", laplacians=1), Jet("", laplacians=2), Jet("", normals=1), Jet("", axes=(1,), normals=2)]


@pytest.mark.parametrize("jet", JETS, ids=str)
def test_derivatives_of_plain_and_conformal_neurons_match_sympy(jet):
    x, y = sympy.symbols("x y", real=True)
    a, b = 2 * (y - 0.1), -2 * (x + 0.4)  # ζ = a + ib = (x + iy − position)·turn
    radius, angle = sympy.sqrt(a**2 + b**2), sympy.atan(b / a)
    neurons = [
        sympy.tanh(1.3 * (x - 0.2) - 0.7 * y + 0.1),
        sympy.tanh(0.5 * angle + 0.3 * radius**0.75 * sympy.sin(0.75 * angle) - 0.2),
    ]
    pole = Pole(-0.4 + 0.1j, -2j, -1j, 0.75, np.array([[0.5, 0, 0.3]]), np.array([-0.2]))
    features = Features(np.array([0.2, 0]), np.array([[1.3, -0.7]]), np.array([0.1]), (pole,))
    if jet.order == 4:
        neurons = neurons[:1] if jet.laplacians else neurons
    points = np.random.default_rng(0).uniform(0.3, 1, (5, 2))
    found = Activations(features, points, np.tile([0.6, -0.8], (5, 1))).matrix(jet)
    for k, neuron in enumerate(neurons):
        for axis in jet.axes:
            neuron = neuron.diff((x, y)[axis])
        for _ in range(jet.laplacians):
            neuron = neuron.diff(x).diff(x) + neuron.diff(y).diff(y)
        for _ in range(jet.normals):
            neuron = 0.6 * neuron.diff(x) - 0.8 * neuron.diff(y)
        assert found[:, k] == pytest.approx(sympy.lambdify((x, y), neuron, cse=True)(*points.T), rel=1e-9)


def test_a_swim_neuron_is_minus_and_plus_a_half_at_its_pair():
    first, second = np.random.default_rng(0).normal(size=(2, 20, 3))
    weights, biases = pair_neurons(first, second)
    for points, value in ((first, -0.5), (second, 0.5)):
        assert np.tanh((weights * points).sum(axis=1) + biases) == pytest.approx(value)


def test_projected_neurons_vary_only_where_the_solution_does():
    domain = example("reaction5d")._equations.domain
    draw = Draw(domain, 50, 1.0, np.random.default_rng(0), lambda x: np.sin(x[:, :1]) * np.cos(x[:, 1:2]))
    weights = draw_features("projected", draw).weights[:-1]
    assert not weights[:, 2:].any()
    assert np.abs(weights[:, :2]).mean(axis=0).min() > 0.1


def test_the_basis_is_orthonormal_and_meets_its_conditions():
    x, weights = gauss(200)
    rng = np.random.default_rng(0)
    features = Features(np.array([0.5]), rng.normal(0, 5, (60, 1)), rng.uniform(-2, 2, 60))
    inside, ends = Activations(features, x[:, None]).matrix(VALUE), Activations(features, np.array([[0.0], [1]]))
    conditions = np.vstack([ends.matrix(VALUE)[:1], ends.matrix(Jet("", axes=(0,)))[1:]])
    layer = make_basis(inside, weights, conditions, np.ones(2), 1e-6, "layer", line=True).layer[:, :-2]
    basis = inside @ layer
    assert 10 < layer.shape[1] < 58
    assert basis.T @ (weights[:, None] * basis) == pytest.approx(np.eye(layer.shape[1]), abs=1e-8)
    assert np.abs(conditions @ layer).max() < 1e-8


def test_points_in_the_plane_integrate_over_a_polygon_with_a_hole():
    outline = {
        "polygon": [[0, 0], [2, 0], [2, 1], [1, 1], [1, 2], [0, 2]],
        "holes": [{"centre": [0.5, 0.6], "radius": 0.3}],
    }
    domain = Problem("lap(u) = 0", domain=outline, boundary={"dirichlet": 0})._equations.domain
    nodes, hole = interior_nodes(domain, 1500, np.random.default_rng(0)), np.pi * 0.09
    assert domain.contains(nodes.points).all()
    assert nodes.weights @ nodes.points[:, 1] == pytest.approx((2.5 - 0.6 * hole) / (3 - hole), rel=1e-8)


def test_the_stored_exponential_matches_scipy_at_any_time():
    rng = np.random.default_rng(0)
    generator = 30 * (skew := rng.normal(size=(6, 6))) - 30 * skew.T - np.diag([0, 0, 1, 2, 5, 1e4])
    starts, times = rng.normal(size=(2, 6)), np.array([1, 1.00001, 1.7, 3, 4.99, 5])
    panels = (times >= 3) * 1
    expected = [linalg.expm(generator * (t - 1 - 2 * k) / 2) @ starts[k] for t, k in zip(times, panels, strict=True)]
    assert (
        pytest.approx(np.array(expected), abs=1e-10) == Exponential(np.array([1.0, 3, 5]), generator, starts)(times).T
    )


@pytest.mark.parametrize("name", ["nls", "diffusion"])
def test_the_jacobian_is_the_derivative_of_the_rate(name):
    problem, rng = example(name), np.random.default_rng(0)
    settings = Settings("elm", 12, 2.0, 8.0, boundary="rows")
    system = System(problem._equations, lay_out(problem._equations, settings, (0, 1), rng, None, None), settings)
    state, direction = rng.normal(size=(2, system.size))
    quotient = (system.rate(0.3, state + 1e-5 * direction) - system.rate(0.3, state - 1e-5 * direction)) / 2e-5
    assert distance(system.jacobian(0.3, state) @ direction, quotient) < 1e-8
    assert distance(system.matrix @ direction, quotient) > 1e-6


def test_the_error_falls_fast_with_the_width():
    problem, x = example("advection").with_parameters(beta=10), np.linspace(0, 2 * np.pi, 50)
    runs = [once(problem, sampler="elm", width=width, points=10, blocks=1) for width in (5, 10, 20)]
    errors = [distance(on_grid(run.blocks, x[:, None], np.array([0.37])).ravel(), np.sin(x - 3.7)) for run in runs]
    assert errors[1] < errors[0] / 5
    assert errors[2] < errors[1] / 100


@pytest.mark.parametrize("name", ["advection", "beam", "winkler", "wave"])
def test_twenty_seeds_all_succeed(name):
    assert max(solve(example(name), seed=seed, **PATIENT).error for seed in range(20)) < 5e-9


def test_advection_moves_to_the_right_at_any_speed():
    x = np.linspace(0, 7, 30)
    for beta in (1, 1e4):
        u = solve(example("advection").with_parameters(beta=beta), **PATIENT)
        assert u(t=0.3, x=x) == pytest.approx(np.sin(x - 0.3 * beta), abs=1e-8)


@pytest.mark.parametrize("options", [{"integrator": name} for name in ("BDF", "Radau", "LSODA", "exponential")] + [{}])
@pytest.mark.parametrize("boundary", ["layer", "rows"])
def test_each_integrator_and_treatment_follows_moving_boundary_data(boundary, options):
    g = "exp(x + t) + sin(3*x)*exp(-9*t)"
    problem = Problem("u_t = u_xx", **LINE, initial=g, exact=g, boundary={"dirichlet": g})
    u = solve(problem, boundary=boundary, **options, **PATIENT)
    assert u.error < 1e-6
    assert (u.settings["boundary"], u.settings["integrator"]) == (boundary, options.get("integrator", "exponential"))


@pytest.mark.parametrize("integrator", ["DOP853", "RK45"])
def test_explicit_steps_agree_with_the_exponential(integrator):
    assert (
        solve(example("advection").with_parameters(beta=3), integrator=integrator, tolerance=1e-6, **PATIENT).error
        < 1e-6
    )


def test_the_layer_holds_the_boundary_in_the_plane_too():
    assert solve(example("diffusion"), boundary="layer", sampler="elm", **PATIENT).error < 1e-6


def test_a_later_forcing_leaves_the_earlier_solution_alone():
    keys, x = {**LINE, "initial": "sin(pi*x)", "boundary": {"dirichlet": 0}}, np.linspace(0, 1, 20)
    calm, pushed = (
        solve(Problem(f"u_t = u_xx/10 - u^3 + {f}*(t > 0.6)*x*(1 - x)", **keys), **PATIENT) for f in (0, 50)
    )
    assert pushed(t=0.599, x=x) == pytest.approx(calm(t=0.599, x=x), abs=2e-6)
    assert (pushed(t=0.7, x=x) - calm(t=0.7, x=x)).max() > 0.5


def test_a_short_pulse_and_a_jump_on_the_boundary_are_not_missed():
    pulse = Problem("u_t = u_xx + 1e4*(0.3 < t < 0.3001)", **LINE, initial=0, boundary={"neumann": 0})
    assert solve(pulse, **PATIENT)(t=[0.29, 1], x=0.5) == pytest.approx([0, 1], abs=1e-6)
    heated = {"left": {"dirichlet": "t > 0.5"}, "right": {"dirichlet": 0}}
    exact = "where(t > 0.5, erfc(x/2/sqrt(abs(t - 0.5))), 0)"
    problem = Problem("u_t = u_xx", domain={"x": [0, 8]}, time=[0, 1], initial=0, boundary=heated, exact=exact)
    assert solve(problem, **PATIENT).error < 2e-6


def test_the_wave_keeps_its_energy_and_kdv_its_mass():
    x, weights = gauss(300)
    t = np.linspace(0.01, 0.99, 9)[:, None]
    u = solve(example("wave", initial="sin(pi*x)^3*exp(cos(pi*x))", exact=None), **PATIENT)
    velocity = (u(t=t + 1e-5, x=x) - u(t=t - 1e-5, x=x)) / 2e-5
    energy = (velocity**2 + 4 * u("u_x", t=t, x=x) ** 2) @ weights
    assert np.ptp(energy) < 1e-6 * energy[0]
    u = solve(example("kdv", initial="0.3 + cos(pi*x)"), tolerance=1e-4, **PATIENT)
    assert u(t=t, x=2 * x - 1) @ weights == pytest.approx(0.3, abs=1e-6)


def test_resampling_improves_burgers_a_thousandfold():
    x = np.linspace(-1, 1, 256)
    runs = [
        once(example("burgers"), sampler="swim", width=300, cutoff=1e-11, step_tolerance=1e-8, blocks=n) for n in (1, 9)
    ]
    plain, resampled = (
        distance(on_grid(r.blocks, x[:, None], np.array([0.8])).ravel(), cole_hopf(0.8, x)) for r in runs
    )
    assert resampled < plain / 1000


def test_burgers_sets_itself_up_and_knows_its_error():
    u, x, times = solve(example("burgers"), **PATIENT), np.linspace(-1, 1, 400), np.linspace(0.05, 1, 12)
    error = distance(u(t=times[:, None], x=x), np.array([cole_hopf(t, x) for t in times]))
    assert error < 2.3e-7
    assert 0.1 < u.error_estimate / error < 10


@pytest.mark.parametrize(("start", "length", "size"), [(0, 1, 1), (1e4, 3, 1e-12), (-1e-6, 1e-7, 1e15)])
def test_units_and_shifts_leave_the_error_alike(start, length, size):
    g = "A*(1 - tanh(((x - a)/L - 0.3 - (t - a)/L/2)/0.2))/2"
    problem = Problem(
        "u_t + u*u_x/A = 0.05*L*u_xx",
        domain={"x": ["a", "a + L"]},
        time=["a", "a + L"],
        parameters={"a": start, "L": length, "A": size},
        **dict.fromkeys(("initial", "exact"), g),
        boundary={"dirichlet": g},
    )
    u = solve(problem, **PATIENT)
    assert u.error < 1e-6
    assert u.settings["width"] < 150


def test_a_blow_up_is_reported_with_its_time():
    with pytest.raises(ComputationError, match=r"blows up at t = (0\.999|1\b)"):
        solve(Problem("u_t = u^2", domain={"x": [0, 1]}, time=[0, 2], initial=1), **PATIENT)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"equation": "u_t + u_xx = 0", "time": [0, 1], "initial": "sin(pi*x)"}, "ill-posed"),
        ({"equation": "u_xx + 5*exp(u) = 0"}, "no solution"),
        ({"equation": "u_xx = 1", "boundary": {"neumann": 0}}, "no solution"),
        ({"equation": "u_xx = 0", "boundary": {"left": {"neumann": 1}, "right": {"neumann": -0.9}}}, "do not balance"),
    ],
)
def test_a_problem_without_an_answer_gets_none(keys, message):
    with pytest.raises(ComputationError, match=message):
        solve(Problem(**({"domain": {"x": [0, 1]}, "boundary": {"dirichlet": 0}} | keys)), **PATIENT)


@pytest.mark.parametrize("fault", ["diverges", "has a wild residual"])
def test_a_bad_draw_is_drawn_again(monkeypatch, fault):
    calls = []

    def unlucky(*arguments, **options):
        calls.append(run := evolve(*arguments, **options))
        if len(calls) == 1 and fault == "diverges":
            raise Diverged(0.4)
        return replace(run, residual=1e8) if len(calls) == 1 else run

    monkeypatch.setattr(trials_module, "evolve", unlucky)
    u = solve(example("wave"), **PATIENT)
    assert (u.settings["redraws"], u.error < 5e-9) == (1, True)
    assert u._blocks is not calls[0].blocks


def test_solves_that_are_unrelated_give_no_small_estimate():
    """So it is in chaos, where the residual can be as small as one likes."""
    trials = trials_module.Trials(example("wave")._equations, {}, 300, 0, lambda fraction, remark: None)
    best = trials.attempt(Settings())
    trials.done.append(replace(best, residual=1e6 * best.residual, values=best.values[:, ::-1, ::-1]))
    assert (best.score < 1e-9, trials.estimate() > 0.5, trials.usable()) == (True, True, False)


def test_the_best_is_still_checked_when_a_refinement_runs_out_of_time(monkeypatch):
    widths = []

    def late(equations, settings, *arguments, **options):
        widths.append(settings.width)
        if settings.width > 140:
            raise trials_module.OutOfTime
        return evolve(equations, settings, *arguments, **options)

    monkeypatch.setattr(trials_module, "evolve", late)
    assert not solve(example("burgers"), **PATIENT).converged
    assert widths[-1] < widths[-3] < 140 < widths[-2]


def test_an_interrupt_keeps_the_best_so_far():
    def progress(fraction, remark):
        if "error" in remark and float(remark.split()[-1]) < 1e-3:
            raise KeyboardInterrupt

    u = solve(example("burgers"), tolerance=1e-12, progress=progress, **PATIENT)
    assert (u.interrupted, u.converged, u.error_estimate < 0.05) == (True, False, True)


def test_a_seed_repeats_its_answer():
    first, again, other = (solve(example("wave"), seed=seed, **PATIENT)(t=0.3, x=0.2) for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(("preset", "cutoff"), [("paper", 1e-12), ("small", 1e-8)])
def test_the_presets_keep_to_the_papers_samplers(preset, cutoff):
    u = solve(example("beam"), preset=preset, tolerance=1e-5, **PATIENT)
    assert (u.settings["sampler"], u.settings["cutoff"], u.error < 1e-5) == ("elm", cutoff, True)


@pytest.mark.parametrize("name", ["reaction5d", "heat10d", "heat100d"])
def test_many_dimensions(name):
    assert solve(example(name), tolerance=3e-5, **PATIENT).error < 3e-5
