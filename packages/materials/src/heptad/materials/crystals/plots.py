"""Pictures of packings: balls and sticks that fade with depth."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING

import numpy as np
from ase.data.colors import jmol_colors
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from .crystal import Crystal, Molecule, graph_of

if TYPE_CHECKING:
    from .lattice import LatticeFit
    from .packing import Comparison
    from .shells import Floats

COLOURS = {6: "#5f6670", 7: "#3163d6", 8: "#e0382d", 9: "#7fcf5a", 16: "#eebd1c", 17: "#2fae4a"}
FIRST, SECOND, FAINT, STRAY, EDGE = "#2f6fc1", "#f08a24", "#c9cdd3", "#d6249f", "#1d2733"
# Of a larger crystal, the molecules nearest to its middle are drawn.
MOST_ATOMS = 8000
_CIRCLE = np.column_stack([np.cos(angles := np.linspace(0, 2 * np.pi, 18, endpoint=False)), np.sin(angles)])


@dataclass(frozen=True)
class _Layer:
    """Molecules in one `colour`, or by element, with sticks of this half-width in Å."""

    molecules: Sequence[Molecule]
    colour: str | None = None
    width: float = 0.13


def plot_packing(crystal: Crystal, title: str = "") -> Figure:
    """Draw a cluster, or a cell and the molecules in it. The title is the crystal's name unless one is given."""
    figure = Figure(figsize=(7, 6), layout="constrained")
    draw_packing(axes := figure.add_subplot(), crystal)
    _title(axes, title or crystal.name)
    return figure


def draw_packing(axes: Axes, crystal: Crystal) -> None:
    """Draw a packing on Matplotlib axes, seen nearly along its shortest repeat."""
    molecules = _inner(_filled(crystal))
    _draw(axes, [_Layer(molecules)], _view(molecules, crystal.cell), crystal.cell)


