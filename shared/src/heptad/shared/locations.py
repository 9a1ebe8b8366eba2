"""Where a saved model's files are. A command can ask before it loads anything heavy."""

from pathlib import Path

from heptad.shared.errors import InputError
from heptad.shared.files import PathLike, expanded

CONFIG, ARRAYS, CHECKPOINT = "config.json", "model.safetensors", "checkpoint.safetensors"


def locate(name: PathLike, *shipped: Path) -> Path:
    """Return a model's folder, for which one of its files or the name of a `shipped` folder may stand.

    The user's own model comes before a shipped one of the same name.
    """
    path = expanded(name)
    for folder in shipped:
        if str(name).lower() == folder.name and not (path / CONFIG).is_file():
            return folder
    return path.parent if path.name in (CONFIG, ARRAYS, CHECKPOINT) and not path.is_dir() else path


def model_files(name: PathLike | None, *shipped: Path) -> list[Path]:
    """Return the files of a model, which no other output may replace."""
    return [] if name is None else [locate(name, *shipped) / file for file in (CONFIG, ARRAYS)]


def check_resume(folder: PathLike | None, resume: bool, hint: str = "start without --resume") -> None:
    """Refuse, before any data is read, to resume from a folder without a checkpoint."""
    if resume and not (folder is not None and Path(folder, CHECKPOINT).is_file()):
        raise InputError(f"{folder or '--out'}: there is no checkpoint to resume; {hint}")
