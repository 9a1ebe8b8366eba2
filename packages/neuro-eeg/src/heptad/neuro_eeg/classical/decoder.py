"""The classical decoders as one scikit-learn estimator."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from heptad.shared import InputError

from ..decoder import Arrays, Decoder, Labelled, Run
from ..trials import Trials
from ..wording import as_text
from . import linear
from .covariances import Array
from .features import BandPower, Cca, Csp, Features, Tangent, Xdawn
from .options import checked_bands, flickers, in_order, whole

# model: (its features, the edges of its usual bands, its usual number of filters, the options that it heeds)
_MODELS: dict[str, tuple[type[Features], tuple[float, ...], int, tuple[str, ...]]] = {
    "csp": (Csp, (), 6, ("filters", "skip")),
    "tangent": (Tangent, (), 0, ("C", "skip")),
    "fb-tangent": (Tangent, (8, 13, 20, 30), 0, ("C", "frequencies", "harmonics", "skip")),
    "xdawn": (Xdawn, (), 2, ("C", "filters")),
    "band-power": (BandPower, (1, 4, 8, 13, 30, 45), 0, ("C",)),
    "cca": (Cca, (), 0, ("frequencies", "harmonics")),
}


@dataclass(frozen=True)
class Pipeline:
    """A model with all its options settled. `flickers` has each class's frequency, or 0 for rest."""

    features: Features
    flickers: Sequence[float]
    C: float
    balance: bool

    def learn(self, described: NDArray[Any], targets: NDArray[Any]) -> Arrays:
        """Fit to what `features.describe` gave. `targets` are values, or class numbers of which some may not occur."""
        kinds, numbers = np.unique(targets, return_inverse=True)
        learnt = self.features.learn(described, targets)
        vectors = self.features.vectors(described, learnt)
        centre, spread = np.zeros(vectors.shape[1]), np.ones(vectors.shape[1])
        if self.features.standardise:
            centre, spread = vectors.mean(0), np.where(vectors.std(0) > 1e-9, vectors.std(0), 1)
            vectors = (vectors - centre) / spread
        if targets.dtype.kind == "f":
            weight, bias = linear.ridge(vectors, targets)
        elif isinstance(self.features, Csp):
            weight, bias = linear.discriminant(vectors, numbers, self.balance)
        elif isinstance(self.features, Cca):
            own = np.array(self.flickers)[kinds, None] == np.array(self.features.frequencies)
            weight, bias = linear.strongest(vectors, numbers, self.balance, own)
        else:
            weight, bias = linear.logistic(vectors, numbers, self.balance, self.C)
        # A saved array is in row order, and BLAS rounds the other order differently.
        weight = np.ascontiguousarray(weight)
        return learnt | {"weight": weight / spread, "bias": bias - weight @ (centre / spread)}

    def outputs(self, described: NDArray[Any], learnt: Arrays) -> Array:
        """Return the probabilities of the classes that occurred in training, or values as (trials, 1)."""
        outputs = self.features.vectors(described, learnt) @ learnt["weight"].T + learnt["bias"]
        return np.asarray(outputs if outputs.shape[1] == 1 else softmax(outputs, 1))


@dataclass(repr=False, eq=False)
class ClassicalDecoder(Decoder):
    """`model` is csp, tangent, fb-tangent, xdawn, band-power or cca. Nothing is random, and `validation` is not used.

    `bands` are pairs of edges in Hz. `filters` counts the spatial filters: csp's for each band, and xdawn's for each
    class. `frequencies` are those of SSVEP flickers, for cca and fb-tangent: a mapping from labels, or a list in the
    labels' order (2 before 10) with 0 for rest. Labels such as "13Hz" need none. `harmonics` counts the multiples of
    each that are used. `skip` drops that many seconds from a trial's start after filtering, for narrow bands to settle.
    `C` is logistic regression's inverse penalty, and `balance` gives each class the same weight.
    """

    model: str = "tangent"
    _: KW_ONLY
    bands: Sequence[Any] | None = None
    filters: int | None = None
    frequencies: Sequence[float] | Mapping[Any, float] | None = None
    harmonics: int | None = None
    skip: float | None = None
    C: float | None = None
    balance: bool = True

    def _pipeline(self, sfreq: float, classes: Sequence[Any]) -> Pipeline:
        """Check the options, and settle what they leave open."""
        if self.model not in _MODELS:
            raise InputError(f"there is no classical decoder {self.model!r}; choose from {', '.join(_MODELS)}")
        kind, edges, filters, heeded = _MODELS[self.model]
        for name in ("filters", "frequencies", "harmonics", "skip", "C"):
            if getattr(self, name) is not None and name not in heeded:
                raise InputError(f"{self.model} has no use for {name}; it takes bands, balance, {', '.join(heeded)}")
        if self.task == "regression" and kind in (Xdawn, Cca):
            raise InputError(f"{self.model} needs classes; for regression take csp, tangent, fb-tangent or band-power")
        if self.C is not None and not (isinstance(self.C, int | float | np.number) and 0 < self.C < np.inf):
            raise InputError(f"C must be a positive number, not {self.C!r}")
        if self.skip is not None and not (isinstance(self.skip, int | float | np.number) and 0 <= self.skip < np.inf):
            raise InputError(f"skip must be a number of seconds from 0, not {self.skip!r}")
        if self.balance not in (True, False):
            raise InputError(f"balance must be true or false, not {self.balance!r}")
        names, each = as_text(np.array(classes, object)).tolist(), []
        if "frequencies" in heeded:
            each = flickers(self.frequencies, names, sfreq, bare=kind is Cca)
        tones = sorted(set(each) - {0})
        if kind is Cca and (len(each) != len(names) or len(set(each)) < len(names)):
            raise InputError(
                f"cca needs a flicker frequency of its own for each class but rest, and the classes are "
                f"{', '.join(in_order(names))}; name them like 13Hz (--events CODE=13Hz), or give frequencies in that "
                "order, with 0 for rest"
            )
        harmonics = whole("harmonics", self.harmonics, 2 if kind is Cca else 1)
        bands = [(low, high) for low, high in pairwise(edges) if low < sfreq / 2]
        if self.bands is not None:
            bands = checked_bands(self.bands, sfreq)
        elif kind is Tangent and tones:
            centres = sorted({tone * multiple for tone in tones for multiple in range(1, harmonics + 1)})
            bands = [(max(centre - 0.5, 0), centre + 0.5) for centre in centres if centre < sfreq / 2]
        elif edges and not bands:
            raise InputError(f"{self.model}'s bands start at {edges[0]} Hz, above what {sfreq:g} Hz holds; give bands")
        skip = round((self.skip or 0) * sfreq)
        features = kind(sfreq, bands, whole("filters", self.filters, filters), tones, harmonics, skip)
        return Pipeline(features, each, self.C or 1.0, bool(self.balance))

    def _settle(self) -> None:
        self.pipeline_ = self._pipeline(self.sfreq_, self.classes_.tolist() if self.task == "classification" else [])

    def _fit(self, training: Labelled, validation: Labelled | None, run: Run) -> None:
        self._settle()
        self.learnt_ = self.pipeline_.learn(self.pipeline_.features.describe(training.signals), training.targets)

    def _outputs(self, trials: Trials) -> Array:
        return self.pipeline_.outputs(self.pipeline_.features.describe(trials.signals), self.learnt_)

    def _state(self) -> tuple[dict[str, Any], Arrays]:
        return {"bands": self.pipeline_.features.bands}, self.learnt_

    def _restore(self, config: dict[str, Any], arrays: Arrays) -> None:
        self._settle()
        self.learnt_ = arrays
