"""What a command must know of folders before it loads anything heavy."""

from pathlib import Path

from heptad.shared.files import PathLike

KIND = "alphasteer"


def files_in(*folders: PathLike | None) -> list[Path]:
    """Return the files of a saved steering or a model's folder, which no output may replace."""
    names = ("config.json", "generation_config.json", "*token*.json", "vocab.json", "*.index.json", "*.safetensors")
    return [file for folder in folders if folder for name in names for file in Path(folder).glob(name)]
