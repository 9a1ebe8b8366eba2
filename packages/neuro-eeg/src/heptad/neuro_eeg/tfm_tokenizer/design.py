"""A tokenizer's sizes and switches."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy as np

from heptad.shared import InputError
from heptad.shared.settings import choose_preset

_CHOICES = {
    "spectrum": ("magnitude", "log"),
    "paths": ("both", "frequency", "time"),
    "masking": ("bands", "random", "none"),
    "bins": (20, 40, 60, 80, 100),
}
# name: (the least value, the greatest)
_RANGES = {
    "codes": (2, 1 << 16),
    "width": (8, 1024),
    "band_width": (8, 1024),
    "heads": (1, 128),
    "frequency_depth": (0, 64),
    "fusion_depth": (0, 64),
    "decoder_depth": (0, 64),
    "seconds": (1, 600),
    "dropout": (0, 0.9),
    "decay": (0, 0.9999),
    "commitment": (0, 100),
    "smoothing": (0, 1),
    "time_gain": (0, 10),
}


@dataclass(frozen=True, kw_only=True)
class Design:
    """The defaults are the paper's.

    `bins` is the number of 1 Hz bins, and below 100 the signal is low-passed to match. `spectrum` is the "magnitude" S,
    or "log" for log(1 + S). `band_width` is the width of the frequency path. `seconds` is the window, which training
    sets from its data. `paths` is "both", "frequency" or "time". `masking` hides whole "bands" and frames, "random"
    cells, or "none". With `shared_mask` one mask serves a batch, and `whole_view` adds a third view that hides nothing.
    `commitment` is β. `time_gain` is the time path's size at the start. With `smoothing`, the decoder's target at f Hz
    is a Gaussian mean of the power, of deviation ½ + `smoothing`·f Hz.
    """

    codes: int = 8192
    width: int = 64
    band_width: int = 64
    heads: int = 8
    frequency_depth: int = 2
    fusion_depth: int = 2
    decoder_depth: int = 8
    bins: int = 100
    seconds: float = 10.0
    spectrum: str = "magnitude"
    paths: str = "both"
    masking: str = "bands"
    shared_mask: bool = True
    whole_view: bool = False
    dropout: float = 0.2
    decay: float = 0.99
    commitment: float = 1.0
    time_gain: float = 1.0
    smoothing: float = 0.0

    def __post_init__(self) -> None:
        for field in fields(self):
            name, value = field.name, getattr(self, field.name)
            if isinstance(value, np.generic):
                object.__setattr__(self, name, value := value.item())
            kinds: Any = int | float if field.type is float else field.type
            if not isinstance(value, kinds) or isinstance(value, bool) != (field.type is bool):
                what = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}
                raise InputError(f"the tokenizer's {name} must be {what[type(field.default)]}, not {value!r}")
            if name in _CHOICES and value not in _CHOICES[name]:
                raise InputError(
                    f"the tokenizer's {name} is one of {', '.join(map(str, _CHOICES[name]))}, not {value!r}"
                )
            if name in _RANGES and not _RANGES[name][0] <= value <= _RANGES[name][1]:
                raise InputError("the tokenizer's {} must be from {} to {}, not {}".format(name, *_RANGES[name], value))
        if any(width % 8 or width % self.heads for width in (self.width, self.band_width)):
            raise InputError(f"the tokenizer's widths must be multiples of 8 and of its {self.heads} heads")


PRESETS = {
    "paper": Design(),
    "small": Design(
        codes=256,
        band_width=32,
        heads=4,
        frequency_depth=1,
        fusion_depth=1,
        decoder_depth=2,
        bins=40,
        seconds=4.0,
        spectrum="log",
        shared_mask=False,
        dropout=0.0,
        decay=0.95,
        whole_view=True,
        time_gain=0.1,
        smoothing=0.05,
    ),
}


def design_of(preset: str, changes: Mapping[str, Any]) -> Design:
    """Return a preset with some entries replaced."""
    entries = asdict(choose_preset(preset, PRESETS))
    if unknown := [name for name in changes if name not in entries]:
        raise InputError(f"the tokenizer has no size {unknown[0]!r}; it has {', '.join(entries)}")
    return Design(**entries | dict(changes))
