"""Saving and loading operators and Hamiltonians."""

from dataclasses import asdict
from typing import Any

from heptad.shared.files import PathLike
from heptad.shared.folders import check_folder, open_folder, save_folder
from heptad.shared.locations import locate

from .grid import COORDINATES, WAVENUMBERS, Array, Axis, Grid
from .hamiltonian import Hamiltonian
from .layer import MODULUS, Layer
from .model import Operator, Stack
from .propagator import VARIABLES
from .splines import Edge
from .terms import IMAGINARY, Formula

KIND = "KANO model"


def check_destination(folder: PathLike) -> None:
    check_folder(folder, KIND)


def save_model(model: Operator | Hamiltonian, folder: PathLike) -> None:
    """Write `config.json` and `model.safetensors`. Only an earlier KANO model is ever replaced."""
    arrays: dict[str, Array] = {}

    def edge_record(edge: Edge) -> dict[str, Any]:
        arrays[name := f"edge.{len(arrays)}"] = edge.weights
        return {"variable": edge.variable, "kind": edge.kind, "low": edge.low, "high": edge.high, "weights": name}

    config: dict[str, Any] = {
        "formula": model.formula,
        "terms": model._formula.record() if model._formula else None,
        **{key: getattr(model, key) for key in ("validation_error", "spline_error", "coverage", "notes")},
    }
    if isinstance(model, Hamiltonian):
        config |= {"type": "hamiltonian", "supervision": model.supervision, "axes": [asdict(model._axis)]}
        config |= {"step": model._step, "edges": [edge_record(edge) for edge in model._splines]}
    else:
        config |= {
            "axes": [asdict(axis) for axis in model._grid.axes],
            "real": model._grid.real,
            "scales": model._scales,
        }
        if isinstance(splines := model._splines, Layer):
            *symbols, pointwise = (
                [[edge_record(edge) for edge in node] for node in kan] for kan in (*splines.symbols, splines.pointwise)
            )
            config |= {"type": "layer", "symbols": symbols, "pointwise": pointwise}
        else:
            config |= {"type": "stack", "layers": splines.layers, "width": splines.width, "preset": splines.preset}
            arrays = {f"weights/{name}": array for name, array in splines.weights.items()}
            arrays |= {f"state/{name}": array for name, array in splines.state.items()}
    save_folder(folder, KIND, config, arrays)


def load_model(folder: PathLike) -> Operator | Hamiltonian:
    """Read what `save_model` or a command wrote."""
    with open_folder(locate(folder), KIND) as (config, arrays):
        axes = tuple(_axis(**record) for record in config["axes"])
        known = {*COORDINATES[: len(axes)], *WAVENUMBERS[: len(axes)], "f", MODULUS}
        known |= {f"z{k}" for k in range(len(config.get("symbols", ())))}
        known = set(VARIABLES) if config["type"] == "hamiltonian" else known

        def edge(record: dict[str, Any]) -> Edge:
            found = Edge(
                record["variable"],
                record["kind"],
                float(record["low"]),
                float(record["high"]),
                arrays[record["weights"]],
            )
            if (
                found.variable not in known
                or found.kind not in ("identity", "plain", "hermitian")
                or not found.low < found.high
            ):
                raise ValueError(f"{record} is no edge")
            return found

        def under(prefix: str) -> dict[str, Array]:
            return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}

        formula = None if config["terms"] is None else Formula.from_record(config["terms"])
        for factor in (factor for product in (formula.products if formula else ()) for factor in product):
            if factor.variable not in known and factor != IMAGINARY and not factor.variable.startswith("f_"):
                raise ValueError(f"{factor.variable!r} is no variable of this model")
        coverage = {name: (float(low), float(high)) for name, (low, high) in config["coverage"].items()}
        common = float(config["validation_error"]), float(config["spline_error"]), coverage, tuple(config["notes"])
        if config["type"] == "hamiltonian":
            edges = tuple(map(edge, config["edges"]))
            return Hamiltonian(config["supervision"], *common, axes[0], float(config["step"]), edges, formula)
        splines: Layer | Stack
        if config["type"] == "stack":
            splines = Stack(
                int(config["layers"]), int(config["width"]), config["preset"], under("weights/"), under("state/")
            )
        else:
            kans = [tuple(tuple(map(edge, node)) for node in kan) for kan in (*config["symbols"], config["pointwise"])]
            splines = Layer(tuple(kans[:-1]), kans[-1])
        into, out = map(float, config["scales"])
        return Operator(*common, Grid(axes, bool(config["real"])), (into, out), splines, formula)


def _axis(start: float, step: float, size: int, repeated: bool, joint: int) -> Axis:
    if not step or not 0 <= 2 * joint <= size or size < 4:
        raise ValueError(f"{size} points with a step of {step} are no axis")
    return Axis(float(start), float(step), int(size), bool(repeated), int(joint))
