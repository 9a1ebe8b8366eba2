"""Finding pairs, trajectories and snapshots among a file's arrays, whatever the order of their axes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import permutations
from typing import Any

import numpy as np

from heptad.sciml.arrays import Arrays, read_arrays
from heptad.shared import InputError
from heptad.shared.files import PathLike

from .grid import FEWEST_POINTS, Array, Axis, read_ends
from .pairs import numbers

FIELDS = ("u", "usol", "uu", "psi")
USUAL = {
    "x": ("x",),
    "y": ("y",),
    "t": ("t", "tt", "time", "times"),
    "inputs": ("inputs", "input"),
    "outputs": ("outputs", "output"),
    "u": FIELDS,
    "psi": FIELDS[::-1],
    "initial": ("initial", "psi0"),
    "position": ("position", "position_counts"),
    "momentum": ("momentum", "momentum_counts"),
}


@dataclass
class Source:
    """A file, the keys that the user named by role, and what the user gave in place of missing arrays.

    `axes` spells the order of the axes with s (samples or states), t, x and y.
    """

    arrays: Arrays
    keys: dict[str, str]
    axes: str | None = None
    length: float | None = None
    dt: float | None = None
    notes: list[str] = field(default_factory=list)
    mesh: dict[str, int] = field(default_factory=dict)  # the axis along which a coordinate from meshgrid varies

    @classmethod
    def open(cls, path: PathLike, keys: Mapping[str, str | None], **given: Any) -> "Source":
        for name in ("length", "dt"):
            if given.get(name) is not None and not 0 < given[name] < np.inf:
                raise InputError(f"--{name} is {given[name]}; give a positive number")
        return cls(read_arrays(path), {role: key for role, key in keys.items() if key is not None}, **given)

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.arrays.path}: {cause}")

    def parts(self, role: str) -> list[str]:
        """The array for a role, or its real and imaginary parts, or nothing."""
        for name in [self.keys[role]] if role in self.keys else USUAL[role]:
            pair = [self.arrays.find(f"{name}_real"), self.arrays.find(f"{name}_imag")]
            if key := self.arrays.find(name):
                return [key]
            if pair[0] and pair[1]:
                return [pair[0], pair[1]]
        if role in self.keys:
            raise self.error(f"has no array {self.keys[role]!r}; it holds {self.arrays.listing()}")
        return []

    def __getitem__(self, role: str) -> Array:
        parts = [self.arrays[key] for key in self.parts(role)]
        if not parts:
            other = {"x": ", or give the period with --length", "t": ", or give the step with --dt"}.get(role, "")
            raise self.error(
                f"has no array {USUAL[role][0]!r}; name one with --{role}{other}. It holds {self.arrays.listing()}"
            )
        if parts[0].shape != parts[-1].shape:
            raise self.error(f"{' and '.join(self.parts(role))} have the shapes {parts[0].shape} and {parts[1].shape}")
        return parts[0] if len(parts) == 1 else np.asarray(parts[0] + 1j * parts[1])

    def dims(self, role: str) -> tuple[str, ...]:
        return self.arrays.entries[parts[0]].dims if (parts := self.parts(role)) else ()

    def coordinates(self, role: str, roles: str) -> dict[str, Array]:
        """The vectors among `roles` that the file has. In NetCDF, a field's own coordinates stand in for x and y."""
        if "x" in roles and not self.parts("x"):
            own = [d for d in self.dims(role) if d in self.arrays.entries and d not in self.parts("t")]
            if len(own) == 1 or (len(own) == 2 and len(self.dims(role)) > 2):
                self.keys.update(zip("xy", own, strict=False))
                self.notes += [f"{key} is called {name}" for name, key in zip("xy", own, strict=False) if key != name]
        found = {}
        for name in roles:
            given = self.dt if name == "t" else self.length
            if given is None and self.parts(name):
                found[name] = np.atleast_1d(np.squeeze(self[name]))
                for along, lines in enumerate((found[name].T, found[name]) if found[name].ndim == 2 else ()):
                    if (lines == lines[0]).all():
                        found[name], self.mesh[name] = lines[0], along
                if found[name].ndim != 1:
                    if name != "y" or "y" in self.keys:
                        raise self.error(f"{self.parts(name)[0]} has shape {self[name].shape}, but must be a vector")
                    del found[name]
        return found

    def arranged(self, role: str, layouts: list[str], known: Mapping[str, Array]) -> tuple[Array, str, list[int]]:
        """A role's array in the first of `layouts` that fits the `known` coordinates, and where each axis came from."""
        array, name = self[role], self.parts(role)[0]
        kept = [n for n, size in enumerate(array.shape) if size != 1]
        fitting = [layout for layout in layouts if len(layout) == len(kept)]
        if self.axes:
            fitting = [layout for layout in layouts if sorted(layout) == sorted(self.axes) and len(layout) == len(kept)]
            if not fitting:
                raise self.error(f"{name} has shape {array.shape}, which --axes {self.axes} does not describe")
        dims = self.dims(role)
        own = {
            letter: self.dims(letter)[0] for letter in known if self.dims(letter)[:1] and self.dims(letter)[0] in dims
        }

        def fits(layout: str, order: tuple[int, ...]) -> bool:
            meshed = [self.mesh[letter] for _, letter in sorted(zip(order, layout, strict=True)) if letter in self.mesh]
            return meshed == sorted(meshed) and all(
                (letter not in known or array.shape[n] == len(known[letter]))
                and (letter not in own or dims[n] == own[letter])
                and (letter in own or not dims or dims[n] not in own.values())
                and (not self.axes or self.axes[kept.index(n)] == letter)
                for letter, n in zip(layout, order, strict=True)
            )

        for layout in fitting:
            orders = [order for order in permutations(kept) if fits(layout, order)]
            if layout == "tx" and len(orders) == 2 and len(set(array.shape) - {1}) == 1:
                raise self.error(f"{name} has as many times as points, so say which come first: --axes tx or --axes xt")
            if orders:
                order = [*orders[0], *(n for n in range(array.ndim) if n not in kept)]
                doubtful = order[: len(kept)] != kept or (layout == "sx" and len(set(array.shape) - {1}) == 1)
                if doubtful and not self.axes and not own:
                    spelt = ", ".join(layout[orders[0].index(n)].replace("s", "samples") for n in kept)
                    self.notes.append(f"the axes of {name} were read as ({spelt}); --axes gives another order")
                return array.transpose(order).reshape([array.shape[n] for n in orders[0]]), layout, order
        sizes = " and ".join(f"{letter} has {len(values)} points" for letter, values in known.items())
        wanted = " or ".join(f"({', '.join(layout).replace('s', 'samples')})" for layout in layouts)
        raise self.error(
            f"{name} has shape {array.shape}, but must have the shape {wanted}{sizes and ', where '}{sizes}"
        )

    def points(self, array: Array, layout: str, known: Mapping[str, Array], *, bins: bool = False) -> dict[str, Array]:
        """Every coordinate of `layout`: the file's own, or made from --length and --dt. `bins` never repeat an end."""
        found = {}
        for dim, (letter, size) in enumerate(zip(layout, array.shape, strict=True)):
            if letter == "t" and self.dt is not None:
                found[letter] = np.arange(size) * self.dt
            elif letter in "xy" and self.length is not None:
                repeated = (
                    not bins
                    and size >= FEWEST_POINTS
                    and read_ends(Axis(0, 1, size), numbers(array, "the data"), dim)[0].repeated
                )
                found[letter] = np.arange(size) * (self.length / (size - repeated))
                self.notes.append(f"--length puts {letter} at {size} points from 0 to {found[letter][-1]:.6g}")
            elif letter != "s":
                found[letter] = known[letter] if letter in known else self[letter]
        return found


