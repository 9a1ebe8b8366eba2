"""Where policies are kept."""

from pathlib import Path

from heptad.shared.errors import InputError
from heptad.shared.files import PathLike
from heptad.shared.locations import locate

KIND = "MemoryVLA policy"
# The shipped policy, which is named after its task.
SHELL_GAME = Path(__file__).parent / "shipped" / "shell-game"


def policy_folder(name: PathLike) -> Path:
    """Return the folder of the user's policy, or of the shipped one."""
    if not (folder := locate(name, SHELL_GAME)).is_dir():
        raise InputError(
            f"{name}: there is no such policy; give a folder from `heptad vla train`, or {SHELL_GAME.name}"
        )
    return folder
