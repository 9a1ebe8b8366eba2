"""What a benchmark returns."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

TITLES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "auc": "AUC",
    "kappa": "kappa",
    "mse": "squared error",
    "r": "correlation",
    "r2": "R²",
}


@dataclass(frozen=True)
class Summary:
    """A decoder's mean over `subjects` under a protocol, with its 95% bootstrap interval from `low` to `high`.

    `chance` is what a constant answer scores. `rank` is the mean over subjects, of which 1 is best.
    """

    decoder: str
    protocol: int
    subjects: int
    mean: float
    deviation: float | None
    low: float | None
    high: float | None
    chance: float
    rank: float | None


@dataclass(frozen=True)
class Difference:
    """The mean of `first` minus `second`, which is None for chance. Of two decoders, the better comes first.

    `p` is the greater of the two tests' p-values, corrected over a `family` of that many comparisons. The interval
    from `low` to `high` is not corrected.
    """

    protocol: int
    first: str
    second: str | None
    subjects: int
    mean: float
    low: float
    high: float
    wilcoxon_p: float
    permutation_p: float
    p: float = 1.0
    family: int = 1
    significant: bool = False


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """The scores, tests and verdict of a benchmark. All but `scores` concerns the one score that `metric` names.

    `scores` holds the rows of scores.csv. `differences` compares decoders, and `against_chance` each with a constant
    answer. `ranks` averages over the protocols that all decoders have. `not_applicable` gives the reason for each
    protocol that a decoder lacks, and `failures` the error of each decoder that lost a fit. `seconds` is CPU time.
    `fits` counts all fits, of which `reused` were found on disk. `data` and `notes` say what was done to the trials.
    """

    metric: str
    decoders: tuple[str, ...]
    protocols: tuple[int, ...]
    verdict: tuple[str, ...]
    warnings: tuple[str, ...]
    summaries: tuple[Summary, ...] = field(repr=False)
    differences: tuple[Difference, ...] = field(repr=False)
    against_chance: tuple[Difference, ...] = field(repr=False)
    ranks: Mapping[str, float] = field(repr=False)
    not_applicable: Mapping[str, Mapping[int, str]] = field(repr=False)
    failures: Mapping[str, str]
    seconds: Mapping[str, float] = field(repr=False)
    fits: int
    reused: int
    settings: Mapping[str, Any] = field(repr=False)
    data: Mapping[str, Any] = field(repr=False)
    notes: tuple[str, ...] = field(repr=False)
    scores: tuple[Mapping[str, Any], ...] = field(repr=False)

    def summary(self, decoder: str, protocol: int) -> Summary | None:
        """Return a decoder's summary under a protocol, or None where it has no score."""
        return next((s for s in self.summaries if (s.decoder, s.protocol) == (decoder, protocol)), None)

    def to_frame(self) -> Any:
        """Return `scores` as a pandas `DataFrame`."""
        import pandas

        return pandas.DataFrame(list(self.scores))

    def to_json(self) -> dict[str, Any]:
        """Return all fields as plain values."""
        return asdict(self)


def better(metric: str, protocol: int) -> int:
    """Return 1 where a higher value is better, and -1 for an error or a drop."""
    return -1 if metric == "mse" or protocol == 6 else 1


def shown(value: float, metric: str, sign: str = "") -> str:
    """Return a score as text. A squared error has the unit of the user's labels, and may be of any size."""
    return format(value, f"{sign}.3g") if metric == "mse" else format(value, f"{sign}z.3f")
