"""From text to an expression. Only the names and functions listed are known, and nothing is run as Python."""

import cmath
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from numbers import Complex

from heptad.shared import InputError

from . import calculus
from .expressions import (
    ARGUMENTS,
    FUNCTIONS,
    REAL_ONLY,
    TIME,
    Call,
    Expression,
    Jet,
    Number,
    T,
    Variable,
    add,
    call,
    is_complex,
    multiply,
    negate,
    number,
    power,
)

MOST_CHARACTERS, MOST_NODES, MOST_DEPTH, MOST_ORDER = 20_000, 200_000, 60, 8
NAME = re.compile(r"[^\W\d]\w*")
NORMAL = -2

_CONSTANTS = {"pi": Number(math.pi), "π": Number(math.pi), "e": Number(math.e), "i": Number(1j)}
_SPELLINGS = {"ln": "log", "lap": "laplacian", "Abs": "abs", "re": "real", "im": "imag"} | {
    f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")
}
_OPERATORS = ("diff", "laplacian", "sum", "mean")
_TOKEN = re.compile(r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?j?|[^\W\d]\w*|\*\*|<=|>=|==|\S")
_SIGNS = str.maketrans("−–×·", "--**")


@dataclass(frozen=True)
class Scope:
    """What names mean. `vector` stands for each coordinate in turn within sum() and mean()."""

    coordinates: Sequence[str] = ()
    evolves: bool = False
    names: Mapping[str, Expression] = field(default_factory=dict)
    fields: Sequence[str] = ()
    vector: str | None = None
    on_boundary: bool = False
    too_abrupt: Callable[[Expression, int], bool] = lambda expression, axis: False

    def directions(self, suffix: str, component: int | None = None) -> list[int] | None:
        """Return the axes that a suffix such as `xxt` or `x1_x2` spells, or None."""
        axes = {"n": NORMAL} if self.on_boundary else {}
        axes |= {name: axis for axis, name in enumerate(self.coordinates)} | {"t": TIME}
        if self.vector and component is not None:
            axes[self.vector] = component
        # readings[k] is one way to spell the first k characters.
        readings: dict[int, list[int]] = {0: []}
        for k in range(len(suffix)):
            for name, axis in axes.items():
                if k in readings and suffix.startswith(name, k):
                    end = k + len(name)
                    readings.setdefault(end + (suffix[end : end + 1] == "_"), [*readings[k], axis])
        return readings.get(len(suffix)) or None


def names_in(text: str) -> set[str]:
    return {token for token in _TOKEN.findall(text) if NAME.fullmatch(token)}


def parse(source: object, scope: Scope, place: str) -> Expression:
    """Return the expression of a text or a number. `place` begins any error's message."""
    if isinstance(source, Complex) and not isinstance(source, bool):
        source = (
            repr(source)
            if isinstance(source, int)
            else f"{complex(source).real!r} + {complex(source).imag!r}j"
            if cmath.isfinite(source)
            else None
        )
    if not isinstance(source, str):
        raise InputError(f"{place}: must be a finite number, or an expression in quotes")
    reader = _Reader(source, scope, place)
    return reader.finish(reader.comparison())


def parse_equation(source: object, scope: Scope, place: str) -> Expression:
    """Return left − right of an equation."""
    if not isinstance(source, str):
        raise InputError(f'{place}: must be an equation in quotes, such as "u_t = u_xx"')
    reader = _Reader(source, scope, place)
    left = reader.comparison()
    if not reader.take("=", "=="):
        reader.finish(left)
        raise InputError(f"{place}: has no '='; write both sides, as in \"{source.strip()[:60]} = 0\"")
    return reader.finish(add(left, negate(reader.comparison())))


def parse_real(source: object, scope: Scope, place: str) -> float:
    """Return a real constant, which may be written as an expression."""
    value = parse(source, scope, place)
    if not isinstance(value, Number) or is_complex(value):
        raise InputError(f"{place}: must be a real constant")
    return value.value.real


class _Reader:
    """Recursive descent, with Python's precedence: −x^2 is −(x^2), and 2^3^2 is 2^9."""

    def __init__(self, text: str, scope: Scope, place: str) -> None:
        if len(text) > MOST_CHARACTERS:
            raise InputError(f"{place}: is longer than the limit of {MOST_CHARACTERS:,} characters")
        self.scope, self.place = scope, place
        self.tokens = [(match[0], match.start()) for match in _TOKEN.finditer(text.translate(_SIGNS))]
        self.tokens.append(("", len(text)))
        self.at = self.depth = 0
        self.component: int | None = None

    def error(self, problem: str, at: int | None = None) -> InputError:
        return InputError(f"{self.place}, character {self.tokens[self.at if at is None else at][1] + 1}: {problem}")

    def take(self, *wanted: str) -> str:
        token = self.tokens[self.at][0]
        self.at += token in wanted
        return token if token in wanted else ""

    def unexpected(self, expected: str) -> InputError:
        token = self.tokens[self.at][0]
        if token[:1].isalnum() or token == "(":
            return self.error(f"an operator is missing before {token[:40]!r}; a product needs '*'")
        return self.error(f"expected {expected}, but found {repr(token) if token else 'the end'}")

    def finish(self, result: Expression) -> Expression:
        if self.tokens[self.at][0]:
            raise self.unexpected("the end")
        return self.checked(result, 0)

    def checked(self, result: Expression, at: int) -> Expression:
        if isinstance(result, Call) and (result.size > MOST_NODES or result.depth > MOST_DEPTH):
            raise self.error("the expression is too large or too deeply nested", at)
        for part in result.arguments if isinstance(result, Call) else (result,):
            if isinstance(part, Number) and not cmath.isfinite(part.value):
                raise self.error("this has no finite value", at)
        return result

    def apply(self, name: str, at: int, *arguments: Expression) -> Expression:
        if name in REAL_ONLY and any(map(is_complex, arguments)):
            raise self.error(f"{name!r} needs real arguments", at)
        return self.checked(call(name, *arguments), at)

    def comparison(self) -> Expression:
        left, tests = self.sum(), []
        while sign := self.take("<", "<=", ">", ">="):
            at, right = self.at - 1, self.sum()
            tests.append(self.apply(sign.replace(">", "<"), at, *((left, right) if "<" in sign else (right, left))))
            left = right
        return multiply(*tests) if tests else left

    def sum(self) -> Expression:
        terms = [self.product()]
        while sign := self.take("+", "-"):
            terms.append(self.product() if sign == "+" else negate(self.product()))
        return add(*terms)

    def product(self) -> Expression:
        start, factors = self.at, [self.signed()]
        while sign := self.take("*", "/"):
            at = self.at
            factors.append(self.signed() if sign == "*" else self.checked(power(self.signed(), -1), at))
        return self.checked(multiply(*factors), start)

    def signed(self) -> Expression:
        self.depth += 1
        if self.depth > MOST_DEPTH:
            raise self.error("the expression is too deeply nested")
        if sign := self.take("+", "-"):
            result = self.signed() if sign == "+" else negate(self.signed())
        else:
            result = self.atom()
            if self.take("^", "**"):
                result = self.apply("^", self.at - 1, result, self.signed())
        self.depth -= 1
        return result

    def atom(self) -> Expression:
        at, token = self.at, self.tokens[self.at][0]
        if self.take("("):
            return self.closed(self.comparison())
        if re.match(r"\.?[0-9]", token):
            self.at += 1
            return self.checked(number(complex(token)), at)
        if not NAME.fullmatch(token):
            raise self.error(f"expected a number, a name or '(', but found {repr(token) if token else 'the end'}")
        self.at += 1
        return self.function(_SPELLINGS.get(token, token), at) if self.take("(") else self.name(token, at)

    def closed(self, result: Expression) -> Expression:
        if not self.take(")"):
            raise self.unexpected("')'")
        return result

    def function(self, name: str, at: int) -> Expression:
        if name in ("sum", "mean"):
            return self.over_components(name, at)
        if name not in FUNCTIONS and name not in _OPERATORS:
            if self.plain(name) is not None:
                raise self.error(f"{name!r} is not a function; write it alone, or with '*' for a product", at)
            raise self.error(f"unknown function {name[:40]!r}{suggestion(name, [*FUNCTIONS, *_OPERATORS])}", at)
        arguments = [self.comparison()]
        while self.take(","):
            arguments.append(self.comparison())
        self.closed(arguments[0])
        if name == "diff":
            axes = [part.axis for part in arguments[1:] if isinstance(part, Variable)]
            if not axes or len(axes) < len(arguments) - 1:
                raise self.error(
                    "diff takes an expression and its variables, as in diff(k*u_x, x) or diff(u, x, x)", at
                )
            return self.differentiate(arguments[0], axes, at)
        if len(arguments) != ARGUMENTS.get(name, 1):
            raise self.error(f"{name!r} takes {ARGUMENTS.get(name, 1)} argument(s), not {len(arguments)}", at)
        if name == "laplacian":
            dimension = len(self.scope.coordinates)
            for axis in range(dimension):
                self.require_smooth(arguments[0], axis, at)
                if dimension <= 3:
                    self.require_smooth(calculus.total(arguments[0], axis), axis, at)
            return self.checked(calculus.laplacian(arguments[0], dimension), at)
        return self.apply(name, at, *arguments)

    def over_components(self, name: str, at: int) -> Expression:
        if self.scope.vector is None or self.component is not None:
            raise self.error(f"{name}() runs over the coordinates of a domain with `dimension`, and cannot nest", at)
        start, terms = self.at, []
        for component in range(len(self.scope.coordinates)):
            self.at, self.component = start, component
            terms.append(self.closed(self.comparison()))
        self.component = None
        return multiply(Number(1.0 if name == "sum" else 1 / len(terms)), add(*terms))

    def plain(self, name: str) -> Expression | None:
        scope = self.scope
        if name in scope.fields:
            return Jet(name)
        if name in scope.coordinates:
            return Variable(scope.coordinates.index(name))
        if name == scope.vector and self.component is not None:
            return Variable(self.component)
        return T if name == "t" and scope.evolves else scope.names.get(name, _CONSTANTS.get(name))

    def name(self, name: str, at: int) -> Expression:
        scope = self.scope
        if (found := self.plain(name)) is not None:
            return found
        for cut in reversed([k for k, character in enumerate(name[:200]) if character == "_"]):
            base = name[:cut]
            if (found := self.plain(base)) is None or not (base in scope.fields or base in scope.names):
                continue
            if axes := scope.directions(name[cut + 1 :], self.component):
                # u_x0 or k_x beside a constant k is far more likely a slip than a way to write zero.
                if not isinstance(found, Number):
                    return self.differentiate(found, axes, at)
            elif base in scope.fields:
                along = ", ".join([*scope.coordinates[:4], *["t"] * scope.evolves])
                raise self.error(f"unknown name {name[:40]!r}: derivatives of {base} are along {along}", at)
        if name == "t":
            raise self.error("'t' has no meaning here; a problem that evolves needs time = [start, end]", at)
        if name == scope.vector:
            raise self.error(f"{name!r} is a vector; write {name}1, {name}2, … or put it in sum() or mean()", at)
        if name in FUNCTIONS:
            raise self.error(f"{name!r} needs its argument in brackets", at)
        known = [*scope.fields, *scope.coordinates, *scope.names, "pi", *"i" * (name == "I")]
        raise self.error(f"unknown name {name[:40]!r}{suggestion(name, known) or '; define it in [parameters]'}", at)

    def differentiate(self, result: Expression, axes: list[int], at: int) -> Expression:
        if len(axes) > MOST_ORDER:
            raise self.error(f"derivatives go up to order {MOST_ORDER}", at)
        for axis in axes:
            if axis == TIME and not self.scope.evolves:
                raise self.error("a derivative in t needs time = [start, end]", at)
            if axis != NORMAL:
                self.require_smooth(result, axis, at)
                result = self.checked(calculus.total(result, axis), at)
            elif isinstance(result, Jet):
                result = replace(result, normals=result.normals + 1)
            else:
                raise self.error("only an unknown has a normal derivative", at)
        return result

    def require_smooth(self, a: Expression, axis: int, at: int) -> None:
        if calculus.jumps(a, axis) or (axis != TIME and self.scope.too_abrupt(a, axis)):
            remedy = "spread it over a thousandth of the domain or more, as with tanh"
            raise self.error(f"the derivative of a jump is not supported; {remedy}", at)


def suggestion(name: str, known: Sequence[str]) -> str:
    """Return the end of a message that offers the nearest known name, if one is near."""
    close = get_close_matches(name, known, n=1) or [other for other in known if other.lower() == name.lower()]
    return f"; did you mean {close[0]!r}?" if close else ""
