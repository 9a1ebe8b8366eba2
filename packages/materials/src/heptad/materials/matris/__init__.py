"""MatRIS: an interatomic potential with separable attention over atoms, bonds and angles."""

from typing import TYPE_CHECKING

from heptad.shared.exports import lazy_exports

if TYPE_CHECKING:
    from .calculator import MatRISCalculator
    from .model import Model
    from .plots import plot_parity, plot_training
    from .predicting import Evaluation, evaluate, predict
    from .storage import load_model, save_model
    from .training import train

__all__ = [
    "Evaluation",
    "MatRISCalculator",
    "Model",
    "evaluate",
    "load_model",
    "plot_parity",
    "plot_training",
    "predict",
    "save_model",
    "train",
]

__getattr__ = lazy_exports(
    __name__,
    {
        "calculator": ["MatRISCalculator"],
        "model": ["Model"],
        "plots": ["plot_parity", "plot_training"],
        "predicting": ["Evaluation", "evaluate", "predict"],
        "storage": ["load_model", "save_model"],
        "training": ["train"],
    },
)


def __dir__() -> list[str]:
    return __all__
