"""The token analysis: how the vocabulary is used, and what it says of spectra and of classes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..trials import is_measurement
from .statistics import class_information, retrieval, usage
from .tokenizing import Tokens

SHUFFLES, NEIGHBOURS = 199, 10
# Classes are analysed on a random sample of at most this many trials, and of about this many tokens.
_MOST_TRIALS, _MOST_TOKENS = 2000, 1 << 20
_MOST_CLASSES = 200


@dataclass(frozen=True)
class ClassAnalysis:
    """`information` is I(token; class | channel) in bits, and `shuffled` the same with the trials' labels shuffled.

    `precision[k − 1]` is the share of a trial's k nearest trials, by token overlap, that have its class, and `chance`
    that of random ones. They are sought `among` other "subjects", other "files", or other "trials".
    """

    classes: tuple[str, ...]
    trials: int
    information: float
    shuffled: NDArray[np.float64]
    precision: NDArray[np.float64]
    chance: float
    among: str

    @property
    def p(self) -> float:
        """The permutation test's p-value. It takes the trials to be independent, which one recording's are not."""
        return float((1 + (self.shuffled >= self.information - 1e-12).sum()) / (1 + len(self.shuffled)))


@dataclass(frozen=True)
class Analysis:
    """`counts` has an entry per code. `by_class` is None unless the trials have two classes or more."""

    counts: NDArray[np.int64]
    codes_in_use: float
    perplexity: float
    spectra: NDArray[np.float32]
    explained: float | None
    by_class: ClassAnalysis | None

    def summary(self) -> dict[str, Any]:
        """Return the numbers as JSON."""
        record: dict[str, Any] = {"codes": len(self.counts), "codes_in_use": self.codes_in_use}
        record |= {"perplexity": self.perplexity, "spectrum_explained": self.explained}
        if (found := self.by_class) is None:
            return record | {"class_information": None, "retrieval": None}
        information = {"bits": found.information, "shuffled": float(found.shuffled.mean()), "p": found.p}
        retrieved = {"precision": float(found.precision[-1]), "neighbours": len(found.precision)}
        return record | {
            "class_information": information | {"classes": list(found.classes), "trials": found.trials},
            "retrieval": retrieved | {"chance": found.chance, "among": found.among},
        }


def analyse(tokens: Tokens, *, seed: int = 0) -> Analysis:
    """Analyse what `tokenize` gave."""
    codes, values = len(tokens.codebook), tokens.tokens
    counts = np.bincount(values[values >= 0], minlength=codes)
    by_class = _by_class(tokens, np.random.default_rng(seed))
    return Analysis(counts, *usage(values, codes), tokens.spectra, tokens.explained, by_class)


def _by_class(tokens: Tokens, generator: np.random.Generator) -> ClassAnalysis | None:
    where, codes = tokens.origins, len(tokens.codebook)
    most = min(_MOST_TRIALS, max(100, _MOST_TOKENS // tokens.tokens[0].size))
    chosen = np.sort(generator.permutation(np.flatnonzero(where.labels != ""))[:most])
    names, classes = np.unique(where.labels[chosen], return_inverse=True)
    if not 2 <= len(names) <= min(len(chosen) - 1, _MOST_CLASSES) or is_measurement(where.labels[chosen]):
        return None
    orders = np.array([np.arange(len(chosen)), *(generator.permutation(len(chosen)) for _ in range(SHUFFLES))])
    bits = class_information(tokens.tokens[chosen], classes, codes, orders)
    # Trials of one subject or file are alike whatever their class. A class that lies in one alone cannot be sought.
    among, groups = "trials", np.arange(len(chosen))
    for name in ("files", "subjects"):
        numbers = np.unique(getattr(where, name)[chosen], return_inverse=True)[1]
        if all(np.ptp(numbers[classes == number]) for number in range(len(names))):
            among, groups = name, numbers
    precision, chance = retrieval(tokens.tokens[chosen], classes, groups, codes, NEIGHBOURS, generator)
    return ClassAnalysis(tuple(names.tolist()), len(chosen), float(bits[0]), bits[1:], precision, chance, among)
