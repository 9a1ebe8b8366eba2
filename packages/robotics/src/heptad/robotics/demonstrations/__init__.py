"""Robot demonstrations: read LeRobot, RLDS, robomimic and LIBERO data sets, and write LeRobot v3.0."""

from typing import TYPE_CHECKING

from heptad.shared.exports import lazy_exports

if TYPE_CHECKING:
    from .episode import Episode
    from .opening import Demonstrations, open_demonstrations
    from .writing import write_lerobot

__all__ = ["Demonstrations", "Episode", "open_demonstrations", "write_lerobot"]

__getattr__ = lazy_exports(
    __name__,
    {"episode": ["Episode"], "opening": ["Demonstrations", "open_demonstrations"], "writing": ["write_lerobot"]},
)


def __dir__() -> list[str]:
    return __all__
