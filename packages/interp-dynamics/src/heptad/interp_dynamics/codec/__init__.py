"""CODEC: what each channel of a network contributes to its output, and the modes in which channels do so together."""

from typing import TYPE_CHECKING

from heptad.shared.exports import lazy_exports

if TYPE_CHECKING:
    from .ablating import ablate
    from .classifiers import Classifier, load_classifier
    from .depth import depth_statistics
    from .explaining import explain
    from .maps import contribution_map, masked_image
    from .measuring import Contributions, contributions
    from .modes import Modes, fit_modes
    from .plots import plot_control, plot_depth, plot_receptive_fields
    from .retina import ReceptiveFields, Retina, fit_retina, receptive_fields
    from .storage import Explanation, load_explanation
    from .switching import Control, Effect, control, switched_off, top_channels
    from .targets import surprisal

__all__ = [
    "Classifier",
    "Contributions",
    "Control",
    "Effect",
    "Explanation",
    "Modes",
    "ReceptiveFields",
    "Retina",
    "ablate",
    "contribution_map",
    "contributions",
    "control",
    "depth_statistics",
    "explain",
    "fit_modes",
    "fit_retina",
    "load_classifier",
    "load_explanation",
    "masked_image",
    "plot_control",
    "plot_depth",
    "plot_receptive_fields",
    "receptive_fields",
    "surprisal",
    "switched_off",
    "top_channels",
]

__getattr__ = lazy_exports(
    __name__,
    {
        "ablating": ["ablate"],
        "classifiers": ["Classifier", "load_classifier"],
        "depth": ["depth_statistics"],
        "explaining": ["explain"],
        "maps": ["contribution_map", "masked_image"],
        "measuring": ["Contributions", "contributions"],
        "modes": ["Modes", "fit_modes"],
        "plots": ["plot_control", "plot_depth", "plot_receptive_fields"],
        "retina": ["ReceptiveFields", "Retina", "fit_retina", "receptive_fields"],
        "storage": ["Explanation", "load_explanation"],
        "switching": ["Control", "Effect", "control", "switched_off", "top_channels"],
        "targets": ["surprisal"],
    },
)


def __dir__() -> list[str]:
    return __all__
