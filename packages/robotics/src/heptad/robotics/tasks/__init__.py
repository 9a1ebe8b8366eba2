"""Four Gymnasium tasks in MuJoCo, with scripted experts. Importing this registers them as `heptad/<name>-v0`."""

import gymnasium

from .catalogue import TASKS, make_task
from .recording import demonstrate

__all__ = ["demonstrate", "make_task"]

for _name, _task in TASKS.items():
    gymnasium.register(f"heptad/{_name}-v0", entry_point=f"{_task.__module__}:{_task.__name__}")
