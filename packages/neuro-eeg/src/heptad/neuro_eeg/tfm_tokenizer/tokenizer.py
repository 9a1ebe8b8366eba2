"""The tokenizer: a frequency path and a time path, their fusion, the quantiser and the decoder."""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn
from torch.nn import functional

from heptad.shared import InputError

from ..signals import resample
from .attention import transformer
from .design import Design, design_of
from .quantiser import Quantiser
from .spectra import BAND, FRAME, HOP, SFREQ, count_frames, from_windows, normalise, smooth, spectrogram, to_windows

_POOLED = 4  # the frequency path ends with this many groups of bands
# The samples that are resampled at once, and those that are encoded at once.
_RESAMPLED, _ENCODED = 1 << 19, 1 << 16


class Embedding(nn.Module):
    """Linear layers on each patch of (batch, patches, size), each followed by GELU and GroupNorm over the patches.

    They equal a strided convolution and pointwise ones.
    """

    def __init__(self, size: int, widths: tuple[int, ...]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(a, b) for a, b in zip((size, *widths), widths, strict=False))
        self.norms = nn.ModuleList(nn.GroupNorm(widths[0] // 4, width) for width in widths)

    def forward(self, x: Tensor) -> Tensor:
        """Return (batch, patches, the last width)."""
        for layer, norm in zip(self.layers, self.norms, strict=True):
            x = norm(functional.gelu(layer(x)).mT).mT.contiguous()
        return x


class FrequencyPath(nn.Module):
    """Each frame alone: patches of five bins, a transformer over them, and gated pooling."""

    def __init__(self, design: Design, outputs: int) -> None:
        super().__init__()
        width = design.band_width
        self.embedding = Embedding(BAND, (width, width, width))
        self.layers = transformer(width, design.frequency_depth, design.heads, design.dropout)
        self.pooling = nn.Linear(design.bins // BAND // _POOLED * width, 2 * outputs // _POOLED)

    def forward(self, spectra: Tensor) -> Tensor:
        """Map (…, bins) to (…, outputs)."""
        frames = spectra.reshape(-1, spectra.shape[-1] // BAND, BAND)
        if frames.is_cpu and frames.dtype == torch.float32 and not self.training and not torch.is_grad_enabled():
            from .kernels import pooled_bands

            groups = pooled_bands(self, frames, _POOLED)
        else:
            groups = self.pooling(self.layers(self.embedding(frames)).reshape(len(frames), _POOLED, -1))
        return functional.glu(groups).mT.reshape(*spectra.shape[:-1], -1)


class Pass(NamedTuple):
    """`z` is (views, batch, T, width). Its `tokens`, squared `error` and quantiser's `loss` are (views, batch, T)."""

    z: Tensor
    tokens: Tensor
    error: Tensor
    loss: Tensor


class Tokenizer(nn.Module):
    """Turns each channel alone into integers. Token t describes the second that starts at t/2 s.

    `seen` lists, per data set, the subjects that shaped the weights, and `record` says how they were trained.
    """

    def __init__(self, design: Design) -> None:
        super().__init__()
        self.design, width = design, design.width
        self.seen: dict[str, list[str]] = {}
        self.record: dict[str, Any] = {}
        each = width // 2 if design.paths == "both" else width
        self.frequency = None if design.paths == "time" else FrequencyPath(design, each)
        self.time = None if design.paths == "frequency" else Embedding(FRAME, (width, width, each))
        if self.time is not None:
            nn.init.constant_(self.time.get_parameter("norms.2.weight"), design.time_gain)
        self.fusion = transformer(width, design.fusion_depth, design.heads, design.dropout)
        self.quantiser = Quantiser(design.codes, width, design.decay, design.commitment)
        self.decoder = transformer(width, design.decoder_depth, design.heads, design.dropout)
        self.readout = nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, design.bins))

    @classmethod
    def build(cls, preset: str = "small", **changes: Any) -> "Tokenizer":
        """Return an untrained tokenizer. `changes` replace entries of the preset's `Design`."""
        return cls(design_of(preset, changes))

    @property
    def codebook(self) -> Tensor:
        """The code vectors, as (codes, width)."""
        return self.quantiser.codebook.detach()

    @property
    def frames(self) -> int:
        """The tokens of one window."""
        return count_frames(round(self.design.seconds * SFREQ))

    def spectra(self, scaled: Tensor, *, target: bool = False) -> Tensor:
        """Return (batch, T, bins) for scaled windows: the frequency path's input, or the decoder's `target`."""
        design = self.design
        spectra = spectrogram(scaled, design.bins)
        if target and design.smoothing:
            spectra = smooth(spectra, design.smoothing)
        return spectra.log1p() if design.spectrum == "log" else spectra

    def encode(self, scaled: Tensor, masks: Tensor | None = None) -> Tensor:
        """Return z, of unit length, as (views, batch, T, width). `masks` hide cells from the frequency path alone."""
        parts = []
        if self.frequency is not None:
            spectra = self.spectra(scaled)
            parts.append(self.frequency(spectra[None] if masks is None else spectra * masks))
        if self.time is not None:
            parts.append(
                self.time(scaled.unfold(-1, FRAME, HOP)).expand(1 if masks is None else len(masks), -1, -1, -1)
            )
        joined = torch.cat(parts, -1)
        return functional.normalize(self.fusion(joined.flatten(0, 1)), dim=-1).view(joined.shape)

    def decode(self, codes: Tensor) -> Tensor:
        """Map code vectors (batch, T, width) to the target of `spectra`."""
        spectra: Tensor = self.readout(self.decoder(codes))
        return spectra

    def forward(self, scaled: Tensor, masks: Tensor | None = None) -> Pass:
        """Reconstruct the whole spectrogram of scaled windows (batch, L) from each view's tokens."""
        z = self.encode(scaled, masks)
        codes, tokens, loss = self.quantiser(z)
        decoded = self.decode(codes.flatten(0, 1)).view(*z.shape[:3], -1)
        return Pass(z, tokens, (decoded - self.spectra(scaled, target=True)).square().mean(-1), loss)

    @torch.no_grad()
    def tokens(self, signals: Tensor) -> Tensor:
        """Map (…, L) at 200 Hz to (…, T), without dropout. Each window is scaled and encoded alone."""
        windows, training, found = to_windows(signals, self.frames), self.training, []
        self.eval()
        try:
            for block in torch.split(windows.flatten(0, -2), max(1, _ENCODED // windows.shape[-1])):
                scaled = normalise(block.to(self.codebook.device), self.design.bins).to(self.codebook.dtype)
                found.append(self.quantiser.nearest(self.encode(scaled)[0]).to(signals.device))
        finally:
            self.train(training)
        return from_windows(torch.cat(found).view(*windows.shape[:-1], -1), count_frames(signals.shape[-1]))

    def tokenize(self, signals: ArrayLike, sfreq: float) -> NDArray[np.int32]:
        """Return the tokens (…, T) of signals (…, samples) of at least 1 s, at `sfreq` Hz and in any unit."""
        try:
            array = np.asarray(signals)
            array = array if array.dtype == np.float32 else array.astype(np.float64, casting="same_kind")
        except (TypeError, ValueError):
            raise InputError("the signals must be an array of real numbers, with time as its last axis") from None
        if not array.ndim or not array.size:
            raise InputError(f"the signals have the shape {array.shape}, and must be (…, samples)")
        if not (isinstance(sfreq, Real) and 1 <= float(sfreq) <= 200_000):
            raise InputError(f"the rate must be a number from 1 to 200,000 Hz, not {sfreq!r}")
        rows, found = array.reshape(-1, array.shape[-1]), []
        for block in np.array_split(rows, max(1, min(len(rows), rows.size // _RESAMPLED))):
            if not np.isfinite(block).all():
                raise InputError("the signals hold NaN or infinity")
            resampled = resample(block, float(sfreq), SFREQ)
            if resampled.dtype != np.float32:
                # A power of two brings any unit into the range of single precision, and changes no digit.
                resampled = np.ldexp(resampled, -np.frexp(np.abs(resampled).max(1, keepdims=True))[1])
            found.append(self.tokens(torch.from_numpy(np.array(resampled, np.float32))).numpy())
        return np.concatenate(found).astype(np.int32).reshape(*array.shape[:-1], -1)
