"""Expressions as trees: building, substituting and evaluating them."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

Floats = NDArray[np.float64]
TIME = -1


@dataclass(frozen=True)
class Number:
    value: complex


@dataclass(frozen=True)
class Variable:
    """The coordinate along an axis, or TIME."""

    axis: int


@dataclass(frozen=True)
class Jet:
    """An unknown field or one of its derivatives: ∂_t^time ∂_axes Δ^laplacians ∂_n^normals."""

    field: str
    time: int = 0
    axes: tuple[int, ...] = ()
    laplacians: int = 0
    normals: int = 0

    @property
    def order(self) -> int:
        """The order in space."""
        return len(self.axes) + 2 * self.laplacians + self.normals


@dataclass(frozen=True)
class Given:
    """A table or a Python function of some variables. `spans` are their ranges, which size a difference quotient."""

    function: Callable[..., Any]
    arguments: tuple[Variable, ...]
    spans: tuple[float, ...]
    is_complex: bool = False
    coarse: Callable[..., Any] | None = None  # of a difference quotient: one with less rounding, to differentiate again


@dataclass(frozen=True)
class Call:
    name: str
    arguments: tuple["Expression", ...]

    @cached_property
    def leaves(self) -> frozenset[Variable | Jet]:
        return frozenset().union(*map(leaves, self.arguments))

    @cached_property
    def size(self) -> int:
        return 1 + sum(part.size if isinstance(part, Call) else 1 for part in self.arguments)

    @cached_property
    def depth(self) -> int:
        return 1 + max(part.depth if isinstance(part, Call) else 0 for part in self.arguments)


Expression = Number | Variable | Jet | Given | Call
Values = Mapping[Variable | Jet, Any]
ZERO, ONE, T = Number(0.0), Number(1.0), Variable(TIME)


def _raised(base: Any, exponent: Any) -> Any:
    # NumPy's general power is many times slower than a product.
    return base * base * base if np.ndim(exponent) == 0 and exponent == 3 else np.asarray(base) ** exponent


# What a user may call. All take one argument, but for those in ARGUMENTS.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in "sin cos tan sinh cosh tanh exp log log10 sqrt abs sign floor".split()},  # noqa: SIM905
    **{name: getattr(np, f"arc{name[1:]}") for name in ("asin", "acos", "atan", "asinh", "acosh", "atanh")},
    "atan2": np.arctan2,
    "sech": lambda z: 1 / np.cosh(z),
    "erf": special.erf,
    "erfc": special.erfc,
    "j0": special.j0,
    "j1": special.j1,
    "real": np.real,
    "imag": np.imag,
    "conj": np.conj,
    "min": np.minimum,
    "max": np.maximum,
    "heaviside": lambda z: np.heaviside(z, 0.5),
    "where": lambda condition, a, b: np.where(condition != 0, a, b),
}
ARGUMENTS = {"atan2": 2, "min": 2, "max": 2, "where": 3}
REAL_ONLY = frozenset({"atan2", "min", "max", "heaviside", "floor", "j0", "j1", "<", "<="})
_OPERATIONS: dict[str, Callable[..., Any]] = {
    **FUNCTIONS,
    "+": lambda *terms: reduce(operator.add, terms),
    "*": lambda *factors: reduce(operator.mul, factors),
    "^": _raised,
    "<": lambda *pair: np.less(*pair) * 1.0,
    "<=": lambda *pair: np.less_equal(*pair) * 1.0,
    # The slope of a step function. It is zero, but remembers what the step depends on.
    "flat": lambda *arguments: 0.0,
}


def number(value: complex) -> Number:
    value = complex(value)
    return Number(value if value.imag else value.real)


def call(name: str, *arguments: Expression) -> Expression:
    """Return an operation on expressions, with its constants folded."""
    if all(isinstance(part, Number) for part in arguments):
        with np.errstate(all="ignore"):
            return number(_OPERATIONS[name](*(evaluate(part, {}) for part in arguments)))
    if name in ("+", "*"):
        parts = [p for a in arguments for p in (a.arguments if isinstance(a, Call) and a.name == name else (a,))]
        neutral = ZERO if name == "+" else ONE
        constant = call(name, neutral, *(part for part in parts if isinstance(part, Number)))
        if name == "*" and constant == ZERO:
            return ZERO
        kept = [constant] * (constant != neutral) + [part for part in parts if not isinstance(part, Number)]
        return kept[0] if len(kept) == 1 else Call(name, tuple(kept))
    if name == "^" and arguments[1] in (ZERO, ONE):
        return ONE if arguments[1] == ZERO else arguments[0]
    if name == "where" and isinstance(arguments[0], Number):
        return arguments[2 if arguments[0] == ZERO else 1]
    return Call(name, arguments)


def add(*terms: Expression) -> Expression:
    return call("+", ZERO, *terms)


def multiply(*factors: Expression) -> Expression:
    return call("*", ONE, *factors)


def negate(a: Expression) -> Expression:
    return multiply(Number(-1.0), a)


def power(a: Expression, exponent: float) -> Expression:
    return call("^", a, Number(float(exponent)))


def leaves(expression: Expression) -> frozenset[Variable | Jet]:
    """Return the variables and the unknowns that an expression depends on."""
    if isinstance(expression, Call):
        return expression.leaves
    if isinstance(expression, Given):
        return frozenset(expression.arguments)
    return frozenset() if isinstance(expression, Number) else frozenset([expression])


def jets(expression: Expression) -> list[Jet]:
    """Return the unknowns of an expression, in an order that does not change from run to run."""
    return sorted((leaf for leaf in leaves(expression) if isinstance(leaf, Jet)), key=repr)


def is_complex(expression: Expression) -> bool:
    """Tell whether an expression may be complex where its unknowns are real."""
    if isinstance(expression, Call):
        return expression.name not in ("real", "imag", "abs") and any(map(is_complex, expression.arguments))
    if isinstance(expression, Number):
        return isinstance(expression.value, complex)
    return isinstance(expression, Given) and expression.is_complex


def substitute(expression: Expression, replacements: Mapping[Jet, Expression]) -> Expression:
    if isinstance(expression, Call) and not expression.leaves.isdisjoint(replacements):
        return call(expression.name, *(substitute(part, replacements) for part in expression.arguments))
    return replacements.get(expression, expression) if isinstance(expression, Jet) else expression


def coordinates(points: Floats) -> dict[Variable | Jet, Any]:
    """Return the values of the coordinates at points of shape (n, d)."""
    return {Variable(axis): points[:, axis] for axis in range(points.shape[1])}


def evaluate(expression: Expression, values: Values) -> Any:
    """Return an expression's value, as a number or an array that broadcasts against the given ones."""
    if isinstance(expression, Number):
        return expression.value
    if isinstance(expression, Variable | Jet):
        return values[expression]
    function = expression.function if isinstance(expression, Given) else _OPERATIONS[expression.name]
    return function(*(evaluate(part, values) for part in expression.arguments))


def bind(expression: Expression, known: Values) -> Callable[[Values], Any]:
    """Return an expression as a function of its other leaves. What depends on `known` alone is worked out now."""
    if leaves(expression) <= known.keys():
        value = evaluate(expression, known)
        return lambda values: value
    if isinstance(expression, Variable | Jet):
        return operator.itemgetter(expression)
    assert not isinstance(expression, Number)
    function = expression.function if isinstance(expression, Given) else _OPERATIONS[expression.name]
    parts = [bind(part, known) for part in expression.arguments]
    return lambda values: function(*[part(values) for part in parts])