def plot_packings(crystals: Sequence[Crystal], titles: Sequence[str]) -> Figure:
    """Draw several packings side by side."""
    columns = min(len(crystals), 2 if len(crystals) == 4 else 3)
    rows = -(-len(crystals) // columns)
    figure = Figure(figsize=(4.2 * columns, 3.8 * rows), layout="constrained")
    for place, (crystal, title) in enumerate(zip(crystals, titles, strict=True), 1):
        draw_packing(axes := figure.add_subplot(rows, columns, place), crystal)
        _title(axes, title)
    return figure


def plot_comparison(comparison: "Comparison") -> Figure:
    """Draw the first crystal's shell with the matching molecules of the second laid over it."""
    shell, partners = comparison.overlaid()
    matched, rest = shell.molecules[: comparison.matched], shell.molecules[comparison.matched :]
    figure = Figure(figsize=(7.5, 6.5), layout="constrained")
    layers = [_Layer(rest, FAINT, 0.07), _Layer(matched, FIRST, 0.11), _Layer(partners.molecules, SECOND, 0.07)]
    _draw(axes := figure.add_subplot(), layers, _view(shell.molecules, None), None, lift=0.3)
    _title(axes, f"{comparison.matched} of {comparison.size} molecules match, with an RMSD of {comparison.rmsd:.3f} Å")
    _legend(figure, {FIRST: shell.name, SECOND: partners.name} | ({FAINT: "not matched"} if rest else {}))
    return figure


def plot_lattice(cluster: Crystal, fit: "LatticeFit") -> Figure:
    """Draw a cluster with the fitted cell in it, beside the periodic crystal."""
    cell, strays = fit.crystal.cell, set(fit.strays)
    assert cell is not None
    figure = Figure(figsize=(12, 6), layout="constrained")
    left, right = figure.add_subplot(1, 2, 1), figure.add_subplot(1, 2, 2)
    middle = np.median([molecule.positions.mean(axis=0) for molecule in cluster.molecules], axis=0)
    corner = fit.origin + np.floor((middle - fit.origin) @ np.linalg.inv(cell)) @ cell
    moved = [Molecule(molecule.smiles, molecule.positions - corner) for molecule in cluster.molecules]
    kept, left_out = ([one for at, one in enumerate(moved) if (at in strays) == stray] for stray in (False, True))
    _draw(left, [_Layer(_inner(kept)), _Layer(_inner(left_out), STRAY)], _view(kept, cell), cell)
    _title(left, f"{cluster.name[:40]}: {fit.explained:,} of {fit.molecules:,} molecules fit, to {fit.residual:.2f} Å")
    draw_packing(right, fit.crystal)
    _title(right, "{}, {:.2f} × {:.2f} × {:.2f} Å".format(fit.space_group, *np.linalg.norm(cell, axis=1)))
    if strays:
        _legend(figure, {STRAY: "not explained"})
    return figure


def _text(text: str) -> str:
    return "".join(letter if letter.isprintable() or letter == "\n" else " " for letter in text[:160])


def _title(axes: Axes, text: str) -> None:
    axes.set_title(_text(text), parse_math=False, fontsize=11)


def _legend(figure: Figure, labels: dict[str, str]) -> None:
    lines = [Line2D([], [], color=colour, linewidth=4) for colour in labels]
    legend = figure.legend(lines, ["-"] * len(lines), loc="outside lower center", ncols=len(lines), frameon=False)
    for text, label in zip(legend.get_texts(), labels.values(), strict=True):
        text.set(text=_text(label[:40]), parse_math=False)


def _filled(crystal: Crystal) -> list[Molecule]:
    """Return a cluster's molecules, or those in the cell and a little to its sides."""
    if (cell := crystal.cell) is None:
        return list(crystal.molecules)
    lengths, inverse = np.linalg.norm(cell, axis=1), np.linalg.inv(cell)
    margins = np.minimum(3.5 / lengths, 0.5)
    margins[lengths.argmin()] = 0.0
    steps, molecules = np.array(list(product((-1, 0, 1), repeat=3))), []
    for molecule in crystal.molecules:
        place = molecule.positions.mean(axis=0) @ inverse
        shifts = steps - np.floor(place + 1e-6)
        inside = (np.abs(place + 1e-6 + shifts - 0.5) < 0.5 + margins).all(axis=1)
        molecules += [Molecule(molecule.smiles, molecule.positions + shift) for shift in shifts[inside] @ cell]
    return molecules


def _inner(molecules: list[Molecule]) -> list[Molecule]:
    if sum(map(len, molecules)) <= MOST_ATOMS:
        return molecules
    centres = np.array([molecule.positions.mean(axis=0) for molecule in molecules])
    order = np.argsort(np.linalg.norm(centres - np.median(centres, axis=0), axis=1))
    count = np.searchsorted(np.cumsum([len(molecules[index]) for index in order]), MOST_ATOMS) + 1
    return [molecules[index] for index in order[:count]]


def _view(molecules: Sequence[Molecule], cell: "Floats | None") -> "Floats":
    """Return the rows right, up and towards the eye. They are right-handed, so that no molecule is shown mirrored."""
    if cell is not None:
        towards, _, right = cell[np.argsort(np.linalg.norm(cell, axis=1), kind="stable")]
    else:
        points = np.concatenate([molecule.positions for molecule in molecules])
        points -= points.mean(axis=0)
        towards = np.linalg.eigh(points.T @ points)[1][:, 0]
        some = sorted(molecules, key=len, reverse=True)[:40]
        moves = (b.positions - a.positions for a, b in product(some, some) if a.smiles == b.smiles and len(a) > 2)
        repeats = [move.mean(axis=0) for move in moves if move.var(axis=0).sum() < 0.6]
        towards = min((one for one in repeats if one @ one > 4), key=lambda one: one @ one, default=towards)
        plane = np.linalg.svd(towards[None])[2][1:]
        right = np.linalg.eigh(plane @ points.T @ points @ plane.T)[1][:, 1] @ plane
    up = np.cross(towards, right)
    towards, right, up = (one / np.linalg.norm(one) for one in (towards, np.cross(up, towards), up))
    tilt = 0.02 if cell is None else 0.09
    towards = towards + tilt * (1.4 * right + up)
    up = np.cross(towards, right)
    frame = np.array([np.cross(up, towards), up, towards])
    return np.asarray(frame / np.linalg.norm(frame, axis=1, keepdims=True), np.float64)


def _draw(axes: Axes, layers: list[_Layer], view: "Floats", cell: "Floats | None", lift: float = 0.0) -> None:
    """Paint from the back. Shapes are in Å, to suit a panel of any size. Each layer is `lift` Å before the last."""
    shapes: list[tuple[float, Floats, Floats]] = []
    for height, layer in enumerate(layers):
        for molecule in layer.molecules:
            shapes += _shapes(molecule, molecule.positions @ view.T + [0, 0, height * lift], layer)
    if cell is not None:
        for axis, sides in product(range(3), product((0, 1), repeat=2)):
            start = np.insert(sides, axis, 0) @ cell
            line = (start + np.linspace(0, 1, 25)[:, None] * cell[axis]) @ view.T
            bars = _bars(line[:-1], line[1:], 0.045)
            shapes += [(depth, bar, np.array(to_rgb(EDGE))) for depth, bar in zip(line[1:, 2], bars, strict=True)]
        for name, vector in zip("abc", cell, strict=True):
            x, y = view[:2] @ (vector - 0.6 * (cell / np.linalg.norm(cell, axis=1)[:, None]).sum(axis=0))
            box = {"boxstyle": "circle,pad=0.15", "facecolor": "white", "edgecolor": "none", "alpha": 0.85}
            axes.text(x, y, name, style="italic", color=EDGE, ha="center", va="center", bbox=box)
    shapes.sort(key=lambda shape: shape[0])
    depths, colours = np.array([shape[0] for shape in shapes]), np.array([shape[2] for shape in shapes])
    fog = 0.72 * ((depths[-1] - depths) / max(depths[-1] - depths[0], 10.0))[:, None]
    axes.add_collection(PolyCollection([shape[1] for shape in shapes], facecolors=colours + fog * (1 - colours), lw=0))
    axes.margins(0.04)
    axes.autoscale_view()
    axes.set_aspect("equal", adjustable="datalim")
    axes.set_axis_off()


def _shapes(molecule: Molecule, points: "Floats", layer: _Layer) -> list[tuple[float, "Floats", "Floats"]]:
    graph, width = graph_of(molecule.smiles), layer.width
    named = (layer.colour or COLOURS.get(number) for number in graph.numbers.tolist())
    colours = np.array(
        [
            to_rgb(name) if name else jmol_colors[number % len(jmol_colors)]
            for name, number in zip(named, graph.numbers, strict=True)
        ]
    )
    radii = width * np.where(graph.numbers == 6, 1.7, np.where(graph.numbers > 10, 2.7, 2.2))
    if layer.colour:
        radii = np.full(len(points), 1.25 * width)
    shapes = []
    for point, colour, radius in zip(points, colours, radii * (1.5 if len(points) == 1 else 1.0), strict=True):
        shapes.append((point[2], point[:2] + (radius + 0.035) * _CIRCLE, 0.55 * colour))
        shapes.append((point[2], point[:2] + radius * _CIRCLE, colour))
        shapes.append((point[2], point[:2] + radius * (0.38 * _CIRCLE + [-0.3, 0.3]), colour + 0.55 * (1 - colour)))
    ends = np.concatenate([graph.bonds, graph.bonds[:, ::-1]])
    starts, middles = points[ends[:, 0]], points[ends].mean(axis=1)
    # A stick lies behind both of its atoms.
    depths = points[ends, 2].min(axis=1) - 1e-3
    for extra, shade in ((0.035, 0.55), (0.0, 1.0)):
        shapes += zip(depths, _bars(starts, middles, width + extra), shade * colours[ends[:, 0]], strict=True)
    return shapes


def _bars(starts: "Floats", ends: "Floats", width: float) -> "Floats":
    along = (ends - starts)[:, :2]
    along /= np.maximum(np.linalg.norm(along, axis=1, keepdims=True), 1e-9)
    side = width * along[:, ::-1] * [1, -1]
    # A slight overlap leaves no seam between two bars.
    first, last = starts[:, :2], ends[:, :2] + 0.02 * along
    return np.stack([first + side, last + side, last - side, first - side], axis=1)
