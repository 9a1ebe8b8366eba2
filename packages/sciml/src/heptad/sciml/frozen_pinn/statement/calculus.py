"""Derivatives of expressions. Every leaf is real, so the rules hold for conj, real, imag and abs too."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from .expressions import (
    ONE,
    TIME,
    ZERO,
    Call,
    Expression,
    Given,
    Jet,
    Number,
    Variable,
    add,
    call,
    jets,
    leaves,
    multiply,
    negate,
    power,
)

_STEPS = frozenset({"sign", "floor", "heaviside", "<", "<=", "flat"})
_SLOPES: dict[str, Callable[[Expression], Expression]] = {
    "sin": lambda z: call("cos", z),
    "cos": lambda z: negate(call("sin", z)),
    "tan": lambda z: power(call("cos", z), -2),
    "sinh": lambda z: call("cosh", z),
    "cosh": lambda z: call("sinh", z),
    "tanh": lambda z: power(call("sech", z), 2),
    "sech": lambda z: negate(multiply(call("sech", z), call("tanh", z))),
    "exp": lambda z: call("exp", z),
    "log": lambda z: power(z, -1),
    "log10": lambda z: multiply(Number(1 / math.log(10)), power(z, -1)),
    "sqrt": lambda z: multiply(Number(0.5), power(z, -0.5)),
    "asin": lambda z: power(add(ONE, negate(power(z, 2))), -0.5),
    "acos": lambda z: negate(_SLOPES["asin"](z)),
    "atan": lambda z: power(add(ONE, power(z, 2)), -1),
    "asinh": lambda z: power(add(ONE, power(z, 2)), -0.5),
    "acosh": lambda z: power(add(negate(ONE), power(z, 2)), -0.5),
    "atanh": lambda z: power(add(ONE, negate(power(z, 2))), -1),
    "erf": lambda z: multiply(Number(2 / math.sqrt(math.pi)), call("exp", negate(power(z, 2)))),
    "erfc": lambda z: negate(_SLOPES["erf"](z)),
    "j0": lambda z: negate(call("j1", z)),
    "j1": lambda z: call("where", z, add(call("j0", z), negate(multiply(call("j1", z), power(z, -1)))), Number(0.5)),
}


def partial(expression: Expression, jet: Jet) -> Expression:
    """Return the derivative with respect to one unknown, with all else held."""
    return _derivative(expression, lambda part: jet in leaves(part), lambda leaf: ONE)


def slopes(expression: Expression) -> dict[Jet, Expression]:
    """Return the partial derivatives that are not zero."""
    return {jet: slope for jet in jets(expression) if (slope := partial(expression, jet)) != ZERO}


def total(expression: Expression, axis: int) -> Expression:
    """Return the derivative along an axis or in TIME, through the unknowns too."""
    variable = Variable(axis)

    def of_leaf(leaf: Expression) -> Expression:
        if isinstance(leaf, Given):
            return _difference_quotient(leaf, leaf.arguments.index(variable))
        if not isinstance(leaf, Jet):
            return ONE
        if axis == TIME:
            return replace(leaf, time=leaf.time + 1)
        return replace(leaf, axes=tuple(sorted((*leaf.axes, axis))))

    return _derivative(expression, lambda part: _varies(part, variable), of_leaf)


def laplacian(expression: Expression, dimension: int) -> Expression:
    """Return Δ of an expression. That of an unknown stays one term, however many the dimensions."""
    if isinstance(expression, Jet) and dimension > 1:
        return replace(expression, laplacians=expression.laplacians + 1)
    if isinstance(expression, Call) and expression.name == "+":
        return add(*(laplacian(term, dimension) for term in expression.arguments))
    if isinstance(expression, Call) and expression.name == "*" and isinstance(expression.arguments[0], Number):
        return multiply(expression.arguments[0], laplacian(multiply(*expression.arguments[1:]), dimension))
    return add(*(total(total(expression, axis), axis) for axis in range(dimension)))


def jumps(expression: Expression, axis: int) -> bool:
    """Tell whether an expression holds a step along an axis."""
    return any(_varies(step, Variable(axis)) for step in steps(expression))


def steps(expression: Expression) -> list[Call]:
    """Return the parts of an expression that are step functions."""
    if not isinstance(expression, Call):
        return []
    return [expression] * (expression.name in _STEPS) + [s for part in expression.arguments for s in steps(part)]


def _varies(expression: Expression, variable: Variable) -> bool:
    return variable in leaves(expression) or any(isinstance(leaf, Jet) for leaf in leaves(expression))


def _derivative(
    expression: Expression, varies: Callable[[Expression], bool], of_leaf: Callable[[Expression], Expression]
) -> Expression:
    if not varies(expression):
        return ZERO
    if not isinstance(expression, Call):
        return of_leaf(expression)
    name, z = expression.name, expression.arguments
    if name in _STEPS:
        return call("flat", *z)
    dz = [_derivative(part, varies, of_leaf) for part in z]
    match name:
        case "+" | "real" | "imag" | "conj":
            return call(name, *dz)
        case "*":
            return add(*(multiply(*z[:i], d, *z[i + 1 :]) for i, d in enumerate(dz) if d != ZERO))
        case "^":
            by_base = multiply(z[1], call("^", z[0], add(z[1], negate(ONE))), dz[0])
            return by_base if dz[1] == ZERO else add(by_base, multiply(expression, call("log", z[0]), dz[1]))
        case "abs":
            return call("real", multiply(call("conj", call("sign", z[0])), dz[0]))
        case "where":
            return call("where", z[0], dz[1], dz[2])
        case "min" | "max":
            return call("where", call("<", *z), *(dz if name == "min" else dz[::-1]))
        case "atan2":
            cross = add(multiply(z[1], dz[0]), negate(multiply(z[0], dz[1])))
            return multiply(cross, power(add(power(z[0], 2), power(z[1], 2)), -1))
    return multiply(_SLOPES[name](z[0]), dz[0])


def _difference_quotient(given: Given, place: int) -> Given:
    """Return a fourth-order central difference in one argument."""
    function = given.coarse or given.function

    def slope(share: float) -> Callable[..., Any]:
        h = share * given.spans[place]

        def quotient(*values: Any) -> Any:
            f = [function(*values[:place], values[place] + k * h, *values[place + 1 :]) for k in (-2, -1, 1, 2)]
            return (f[0] - f[3] + 8 * (f[2] - f[1])) / (12 * h)

        return quotient

    return replace(given, function=slope(1e-4 if given.coarse else 1e-6), coarse=slope(1e-4))
