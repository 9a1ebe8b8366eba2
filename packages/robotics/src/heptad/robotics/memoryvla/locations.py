"""Where policies are kept."""

from pathlib import Path

from heptad.shared.errors import InputError
from heptad.shared.files import PathLike

KIND, CHECKPOINT = "MemoryVLA policy", "checkpoint.safetensors"
SHIPPED = Path(__file__).parent / "shipped"
NAMES = ("shell-game",)


def locate(name: PathLike) -> Path:
    """Return a policy's folder. The user's own comes before a shipped one of the same name."""
    path = Path(name).expanduser()
    if str(name).lower() in NAMES and not (path / "config.json").is_file():
        return SHIPPED / str(name).lower()
    if not path.is_dir():
        raise InputError(f"{name}: there is no such policy; give a folder from `heptad vla train`, or {NAMES[0]}")
    return path
