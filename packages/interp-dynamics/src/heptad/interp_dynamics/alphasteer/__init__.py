"""AlphaSteer: make a chat model refuse some prompts, by a gate that is blind to benign ones."""

from typing import TYPE_CHECKING

from heptad.shared.exports import lazy_exports

if TYPE_CHECKING:
    from .evaluating import Evaluation, Point, evaluate
    from .fitting import FitWarning, fit
    from .generating import Answer, generate
    from .network import load_model
    from .plots import plot_evaluation, plot_fit
    from .prompts import read_prompts
    from .steering import Steered, Steering, steer
    from .storage import load_steering, save_steering
    from .verdicts import is_refusal

__all__ = [
    "Answer",
    "Evaluation",
    "FitWarning",
    "Point",
    "Steered",
    "Steering",
    "evaluate",
    "fit",
    "generate",
    "is_refusal",
    "load_model",
    "load_steering",
    "plot_evaluation",
    "plot_fit",
    "read_prompts",
    "save_steering",
    "steer",
]

__getattr__ = lazy_exports(
    __name__,
    {
        "evaluating": ["Evaluation", "Point", "evaluate"],
        "fitting": ["FitWarning", "fit"],
        "generating": ["Answer", "generate"],
        "network": ["load_model"],
        "plots": ["plot_evaluation", "plot_fit"],
        "prompts": ["read_prompts"],
        "steering": ["Steered", "Steering", "steer"],
        "storage": ["load_steering", "save_steering"],
        "verdicts": ["is_refusal"],
    },
)


def __dir__() -> list[str]:
    return __all__
