"""How the commands word their results, and guard their files."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from heptad.shared.command import note
from heptad.shared.files import check_outputs
from heptad.shared.locations import model_files

from ..locations import SHIPPED
from ..preparation import Reading


def scored(scores: Mapping[str, float | None]) -> str:
    """Return the scores that are defined."""
    return ", ".join(f"{name.replace('_', ' ')} {value:.4g}" for name, value in scores.items() if value is not None)


def tell(notes: Iterable[str], warnings: Iterable[str] = ()) -> None:
    """Pass on what was noticed."""
    for text in (*notes, *(f"Warning: {warning}" for warning in warnings)):
        note(text)


def check_files(outputs: Iterable[Path | None], data: Iterable[Path], reading: Reading, model: str | None) -> None:
    """Refuse outputs that would replace a recording, a table of labels, or a model's files."""
    from ..recordings import input_files

    inputs = [file for source in data for file in input_files(source, reading)]
    check_outputs(outputs, inputs=[*inputs, *model_files(model, *SHIPPED.iterdir())])
