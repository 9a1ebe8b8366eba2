"""A problem, from Python or from a TOML file."""

import inspect
import re
import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from heptad.shared import InputError
from heptad.shared.files import PathLike, read_text

from .statement.conditions import check_conditions, periodic_conditions, read_conditions
from .statement.domain import check_keys, interval, is_list, read_domain
from .statement.equations import Equations, real_parts, solve_for_rates
from .statement.expressions import (
    Expression,
    Given,
    Jet,
    Number,
    T,
    Variable,
    coordinates,
    evaluate,
    is_complex,
    jets,
)
from .statement.parser import NAME, Scope, names_in, parse, parse_equation, parse_real, suggestion
from .statement.survey import too_abrupt

MOST_BYTES, MOST_UNKNOWNS = 1 << 22, 12
_KEYS = (
    "equation",
    "domain",
    "boundary",
    "time",
    "initial",
    "initial_velocity",
    "parameters",
    "unknowns",
    "exact",
    "tolerance",
    "title",
)


class Problem:
    """A partial differential equation with its domain and conditions. The arguments are the keys of a problem file.

    Wherever a known function goes, it may be a number, an expression, `{"file": "table.csv"}`, an
    `xarray.DataArray`, or a Python function whose arguments are named after coordinates or `t`.
    """

    def __init__(
        self,
        equation: str | Sequence[str],
        *,
        domain: Mapping[str, Any],
        boundary: Mapping[str, Any] | None = None,
        time: Sequence[float | str] | None = None,
        initial: Any = None,
        initial_velocity: Any = None,
        parameters: Mapping[str, Any] | None = None,
        unknowns: Sequence[str] | None = None,
        exact: Any = None,
        tolerance: float | None = None,
        title: str | None = None,
    ) -> None:
        given = (
            equation,
            domain,
            boundary,
            time,
            initial,
            initial_velocity,
            parameters,
            unknowns,
            exact,
            tolerance,
            title,
        )
        self._keys: dict[str, Any] = {key: value for key, value in zip(_KEYS, given, strict=True) if value is not None}
        with np.errstate(all="ignore"):
            reader = _Reader(self._keys)
            self._equations = reader.equations()
            self._exact = None if exact is None else reader.every_unknown(exact, "exact")
        self._files = reader.files
        self._title = str(title or ("; ".join(equation) if is_list(equation) else equation))
        self._tolerance = None if tolerance is None else parse_real(tolerance, Scope(), "tolerance")
        self._constants = {name: v.value for name, v in reader.scope.names.items() if isinstance(v, Number)}

    @property
    def parameters(self) -> dict[str, complex]:
        """The values of the parameters that are constants."""
        return dict(self._constants)

    def with_parameters(self, **values: Any) -> "Problem":
        """Return the same problem with other values for some of its parameters."""
        known = self._keys.get("parameters", {})
        for name in values:
            if name not in known:
                raise InputError(f"parameters: has no {name!r}{suggestion(name, list(known))}")
        keys: dict[str, Any] = {**self._keys, "parameters": {**known, **values}}
        return Problem(**keys)

    def __repr__(self) -> str:
        return f"<Problem {self._title!r}>"


def read_problem(path: PathLike) -> Problem:
    """Read a problem file. The tables that it names are looked for beside it."""
    text = read_text(path, limit=MOST_BYTES)
    try:
        keys = tomllib.loads(text.replace("\N{NO-BREAK SPACE}", " "))
    except (ValueError, RecursionError) as error:
        hint = "Expressions go in straight double quotes, also within a list"
        raise InputError(f"{path}: is not TOML: {error}. {hint}") from None
    try:
        for table in ("domain", "boundary", "parameters"):
            for key in ("equation", "time", "initial", "initial_velocity", "exact", "tolerance"):
                if isinstance(keys.get(table), dict) and key in keys[table] and key not in keys:
                    raise InputError(f"{table}.{key}: `{key}` belongs at the top of the file, above any [table]")
        check_keys(keys, _KEYS, "")
        for key in ("equation", "domain"):
            if key not in keys:
                raise InputError(f"`{key}` is missing; 'heptad pde examples' has files to start from")
        return Problem(**_beside(keys, Path(path).parent))
    except InputError as error:
        raise InputError(f"{path}{_line(text, str(error))}: {error}") from None


def _beside(value: Any, folder: Path) -> Any:
    if not isinstance(value, dict):
        return value
    return {k: folder / v if k == "file" and isinstance(v, str) else _beside(v, folder) for k, v in value.items()}


def _line(text: str, message: str) -> str:
    """Return the line of the key that a message starts with, such as `boundary.left.neumann`, if it is found."""
    place, start = re.match(r"unknown key '(\w+)'|([\w.]+)[:,]", message), None
    for key in (place[1] or place[2]).split(".") if place else ():
        pattern = re.compile(rf"(?:^[ \t]*\[*|[.{{,] *)(?P<key>{re.escape(key)}) *[=.\]]", re.MULTILINE)
        if found := pattern.search(text, start or 0):
            start = found.start("key")
    return "" if start is None else f", line {text.count(chr(10), 0, start) + 1}"


