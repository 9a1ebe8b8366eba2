"""The sizes of a network, the signals that it takes, and how it is trained."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Self

from heptad.shared import InputError
from heptad.shared.settings import choose_preset

from ..preparation import Preparation
from ..wording import listed

AUDIO = ("envelope", "mel", "wav2vec2")
ENVELOPE_FEATURES, MEL_BANDS = 4, 32
# What the weights of stage 1 depend on.
ENCODER_SIZES = ("rate", "stride", "patch", "span", "width", "depth", "heads", "codes", "code_width")
# What may change when a whole model is trained further.
FREE: tuple[str, ...] = (
    "band",
    "notch",
    "reference",
    "wav2vec2",
    "window",
    "dropout",
    "group",
    "batch",
    "epochs",
    "learning_rate",
)
FREE += ("slow", "decay", "warmup", "penalty")
_MAY_BE_ZERO = ("components", "lags", "reach", "dropout", "decay", "penalty", "warmup")


@dataclass(frozen=True, kw_only=True)
class Design:
    """All settings of both stages. The defaults are the preset `small`.

    Time is counted in frames, `rate` to the second. A frame holds `stride` samples of EEG and one column of audio.
    """

    preset: str = "small"
    rate: int = 32
    stride: int = 1
    band: tuple[float, float] = (0.5, 15.0)
    notch: tuple[float, ...] = ()
    reference: tuple[str, ...] = ()
    audio: str = "envelope"
    wav2vec2: str = "facebook/wav2vec2-base-960h"
    window: float = 2.0  # seconds, in training

    patch: int = 8  # samples
    span: int = 5  # patches that the Transformer sees together
    width: int = 32
    depth: int = 1
    heads: int = 2
    codes: int = 256
    code_width: int = 8
    rows: int = 32  # electrodes in an example of stage 1

    pooled: bool = False  # one token for each side, as published
    components: int = 4  # of the spatial map; with 0, the encoder is given each electrode
    transformer: bool = True  # False leaves the linear path of the EEG alone, unless pooled
    reach: float = 0.4  # seconds of EEG after a frame that its token sees, unless pooled

    fusion: str = "calra"  # or "concat"
    type_map: bool = True
    attention: bool = True
    low_rank: bool = True
    features: int = 8  # D
    rank: int = 8
    fusion_heads: int = 1
    lags: int = 1  # tokens on each side that the cross-attention reaches
    dropout: float = 0.0
    temperature: float = 0.14  # at the start

    group: int = 4  # windows that are each other's negatives
    batch: int = 96  # windows, at most
    epochs: int = 16
    learning_rate: float = 1e-2
    slow: float = 0.1  # the share of that rate which the Transformer and the fusion get
    decay: float = 0.0
    warmup: float = 0.03
    penalty: float = 0.5  # on the squared norm of a listener's own spatial map

    def __post_init__(self) -> None:
        for field in fields(self):
            value, kind = getattr(self, field.name), type(field.default)
            if kind is not tuple and type(value) is not kind and not (kind is float and type(value) is int):
                wanted = {bool: "true or false", int: "a whole number", float: "a number", str: "a word"}[kind]
                raise InputError(f"{field.name} takes {wanted}, not {value!r}")
            if kind in (int, float) and not (0 < value < 1e6 or (value == 0 and field.name in _MAY_BE_ZERO)):
                raise InputError(f"{field.name} must be above 0 and below a million, not {value}")
        steps = Preparation(band=self.band, notch=self.notch or None, reference=self.reference or None)
        for name in ("band", "notch", "reference"):
            object.__setattr__(self, name, getattr(steps, name) or ())
        for problem, message in (
            (self.audio not in AUDIO, f"the audio features are {listed(AUDIO)}, not {self.audio!r}"),
            (self.fusion not in ("calra", "concat"), f"fusion is calra or concat, not {self.fusion!r}"),
            (self.width % self.heads, f"width {self.width} must be a multiple of heads {self.heads}"),
            (self.features % self.fusion_heads, "features must be a multiple of fusion_heads"),
            (not 20 <= self.rate <= 200, f"rate must lie between 20 and 200 frames a second, not {self.rate}"),
            (not 0.25 <= self.window <= 600, f"a window must last 0.25 to 600 s, not {self.window:g}"),
            (self.band[0] >= self.sfreq / 2, f"a band from {self.band[0]:g} Hz is above what {self.sfreq} Hz holds"),
            (max(self.dropout, self.warmup) >= 1, "dropout and warmup must be below 1"),
            (min(self.group, self.patch, self.span) < 2, "group, patch and span must be at least 2"),
            (self.batch < self.group, f"a batch must hold at least one group of {self.group} windows"),
            (not self.pooled and not self.components, "components=0 needs pooled=true"),
        ):
            if problem:
                raise InputError(message)

    @property
    def sfreq(self) -> int:
        """The EEG's rate in Hz."""
        return self.rate * self.stride

    @property
    def after(self) -> int:
        """The frames of EEG that a window takes from beyond its end, since EEG follows sound."""
        return 0 if self.pooled else round(self.reach * self.rate)

    @property
    def margin(self) -> int:
        """The frames of audio that a window takes on each side."""
        return 0 if self.pooled else round(0.1 * self.rate)

    def frames(self, seconds: float) -> int:
        """Return the length of a window."""
        if not (math.isfinite(seconds) and 0.25 <= seconds <= 1e5):
            raise InputError(f"a window must last at least 0.25 s and at most a day, not {seconds:g} s")
        return round(seconds * self.rate)

    def changed(self, changes: Mapping[str, Any]) -> Self:
        """Return a copy with these settings."""
        known = [field.name for field in fields(self) if field.name != "preset"]
        if unknown := [name for name in changes if name not in known]:
            raise InputError(f"there is no setting {listed(unknown)}; there are {listed(known, 50)}")
        return replace(self, **changes)


PRESETS = {
    "small": Design(),
    "paper": Design(
        preset="paper",
        rate=50,
        stride=4,
        band=(0.1, 75.0),
        audio="wav2vec2",
        patch=200,
        span=2,
        width=200,
        depth=12,
        heads=10,
        codes=8192,
        code_width=64,
        rows=128,
        pooled=True,
        components=0,
        features=256,
        rank=128,
        fusion_heads=4,
        dropout=0.1,
        temperature=0.07,
        group=32,
        batch=32,
        epochs=100,
        learning_rate=1e-4,
        slow=1.0,
        decay=0.05,
        warmup=0.1,
    ),
}


def design_of(preset: str | None, changes: Mapping[str, Any] | None = None) -> Design:
    """Return a preset, `small` by default, with changes."""
    return choose_preset((preset or "small").lower(), PRESETS).changed(changes or {})
