"""Reading expressions and problems."""

import math
import re

import numpy as np
import pytest
import xarray
from hypothesis import given
from hypothesis import strategies as st

from heptad.sciml.frozen_pinn import Problem, example_path, read_problem, solve
from heptad.sciml.frozen_pinn.statement.calculus import total
from heptad.sciml.frozen_pinn.statement.expressions import ARGUMENTS, FUNCTIONS, Jet, Variable, evaluate
from heptad.sciml.frozen_pinn.statement.parser import Scope, parse
from heptad.shared import InputError

SCOPE, X = Scope(("x", "y"), True, fields=("u",)), Variable(0)
HEAT = {
    "equation": "u_t = u_xx",
    "domain": {"x": [0, 1]},
    "time": [0, 1],
    "initial": "x",
    "boundary": {"dirichlet": "x"},
}


def value(text, x=0.7):
    with np.errstate(all="ignore"):
        return evaluate(parse(text, SCOPE, "here"), {X: np.float64(x)})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-x^2", -0.49),
        ("2^3^2", 512),
        ("2**-1", 0.5),
        ("-2^-2*4", -1),
        ("1/2*x", 0.35),
        ("8/4/2 - 1 - 1", -1),
        ("1e-3 + .5 + 2.E1", 20.501),
        ("−π × 2", -2 * math.pi),
        ("ln(e) + arctan(1)*4", 1 + math.pi),
        ("(0.5 < x <= 0.7) + 2*(x > 1) + 4*(x >= 0.7)", 5),
        ("where(x < 0, 1/(x - 0.7), 3)", 3),
        ("i*i + abs(3 + 4j)", 4),
        ("diff(x^3, x, x)", 4.2),
        ("(-x)^3 + (-2)^2", 4 - 0.343),
    ],
)
def test_expressions_mean_what_they_do_on_paper(text, expected):
    assert value(text) == pytest.approx(expected)


ARITHMETIC = st.recursive(
    st.sampled_from(["x", "2.0", "0.5", "3.0"]),
    lambda inner: st.one_of(
        st.tuples(inner, st.sampled_from(["+", " - ", "*", " /"]), inner).map("".join),
        inner.map("({})".format),
        inner.map("-{}".format),
        inner.map("cos({})**2".format),
    ),
    max_leaves=12,
)


@given(ARITHMETIC)
def test_arithmetic_agrees_with_python(text):
    names = {"x": 0.7, "cos": math.cos}
    try:
        exec(f"result = {text}", names)
    except ZeroDivisionError:
        return
    assert value(text.replace("**", "^")) == pytest.approx(names["result"], rel=1e-9, abs=1e-9)


@given(
    st.lists(st.sampled_from([*"()+-*/^,<=._'[ 10ejxtu", "sin", "diff", "lap", "sum", "u_x", "1e999", "where"])).map(
        "".join
    )
)
def test_any_text_is_read_or_refused_with_its_place(text):
    try:
        parse(text, SCOPE, "here")
    except InputError as error:
        assert re.match(r"here, character \d+: ", str(error))


@pytest.mark.parametrize("name", sorted(FUNCTIONS))
def test_each_derivative_matches_a_difference_quotient(name):
    arguments = ["1.5 + x^2" if name == "acosh" else "x^2/2 + 0.1", "sin(x)", "x^x"][: ARGUMENTS.get(name, 1)]
    if name in ("abs", "real", "imag", "conj"):
        arguments = ["exp((1 + 2j)*x)"]
    text = f"{name}({', '.join(arguments)})*x^x"
    slope = evaluate(total(parse(text, SCOPE, ""), 0), {X: np.float64(0.7)})
    assert slope == pytest.approx((value(text, 0.7 + 1e-6) - value(text, 0.7 - 1e-6)) / 2e-6, rel=1e-7, abs=1e-9)