def holds_trajectories(source: Source) -> bool:
    if "u" in source.keys and {"inputs", "outputs"} & set(source.keys):
        raise InputError("name either trajectories with --u, or pairs with --inputs and --outputs")
    return "u" in source.keys or (not source.parts("inputs") and bool(source.parts("u")))


def read_pairs(source: Source) -> tuple[list[Array], Array, Array]:
    """The coordinates, the inputs and the outputs."""
    known = source.coordinates("inputs", "xy")
    shapes = [np.squeeze(source[role]).shape for role in ("inputs", "outputs")]
    if shapes[0] != shapes[1]:
        names = [source.parts(role)[0] for role in ("inputs", "outputs")]
        # Named axes may come in any order.
        if not source.dims("inputs") or sorted(shapes[0]) != sorted(shapes[1]):
            raise source.error(
                f"{names[0]} has shape {shapes[0]} and {names[1]} has shape {shapes[1]}; the shapes must be the same"
            )
    if len(shapes[0]) == 1:
        raise source.error(f"at least 2 samples are needed, but the inputs have shape {source['inputs'].shape}")
    (inputs, layout, _), (outputs, _, _) = (
        source.arranged(role, ["sx", "sxy"], known) for role in ("inputs", "outputs")
    )
    return list(source.points(inputs, layout, known).values()), inputs, outputs


