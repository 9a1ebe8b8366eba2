"""Formulas: sums of products of simple functions, which print in SymPy's syntax."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from .grid import COORDINATES, Array
from .layer import Batch

FUNCTIONS: dict[str, tuple[str, Callable[[Array, float], Array]]] = {
    "power": ("{variable}**{number}", lambda v, n: np.asarray(reduce(np.multiply, [v] * int(n)))),
    "sin": ("sin({number}*{variable})", lambda v, a: np.sin(a * v)),
    "cos": ("cos({number}*{variable})", lambda v, a: np.cos(a * v)),
    "exp": ("exp({number}*{variable})", lambda v, a: np.exp(a * v)),
    "bell": ("exp(-{number}*{variable}**2)", lambda v, a: np.exp(-a * v**2)),
}


class Factor(NamedTuple):
    """A function of one variable. `number` is its power or its rate."""

    variable: str
    function: str = "power"
    number: float = 1

    def __call__(self, values: Array) -> Array:
        return FUNCTIONS[self.function][1](values, self.number)

    def text(self, digits: int) -> str:
        number = f"{self.number:.{digits}g}"
        pattern = FUNCTIONS[self.function][0]
        if number == "1":
            pattern = pattern.replace("**{number}", "").replace("{number}*", "")
        return pattern.format(variable=self.variable, number=number)


Product = tuple[Factor, ...]
IMAGINARY = Factor("I")


@dataclass(frozen=True)
class Term:
    """One term of a formula: `coefficient` times `expression`. `uncertainty` is the coefficient's standard error."""

    expression: str
    coefficient: float
    uncertainty: float


@dataclass(frozen=True)
class Formula:
    products: tuple[Product, ...]
    coefficients: tuple[float, ...]
    uncertainties: tuple[float, ...]

    @property
    def terms(self) -> tuple[Term, ...]:
        return tuple(map(Term, map(spell, self.products), self.coefficients, self.uncertainties))

    def text(self, digits: int = 12) -> str:
        parts = []
        for product, coefficient in zip(self.products, self.coefficients, strict=True):
            size = f"{abs(coefficient):.{digits}g}"
            body = (
                size if not product else spell(product, digits) if size == "1" else f"{size}*{spell(product, digits)}"
            )
            parts.append(f"{'-' if coefficient < 0 else '+'} {body}")
        text = " ".join(parts) or "+ 0"
        return text[2:] if text[0] == "+" else "-" + text[2:]

    def __call__(self, variables: Mapping[str, Array]) -> Array:
        parts = (c * value(product, variables) for product, c in zip(self.products, self.coefficients, strict=True))
        return np.asarray(sum(parts))

    def only(self, wanted: Callable[[Product], bool]) -> "Formula":
        kept = [n for n, product in enumerate(self.products) if wanted(product)]
        return Formula(
            tuple(self.products[n] for n in kept),
            tuple(self.coefficients[n] for n in kept),
            tuple(self.uncertainties[n] for n in kept),
        )

    def record(self) -> list[dict[str, Any]]:
        return [
            {"factors": [list(factor) for factor in product], "coefficient": c, "uncertainty": u}
            for product, c, u in zip(self.products, self.coefficients, self.uncertainties, strict=True)
        ]

    @classmethod
    def from_record(cls, record: list[dict[str, Any]]) -> "Formula":
        products = tuple(tuple(Factor(v, f, float(n)) for v, f, n in term["factors"]) for term in record)
        for factor in (factor for product in products for factor in product):
            if factor.function not in FUNCTIONS or (factor.function == "power" and factor.number not in range(1, 9)):
                raise ValueError(f"{list(factor)} is no factor of a formula")
        return cls(
            products,
            tuple(float(term["coefficient"]) for term in record),
            tuple(float(term["uncertainty"]) for term in record),
        )


class Fields(dict[str, Array]):
    """The variables of a batch, and its derivatives f_x, f_xy, … as they are asked for."""

    def __init__(self, batch: Batch) -> None:
        super().__init__(batch.variables)
        self.batch = batch

    def __missing__(self, name: str) -> Array:
        orders = orders_of(name)[: len(self.batch.grid.axes)]
        self[name] = self.batch.grid.differentiate(self.batch.spectrum, orders)
        return self[name]


def derivative(orders: Iterable[int]) -> str:
    return ("f_" + "".join(name * order for name, order in zip(COORDINATES, orders, strict=False))).rstrip("_")


def orders_of(name: str) -> tuple[int, ...]:
    return tuple(name.count(coordinate) for coordinate in COORDINATES)


def power(variable: str, exponent: int) -> Product:
    return (Factor(variable, "power", exponent),) if exponent else ()


def value(product: Product, variables: Mapping[str, Array]) -> Array:
    factors = (np.array(1j) if factor == IMAGINARY else factor(variables[factor.variable]) for factor in product)
    return reduce(np.multiply, factors, np.ones(()))


def spell(product: Product, digits: int = 12) -> str:
    return "*".join(factor.text(digits) for factor in product) or "1"