def test_derivatives_are_spelt_with_any_coordinates():
    scope = Scope(("r", "theta", "x1", "x12"), True, fields=("u", "rho_1"))
    assert parse("u_thetart", scope, "") == Jet("u", 1, (0, 1))
    assert parse("rho_1_x12_x1", scope, "") == parse("diff(rho_1, x1, x12)", scope, "") == Jet("rho_1", 0, (2, 3))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (
            {"equation": "u_t = nuu*u_xx", "parameters": {"nu": 1}},
            "equation, character 7: unknown name 'nuu'; did you mean 'nu'",
        ),
        ({"equation": "u_t = u_yy"}, "unknown name 'u_yy': derivatives of u are along x, t"),
        ({"equation": "u_t = v_xx"}, "unknown name 'v_xx'"),
        ({"equation": "u_t - u_xx"}, "has no '='"),
        ({"equation": "u_t = 2u_xx"}, "character 8: an operator is missing"),
        ({"equation": "u_t = __import__('os').getcwd()"}, "unknown function '__import__'"),
        ({"equation": "u_t = u_xx + " + "(" * 500}, "too deeply nested"),
        ({"equation": "u_t = u_xx/0"}, "no finite value"),
        ({"equation": "u_t^2 = u_xx"}, "linear in its highest derivatives in time"),
        ({"equation": "u_t = u_xxt"}, "derivative in space of u_t is not supported"),
        ({"equation": "u_ttt = u_xx"}, "up to u_tt"),
        ({"equation": "u_xx = 1"}, "leave out `time`"),
        ({"equation": "u_t = diff(where(x < 0.5, 1, 2)*u_x, x)"}, "derivative of a jump"),
        ({"equation": "u_tt = u_xx"}, "`initial_velocity` is missing"),
        ({"equation": "u_t + u_x = 0"}, "surplus on x_max: since the flow leaves"),
        ({"equation": "u_t = u_x", "boundary": {}}, "missing on x_max: since the flow enters"),
        ({"equation": "u_t + u_xxxx = 0"}, "missing on x_min: since the problem is of order 4 in x"),
        ({"equation": ["u_t = v_xx", "v_t = u"], "initial": {"u": 0}}, "`initial` is missing for v"),
        ({"initial_velocity": 0}, "initial_velocity: is surplus"),
        ({"initial": None}, "`initial` is missing"),
        ({"initial": "u"}, "initial: cannot depend on an unknown"),
        ({"initial": lambda s: s}, "arguments must be named from x, t"),
        ({"time": None}, "needs time = [start, end]"),
        ({"time": [1, 0]}, "time: the end, 0, must be clearly above"),
        ({"boundary": {"left": {"dirichlet": 0}}}, "missing on x_max"),
        ({"boundary": {"dirichlet": 0, "neumann": 0}}, "surplus on x_min"),
        ({"boundary": {"dirichlet": 0, "periodic": True}}, "boundary.dirichlet: is surplus"),
        ({"boundary": {"dirichelt": 0}}, "did you mean 'dirichlet'"),
        ({"boundary": {"robin": "u_n = -u^4"}}, "must be linear in the unknown"),
        ({"boundary": {"left": {"dirichlet": 0}, "x_min": {"dirichlet": 0}}}, "the same side"),
        ({"parameters": {"a": "b", "b": "a"}}, "defined in a circle"),
        ({"parameters": {"x": 1}}, "parameters.x: needs a name"),
        ({"parameters": {"a": math.nan}}, "parameters.a: must be a finite number"),
        ({"parameters": {"a0": "x"} | {f"a{k + 1}": f"sin(a{k})*a{k}" for k in range(40)}}, "too large"),
        ({"domain": {"x": [0, 1], "t": [0, 1]}}, "'t' cannot name a coordinate"),
        ({"domain": {"x": [0, 1], "dimension": 101}}, "from 1 to 100"),
        ({"domain": {"polygon": [[0, 0], [1, 1], [1, 0], [0, 2]]}}, "crosses itself"),
        (
            {"domain": {"disc": {"radius": 1}, "holes": [{"centre": [0.9, 0], "radius": 0.2}]}},
            "hole 1: reaches outside",
        ),
        ({"domain": {"disc": {"radius": 1}, "holes": [{"radius": 0.2}, {"radius": 0.3}]}}, "overlaps hole 1"),
        ({"initial": "log(x - 0.5)"}, "initial: has no finite real value at x = "),
        ({"equation": "u_t = u_xx + sqrt(u - 2)"}, "equation, with the initial values: has no finite"),
    ],
)
def test_a_faulty_problem_is_refused_with_the_cause(keys, message):
    with pytest.raises(InputError, match=re.escape(message)):
        solve(Problem(**(HEAT | keys)))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("nu*u_xx", "mu*u_xx", "p.toml, line 2: equation, character 15: unknown name 'mu'"),
        ('dirichlet = "0"', 'dirichlet = "z"', "p.toml, line 11: boundary.dirichlet, character 1"),
        ("initial =", "inital =", "line 3: unknown key 'inital'; did you mean 'initial'"),
        ('"-sin(pi*x)"', "-sin(pi*x)", "is not TOML"),
        ("time = [0, 1]\ntolerance = 2e-7\n\n[domain]", "[domain]\ntime = [0, 1]", "`time` belongs at the top"),
    ],
)
def test_a_fault_in_a_file_comes_with_its_line(tmp_path, old, new, message):
    (path := tmp_path / "p.toml").write_text(example_path("burgers").read_text().replace(old, new))
    with pytest.raises(InputError, match=re.escape(message)):
        read_problem(path)