class _Reader:
    """Turns the keys of a problem into equations."""

    def __init__(self, keys: Mapping[str, Any]) -> None:
        self.keys = keys
        self.files: list[Path] = []
        parameters = keys.get("parameters", {})
        if not isinstance(parameters, Mapping):
            raise InputError("parameters: must be a table of names and values")
        # The domain may use constants, and the other parameters may use the domain.
        constants = Scope(
            names=_definitions(parameters, lambda name, names: parse(parameters[name], Scope(names=names), ""))[0]
        )
        self.domain, vector = read_domain(keys["domain"], constants)
        self.time = interval(keys["time"], constants, "time") if "time" in keys else None
        self.texts = list(keys["equation"]) if is_list(keys["equation"]) else [keys["equation"]]
        abrupt = partial(too_abrupt, domain=self.domain, t=sum(self.time or ()) / 2)
        self.scope = Scope(self.domain.coordinates, self.time is not None, vector=vector, too_abrupt=abrupt)
        self.scope = replace(self.scope, fields=self._unknowns(parameters))
        for name in parameters:
            if not NAME.fullmatch(str(name)) or name in (*self.scope.fields, *self.scope.coordinates, vector, "t"):
                raise InputError(f"parameters.{name}: needs a name that no unknown or coordinate has, and not 't'")
        self.points = self.domain.sample(200, np.random.default_rng(0))
        names, error = _definitions(
            parameters,
            lambda name, names: self._function(
                parameters[name], replace(self.scope, names=names), f"parameters.{name}", name
            ),
        )
        if error:
            raise error
        self.scope = replace(self.scope, names=names)

    def equations(self) -> Equations:
        unknowns = self.scope.fields
        places = ["equation"] if len(self.texts) == 1 else [f"equation, entry {k + 1}" for k in range(len(self.texts))]
        residuals = [parse_equation(text, self.scope, place) for text, place in zip(self.texts, places, strict=True)]
        if len(unknowns) != len(residuals):
            raise InputError(
                f"equation: there are {len(residuals)} for the unknowns {', '.join(unknowns)}; give one each"
            )
        for name in set(unknowns) - {jet.field for residual in residuals for jet in jets(residual)}:
            raise InputError(f"equation: does not involve the unknown {name!r}")
        conditions, periodic = read_conditions(self.keys.get("boundary", {}), self.domain, self.scope, self.values)
        starts = {
            Jet(name, time): expression
            for time, key in enumerate(("initial", "initial_velocity"))
            if key in self.keys
            for name, expression in self.values(self.keys[key], key).items()
        }
        split = any(map(is_complex, [*residuals, *starts.values(), *(c.expression for c in conditions)]))
        suffixes = (".real", ".imag") if split else ("",)
        fields = [name + suffix for name in unknowns for suffix in suffixes]
        orders, right = [0] * len(fields), [part for residual in residuals for part in real_parts(residual, split)]
        if self.time:
            orders, right = solve_for_rates(right, fields)
        self._check_starts(starts, dict(zip(unknowns, orders[:: len(suffixes)], strict=True)))
        equations = Equations(
            self.domain,
            self.time,
            {name: tuple(fields.index(name + suffix) for suffix in suffixes) for name in unknowns},
            tuple(fields),
            tuple(orders),
            tuple(right),
            {
                replace(jet, field=jet.field + suffix): part
                for jet, expression in starts.items()
                for suffix, part in zip(suffixes, real_parts(expression, split), strict=True)
            },
            tuple(replace(c, expression=part) for c in conditions for part in real_parts(c.expression, split)),
            tuple(periodic),
        )
        check_conditions(equations)
        return replace(equations, conditions=(*equations.conditions, *periodic_conditions(equations)))

    def values(self, entry: Any, place: str) -> dict[str, Expression]:
        """Read one known function for all the unknowns, or a table with one for some of them."""
        unknowns = self.scope.fields
        if isinstance(entry, Mapping) and "file" not in entry:
            check_keys(entry, [*unknowns, "file"], place)
            found = {u: self._function(value, self.scope, f"{place}.{u}", u) for u, value in entry.items()}
        else:
            found = {u: self._function(entry, self.scope, place, u) for u in unknowns}
        if any(map(jets, found.values())):
            raise InputError(f"{place}: cannot depend on an unknown" + "; use `robin`" * place.startswith("boundary"))
        return found

    def every_unknown(self, entry: Any, place: str) -> dict[str, Expression]:
        found = self.values(entry, place)
        for name in set(self.scope.fields) - set(found):
            raise InputError(f"{place}: is missing for {name}")
        return found

    def _check_starts(self, starts: dict[Jet, Expression], orders: Mapping[str, int]) -> None:
        for name, order in orders.items():
            for time, key in enumerate(("initial", "initial_velocity")):
                jet, derivative = Jet(name, time), f"{name}_{'t' * (time + 1)}"
                if time < order and jet not in starts:
                    raise InputError(f"`{key}` is missing for {name}, since the equation has {derivative}")
                # A steady problem takes `initial` as a first guess.
                if time >= max(order, 1) and jet in starts:
                    if isinstance(self.keys[key], Mapping) or max(orders.values()) < 2:
                        raise InputError(f"{key}: is surplus, since the equation has no {derivative}")
                    del starts[jet]

    def _unknowns(self, parameters: Mapping[str, Any]) -> list[str]:
        """Return the names given, or else those that the equations differentiate, in time if any are."""
        taken = {*parameters, *self.scope.coordinates, self.scope.vector, "t"}
        names = self.keys.get("unknowns")
        if names is None:
            found: dict[str, bool] = {}
            text = " ".join(map(str, self.texts))
            for inner, word in re.findall(
                rf"\b(?:lap|laplacian|diff) *\( *({NAME.pattern})(?= *[,)])|({NAME.pattern})", text
            ):
                found.setdefault(inner, False)
                for whole in {inner, word} - taken:
                    base, _, suffix = whole.rpartition("_")
                    if axes := self.scope.directions(suffix, 0):
                        found.pop(whole, None)
                        found[base] = found.get(base, False) or T.axis in axes
            names = [name for name in found if name and name not in taken]
            if isinstance(initial := self.keys.get("initial"), Mapping) and "file" not in initial:
                names += [name for name in initial if name not in names and len(names) < len(self.texts)]
            if len(names) > len(self.texts):
                names = [name for name in names if found[name]] or names
            names = names or ["u"]
        if not is_list(names) or not 1 <= len(set(map(str, names))) == len(names) <= MOST_UNKNOWNS:
            raise InputError(f"unknowns: must list from 1 to {MOST_UNKNOWNS} different names")
        for name in names:
            if not isinstance(name, str) or not NAME.fullmatch(name) or name in taken:
                raise InputError(f"unknowns: {name!r} needs a name that no parameter or coordinate has, and not 't'")
        return list(names)

    def _function(self, entry: Any, scope: Scope, place: str, name: str) -> Expression:
        ranges = dict(
            zip(scope.coordinates, zip(self.domain.outer.low, self.domain.outer.high, strict=True), strict=True)
        )
        ranges |= {"t": self.time} if self.time else {}
        if isinstance(entry, Mapping) or hasattr(entry, "dims"):
            from .tables import interpolant

            function, names = interpolant(entry, name, ranges, place)
            self.files += [Path(entry["file"])] if isinstance(entry, Mapping) else []
        elif callable(entry):
            function, names = entry, _argument_names(entry, list(ranges), place)
        else:
            return parse(entry, scope, place)
        variables = tuple(T if x == "t" else Variable(scope.coordinates.index(x)) for x in names)
        given = Given(function, variables, tuple(ranges[x][1] - ranges[x][0] for x in names))
        sample = evaluate(given, coordinates(self.points) | {T: self.time and self.time[0]})
        if np.shape(sample) not in ((), (len(self.points),)) or np.asarray(sample).dtype.kind not in "fciub":
            raise InputError(f"{place}: must return a number for each point of the arrays that it is given")
        return replace(given, is_complex=np.iscomplexobj(sample))


