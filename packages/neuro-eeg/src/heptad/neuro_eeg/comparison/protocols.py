"""The six protocols: which fits they need, and which trials each fit may see."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from heptad.shared.files import natural

from ..trials import TEST, TRAIN, VALIDATION, Trials
from ..wording import listed

# number: (the name, what is scored)
PROTOCOLS = {
    1: ("Population", "One model is fitted on all subjects, and scored on each."),
    2: ("Self", "A model is fitted on each subject, and scored on that subject."),
    3: ("Transfer", "A model is fitted on each subject, and scored on each of the others."),
    4: ("Zero-shot", "A model is fitted on all subjects but one, and scored on that one."),
    5: ("Fine-tune", "The zero-shot model is trained further on the subject that it left out, and scored there."),
    6: ("Drop", "What that further training costs on the other subjects. Lower is better."),
}
CROSSED, ADAPTED = (3, 6), (5, 6)
Mask = NDArray[np.bool_]


class Fit(NamedTuple):
    """The subjects that a model is fitted on: "all", "only" `subject`, or all "but" `subject`."""

    scheme: str
    subject: str = ""

    def __str__(self) -> str:
        return {"all": "all subjects", "only": "subject ", "but": "all but subject "}[self.scheme] + self.subject


@dataclass(frozen=True)
class Design:
    """A study: split trials, and `targets` that are values or the numbers of `classes`.

    If subjects are `indivisible`, each trial is there twice: to train the others' models, and to test its subject's.
    """

    trials: Trials
    targets: NDArray[Any]
    classes: NDArray[np.str_] | None
    indivisible: bool = False

    @cached_property
    def subjects(self) -> list[str]:
        """All subjects, with 2 before 10."""
        return sorted(set(self.trials.subjects.tolist()), key=natural)

    @cached_property
    def tested(self) -> dict[str, NDArray[np.int64]]:
        """For each subject that has test trials, their places among all test trials."""
        owners = self.trials.subjects[self.trials.split == TEST]
        return {name: places for name in self.subjects if len(places := np.flatnonzero(owners == name))}

    @cached_property
    def trained(self) -> list[str]:
        """The subjects that have training trials."""
        return [name for name in self.subjects if self.rows(Fit("only", name), TRAIN).any()]

    @cached_property
    def single_labelled(self) -> list[str]:
        """The subjects whose trials all have one label."""
        return [name for name in self.subjects if np.ptp(self.targets[self.trials.subjects == name]) == 0]

    @property
    def between_subjects(self) -> bool:
        """Whether a label belongs to a subject, as a diagnosis or an age does."""
        return len(self.single_labelled) == len(self.subjects) > 1

    @property
    def always_new(self) -> bool:
        """Whether every score is on a subject whom the model was not fitted on."""
        return self.between_subjects or self.indivisible or not set(self.tested) & set(self.trained)

    @cached_property
    def truth(self) -> NDArray[Any]:
        """The targets of the test trials."""
        return np.asarray(self.targets[self.trials.split == TEST])

    def rows(self, fit: Fit, part: int) -> Mask:
        """Return the trials of TRAIN or VALIDATION that a fit is given."""
        own = self.trials.subjects == fit.subject
        return np.asarray((self.trials.split == part) & {"all": True, "only": own, "but": ~own}[fit.scheme])

    def learnable(self, fit: Fit) -> bool:
        """Whether a fit's training trials have two different labels."""
        return len(np.unique(self.targets[self.rows(fit, TRAIN)])) > 1

    def models(self, protocol: int) -> dict[str, Fit]:
        """Return the fit behind each row of a protocol, by subject. A row that the data cannot give is left out."""
        if protocol != 4 and (self.between_subjects or self.indivisible):
            return {}
        rows = [name for name in self.subjects if name in self.trained or protocol == 4]
        rows = [name for name in rows if self.scored(protocol, name)]
        scheme = "all" if protocol == 1 else "only" if protocol <= 3 else "but"
        fits = {name: self._simplest(Fit(scheme, name)) for name in rows}
        return {name: fit for name, fit in fits.items() if self.learnable(fit)}

    def scored(self, protocol: int, subject: str) -> list[str]:
        """Return the subjects on whose test trials a row is scored."""
        if protocol == 6:
            return [name for name in self.tested if name != subject and name in self.trained]
        return [name for name in self.tested if (name != subject) == (protocol == 3)]

    def fits(self, protocols: Iterable[int]) -> dict[Fit, bool]:
        """Return the fits that these protocols need, each with whether it is then trained further."""
        needed: dict[Fit, bool] = {}
        for protocol in protocols:
            for fit in self.models(protocol).values():
                needed[fit] = needed.get(fit, False) or protocol in ADAPTED
        return needed

    def obstacle(self, protocol: int) -> str:
        """Say why a protocol has no row."""
        if self.between_subjects and protocol != 4:
            return "each subject has a single label, so only a subject who was left out is a fair test"
        if self.indivisible and protocol != 4:
            return "a subject's trials cannot be divided into a training and a test part"
        if len(self.subjects) == 1 and protocol > 2:
            return "there is only one subject"
        if protocol not in (3, 4) and not set(self.tested) & set(self.trained):
            return "the data's split holds out whole subjects, so none has both training and test trials"
        return "no fit would have training trials with two different labels"

    def _simplest(self, fit: Fit) -> Fit:
        """Return the fit on all subjects in place of one that is given the same trials."""
        everyone = Fit("all")
        same = all(np.array_equal(self.rows(fit, part), self.rows(everyone, part)) for part in (TRAIN, VALIDATION))
        return everyone if same else fit


def named(noun: str, items: Collection[Any]) -> str:
    """Return "subject 1" or "subjects 1, 2"."""
    return f"{noun}{'s' * (len(items) > 1)} {listed(items)}"
