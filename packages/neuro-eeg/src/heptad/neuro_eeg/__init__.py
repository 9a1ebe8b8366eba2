"""EEG: one reader for recordings, decoders as scikit-learn estimators, and a benchmark that compares them."""

from typing import TYPE_CHECKING

from heptad.shared.exports import lazy_exports

if TYPE_CHECKING:
    from .classical import ClassicalDecoder
    from .comparison import benchmark
    from .embedding import Embedder, embed
    from .models import load_decoder, save_decoder
    from .networks.decoder import NeuralDecoder
    from .networks.storage import load_backbone
    from .predicting import predict
    from .preparation import Preparation, Reading
    from .pretraining import pretrain
    from .recordings import read_epochs
    from .training import train

__all__ = [
    "ClassicalDecoder",
    "Embedder",
    "NeuralDecoder",
    "Preparation",
    "Reading",
    "benchmark",
    "embed",
    "load_backbone",
    "load_decoder",
    "predict",
    "pretrain",
    "read_epochs",
    "save_decoder",
    "train",
]

__getattr__ = lazy_exports(
    __name__,
    {
        "classical": ["ClassicalDecoder"],
        "comparison": ["benchmark"],
        "embedding": ["Embedder", "embed"],
        "models": ["load_decoder", "save_decoder"],
        "networks.decoder": ["NeuralDecoder"],
        "networks.storage": ["load_backbone"],
        "predicting": ["predict"],
        "preparation": ["Preparation", "Reading"],
        "pretraining": ["pretrain"],
        "recordings": ["read_epochs"],
        "training": ["train"],
    },
)


def __dir__() -> list[str]:
    return __all__
