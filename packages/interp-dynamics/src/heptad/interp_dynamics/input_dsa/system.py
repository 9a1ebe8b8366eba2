"""A fitted linear system: predicting with it, and keeping it."""

from collections import defaultdict
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve_discrete_lyapunov

from heptad.shared.errors import ComputationError, InputError
from heptad.shared.files import PathLike
from heptad.shared.folders import open_folder, save_folder
from heptad.shared.locations import locate

from .maths import Array
from .maths.identify import Model
from .maths.kalman import predictions
from .preparing import Coordinates
from .recording import LARGEST, Recording, as_trials

KIND = "InputDSA system"
_DESCRIBED = ("method", "window", "name", "r2", "input_names", "output_names", "interval", "warnings")


@dataclass(frozen=True, eq=False)
class System:
    """x′ = Ax + Bu and y = Cx, for u and y less their offsets. `fit` makes one, and `load_system` opens one.

    After a fit with `scale`, B takes each input in units of its standard deviation.
    """

    _model: Model = field(repr=False)
    _coordinates: Coordinates = field(repr=False)
    method: str
    window: int
    name: str
    r2: float | None = None  # of one-step predictions of the fitted components, on a held-out quarter
    input_names: tuple[str, ...] | None = None
    output_names: tuple[str, ...] | None = None
    interval: float | None = None
    warnings: tuple[str, ...] = ()

    @property
    def A(self) -> Array:
        return self._model.A

    @property
    def B(self) -> Array:
        return self._model.B

    @property
    def C(self) -> Array:
        return self._coordinates.output_scale * self._coordinates.basis @ self._model.C

    @property
    def rank(self) -> int:
        return len(self.A)

    @property
    def eigenvalues(self) -> NDArray[np.complex128]:
        """Those of A, slowest first."""
        values = np.linalg.eigvals(self.A).astype(complex)
        return values[np.lexsort((-values.imag, -np.abs(values)))]

    def gramian(self, steps: int | None = None) -> Array:
        """Return the controllability Gramian Σ AⁱBBᵀ(Aᵀ)ⁱ, over `steps` or for ever."""
        if steps is not None:
            return sum((block @ block.T for block in self._reached(steps)), np.zeros_like(self.A))
        if abs(self.eigenvalues[0]) >= 1:
            raise ComputationError(f"{self.name}: the system is unstable, so its Gramian needs a number of steps")
        return np.asarray(solve_discrete_lyapunov(self.A, self.B @ self.B.T))

    def impulse_response(self, steps: int) -> Array:
        """Return CAⁱB (steps, outputs, inputs): the outputs i + 1 steps after one unit of each input."""
        return self.C @ np.array(self._reached(steps)) / self._coordinates.input_scale

    def predict(self, inputs: Any, outputs: Any = None) -> Array | list[Array]:
        """Return the outputs that follow from `inputs`, as one array or a list of trials, as they were given.

        Without `outputs` the system runs from its mean state. With them a Kalman filter predicts each step from the
        steps before it, and passes over those with a NaN: so NaN at the end gives a forecast. DMD ignores the inputs.
        """
        if outputs is None:
            predicted = self._predict(as_trials(inputs, "the inputs"), None, self.name)
        else:
            given = Recording(outputs, inputs)
            predicted = self._predict(given.inputs, given.outputs, self.name)
        example = inputs if outputs is None else outputs
        if isinstance(example, list | tuple) and len(getattr(example[0], "shape", ())):
            return predicted
        return np.array(predicted) if np.ndim(example) == 3 else predicted[0]

    def score(self, recording: Recording) -> float:
        """Return R² of the one-step predictions, over all channels and steps, against the recording's own means."""
        predicted = self._predict(recording.inputs, recording.outputs, recording.name)
        if (r2 := explained(np.concatenate(recording.outputs), np.concatenate(predicted))) is None:
            raise InputError(f"{recording.name}: the outputs are missing or constant, so R² has no meaning")
        return r2

    def save(self, folder: PathLike) -> None:
        parts = (self._model, self._coordinates)
        arrays = {entry.name: getattr(part, entry.name) for part in parts for entry in fields(part)}
        save_folder(folder, KIND, {name: getattr(self, name) for name in _DESCRIBED}, arrays)

    def _reached(self, steps: int) -> list[Array]:
        if steps < 1:
            raise InputError(f"steps must be at least 1, not {steps}")
        blocks = [self.B]
        for _ in range(steps - 1):
            blocks.append(self.A @ blocks[-1])
        return blocks

    def _predict(self, inputs: list[Array], outputs: list[Array] | None, name: str) -> list[Array]:
        m = self.B.shape[1]
        outputs = outputs or [np.full((len(trial), len(self.C)), np.nan) for trial in inputs]
        inputs = inputs if m else [trial[:, :0] for trial in inputs]
        for what, given, wanted in (("inputs", inputs, m), ("outputs", outputs, len(self.C))):
            if given[0].shape[1] != wanted:
                raise InputError(f"{name}: the system has {wanted} {what}, and was given {given[0].shape[1]}")
        # The filter's gains depend only on which steps are seen, so trials that agree on that run together.
        alike: dict[bytes, list[int]] = defaultdict(list)
        for k, (u, y) in enumerate(zip(inputs, outputs, strict=True)):
            if np.isnan(u).any():
                raise InputError(f"{name}: trial {k + 1} lacks an input at step {np.isnan(u).any(1).argmax() + 1}")
            alike[(~np.isnan(y).any(1)).tobytes()].append(k)
        predicted: dict[int, Array] = {}
        for pattern, members in alike.items():
            w = np.stack([self._coordinates.join(inputs[k], outputs[k]) for k in members], 1)
            with np.errstate(all="ignore"):
                found = predictions(self._model, w[..., :m], w[..., m:], list(map(bool, pattern)))
            if not (np.abs(found) < LARGEST).all():
                raise ComputationError(f"{name}: the prediction overflows, since the system is unstable")
            predicted.update(zip(members, self._coordinates.outputs(found).swapaxes(0, 1), strict=True))
        return [predicted[k] for k in range(len(inputs))]


def explained(recorded: Array, predicted: Array) -> float | None:
    """Return R² over the steps that lack no value, or None if those do not vary."""
    seen = ~np.isnan(recorded).any(1)
    if not seen.any() or not (variance := recorded[seen].var(0).sum()):
        return None
    return float(1 - ((recorded - predicted)[seen] ** 2).mean(0).sum() / variance)


def load_system(folder: PathLike) -> System:
    """Open what `System.save` or `heptad dsa fit --out` wrote."""
    with open_folder(locate(folder), KIND) as (config, arrays):
        model = Model(*(arrays[entry.name] for entry in fields(Model)))
        coordinates = Coordinates(*(arrays[entry.name] for entry in fields(Coordinates)))
        described: dict[str, Any] = {
            name: tuple(config[name]) if isinstance(config[name], list) else config[name] for name in _DESCRIBED
        }
        return System(model, coordinates, **described)
