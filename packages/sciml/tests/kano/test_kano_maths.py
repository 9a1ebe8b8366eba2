from dataclasses import replace

import numpy as np
import pytest
from scipy.interpolate import BSpline
from scipy.linalg import expm

from heptad.sciml.kano import quantise, synthetic
from heptad.sciml.kano.grid import Axis, Grid, even_axis, read_ends
from heptad.sciml.kano.layer import Batch, Layer, evaluate
from heptad.sciml.kano.propagator import AMPLITUDE, rollout, sums, weights_of, with_weights
from heptad.sciml.kano.snapshots import from_histograms
from heptad.sciml.kano.splines import Edge, bsplines, knots
from heptad.sciml.kano.terms import power


def line(size, start=0.7, period=3.0):
    return start + period * np.arange(size) / size, 2 * np.pi * np.fft.fftfreq(size, period / size)


def double_sum(p, f, x, xi):
    return np.einsum("nk,nkm,sm->sn", p, np.exp(1j * xi[:, None] * (x[:, None, None] - x)), f) / len(x)


def random_edge(rng, variable, low, high, kind="plain"):
    edge = Edge.zero(variable, low, high, 4, kind)
    return replace(edge, weights=rng.normal(size=len(edge.weights)))


@pytest.mark.parametrize("size", [15, 16])
def test_fast_quantisation_is_the_double_sum(size):
    rng, (x, xi) = np.random.default_rng(0), line(size)
    p, f = rng.normal(size=(size, size)) + 1j * rng.normal(size=(size, size)), rng.normal(size=(3, size))
    np.testing.assert_allclose(quantise(p, f), double_sum(p, f, x, xi), atol=1e-12)


@pytest.mark.parametrize("size", [15, 16])
def test_a_layer_is_the_real_part_of_the_double_sum(size):
    rng, (x, xi) = np.random.default_rng(0), line(size)
    a, c = (random_edge(rng, "x", 0.7, 3.7) for _ in range(2))
    b, e = (random_edge(rng, "xi", 0, 17, "hermitian") for _ in range(2))
    symbol, f = ((a,), (b,), (c, e)), rng.normal(size=(3, size))
    ours = Layer((symbol,), ((Edge.identity("z0"),),))(Batch(Grid((even_axis(x, "x"),)), f))
    p = evaluate(symbol, {"x": x[:, None], "xi": xi})
    np.testing.assert_allclose(ours, double_sum(p, f, x, xi).real, atol=1e-11)


def test_symbols_multiply_and_differentiate_on_any_interval():
    x, xi = line(32)
    w, one = 2 * np.pi / 3, np.ones((32, 32))
    f, slope = np.sin(2 * w * x), 2 * w * np.cos(2 * w * x)
    np.testing.assert_allclose(quantise(one, f), f, atol=1e-13)
    np.testing.assert_allclose(quantise(one * np.exp(x)[:, None], f), np.exp(x) * f, atol=1e-12)
    np.testing.assert_allclose(quantise(one * 1j * xi, f), slope, atol=1e-12)


def test_a_mixed_symbol_differentiates_first():
    x, xi = line(128, -8, 16)
    f = np.exp(-(x**2))
    found = quantise(1j * np.outer(x, xi), f)
    np.testing.assert_allclose(found, -2 * x**2 * f, atol=1e-12)
    assert np.abs(found - (1 - 2 * x**2) * f).max() > 0.9


def test_the_oscillator_has_odd_eigenvalues():
    x, xi = line(96, -10, 20)
    matrix = quantise(x[:, None] ** 2 + xi**2, np.eye(96))
    np.testing.assert_allclose(np.linalg.eigvalsh(matrix)[:8], np.arange(1, 17, 2), atol=1e-9)


@pytest.mark.parametrize("graded", [False, True])
def test_bsplines_sum_to_one_and_match_scipy(graded):
    t, s = knots(7, graded), np.linspace(-0.05, 1.1, 301)
    np.testing.assert_allclose(bsplines(t, s).sum(axis=0), 1, atol=1e-12)
    np.testing.assert_allclose(bsplines(t, s).T, BSpline(t, np.eye(10), 3)(s), atol=1e-11)


@pytest.mark.parametrize("kind", ["plain", "hermitian"])
def test_refining_the_knots_keeps_the_function(kind):
    edge, s = random_edge(np.random.default_rng(0), "x", 0, 2, kind), np.linspace(-0.1, 2.2, 101)
    assert edge.refined().intervals == 8
    np.testing.assert_allclose(edge.refined()(s), edge(s), atol=1e-10)


