"""From a trainer's keyword arguments to the frozen dataclasses that hold them."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any, TypeVar

from heptad.shared.errors import InputError

T = TypeVar("T")


def sort_settings(function: str, settings: Mapping[str, Any], *kinds: Any) -> list[dict[str, Any]]:
    """Return, for each dataclass, the settings that are its fields. None counts as not given.

    NumPy's scalars become Python's, so that they can be saved as JSON. A stranger is a TypeError of `function`.
    """
    names = [{entry.name for entry in fields(kind)} for kind in kinds]
    if unknown := sorted(set(settings).difference(*names)):
        raise TypeError(f"{function}() got an unexpected keyword argument {unknown[0]!r}")
    given = {
        name: value.item() if getattr(value, "shape", None) == () else value
        for name, value in settings.items()
        if value is not None
    }
    return [{name: value for name, value in given.items() if name in own} for own in names]


def choose_preset(name: str, presets: Mapping[str, T]) -> T:
    """Return the preset of that name."""
    if name not in presets:
        raise InputError(f"preset {name!r} is not known; choose {' or '.join(presets)}")
    return presets[name]