def _definitions(
    parameters: Mapping[str, Any], read: Callable[[str, dict[str, Expression]], Expression]
) -> tuple[dict[str, Expression], InputError | None]:
    """Read parameters that may use each other in any order. Gives those that can be read, and the first error."""
    waiting = {name: names_in(value) if isinstance(value, str) else set() for name, value in parameters.items()}
    names: dict[str, Expression] = {}
    errors = []
    while waiting:
        # k_x needs k, unless k_x is a parameter of its own.
        needs = {n: {w if w in parameters else w.rpartition("_")[0] for w in words} for n, words in waiting.items()}
        ready = [name for name in waiting if needs[name].isdisjoint(waiting)]
        if not ready:
            errors.append(InputError(f"parameters.{next(iter(waiting))}: is defined in a circle"))
            break
        for name in ready:
            del waiting[name]
            try:
                names[name] = read(name, names)
            except InputError as error:
                errors.append(error)
    return names, errors[0] if errors else None


def _argument_names(function: Callable[..., Any], known: list[str], place: str) -> list[str]:
    if isinstance(function, np.ufunc):
        names = known[: function.nin]
    else:
        arguments = inspect.signature(function).parameters.values()
        names = [a.name for a in arguments if a.default is a.empty and a.kind is not a.VAR_KEYWORD]
    if not names or not set(names) <= set(known):
        raise InputError(f"{place}: the function's arguments must be named from {', '.join(known[:8])}")
    return names
