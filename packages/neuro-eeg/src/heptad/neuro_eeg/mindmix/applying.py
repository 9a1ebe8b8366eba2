"""Reading new data as a model's own were read."""

from collections.abc import Callable, Sequence

from heptad.shared import InputError

from ..wording import listed
from .model import MindMix
from .reading.corpus import Corpus, read_corpus
from .reading.pairs import Pair
from .repeats import heard
from .stretches import Sound, Stretch

Progress = Callable[[float, str], None] | None


def read_for(model: MindMix, pairs: Sequence[Pair], on_progress: Progress, *, silent: bool = False) -> Corpus:
    """Read pairs, or their EEG alone, and say whose spatial map each listener gets."""
    names = model.names
    corpus = read_corpus(
        pairs,
        model.design,
        known=names.channels,
        listeners=names.listeners,
        silent=silent,
        device=str(model.device),
        on_progress=on_progress,
    )
    new = dict.fromkeys(s.listener or "one without a name" for s in corpus.stretches if model.listener(s) < 0)
    if new and len(names.listeners) > 1:
        corpus.notes.append(
            f"New listeners get the shared spatial map: {listed(new)}. The model has its own for "
            f"{listed(names.listeners)}; --listener or a column `listener` names one."
        )
    return corpus


def familiar(model: MindMix, sounds: Sequence[Sound]) -> list[str]:
    """Return a note if the model was trained on some of these sounds."""
    masks = heard(model.heard, [sound.rises for sound in sounds], model.design.rate)
    share = sum(mask.sum() for mask in masks) / sum(map(len, masks))
    return [f"{share:.0%} of this audio was heard in training, which may favour it."] if share >= 0.01 else []


def starts_of(stretches: Sequence[Stretch], size: int, hop: int, rate: int) -> list[tuple[Stretch, range]]:
    """Return the stretches that hold a window, each with its windows' first frames."""
    if (longest := max(map(len, stretches))) < size:
        raise InputError(
            f"{stretches[0].trial}: the longest unbroken signal lasts {longest / rate:g} s, which is less than a "
            f"window of {size / rate:g} s"
        )
    return [(stretch, range(0, len(stretch) - size + 1, hop)) for stretch in stretches if len(stretch) >= size]


def times(stretch: Stretch, starts: Sequence[int], rate: int) -> list[float]:
    """Return the windows' onsets in their recording or trial, in seconds."""
    return [round(stretch.onset + (stretch.first + start) / rate, 6) for start in starts]
