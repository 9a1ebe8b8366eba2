"""A trained model: its network, its baselines, and the folder that holds them."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from heptad.shared import ComputationError, InputError
from heptad.shared.devices import choose_device
from heptad.shared.files import PathLike
from heptad.shared.folders import open_folder, save_folder
from heptad.shared.locations import locate

from ..channels import channel_key
from ..locations import kind_of
from ..wording import listed
from .backward import Backward
from .design import Design
from .network.whole import Names, Network, Side
from .repeats import Print
from .stretches import Sound, Stretch, rows_of, windows

MODEL, ENCODER = "MindMix model", "pre-trained MindMix encoder"
USUAL_KIND = "speech"
# The frames, over all windows or pairs, that go through the network at once.
_BLOCK = 1 << 15


def eeg_windows(stretch: Stretch, starts: Sequence[int], size: int, design: Design) -> NDArray[np.float32]:
    """Return windows of `size` frames as the EEG's tower takes them."""
    return windows(stretch.eeg, (start * design.stride for start in starts), (size + design.after) * design.stride)


def audio_windows(sound: Sound, starts: Sequence[int], size: int, design: Design) -> NDArray[np.float32]:
    """Return windows of `size` frames as the audio's tower takes them."""
    return windows(sound.features, (start - design.margin for start in starts), size + 2 * design.margin)


@dataclass
class MindMix:
    """A model that `train` made or `load_model` opened, to be passed to `evaluate`, `attend`, `retrieve` or `label`.

    `backward` is the linear model of the same data, and `heard` the prints of the audio that shaped either.
    `audio_only` (features + 1, classes) is the head's control.
    """

    design: Design
    names: Names
    network: Network = field(repr=False)
    backward: Backward = field(repr=False)
    heard: list[Print] = field(default_factory=list, repr=False)
    audio_only: NDArray[np.float32] | None = field(default=None, repr=False)

    @property
    def device(self) -> torch.device:
        """Where the network is."""
        return self.network.encoder.times.device

    def kind(self, stretch: Stretch) -> int:
        """Return the row of a stretch's kind of sound. A model of one kind takes that for unnamed sounds."""
        kinds = self.names.kinds
        if (name := stretch.kind or (kinds[0] if len(kinds) == 1 else "")) not in kinds:
            asked = f"not {name}" if name else "and needs to be told which with --kind or a column `kind`"
            raise InputError(f"{stretch.trial}: the model knows the kinds of sound {listed(kinds)}, {asked}")
        return kinds.index(name)

    def listener(self, stretch: Stretch) -> int:
        """Return the row of a stretch's listener, or -1 for a new one."""
        return self.names.listeners.index(stretch.listener) if stretch.listener in self.names.listeners else -1

    def blocks(self, count: int, size: int) -> Iterator[slice]:
        """Divide windows or pairs of `size` frames into as many as go through the network at once."""
        step = max(1, _BLOCK // (8 if self.design.pooled else 1) // size)
        return (slice(start, start + step) for start in range(0, count, step))

    def eeg_side(self, stretch: Stretch, starts: Sequence[int], size: int) -> Side:
        """Encode windows of EEG."""
        signals = torch.from_numpy(eeg_windows(stretch, starts, size, self.design)).to(self.device)
        electrodes = torch.tensor(rows_of(stretch.channels, self.names.channels), device=self.device)
        return self.network.encode(signals, electrodes, electrodes.new_full((len(starts),), self.listener(stretch)))

    def audio_side(self, sound: Sound, starts: Sequence[int], size: int) -> Side:
        """Encode windows of a sound."""
        if len(sound.features) != self.names.audio_features:
            raise InputError(f"{self.design.wav2vec2}: is not the wav2vec2 that the model was trained with")
        side: Side = self.network.audio(
            torch.from_numpy(audio_windows(sound, starts, size, self.design)).to(self.device)
        )
        return side

    @torch.no_grad()
    def scores(self, stretch: Stretch, sounds: Sequence[Sound], pairs: NDArray[np.int64], size: int) -> NDArray[Any]:
        """Return the score of each row of `pairs`: the EEG's first frame, a sound, and that sound's first frame.

        Nothing here knows which pair is true. Rows that share their EEG should be neighbours.
        """
        found = []
        for block in self.blocks(len(pairs), size):
            starts, eeg_rows = np.unique(pairs[block, 0], return_inverse=True)
            clips, audio_rows = np.unique(pairs[block, 1:], axis=0, return_inverse=True)
            eeg = self.eeg_side(stretch, starts.tolist(), size).tokens
            by_sound = [(sounds[number], clips[clips[:, 0] == number, 1]) for number in np.unique(clips[:, 0])]
            audio = torch.cat([self.audio_side(sound, own.tolist(), size).tokens for sound, own in by_sound])
            found.append(self.network.fusion(eeg[eeg_rows], audio[audio_rows.ravel()], self.kind(stretch)))
        return finite(torch.cat(found)) if found else np.zeros(0)

    def save(self, folder: PathLike) -> None:
        """Write the model's folder."""
        linear = {name: getattr(self.backward, name) for name in ("listeners", "target", "penalty")}
        config = {"design": asdict(self.design), "names": asdict(self.names), "backward": linear}
        arrays = {f"network.{name}": tensor.cpu().numpy() for name, tensor in self.network.state_dict().items()}
        arrays |= {"backward": self.backward.weights, "heard.lengths": np.array([*map(len, self.heard)], np.int64)}
        arrays["heard.bits"] = np.packbits(np.concatenate([np.zeros(0, bool), *self.heard]))
        save_folder(folder, MODEL, config, arrays | ({} if self.audio_only is None else {"audio": self.audio_only}))


def finite(values: Tensor) -> NDArray[np.float64]:
    """Return a network's outputs as an array."""
    if not values.isfinite().all():
        raise ComputationError("the network's outputs are not all finite; train it again at a lower learning rate")
    return np.asarray(values.cpu().numpy(), np.float64)


def _described(config: dict[str, Any]) -> tuple[Design, Names]:
    names: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in config["names"].items()}
    return Design(**config["design"]), Names(**names)


