"""The tasks by name."""

import gymnasium

from heptad.shared.errors import InputError

from .buttons import Buttons
from .put_back import PutBack
from .reach import Reach
from .shell_game import ShellGame
from .tabletop import Tabletop

TASKS: dict[str, type[Tabletop]] = {"shell-game": ShellGame, "buttons": Buttons, "put-back": PutBack, "reach": Reach}


def task_name(name: str) -> str | None:
    """Return the task that a name or a Gymnasium id means, if it is one of these."""
    if name in gymnasium.registry and not name.startswith("heptad/") and name not in TASKS:
        return None
    plain = name.strip().lower().replace("_", "-").removeprefix("heptad/").removesuffix("-v0")
    return plain if plain in TASKS else None


def make_task(name: str, *, size: int = 64, wait: int | tuple[int, int] | None = None) -> Tabletop:
    """Return the environment shell-game, buttons, put-back or reach. Its `expert()` gives the scripted action."""
    if (known := task_name(name)) is None:
        raise InputError(f"there is no task {name!r}; choose {', '.join(TASKS)}")
    return TASKS[known](size, wait, "rgb_array")
