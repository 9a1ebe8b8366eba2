"""What all decoders share: scikit-learn's interface, channels by name, and a state that needs no pickle."""

import warnings
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.metrics import r2_score
from sklearn.utils import ClassifierTags, RegressorTags
from sklearn.utils.metaestimators import available_if

from heptad.shared import ComputationError, InputError

from .estimator_input import as_trials
from .scores import as_values
from .trials import Trials
from .wording import as_text, listed

Arrays = dict[str, NDArray[Any]]
TASKS = ("classification", "regression")


@dataclass(frozen=True)
class Labelled:
    """Signals (trials, channels, samples) in µV, with the numbers of their classes or the values to predict."""

    signals: NDArray[np.float32]
    targets: NDArray[Any]


@dataclass(frozen=True)
class Run:
    """How a long fit is watched and saved. `keep` is called while the decoder holds its best weights."""

    checkpoint: Path | None = None
    resume: bool = False
    keep: Callable[[], None] | None = None
    on_progress: Callable[[float, str], None] | None = None


@dataclass(kw_only=True, repr=False, eq=False)
class Decoder(BaseEstimator):  # type: ignore[misc]
    """A scikit-learn estimator for `mne.Epochs`, or for arrays of (trials, channels, samples) in volts or µV.

    `sfreq` and `channels` describe arrays, and `task` is "classification" or "regression". New trials are matched to
    the fitted channels by name, and brought to the fitted rate.
    """

    task: str = "classification"
    sfreq: float | None = None
    channels: Sequence[str] | None = None

    def fit(self, X: Any, y: ArrayLike | None = None, *, validation: Any = None, run: Run | None = None) -> Self:
        """Fit to `X`. Without `y`, the events' names are the labels. `validation` is `Epochs`, or a pair (X, y)."""
        if self.task not in TASKS:
            raise InputError(f"the task is {' or '.join(TASKS)}, not {self.task!r}")
        trials = as_trials(X, self.sfreq, self.channels)
        labels = _labels(trials, y)
        self.channels_, self.sfreq_, self.samples_ = trials.channels, trials.sfreq, trials.signals.shape[-1]
        self.tmin_, self.preparation_ = trials.tmin, trials.preparation
        self.subjects_ = {trials.name: sorted(set(trials.subjects.tolist()))} if trials.name else {}
        if self.task == "classification":
            self.classes_ = np.unique(labels)
            if len(self.classes_) < 2:
                raise InputError(f"all training trials have the label {labels.tolist()[0]!r}; a decoder needs two")
        self._fit(Labelled(trials.signals, self._targets(labels)), self._validation(validation), run or Run())
        return self

    def adapt(self, X: Any, y: ArrayLike | None = None, *, validation: Any = None) -> Self:
        """Return a copy that was trained further on `X`. Decoders for which `adaptable` is false refuse."""
        trials = self.conform(X, whole=True)
        adapted = deepcopy(self)
        adapted._adapt(Labelled(trials.signals, self._targets(_labels(trials, y))), self._validation(validation))
        return adapted

    def predict(self, X: Any) -> NDArray[Any]:
        """Return a label or a value for each trial."""
        outputs = self._finite_outputs(X)
        return outputs[:, 0] if self.task == "regression" else self.classes_[outputs.argmax(1)]

    @available_if(lambda self: self.task == "classification")  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Return (trials, classes), in the order of `classes_`."""
        return self._finite_outputs(X)

    def score(self, X: Any, y: ArrayLike | None = None) -> float:
        """Return the accuracy, or R² for regression."""
        trials = self.conform(X)
        labels, predicted = _labels(trials, y), self.predict(trials)
        if self.task == "regression":
            return float(r2_score(self._targets(labels), predicted))
        if not self._known(labels).any():
            raise InputError(
                f"the labels are {listed(np.unique(labels))}, and the decoder knows {listed(self.classes_)}"
            )
        return float(np.mean(as_text(predicted) == as_text(labels)))

    def conform(self, X: Any, *, whole: bool = False) -> Trials:
        """Return `X` at the fitted rate, length and channels. Unless `whole`, a flexible decoder does without some."""
        if not hasattr(self, "channels_"):
            raise NotFittedError("this decoder is not fitted yet; call fit first")
        trials = as_trials(X, self.sfreq or self.sfreq_, self.channels_ if self.channels is None else self.channels)
        missing = trials.missing(self.channels_) if not whole and self.flexible else []
        trials = trials.pick([name for name in self.channels_ if name not in missing] or self.channels_)
        # The commands pass `Trials`, which they cut as the decoder's own, and they list missing channels themselves.
        if missing and not isinstance(X, Trials):
            warnings.warn(f"the decoder was fitted with {listed(missing)}, and does without", stacklevel=2)
        if hasattr(X, "info") and self.preparation_.window and abs(trials.tmin - self.tmin_) > 2 / self.sfreq_:
            warnings.warn(
                f"the epochs start at {trials.tmin:g} s, and the fitted ones at {self.tmin_:g} s", stacklevel=2
            )
        # Rounding a window to samples at two rates may differ by one sample of the slower.
        if abs(trials.seconds - self.samples_ / self.sfreq_) > 1.01 / min(trials.sfreq, self.sfreq_):
            raise InputError(
                f"the trials are {trials.seconds:g} s long, and the decoder was fitted to "
                f"{self.samples_ / self.sfreq_:g} s; cut them to that length"
            )
        trials = trials.at_rate(self.sfreq_)
        signals = trials.signals[..., : self.samples_]
        if short := self.samples_ - signals.shape[-1]:
            signals = np.pad(signals, ((0, 0), (0, 0), (0, short)), "edge")
        return replace(trials, signals=signals)

    @property
    def adaptable(self) -> bool:
        """Whether `adapt` can train the decoder further."""
        return False

    @property
    def flexible(self) -> bool:
        """Whether the fitted decoder runs on a part of its channels."""
        return False

    def pretrained_on(self) -> dict[str, list[str]]:
        """Return, for each data set that shaped the weights that `fit` starts from, the subjects that were seen."""
        return {}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        if self.task == "regression":
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        else:
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        return tags

    def _fit(self, training: Labelled, validation: Labelled | None, run: Run) -> None:
        """Learn from signals at `sfreq_`, on `channels_`."""
        raise NotImplementedError

    def _adapt(self, training: Labelled, validation: Labelled | None) -> None:
        raise InputError(f"{type(self).__name__} cannot be trained further; fit it again to all the trials")

    def _outputs(self, trials: Trials) -> NDArray[np.float64]:
        """Return probabilities (trials, classes), or values (trials, 1)."""
        raise NotImplementedError

    def _state(self) -> tuple[dict[str, Any], Arrays]:
        """Return what `_fit` learnt, as JSON and arrays."""
        raise NotImplementedError

    def _restore(self, config: dict[str, Any], arrays: Arrays) -> None:
        """Take back what `_state` gave. The attributes that `fit` sets in this class are in place."""
        raise NotImplementedError

    def _finite_outputs(self, X: Any) -> NDArray[np.float64]:
        outputs = self._outputs(self.conform(X))
        if not (finite := np.isfinite(outputs).all(1)).all():
            raise ComputationError(f"the decoder's output for trial {int(np.argmin(finite))} is not finite")
        return outputs

    def _targets(self, labels: NDArray[Any]) -> NDArray[Any]:
        if self.task == "regression":
            return as_values(labels)
        if not (known := self._known(labels)).all():
            raise InputError(f"the label {labels[~known].tolist()[0]!r} is not among {listed(self.classes_)}")
        numbers = {name: number for number, name in enumerate(as_text(self.classes_).tolist())}
        return np.array([numbers[name] for name in as_text(labels).tolist()])

    def _known(self, labels: NDArray[Any]) -> NDArray[np.bool_]:
        """Labels are compared as text, since a file's 1 and a program's 1.0 are one class."""
        if self.task == "regression":
            return np.ones(len(labels), bool)
        return np.isin(as_text(labels), as_text(self.classes_))

    def _validation(self, validation: Any) -> Labelled | None:
        X, y = validation if isinstance(validation, tuple) else (validation, None)
        if X is None or (isinstance(X, Trials) and not len(X)):
            return None
        trials = self.conform(X, whole=True)
        labels = _labels(trials, y)
        # A class that was never trained on says nothing about which epoch is best.
        if not (known := self._known(labels)).any():
            raise InputError(f"the validation labels, {listed(np.unique(labels))}, are none of {listed(self.classes_)}")
        return Labelled(trials.signals[known], self._targets(labels[known]))


def _labels(trials: Trials, y: ArrayLike | None) -> NDArray[Any]:
    if not len(trials):
        raise InputError("there are no trials")
    labels = trials.labels if y is None else np.asarray(y)
    if labels.shape not in ((len(trials),), (len(trials), 1)):
        raise InputError(f"y has the shape {labels.shape}, and there are {len(trials)} trials")
    if blank := int((as_text(labels) == "").sum()):
        raise InputError(f"{trials.name or 'X'}: {blank} of {len(trials)} trials have no label")
    return labels.reshape(-1)
