"""From recordings to tokens, piece by piece."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from heptad.shared import InputError
from heptad.shared.devices import choose_device
from heptad.shared.files import PathLike, atomic_write, uncompressed_name
from heptad.shared.tables import write_table

from ..channels import channel_key
from ..preparation import Preparation, Reading
from ..streams import Origins, windows
from .spectra import FRAME, HOP, SFREQ, from_windows, normalise, spectrogram, to_windows
from .storage import SHIPPED_TOKENIZER, as_tokenizer
from .tokenizer import Tokenizer

FORMATS = (".npz", ".csv")


@dataclass(frozen=True)
class Tokens:
    """`tokens` is (trials, channels, T), with −1 where a file lacks a channel or has shorter trials than another.

    `spectra` (codes, bins) is the mean magnitude of each token's frames, in units of the scaled signal, and zero for a
    token that does not occur. `explained` is the share of the variance of log(1 + magnitude) that the token accounts
    for, adjusted for the number of codes, or None where no token repeats.
    """

    tokens: NDArray[np.int32]
    channels: tuple[str, ...]
    origins: Origins
    codebook: NDArray[np.float32]
    spectra: NDArray[np.float32]
    explained: float | None
    ignored: tuple[str, ...]
    notes: tuple[str, ...]

    @property
    def times(self) -> NDArray[np.float64]:
        """The seconds from a trial's onset to the start of the second that each token describes."""
        return np.arange(self.tokens.shape[2], dtype=np.float64) * (HOP / SFREQ)

    def save(self, path: PathLike) -> None:
        """Write .npz with the trials' origins and the vocabulary, or .csv with a row per trial and channel."""
        where = self.origins
        if check_format(path) == ".csv":
            columns = where.columns()
            rows = (
                [*cells, name, *("" if token < 0 else token for token in row)]
                for *cells, trial in zip(*columns.values(), self.tokens, strict=True)
                for name, row in zip(self.channels, trial.tolist(), strict=True)
                if row[0] >= 0
            )
            write_table(path, [*columns, "channel", *(f"token at {time:g} s" for time in self.times)], rows)
            return
        arrays: dict[str, Any] = {"tokens": self.tokens, "channels": np.array(self.channels), "times": self.times}
        arrays |= {"files": where.files, "subjects": where.subjects, "onsets": where.onsets, "labels": where.labels}
        with atomic_write(path) as stream:
            np.savez(stream, **arrays, split=where.parts, codebook=self.codebook, spectra=self.spectra)


def check_format(path: PathLike) -> str:
    """Return the suffix of a name for tokens."""
    if (suffix := uncompressed_name(path).suffix.lower()) not in FORMATS:
        raise InputError(f"{path}: the name must end in {' or '.join(FORMATS)}")
    if suffix == ".npz" and Path(path).suffix.lower() != suffix:
        raise InputError(f"{path}: NumPy cannot open an .npz that is compressed again; end the name in .npz")
    return suffix


def tokenize(
    data: Any,
    model: Tokenizer | PathLike = SHIPPED_TOKENIZER,
    *,
    preparation: Preparation | None = None,
    reading: Reading | None = None,
    device: str = "auto",
    on_progress: Callable[[float, str], None] | None = None,
) -> Tokens:
    """Tokenize the trials of a path, `mne.io.Raw` or `mne.Epochs`, or else windows of the model's length."""
    tokenizer = as_tokenizer(model).to(choose_device(device))
    steps = Preparation.from_json(tokenizer.record.get("preparation", {}))
    moments, found, origins = _Moments(tokenizer), [], []
    names: dict[str, str] = {}
    notes: list[str] = []
    ignored: list[str] = []
    for piece in windows(data, steps, preparation, reading, usual=tokenizer.design.seconds, least=1):
        signals = piece.at_rate(SFREQ).signals
        if signals.shape[-1] < FRAME:
            raise InputError(
                f"{piece.files[0] or piece.name or 'the data'}: a token describes 1 s, and the trials are "
                f"{piece.seconds:.3g} s long; where the recording is longer, widen --window or --length"
            )
        tokens = tokenizer.tokenize(signals, SFREQ)
        moments.add(signals, tokens)
        found.append((tokens, [channel_key(name) for name in piece.channels]))
        for name in piece.channels:
            names.setdefault(channel_key(name), name)
        origins.append(Origins.of(piece))
        notes += piece.notes
        ignored += piece.ignored
        if on_progress:
            on_progress(0.0, f"{int(moments.counts.sum()):,} tokens")
    joined = _join(found, list(names))
    if (joined < 0).any():
        notes.append("The files differ in their channels or their trials' length. Where there is no token, -1 stands.")
    return Tokens(
        joined,
        tuple(names.values()),
        Origins.join(origins),
        tokenizer.codebook.cpu().numpy(),
        *moments.result(),
        tuple(dict.fromkeys(ignored)),
        tuple(dict.fromkeys(notes)),
    )


def _join(found: list[tuple[NDArray[np.int32], list[str]]], keys: list[str]) -> NDArray[np.int32]:
    shape = sum(len(tokens) for tokens, _ in found), len(keys), max(tokens.shape[2] for tokens, _ in found)
    joined, start = np.full(shape, -1, np.int32), 0
    for tokens, own in found:
        joined[start : start + len(tokens), [keys.index(key) for key in own], : tokens.shape[2]] = tokens
        start += len(tokens)
    return joined


class _Moments:
    """Sums over each token's frames, so that no signal need be kept."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.frames, self.bins, codes = tokenizer.frames, tokenizer.design.bins, tokenizer.design.codes
        self.counts, self.squares = np.zeros(codes), 0.0
        self.magnitudes, self.logs = torch.zeros(2, codes, self.bins, dtype=torch.float64)

    def add(self, signals: NDArray[np.float32], tokens: NDArray[np.int32]) -> None:
        size = max(1, (1 << 18) // signals.shape[-1])
        rows, labels = torch.tensor(signals).flatten(0, 1), torch.from_numpy(tokens).flatten(0, 1)
        for block, own in zip(torch.split(rows, size), torch.split(labels, size), strict=True):
            cut = spectrogram(normalise(to_windows(block, self.frames), self.bins), self.bins)
            spectra = from_windows(cut.movedim(-1, 0), own.shape[1]).flatten(1).T.double().contiguous()
            self.magnitudes.index_add_(0, own.flatten(), spectra)
            self.logs.index_add_(0, own.flatten(), spectra.log1p_())
            self.squares += float(spectra.square().sum())
        self.counts += np.bincount(tokens.ravel(), minlength=len(self.counts))

    def result(self) -> tuple[NDArray[np.float32], float | None]:
        logs, each = self.logs.numpy(), np.maximum(self.counts, 1)[:, None]
        frames, used = self.counts.sum(), np.count_nonzero(self.counts)
        within, total = self.squares - (logs**2 / each).sum(), self.squares - (logs.sum(0) ** 2).sum() / frames
        defined = frames > used and total > 1e-9 * self.squares
        explained = float(1 - within / (frames - used) / (total / (frames - 1))) if defined else None
        return (self.magnitudes.numpy() / each).astype(np.float32), explained
