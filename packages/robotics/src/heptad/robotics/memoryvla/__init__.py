"""MemoryVLA: a policy from images and an instruction to actions, with a bank of what it has seen."""

from typing import TYPE_CHECKING

from heptad.shared.exports import lazy_exports

if TYPE_CHECKING:
    from .network.memory import Memory
    from .offline import OfflineEvaluation, evaluate_offline
    from .policy import Policy, load_policy
    from .rollouts import Evaluation, evaluate
    from .training import train

__all__ = [
    "Evaluation",
    "Memory",
    "OfflineEvaluation",
    "Policy",
    "evaluate",
    "evaluate_offline",
    "load_policy",
    "train",
]

__getattr__ = lazy_exports(
    __name__,
    {
        "network.memory": ["Memory"],
        "offline": ["OfflineEvaluation", "evaluate_offline"],
        "policy": ["Policy", "load_policy"],
        "rollouts": ["Evaluation", "evaluate"],
        "training": ["train"],
    },
)


def __dir__() -> list[str]:
    return __all__
