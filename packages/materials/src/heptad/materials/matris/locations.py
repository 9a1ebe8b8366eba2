"""Where models are kept."""

from pathlib import Path

from heptad.shared.errors import InputError
from heptad.shared.files import PathLike

KIND, CHECKPOINT = "MatRIS model", "checkpoint.safetensors"
SHIPPED = Path(__file__).parent.parent / "shipped"
NAMES = ("si", "universal")


def locate(name: PathLike) -> Path:
    """Return the folder or file of a model. The user's own comes before a shipped one of the same name."""
    path = Path(name).expanduser()
    shipped = str(name).lower()
    if shipped in NAMES and not (path / "config.json").is_file():
        return SHIPPED / shipped
    if not path.exists():
        raise InputError(
            f"{name}: there is no such model; give a folder, {', '.join(NAMES)}, or an authors' checkpoint"
        )
    return path.parent if path.name in ("config.json", "model.safetensors", CHECKPOINT) else path


def model_files(name: PathLike | None) -> list[Path]:
    """Return the files that no output may replace."""
    if name is None:
        return []
    return [path] if (path := locate(name)).is_file() else sorted(path.iterdir())