def _weights(arrays: dict[str, NDArray[Any]]) -> dict[str, Tensor]:
    return {k.removeprefix("network."): torch.from_numpy(v) for k, v in arrays.items() if k.startswith("network.")}


def load_model(folder: PathLike, device: str = "auto") -> MindMix:
    """Open a folder that `train` wrote."""
    if kind_of(folder := locate(folder)) == ENCODER:
        raise InputError(f"{folder}: is an encoder that has heard no sound yet; pass it to `train` as --from")
    with open_folder(folder, MODEL) as (config, arrays), torch.random.fork_rng([]):
        design, names = _described(config)
        network, linear, lengths = Network(design, names), config["backward"], arrays["heard.lengths"]
        try:
            network.load_state_dict(_weights(arrays))
        except RuntimeError:
            raise InputError(f"{folder}: is damaged: its weights do not fit its settings") from None
        backward = Backward(
            arrays["backward"], names.channels, (*linear["listeners"],), linear["target"], linear["penalty"]
        )
        heard = np.split(np.unpackbits(arrays["heard.bits"]).astype(bool), np.cumsum(lengths))[:-1]
    return MindMix(design, names, network.to(choose_device(device)).eval(), backward, heard, arrays.get("audio"))


def as_model(model: MindMix | PathLike, device: str) -> MindMix:
    """Take a model, which stays on its device, or its folder."""
    return model if isinstance(model, MindMix) else load_model(model, device)


@dataclass(frozen=True)
class Start:
    """Weights to begin from: those of stage 1 alone, or of a whole model."""

    design: Design
    names: Names
    weights: dict[str, Tensor] = field(repr=False)
    heard: list[Print] = field(default_factory=list, repr=False)

    @property
    def aligned(self) -> bool:
        """Whether the weights have been through stage 2."""
        return bool(self.names.kinds)

    def only(self, channels: Sequence[str]) -> "Start":
        """Return an encoder without the electrodes that are not among these."""
        keys = set(map(channel_key, channels))
        rows = [row for row, name in enumerate(self.names.channels) if channel_key(name) in keys]
        weights = self.weights | {"encoder.electrodes": self.weights["encoder.electrodes"][rows]}
        return Start(self.design, Names(tuple(self.names.channels[row] for row in rows)), weights)

    def save(self, folder: PathLike) -> None:
        """Write the folder of a pre-trained encoder."""
        arrays = {f"network.{name}": tensor.cpu().numpy() for name, tensor in self.weights.items()}
        save_folder(folder, ENCODER, {"design": asdict(self.design), "names": asdict(self.names)}, arrays)

    def copy_into(self, network: Network, names: Names) -> None:
        """Copy all weights that fit. The tables may have gained rows at their ends."""
        for name, own in network.state_dict().items():
            given = self.weights.get(name)
            if given is None or (name.startswith("head.") and names.classes != self.names.classes):
                continue
            grows = {"encoder.electrodes": 1, "eeg.shared": 1, "eeg.own": 2, "fusion.maps": 1}.get(name, 0)
            if given.shape[grows:] == own.shape[grows:]:
                own[tuple(map(slice, given.shape[:grows]))] = given


def load_start(source: Start | MindMix | PathLike) -> Start:
    """Open the folder of either stage."""
    if isinstance(source, Start):
        return source
    if not isinstance(source, MindMix) and kind_of(source := locate(source)) == ENCODER:
        with open_folder(source, ENCODER) as (config, arrays):
            # A file's arrays come in any order, and a checkpoint knows its start by a checksum over them.
            return Start(*_described(config), dict(sorted(_weights(arrays).items())))
    model = as_model(source, "cpu")
    return Start(model.design, model.names, dict(model.network.state_dict()), model.heard)
