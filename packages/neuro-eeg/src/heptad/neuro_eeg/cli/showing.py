"""How the commands that train and apply a model word their results, and guard their files."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from heptad.shared.files import check_outputs

from ..preparation import Reading


def scored(scores: Mapping[str, float | None]) -> str:
    """Return the scores that are defined."""
    return ", ".join(f"{name.replace('_', ' ')} {value:.4g}" for name, value in scores.items() if value is not None)


def check_files(outputs: Iterable[Path | None], data: Iterable[Path], reading: Reading, model: str | None) -> None:
    """Refuse outputs that would replace a recording, a table of labels, or a model's files."""
    from ..locations import locate
    from ..recordings import input_files

    inputs = [file for source in data for file in input_files(source, reading)]
    if model is not None and (folder := locate(model)).is_dir():
        inputs += [folder / "config.json", *folder.glob("*.safetensors")]
    check_outputs(outputs, inputs=inputs)
