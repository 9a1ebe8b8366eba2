"""MVPFormer: seizures in recordings with any channels, and forecasts, by multi-variate parallel attention."""

from typing import TYPE_CHECKING

from heptad.shared.exports import lazy_exports

if TYPE_CHECKING:
    from .classifying import Classification, classify
    from .detecting import Detection, detect
    from .evaluating import Evaluation, evaluate
    from .events import Event
    from .forecasting.workflow import Forecast, forecast
    from .importing import import_model
    from .model import Model, load_model
    from .network.attention import Cache, ParallelAttention
    from .training import pretrain, train

__all__ = [
    "Cache",
    "Classification",
    "Detection",
    "Evaluation",
    "Event",
    "Forecast",
    "Model",
    "ParallelAttention",
    "classify",
    "detect",
    "evaluate",
    "forecast",
    "import_model",
    "load_model",
    "pretrain",
    "train",
]

__getattr__ = lazy_exports(
    __name__,
    {
        "classifying": ["Classification", "classify"],
        "detecting": ["Detection", "detect"],
        "evaluating": ["Evaluation", "evaluate"],
        "events": ["Event"],
        "forecasting.workflow": ["Forecast", "forecast"],
        "importing": ["import_model"],
        "model": ["Model", "load_model"],
        "network.attention": ["Cache", "ParallelAttention"],
        "training": ["pretrain", "train"],
    },
)


def __dir__() -> list[str]:
    return __all__
