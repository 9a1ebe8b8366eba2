"""MindMix: how well a window of EEG fits a window of sound, for attention, retrieval and labels."""

from typing import TYPE_CHECKING

from heptad.shared.exports import lazy_exports

if TYPE_CHECKING:
    from .attending import attend
    from .evaluation import evaluate
    from .labelling import label
    from .model import load_model
    from .network.calra import CALRA
    from .reading.pairs import Pair, read_pairs
    from .retrieving import retrieve
    from .training import crossvalidate, pretrain, train

__all__ = [
    "CALRA",
    "Pair",
    "attend",
    "crossvalidate",
    "evaluate",
    "label",
    "load_model",
    "pretrain",
    "read_pairs",
    "retrieve",
    "train",
]

__getattr__ = lazy_exports(
    __name__,
    {
        "attending": ["attend"],
        "evaluation": ["evaluate"],
        "labelling": ["label"],
        "model": ["load_model"],
        "network.calra": ["CALRA"],
        "reading.pairs": ["Pair", "read_pairs"],
        "retrieving": ["retrieve"],
        "training": ["crossvalidate", "pretrain", "train"],
    },
)


def __dir__() -> list[str]:
    return __all__
