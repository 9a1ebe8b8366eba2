"""Where models are kept."""

from pathlib import Path

from heptad.shared import locations
from heptad.shared.errors import InputError
from heptad.shared.files import PathLike

KIND = "MatRIS model"
SHIPPED = Path(__file__).parent.parent / "shipped"
NAMES = ("si", "universal")
NO_CHECKPOINT = "to go on from a model, pass --from"


def locate(name: PathLike) -> Path:
    """Return a model's folder, or the file of an authors' checkpoint."""
    path = locations.locate(name, *(SHIPPED / shipped for shipped in NAMES))
    if not path.exists():
        raise InputError(
            f"{name}: there is no such model; give a folder, {', '.join(NAMES)}, or an authors' checkpoint"
        )
    return path


def model_files(name: PathLike | None) -> list[Path]:
    """Return the files that no output may replace."""
    if name is None:
        return []
    return [path] if (path := locate(name)).is_file() else sorted(path.iterdir())
