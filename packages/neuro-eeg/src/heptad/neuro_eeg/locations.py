"""Where a model's name leads, and what kind of model lies there."""

import json
from pathlib import Path
from typing import Any

from heptad.shared import InputError, locations
from heptad.shared.files import PathLike, read_text
from heptad.shared.locations import CONFIG

DECODER, BACKBONE, TOKENIZER = "EEG decoder", "pre-trained EEG backbone", "EEG tokenizer"
SHIPPED = Path(__file__).parent / "shipped"


def locate(source: PathLike) -> Path:
    """Return a model's folder. A shipped model's name yields only to a model folder of the same name."""
    return locations.locate(source, *SHIPPED.iterdir())


def read_config(folder: Path) -> dict[str, Any]:
    """Return a model folder's config, without reading its weights."""
    if not (folder / CONFIG).is_file():
        cause = f"is not a model folder, since it has no {CONFIG}" if folder.exists() else "there is no such folder"
        raise InputError(f"{folder}: {cause}; give one that train or pretrain wrote")
    try:
        config = json.loads(read_text(folder / CONFIG, limit=1 << 26))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{folder / CONFIG}: is not JSON ({error})") from None
    if not isinstance(config, dict):
        raise InputError(f"{folder / CONFIG}: is not the config of a model")
    return config


def kind_of(folder: Path) -> str | None:
    """Return the kind of a saved model, or None for a folder that another library wrote."""
    kind = read_config(folder).get("kind")
    return None if kind is None else str(kind)


def shown_name(folder: Path) -> str:
    """Return a model's folder for a person, who need not know where the package is installed."""
    return f"the shipped {folder.name}" if folder.parent == SHIPPED else str(folder)


def stored_filters(source: PathLike) -> dict[str, Any]:
    """Return the band, notch and average reference that a saved model's signals went through, where it says."""
    config = read_config(folder) if (folder := locate(source)).exists() else {}
    steps = config.get("preparation") or config.get("backbone", config).get("record", {}).get("preparation", {})
    average = [name.lower() for name in steps.get("reference") or ()] == ["average"]
    return {name: steps.get(name) for name in ("band", "notch", "reference")[: 2 + average]}