@given(st.data())
def test_a_damaged_file_is_read_or_refused(tmp_path_factory, data):
    text = example_path(data.draw(st.sampled_from(["plate", "beam", "diffusion", "reaction5d"]))).read_text()
    start, end = data.draw(
        st.sampled_from([m.span() for m in re.finditer(r'"[^"]*"|\[[-\d., ]+\]|\{.*?\}|[\w.]+', text)])
    )
    damage = data.draw(
        st.sampled_from(["", "[]", "{}", "true", '"x"', "-1", "1e400", "[[1]]", "{a = 1}", "2026-01-01"])
    )
    (path := tmp_path_factory.getbasetemp() / "damaged.toml").write_text(text[:start] + damage + text[end:])
    try:
        read_problem(path)
    except InputError as error:
        assert str(error).startswith(str(path))


def test_functions_arrays_and_tables_stand_for_expressions(tmp_path):
    x = np.linspace(0, 1, 201)
    (tmp_path / "k.csv").write_text(
        "X;conductivity\n" + "".join(f"{a:.4f};{1 + a * a:.9f}\n".replace(".", ",") for a in x[::-1])
    )
    forms = ["1 + x^2", lambda x: 1 + x**2, xarray.DataArray(1 + x**2, {"x": x}), {"file": tmp_path / "k.csv"}]
    keys = HEAT | {"equation": "u_t = diff(k*u_x, x)", "boundary": {"dirichlet": "k"}}
    first, *others = (
        solve(Problem(**keys | {"initial": k}, parameters={"k": k}), seconds=300)(t=0.1, x=x) for k in forms
    )
    for values in others:
        assert values == pytest.approx(first, abs=1e-6)


@pytest.mark.parametrize("scattered", [False, True])
def test_a_table_in_the_plane_is_interpolated(tmp_path, scattered):
    points = np.stack(np.meshgrid(np.linspace(0, 2, 31), np.linspace(0, 1, 21)), -1).reshape(-1, 2)
    inner = (points > 0).all(axis=1) & (points < [2, 1]).all(axis=1)
    points[inner] += scattered * np.random.default_rng(0).uniform(-0.02, 0.02, (inner.sum(), 2))
    np.savetxt(tmp_path / "u.txt", np.c_[points[:, ::-1], np.sin(points @ [1, 2])], header="y x u")
    problem = Problem("u_t = -u", domain={"x": [0, 2], "y": [0, 1]}, time=[0, 1], initial={"file": tmp_path / "u.txt"})
    at = {Variable(0): np.array([0.33, 1.71]), Variable(1): np.array([0.52, 0.08])}
    assert evaluate(problem._equations.initial[Jet("u")], at) == pytest.approx(np.sin([1.37, 1.87]), abs=1e-3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,u\n0,1\n0.1,2\n0.5,1\n", "covers x from 0 to 0.5, and 0 to 1 is needed"),
        ("x,u\n0,1\n0,2\n1,1\n", "two values at x = 0"),
        ("x,a,b\n0,1,2\n1,1,2\n", "name one of x, a, b with `column`"),
        ("x,u\n0,1\n1,warm\n", "line 3, column 'u'"),
    ],
)
def test_a_table_that_cannot_serve_is_named(tmp_path, text, message):
    (tmp_path / "u.csv").write_text(text)
    with pytest.raises(InputError, match=re.escape(message)):
        Problem(**HEAT | {"initial": {"file": tmp_path / "u.csv"}})
