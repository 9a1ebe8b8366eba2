"""Each kind of problem that a user may write, against a closed form. The estimate must be near the true error."""

import pytest

from heptad.sciml.frozen_pinn import Problem, solve

LINE, SQUARE, CIRCLE = {"x": [0, 1]}, {"x": [0, 1], "y": [0, 1]}, {"x": [0, "2*pi"]}
L_SHAPE = {"polygon": [[0, 0], [1, 0], [1, 1], [-1, 1], [-1, -1], [0, -1]]}
PERIODIC, GIVEN = {"periodic": True}, {"dirichlet": "g"}


def evolving(equation, g, domain, boundary, *, end=1, velocity=None, **parameters):
    keys = {"initial": "g", "exact": "g", "time": [0, end], "initial_velocity": velocity}
    return {"equation": equation, "domain": domain, "boundary": boundary, "parameters": parameters | {"g": g}, **keys}


def steady(equation, g, domain, boundary, **keys):
    return {"equation": equation, "domain": domain, "boundary": boundary, "parameters": {"g": g}, "exact": "g", **keys}


KINDS = {
    "neumann, which is outward": evolving(
        "u_t = u_xx", "exp(x + t)", LINE, {"left": {"neumann": "-exp(t)"}, "right": {"neumann": "exp(1 + t)"}}
    ),
    "robin": evolving("u_t = u_xx", "exp(x + t)", LINE, {"x_min": GIVEN, "x_max": {"robin": "u_n + 2*u = 3*g"}}),
    "inflow": evolving("u_t + 2*u_x = 0", "sin(5*(x - 2*t))", LINE, {"left": GIVEN}),
    "coefficient in space": evolving("u_t = diff((1 + x^2)*u_x, x) - 2*x*(1 + t) + x", "x*(1 + t)", LINE, GIVEN),
    "coefficient in time": evolving("u_t = 2*t*u_xx", "exp(-t^2)*sin(x)", CIRCLE, PERIODIC),
    "coefficient of the rate": evolving("(2 + x)*u_t = u_xx - (1 + x)*g", "exp(-t)*sin(x)", LINE, GIVEN),
    "no derivative in space": evolving("u_t = u*(1 - u)", "1/(1 + (1 + x)*exp(-t))", LINE, {}),
    "start at rest": evolving("u_t = u_xx + (1 + t)*sin(x)", "t*sin(x)", {"x": [0, "pi"]}, {"dirichlet": 0}),
    "shaken string": evolving("u_tt = u_xx", "sin(3*(x - t))", LINE, GIVEN, velocity="g_t"),
    "damped string": evolving("u_tt + 2*u_t = u_xx - 4*u", "exp(-t)*cos(2*t)*sin(x)", CIRCLE, PERIODIC, velocity="g_t"),
    "sine-Gordon": evolving(
        "u_tt = u_xx - sin(u)", "4*atan(exp((x - 0.6*t)/0.8))", {"x": [-8, 8]}, GIVEN, end=4, velocity="g_t"
    ),
    "clamped beam": evolving(
        "u_tt + u_xxxx = g_tt + g_xxxx", "sin(pi*x)^2*cos(3*t)", LINE, {"clamped": True}, velocity=0
    ),
    "cantilever": evolving(
        "u_tt + u_xxxx = 0",
        "(cosh(k*x) - cos(k*x) - (cosh(k) + cos(k))/(sinh(k) + sin(k))*(sinh(k*x) - sin(k*x)))*cos(k^2*t)",
        LINE,
        {"left": {"clamped": True}, "right": {"free": True}},
        velocity=0,
        k=1.8751040687119611,
    ),
    "moving shock": evolving("u_t + u*u_x = 0.005*u_xx", "(1 - tanh((x - 0.2 - t/2)/0.02))/2", LINE, GIVEN),
    "narrow pulse": evolving("u_t = u_xx", "exp(-x^2/(4*(t + 1e-4)))/sqrt(t + 1e-4)", {"x": [-3, 3]}, GIVEN, end=0.1),
    "soliton": evolving("i*u_t + u_xx/2 + abs(u)^2*u = 0", "sech(x - t)*exp(i*x)", {"x": [-20, 20]}, {"dirichlet": 0}),
    "particle in a box": evolving("i*u_t = -u_xx", "sin(2*x)*exp(-4*i*t)", {"x": [0, "pi"]}, {"dirichlet": 0}),
    "complex data on the boundary": evolving("i*u_t = -u_xx", "exp(3j*x - 9j*t)", LINE, GIVEN),
    "complex start": evolving("u_t + u_x = 0", "exp(2j*(x - t))", CIRCLE, PERIODIC),
    "acoustics": {
        "equation": ["p_t = -v_x", "v_t + p_x = 0"],
        "initial": {"p": "sin(pi*x)", "v": 0},
        "exact": {"p": "sin(pi*x)*cos(pi*t)", "v": "-cos(pi*x)*sin(pi*t)"},
        "time": [0, 2],
        "domain": LINE,
        "boundary": {"dirichlet": {"p": 0}},
    },
    "reacting pair of unlike sizes": {
        "equation": ["b_t = b_xx - a*b + f*g", "a_t = a_xx + 1e-12*b - 1e-12*g"],
        "initial": {"a": "f", "b": "g"},
        "exact": {"a": "f", "b": "g"},
        "parameters": {"f": "1e-6*(2 + exp(-t)*cos(x))", "g": "1e6*exp(-4*t)*cos(2*x)"},
        "time": [0, 1],
        "domain": {"x": [0, "pi"]},
        "boundary": {"neumann": 0},
    },
    "SI units": evolving(
        "T_t = a*T_xx",
        "293 + 50*exp(-a*(pi/L)^2*t)*sin(pi*x/L)",
        {"x": [0, "L"]},
        {"dirichlet": 293},
        end=1e-6,
        a=1e-6,
        L=3e-6,
    ),
    "drum": evolving(
        "u_tt = laplacian(u)",
        "j0(k*sqrt(x^2 + y^2))*cos(k*t)",
        {"disc": {"radius": 1}},
        {"dirichlet": 0},
        velocity=0,
        k=2.404825557695773,
    ),
    "rotation, which needs no condition": evolving(
        "u_t - y*u_x + x*u_y = 0", "sin(x*cos(t) + y*sin(t))", {"disc": {"radius": 1}}, {}
    ),
    "a parameter called e": evolving("u_t = e*u_xx", "exp(-t/1000)*sin(x)", CIRCLE, PERIODIC, e="1e-3"),
    "channel": evolving(
        "u_t + u_x = (u_xx + u_yy)/2",
        "sin(x - t)*cos(y)*exp(-t)",
        CIRCLE | {"y": [0, "pi"]},
        {"periodic": ["x"], "neumann": 0},
    ),
    "pipe in a slab": evolving(
        "u_t = lap(u) - g",
        "exp(-t)*log((x - 0.4)^2 + (y - 0.5)^2)",
        SQUARE | {"holes": [{"centre": [0.4, 0.5], "radius": 0.02}]},
        GIVEN,
    ),
    "cube": evolving("u_t = lap(u)/3", "exp(-t)*sin(x)*cos(y)*cos(z)", SQUARE | {"z": [0, 1]}, GIVEN),
    "ball with a flux": evolving(
        "u_t = lap(u)", "sum(x^2)/12 + t", {"ball": {"radius": 2}, "dimension": 6}, {"neumann": "1/3"}
    ),
    "square of a gradient": evolving(
        "u_t = lap(u) + sum(u_x^2)", "log(1 + exp(sum(x)/2 + 1.5*t))", {"x": [0, 1], "dimension": 6}, GIVEN
    ),
    "steady layer": steady("u_x = 0.002*u_xx", "exp((x - 1)/0.002)", LINE, GIVEN),
    "steady and nonlinear": steady("u_xx = 2*u^3", "1/(1 + x)", LINE, GIVEN),
    "steady from one end": steady("u_xx + u = 0", "sin(x)", CIRCLE, {"left": {"condition": ["u = 0", "u_x = 1"]}}),
    "steady with a mean of zero": steady("lap(u) = -2*pi^2*g", "cos(pi*x)*cos(pi*y)", SQUARE, {"neumann": 0}),
    "steady wave that leaves": steady(
        "u_xx + 100*u = 0", "exp(10*i*x)", LINE, {"left": {"dirichlet": 1}, "right": {"robin": "u_n = 10*i*u"}}
    ),
    "hinged plate": steady("lap(lap(u)) = 4*pi^4*g", "sin(pi*x)*sin(pi*y)", SQUARE, {"hinged": True}),
    "inward corner": steady("lap(u) = 0", "(x^2 + y^2)^(1/3)*sin(2/3*atan2(-x - y, y - x) + pi/2)", L_SHAPE, GIVEN),
    "flux through a hole": steady(
        "u_rr + u_zz = 0",
        "log(r^2 + z^2)",
        {"disc": {"radius": 1}, "coordinates": ["r", "z"], "holes": [{"radius": 0.25}]},
        {"dirichlet": 0, "hole1": {"neumann": -8}},
    ),
    "square hole, sides by name": steady(
        "lap(u) = 0",
        "exp(y)*cos(x)",
        {"polygon": [[0, 0], [0, 2], [2, 0]], "holes": [{"polygon": [[0.3, 0.3], [0.6, 0.3], [0.6, 0.6], [0.3, 0.6]]}]},
        GIVEN | {"edge3": {"neumann": "-cos(x)"}},
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_the_solution_is_right_and_knows_its_error(kind):
    u = solve(Problem(**KINDS[kind]), tolerance=1e-4, seconds=120)
    assert u.converged
    assert u.error < 1e-4
    assert u.error < max(20 * u.error_estimate, 1e-9)
