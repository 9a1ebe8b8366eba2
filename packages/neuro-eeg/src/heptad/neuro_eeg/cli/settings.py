"""The options that `train` and `pretrain` share."""

import json
import re
from typing import Annotated, Any

from heptad.shared import InputError
from heptad.shared.command import option

NETWORK, TRAINING = "Networks", "Training a network"
FROM = ("--from", "--pretrained")
Preset = Annotated[str | None, option(NETWORK, "small trains on two cores; paper is the published size.", "small")]
Tokenizer = Annotated[str | None, option(NETWORK, "The tokenizer's folder, for models on tokens.", "the shipped one")]
BatchSize = Annotated[int | None, option(TRAINING, "Trials in a batch.", min=1)]
LearningRate = Annotated[float | None, option(TRAINING, "The greatest learning rate.")]


def settings(text: str | None, flag: str) -> dict[str, Any] | None:
    """Read NAME=VALUE,NAME=VALUE. A value is JSON where it can be, such as 3, true or [8,13], and otherwise text."""
    if text is None:
        return None
    found = {}
    for entry in re.split(r"[:,]\s*(?=[A-Za-z_][\w-]*\s*=)", text):
        name, mark, value = (part.strip() for part in entry.partition("="))
        if not (name and mark and value):
            raise InputError(f"{flag} takes NAME=VALUE with commas between them, not {text!r}")
        try:
            found[name.replace("-", "_")] = json.loads(value.lower() if value.lower() in ("true", "false") else value)
        except (ValueError, RecursionError):
            found[name.replace("-", "_")] = value
    return found


def given(**options: Any) -> dict[str, Any]:
    """Return the options that the user gave."""
    return {name: value for name, value in options.items() if value is not None}