@pytest.mark.parametrize("axes", [(Axis(0, 0.1, 12),), (Axis(0, 0.1, 9, repeated=True), Axis(0, 0.1, 8, joint=2))])
def test_the_jacobian_is_the_derivative_of_the_layer(axes):
    rng, grid = np.random.default_rng(0), Grid(axes)

    def node(*names):
        kinds = {"xi": (0, 30, "hermitian"), "eta": (0, 30, "hermitian"), "z0": (-20, 20), "z1": (-20, 20)}
        return tuple(random_edge(rng, name, *kinds.get(name, (-1, 1.2))) for name in names)

    mixed = node("x", "xi") if len(axes) == 1 else node("x", "y", "xi", "eta")
    layer = Layer(((node("x"), node("xi"), mixed), (node("xi"),)), (node("z0"), node("f", "z1"), node("x")))
    batch, direction = Batch(grid, rng.uniform(-1, 1, (2, *grid.shape))), rng.normal(size=len(layer.weights))
    up, down = (layer.with_weights(layer.weights + h * direction)(batch) for h in (1e-6, -1e-6))
    np.testing.assert_allclose(
        np.tensordot(direction, layer.jacobian(batch), 1), (up - down) / 2e-6, rtol=1e-6, atol=1e-6
    )


def test_derivatives_on_an_open_axis_are_accurate_up_to_its_ends():
    x = np.linspace(0, 1, 81)
    f = np.exp(np.sin(3 * x))[None]
    _, axis, periodic = read_ends(even_axis(x, "x"), f, -1)
    grid = Grid((axis,))
    assert not periodic
    np.testing.assert_allclose(grid.differentiate(grid.analyse(f), (1,)), 3 * np.cos(3 * x) * f, atol=1e-6)


@pytest.mark.parametrize(
    ("x", "repeated"),
    [(np.linspace(-1, 1, 33), True), (np.arange(-16, 16) / 16, False), (np.arange(-15.5, 16) / 16, False)],
)
def test_a_repeated_end_is_told_from_a_symmetric_function(x, repeated):
    axis, _, periodic = read_ends(even_axis(x, "x"), np.exp(np.cos(np.pi * x))[None], -1)
    assert periodic
    assert (axis.repeated, np.ptp(axis.span)) == (repeated, pytest.approx(2))


def test_the_quantum_step_keeps_the_norm_and_is_of_second_order():
    x, xi = line(32, -4, 8)
    parts, psi = sums([power("x", 2), power("xi", 2)], [1.0, 0.5]), np.exp(-(x**2) + 1j * x)[None]
    exact = psi @ expm(-0.5j * quantise(x[:, None] ** 2 + xi**2 / 2, np.eye(32)))
    found = [next(rollout(parts, even_axis(x, "x"), psi, np.array([0.5]), step))[0] for step in (0.02, 0.01, 0.005)]
    errors = np.array([np.linalg.norm(state - exact) for state in found])
    np.testing.assert_allclose(errors[:-1] / errors[1:], 4, rtol=0.01)
    np.testing.assert_allclose([np.linalg.norm(state) for state in found], np.linalg.norm(psi), rtol=1e-12)


def test_the_quantum_tangents_are_the_derivative_of_the_step():
    rng, (x, _) = np.random.default_rng(0), line(16, -2, 4)
    parts = [random_edge(rng, "x", -2, 2), random_edge(rng, "xi", -13, 13), random_edge(rng, AMPLITUDE, 0, 1)]
    psi, direction = synthetic.wave_packets(x, 2, rng), rng.normal(size=24)

    def last(h):
        moved = with_weights(parts, weights_of(parts) + h * direction)
        return list(rollout(moved, even_axis(x, "x"), psi, np.array([0.1, 0.2]), 0.05, tangents=True))[-1]

    np.testing.assert_allclose(
        np.tensordot(direction, last(0)[1], 1), (last(1e-6)[0] - last(-1e-6)[0]) / 2e-6, atol=1e-7
    )


def test_a_constant_in_the_potential_changes_no_probability(well):
    histograms = {"position": well.position, "momentum": well.momentum}
    data, _ = from_histograms(even_axis(well.x, "x"), 100 * well.t, well.initial, histograms, 0.2)
    products = [(), power("x", 2), power("xi", 2), power(AMPLITUDE, 2)]
    plain, raised, steeper = (data.predict(sums(products, [*w, 0.5, 1]), 1e-2) for w in ((0, 1), (7, 1), (0, 2)))
    np.testing.assert_allclose(raised, plain, atol=1e-14)
    assert np.abs(steeper - plain).max() > 1e-4
