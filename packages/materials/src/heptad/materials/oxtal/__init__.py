"""OXtal: packings of organic molecules, from their SMILES strings."""

from typing import TYPE_CHECKING

from heptad.shared.exports import lazy_exports

if TYPE_CHECKING:
    from .evaluating import Evaluation, evaluate
    from .model import Model, load_model
    from .predicting import Prediction, predict
    from .training import train

__all__ = ["Evaluation", "Model", "Prediction", "evaluate", "load_model", "predict", "train"]

__getattr__ = lazy_exports(
    __name__,
    {
        "evaluating": ["Evaluation", "evaluate"],
        "model": ["Model", "load_model"],
        "predicting": ["Prediction", "predict"],
        "training": ["train"],
    },
)


def __dir__() -> list[str]:
    return __all__
