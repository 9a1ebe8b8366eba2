"""TFM-Tokenizer: one EEG channel as integers, two a second, from a learnt vocabulary of time-frequency motifs."""

from typing import TYPE_CHECKING

from heptad.shared.exports import lazy_exports

if TYPE_CHECKING:
    from .analysis import analyse
    from .design import Design
    from .estimator import TokenFeatures
    from .plots import plot_analysis
    from .storage import load_tokenizer, save_tokenizer
    from .tokenizer import Tokenizer
    from .tokenizing import tokenize

__all__ = [
    "Design",
    "TokenFeatures",
    "Tokenizer",
    "analyse",
    "load_tokenizer",
    "plot_analysis",
    "save_tokenizer",
    "tokenize",
]

__getattr__ = lazy_exports(
    __name__,
    {
        "analysis": ["analyse"],
        "design": ["Design"],
        "estimator": ["TokenFeatures"],
        "plots": ["plot_analysis"],
        "storage": ["load_tokenizer", "save_tokenizer"],
        "tokenizer": ["Tokenizer"],
        "tokenizing": ["tokenize"],
    },
)


def __dir__() -> list[str]:
    return __all__
