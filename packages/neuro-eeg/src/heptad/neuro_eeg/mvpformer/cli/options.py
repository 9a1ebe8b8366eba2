"""The arguments that the commands of `heptad mvp` share."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated

import typer

from heptad.shared.command import option
from heptad.shared.files import check_outputs
from heptad.shared.locations import model_files

from ...preparation import Reading

EVENTS = "From scores to events"
Detector = Annotated[str, typer.Argument(metavar="MODEL", help="A model's folder, or line-length, which needs none.")]
Seizures = Annotated[
    Path | None,
    typer.Option(
        metavar="TABLE",
        help="Seizures' onset and duration in seconds.",
        show_default="beside the file, or its annotations",
    ),
]
Seizure = Annotated[
    str | None,
    typer.Option(metavar="CLASS", help="The windows' label that is a seizure.", show_default="1, sz or ictal"),
]
Keep = Annotated[
    int, typer.Option(min=0, help="Decide by this many channels, the best by variance and kurtosis. 0 is all.")
]
Smooth = Annotated[float, option(EVENTS, "Average the scores over this many seconds.", default=True)]
Gap = Annotated[float, option(EVENTS, "Join events this many seconds apart.", default=True)]
Shortest = Annotated[float, option(EVENTS, "Drop events under this many seconds.", default=True)]


def guard(
    outputs: Iterable[Path | None], data: Iterable[Path | None], reading: Reading, *others: Path | str | None
) -> None:
    """Refuse outputs that would replace a recording, a table of seizures, or a model's files. Detections may go."""
    from ..seizure_tables import is_detection
    from ..sources import files_read

    outputs = list(outputs)
    earlier = {path.name for path in outputs if path and path.is_file() and is_detection(path)}
    inputs = [file for source in data if source for file in files_read(source, reading)]
    inputs = [file for file in inputs if file.name not in earlier or not is_detection(file)]
    check_outputs(outputs, inputs=[*inputs, *others, *(file for other in others for file in model_files(other))])


def scored(scores: Mapping[str, float | None], *keys: str) -> str:
    """Return those of these scores, or of all, that are defined."""
    names = {"auc": "AUC", "f1": "F1"}
    known = ((key, scores.get(key)) for key in keys or scores)
    return ", ".join(
        f"{names.get(key, key.replace('_', ' '))} {value:.3f}" for key, value in known if value is not None
    )
