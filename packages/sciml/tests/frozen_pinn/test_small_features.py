"""Data that are small in space or short in time must count, or be refused."""

import numpy as np
import pytest
import xarray

from heptad.sciml.frozen_pinn import Problem, solve
from heptad.sciml.frozen_pinn.numerics.features import Activations, Features, Pole
from heptad.sciml.frozen_pinn.statement.expressions import Jet
from heptad.shared import ComputationError, InputError

LINE, SQUARE = {"x": [0, 1]}, {"x": [0, 1], "y": [0, 1]}
WALL = {"equation": "diff(k*u_x, x) = 0", "domain": LINE, "boundary": {"dirichlet": "x"}}


@pytest.mark.parametrize("width", [1e-3, 2e-4])
def test_a_thin_transition_between_two_materials(width):
    u = solve(Problem(**WALL, parameters={"k": f"5.5 + 4.5*tanh((x - 0.5)/{width})"}), tolerance=1e-4, seconds=300)
    assert u(x=0.25) == pytest.approx(0.25 / 0.55, abs=2 * width)


@pytest.mark.parametrize("k", [lambda x: np.where(x < 0.5, 1.0, 10.0), "5.5 + 4.5*tanh((x - 0.5)/1e-7)"])
def test_a_jump_in_disguise_is_not_differentiated(k):
    with pytest.raises(InputError, match="derivative of a jump"):
        Problem(**WALL, parameters={"k": k})


def test_nor_is_a_corner_twice():
    with pytest.raises(InputError, match="derivative of a jump"):
        Problem("u_xx = lap(abs(x - 0.5))", domain=LINE, boundary={"dirichlet": 0})


@pytest.mark.parametrize("source", ["(r2 < 0.02^2)/(pi*0.02^2)", "exp(-r2/0.01^2)/(pi*0.01^2)"])
def test_a_small_source_in_the_plane(source):
    keys = {"boundary": {"dirichlet": 1}, "parameters": {"r2": "(x - 0.5)^2 + (y - 0.5)^2"}}
    u = solve(Problem(f"-lap(u) = {source}", domain=SQUARE, **keys), tolerance=3e-2, seconds=300)
    k = np.arange(1, 40, 2) * np.pi
    green = (2 * np.sin(k / 2) ** 2 * np.sinh(k / 4) * np.sinh(k / 2) / (k * np.sinh(k))).sum()
    assert u(x=0.25, y=0.5) == pytest.approx(1 + green, rel=u.tolerance)


def test_a_source_that_the_points_miss_gives_no_answer():
    source = "1e4*((x - 0.43)^2 + (y - 0.43)^2 + (z - 0.43)^2 < 0.02^2)"
    with pytest.raises(ComputationError):
        solve(Problem(f"-lap(u) = {source}", domain=SQUARE | {"z": [0, 1]}, boundary={"dirichlet": 1}), width=100)


@pytest.mark.parametrize("jet", [Jet("", axes=(0,)), Jet("", axes=(0, 1)), Jet("", axes=(0, 1, 1))], ids=str)
def test_derivatives_of_a_spots_neurons(jet):
    pole = Pole(0.1 + 0.2j, 3, 1, 0.0, np.array([[0.5, -0.4, 0.3]]), np.array([0.2]))
    features, points = (
        Features(np.zeros(2), np.zeros((0, 2)), np.zeros(0), (pole,)),
        np.array([[0.3, -0.1], [0.1, 0.2]]),
    )
    step, lower = 1e-5 * np.eye(2)[jet.axes[-1]], Jet("", axes=jet.axes[:-1])
    ahead, behind = (Activations(features, points + sign * step).matrix(lower) for sign in (1, -1))
    assert Activations(features, points).matrix(jet) == pytest.approx((ahead - behind) / 2e-5, rel=1e-6, abs=1e-7)


@pytest.mark.parametrize(
    "pulse",
    [
        "max(0, 1 - abs(t - 101.3))",
        "(101 + x/100 < t)*(t < 102 + x/100)",
        lambda t: 2.0 * (np.abs(t - 105) < 0.25),
        xarray.DataArray(np.arange(366) == 102, {"t": np.arange(366)}) * 1.0,
    ],
    ids=["ramp", "moving step", "function", "table"],
)
def test_one_day_in_a_year(pulse):
    keys = {"domain": LINE, "time": [0, 365], "initial": 1, "boundary": {"neumann": 0}}
    u = solve(Problem("u_t = u_xx + q", **keys, parameters={"q": pulse}), tolerance=1e-2, seconds=300)
    assert u(t=[90, 365], x=0.5) == pytest.approx([1, 2], abs=0.01)