def read_trajectories(source: Source) -> tuple[list[Array], Array, Array]:
    """The coordinates, the times and u."""
    known = source.coordinates("u", "txy")
    if sum(dim in source.arrays.entries and dim in "xyz" for dim in source.dims("u")) > 2:
        raise source.error("KANO works in one or two dimensions, but u has three")
    layouts = ["tx", "txy", "stxy"] if "y" in known else ["tx", "stx", "txy", "stxy"]
    u, layout, _ = source.arranged("u", layouts, known)
    points = source.points(u, layout, known)
    return [points[name] for name in "xy" if name in points], points["t"], u


def read_snapshots(source: Source, use: str) -> dict[str, Array]:
    """The arguments of `fit_hamiltonian`. `use` is psi, both, position, or auto for the most that the file has."""
    if use == "auto":
        named = "psi" not in source.keys and {"position", "momentum"} & set(source.keys)
        use = "psi" if not named and (source.parts("psi") or not source.parts("position")) else "position"
        use = "both" if use == "position" and source.parts("momentum") else use
    roles = ["position", "momentum"] if use == "both" else [use]
    known = source.coordinates(roles[0], "tx")
    single = len(known.get("t", ())) == 1
    found = {}
    for role in roles:
        array, layout, _ = source.arranged(role, ["sx"] if single else ["tx", "stx"], known)
        found[role], layout = (array[:, None], "stx") if single else (array, layout)
    found |= source.points(found[roles[0]], layout, known, bins=use != "psi")
    if use != "psi" or source.parts("initial"):
        source.axes = source.axes and source.axes.replace("t", "")
        found["initial"] = source.arranged("initial", ["x", "sx"], {"x": found["x"]})[0]
    return found


def read_inputs(source: Source, dims: int) -> tuple[list[Array] | None, Array, list[int]]:
    """The coordinates if the file has any, the functions to apply a model to, and where their axes came from."""
    if not source.parts("inputs"):
        others = [key for key in source.arrays.entries if key not in source.parts("x") + source.parts("y")]
        for role in ("initial", "u"):
            others = [source.parts(role)[0].removesuffix("_real")] if len(others) > 1 and source.parts(role) else others
        if len(others) == 1:
            source.keys["inputs"] = others[0]
    space = "xy"[:dims]
    known = source.coordinates("inputs", space)
    inputs, layout, order = source.arranged("inputs", [space, f"s{space}", f"st{space}"], known)
    if known and len(known) < dims:
        raise source.error(f"has the coordinate {next(iter(known))} but not the other; name it with --x or --y")
    return ([known[name] for name in layout if name in space] if known else None), inputs, order
