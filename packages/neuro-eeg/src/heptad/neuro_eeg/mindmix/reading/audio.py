"""Sounds from audio files, arrays, columns of text, and channels of a recording."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heptad.shared import InputError
from heptad.shared.files import PathLike, natural

from ...preparation import Reading
from ...recordings import arrays, formats, naming, open_recording
from ...wording import counted, listed
from ..design import Design
from ..features import WAVE_RATE, from_envelope, from_wave, resampled
from ..stretches import Sound
from .wav2vec import Wav2Vec2

# A file, FILE:PART, or numbers with their rate in Hz.
Audio = PathLike | tuple[Any, float]
SOUND_FILES = (".wav", ".flac", ".ogg", ".opus", ".mp3", ".aif", ".aiff", ".au", ".caf", ".w64", ".rf64")
ATTENDED = ("attended", "attendedenvelope", "envelope", "envelopes", "env", "audio", "wav", "sound", "stimulus")
IGNORED = ("ignored", "unattended", "ignoredenvelope", "unattendedenvelope", "distractor", "masker")
_OWN_RATES = [f"{a}{b}" for x in ("audio", "envelope", "env", "wav") for y in ("sfreq", "fs", "rate", "sr")
              for a, b in ((x, y), (y, x))]  # fmt: skip
MOST_HOURS = 12


def parted(audio: PathLike) -> tuple[Path, str]:
    """Split FILE:PART. A file that has a colon in its own name is taken whole."""
    text = os.fspath(audio)
    file, _, part = text.rpartition(":")
    if file and not naming.exists(Path(text)) and naming.exists(Path(file)):
        return Path(file), part.strip()
    return Path(text), ""


def listed_sounds(gallery: Sequence[Audio]) -> list[Audio]:
    """Put the sounds below each folder in its place: its audio files, or else its arrays."""
    sounds: list[Audio] = []
    for audio in gallery:
        if isinstance(audio, tuple) or not naming.exists(Path(audio)) or not Path(audio).is_dir():
            sounds.append(audio)
            continue
        files = [file for file in Path(audio).rglob("*") if file.is_file() and not file.name.startswith(".")]
        found = [f for f in files if f.suffix.lower() in SOUND_FILES]
        if not (found := found or [f for f in files if formats.suffix(f) in formats.ARRAYS]):
            raise InputError(f"{audio}: holds no audio file and no array")
        sounds += sorted(found, key=lambda file: natural(str(file)))
    return sounds


@dataclass(frozen=True)
class Clock:
    """The rate and the length of an EEG trial, from which an envelope that states no rate may take its own."""

    sfreq: float
    samples: int


@dataclass(frozen=True)
class _Rows:
    """Signals as a file holds them, with their rate if it is known."""

    name: str
    rows: list[NDArray[Any]]
    rate: float | None


class Sounds:
    """Reads each sound once, however many listeners heard it."""

    def __init__(self, design: Design, device: str = "auto") -> None:
        self.design, self._speech = design, Wav2Vec2(design.wav2vec2, design.rate, device)
        self._made: dict[tuple[Any, ...], list[Sound]] = {}
        self._last: tuple[Path, dict[str, Any]] | None = None

    def read(self, audio: Audio, rate: float | None, clock: Clock) -> list[Sound]:
        """Return the sound, or one for each row of an array. `rate` is that of numbers whose file states none."""
        if isinstance(audio, tuple):
            if len(audio) != 2:
                raise InputError("a sound from memory is a pair: its numbers, and their rate in Hz")
            return self._from_rows(_Rows("the array", _rows_of(audio[0], "the array"), None), audio[1], clock)
        path, part = parted(audio)
        if not naming.exists(path) or not path.is_file():
            raise InputError(
                f"{path}: {'is a folder, and one sound is needed' if naming.exists(path) else 'there is no such file'}"
            )
        recorded = path.suffix.lower() in SOUND_FILES
        key = (path.resolve(), part, *(() if recorded else (rate,) if rate else (None, clock)))
        if key not in self._made:
            name = os.fspath(audio)
            if recorded:
                self._made[key] = [self._from_sound_file(path, part, name)]
            elif formats.suffix(path) in formats.ARRAYS:
                self._made[key] = self._from_rows(self._array(path, part, name), rate, clock)
            else:
                self._made[key] = self._from_rows(_channel(path, part, name, rate, clock), rate, clock)
        return self._made[key]

    def beside_eeg(self, path: Any, names: Sequence[str]) -> str | None:
        """Return FILE:VARIABLE for the first of `names` that a file of arrays has."""
        if not isinstance(path, Path) or formats.suffix(path) not in formats.ARRAYS:
            return None
        keys = {arrays.plain_key(name): name for name in self._variables(path)}
        return next((f"{path}:{keys[name]}" for name in names if name in keys), None)

    def _variables(self, path: Path) -> dict[str, Any]:
        if self._last is None or self._last[0] != path:
            self._last = path, arrays.Variables(arrays.load(path), str(path), False, {}).values
        return self._last[1]

    def _array(self, path: Path, part: str, name: str) -> _Rows:
        values = self._variables(path)
        keys = {arrays.plain_key(key): key for key in values}
        large = [key for key, value in values.items() if (x := arrays.as_array(value)) is not None and x.size > 15]
        wanted = [arrays.plain_key(part)] if part else ATTENDED
        found = [part] if part in values else [keys[key] for key in wanted if key in keys]
        if not found and (part or len(large) != 1):
            problem = f"has no variable {part!r}" if part else "does not show which variable is the sound"
            raise InputError(f"{path}: {problem}; name one as {path.name}:NAME. It has {listed(values)}")
        chosen = (found or large)[0]
        # Beside EEG, a plain `sfreq` is the EEG's, and need not be the sound's.
        with_eeg = any(key != chosen and arrays.plain_key(key) in arrays.NAMES["signals"].split() for key in large)
        known = [*_OWN_RATES, *([] if with_eeg else arrays.NAMES["sfreq"].split())]
        rates = [arrays.as_array(values[keys[key]]) for key in known if key in keys]
        rate = next((float(x.flat[0]) for x in rates if x is not None and x.size == 1 and x.dtype.kind in "iuf"), None)
        return _Rows(name, _rows_of(values[chosen], f"{path}: {chosen}"), rate)

    def _from_rows(self, found: _Rows, given: float | None, clock: Clock) -> list[Sound]:
        if given is not None and found.rate and abs(given / found.rate - 1) > 1e-3:
            raise InputError(f"{found.name}: states its rate as {found.rate:g} Hz, and --audio-rate says {given:g}")
        if (rate := given if found.rate is None else found.rate) is None:
            if all(abs(len(row) - clock.samples) > 2 for row in found.rows):
                raise InputError(
                    f"{found.name}: does not state its rate, and has {len(found.rows[0]):,} samples where the EEG has "
                    f"{clock.samples:,} at {clock.sfreq:g} Hz; pass --audio-rate in Hz"
                )
            rate = clock.sfreq
        sounds = []
        for number, row in enumerate(found.rows, 1):
            name = f"{found.name}[{number}]" if len(found.rows) > 1 else found.name
            # A waveform swings about zero, hundreds of times a second. Even a centred envelope does so seldom.
            wave = rate >= 500 and np.count_nonzero(np.diff(row < 0)) > 60 * np.count_nonzero(row) / rate
            sounds.append(self._sound(name, _slicer(row), len(row), rate, wave=bool(wave)))
        return sounds

    def _from_sound_file(self, path: Path, part: str, name: str) -> Sound:
        import soundfile

        try:
            with soundfile.SoundFile(path) as file:
                sides = {"left": 0, "right": 1} | {str(number + 1): number for number in range(file.channels)}
                if part and sides.get(part.lower(), file.channels) >= file.channels:
                    has = counted(file.channels, "channel")
                    raise InputError(f"{path}: has {has}, and none is {part!r}; name one as left, right or a number")

                def read(start: int, stop: int) -> NDArray[Any]:
                    file.seek(start)
                    block = file.read(stop - start, "float32", always_2d=True, fill_value=0)
                    return np.asarray(block[:, sides[part.lower()]] if part else block.mean(1))[None]

                return self._sound(name, read, file.frames, file.samplerate, wave=file.samplerate >= 2000)
        except soundfile.SoundFileError as error:
            raise InputError(f"{path}: cannot be read as audio ({getattr(error, 'error_string', error)})") from None

    def _sound(
        self, name: str, read: Callable[[int, int], NDArray[Any]], samples: int, rate: float, *, wave: bool
    ) -> Sound:
        if not 8 <= rate <= 1e6:
            raise InputError(f"{name}: a sound or its envelope needs a rate of 8 Hz to 1 MHz, not {rate:g} Hz")
        if not 0.25 <= samples / rate <= 3600 * MOST_HOURS:
            raise InputError(f"{name}: lasts {samples / rate:.3g} s, and must last 0.25 s to {MOST_HOURS} hours")
        if not wave and self.design.audio != "envelope":
            raise InputError(
                f"{name}: is an envelope, and {self.design.audio} features need the waveform; "
                "give the audio file, or train with --features envelope"
            )
        limits = [np.inf, -np.inf]

        def checked(start: int, stop: int) -> NDArray[Any]:
            piece = read(start, stop)
            if not (sound := np.abs(piece[0]) < 1e30).all():
                raise InputError(f"{name}: has no number at {(start + int(sound.argmin())) / rate:.2f} s")
            limits[:] = min(limits[0], piece.min()), max(limits[1], piece.max())
            return piece

        signal = resampled(checked, 1, samples, rate, WAVE_RATE if wave else 2 * self.design.rate)[0]
        if limits[0] == limits[1]:
            raise InputError(f"{name}: is silent, or never changes")
        if not wave:
            return from_envelope(name, signal, self.design)
        signal /= max(map(abs, limits))
        return from_wave(name, signal, self.design, self._speech)


def _slicer(row: NDArray[Any]) -> Callable[[int, int], NDArray[Any]]:
    return lambda start, stop: np.asarray(row[None, start:stop], np.float64)


def _rows_of(value: Any, what: str) -> list[NDArray[Any]]:
    """Return one signal, or one for each trial: the rows along the shorter axis, or MATLAB's cells."""
    array = arrays.as_array(value)
    if array is None and isinstance(value, list) and value:
        return [row for cell in value for row in _rows_of(cell, what)]
    if array is None or array.dtype.kind not in "iuf" or not array.size or not 1 <= array.squeeze().ndim <= 2:
        has = "is no array of numbers" if array is None or array.dtype.kind not in "iuf" else f"is {array.shape}"
        raise InputError(f"{what} {has}, and a sound is (samples) or (trials, samples)")
    array = np.atleast_2d(array.squeeze())
    return list(array.T if len(array) > array.shape[1] else array)


def _channel(path: Path, part: str, name: str, rate: float | None, clock: Clock) -> _Rows:
    """Read a column of text or a channel of a recording, through the reader of EEG."""
    if path.suffix.lower() in (".m4a", ".aac", ".wma", ".mp4", ".webm"):
        raise InputError(f"{path}: this format is not read; save the sound as WAV or FLAC")
    try:
        stated, recording = True, open_recording(path)
    except InputError as error:
        if "--sfreq" not in str(error):
            raise
        stated, recording = False, open_recording(path, Reading(sfreq=rate or clock.sfreq))
    names = recording.montage.names
    found = [part] if part else [n for n in names if arrays.plain_key(n) in ATTENDED] or list(names)
    if len(found) != 1:
        raise InputError(f"{path}: has the channels {listed(names)}; name the sound's as {path.name}:NAME")
    return _Rows(name, [recording.read(channels=found)[0]], recording.sfreq if stated else None)
