"""The EEG encoder, and the objective of stage 1."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..design import Design

COMMITMENT = 0.25
_FILTERS = 8


def _transformer(design: Design, depth: int) -> nn.Sequential:
    inner = (4 if design.width > 64 else 2) * design.width
    layers = [
        nn.TransformerEncoderLayer(
            design.width, design.heads, inner, design.dropout, "gelu", batch_first=True, norm_first=True
        )
        for _ in range(depth)
    ]
    for layer in layers:
        # With keys like its queries, a token attends to those of its own moment and electrode from the start.
        queries, keys, _ = layer.self_attn.in_proj_weight.data.chunk(3)
        keys.copy_(queries.mul_(1.5))
    return nn.Sequential(*layers, nn.LayerNorm(design.width))


class Quantised(NamedTuple):
    """For each patch: the number of its code, the code as a token, and the quantiser's loss."""

    numbers: Tensor
    tokens: Tensor
    loss: Tensor


class Encoder(nn.Module):
    """Patches of each row, embedded by convolution, quantised, placed in time and on the head, and transformed."""

    def __init__(self, design: Design, electrodes: int) -> None:
        super().__init__()
        self.patch, self.span = design.patch, design.span
        step = max(2, design.patch // 25)
        self.embed = nn.Sequential(
            nn.Conv1d(1, _FILTERS, 2 * step - 1, step, step - 1),
            nn.GELU(),
            nn.Flatten(),
            nn.Linear(_FILTERS * -(-design.patch // step), design.code_width),
        )
        # Codes on a sphere of few dimensions stay in use without restarts, if the patches do not start in one spot.
        for layer in (self.embed[0], self.embed[3]):
            nn.init.zeros_(layer.get_parameter("bias"))
        self.codebook = nn.Parameter(functional.normalize(torch.randn(design.codes, design.code_width), dim=1))
        self.widen = nn.Linear(design.code_width, design.width)
        # A code starts about as large as the vector of its time.
        nn.init.normal_(self.widen.weight, std=0.6)
        self.times = nn.Parameter(0.7 * torch.randn(design.span, design.width))
        self.electrodes = nn.Parameter(0.2 * torch.randn(electrodes, design.width))
        self.transformer = _transformer(design, design.depth)

    def patches(self, signals: Tensor) -> Tensor:
        """Turn (batch, rows, samples) into (batch, rows, patches, patch), with zeros to fill the last."""
        padded = functional.pad(signals, (0, -signals.shape[-1] % self.patch))
        return padded.reshape(*signals.shape[:2], -1, self.patch)

    def quantise(self, patches: Tensor) -> Quantised:
        """Give each patch its nearest code. Gradients pass straight through that choice."""
        z = functional.normalize(self.embed(patches.reshape(-1, 1, self.patch)), dim=-1)
        codes = functional.normalize(self.codebook, dim=-1)
        numbers = (z.detach() @ codes.detach().T).max(-1).indices
        nearest = codes.index_select(0, numbers)
        loss = (nearest - z.detach()).square().sum(-1) + COMMITMENT * (z - nearest.detach()).square().sum(-1)
        tokens, shape = self.widen(z + (nearest - z).detach()), patches.shape[:-1]
        return Quantised(numbers.view(shape), tokens.view(*shape, -1), loss.mean())

    def placed(self, tokens: Tensor, places: Tensor) -> Tensor:
        """Add time and place to (batch, rows, patches, width), and list the tokens. `places` has a vector a row."""
        return (tokens + self.times[: tokens.shape[2]] + places[..., None, :]).flatten(1, 2)

    def forward(self, signals: Tensor, places: Tensor) -> Tensor:
        """Return (batch, rows, patches, width). A long window is taken `span` patches at a time."""
        tokens = self.quantise(self.patches(signals)).tokens
        parts = torch.split(tokens, self.span, 2)
        return torch.cat([self.transformer(self.placed(part, places)).view_as(part) for part in parts], 2)


def spectrum(patches: Tensor) -> tuple[Tensor, Tensor]:
    """Return each patch's Fourier amplitude and phase."""
    coefficients = torch.fft.rfft(patches, norm="ortho")
    return coefficients.abs(), coefficients.angle()


class MaskedModel(nn.Module):
    """Stage 1. The encoder predicts the codes of masked patches, and a smaller Transformer each patch's spectrum."""

    def __init__(self, design: Design, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder
        self.mask = nn.Parameter(torch.zeros(design.width))
        self.to_codes = nn.Linear(design.width, design.code_width)
        self.prior = nn.Parameter(torch.zeros(design.codes))
        self.decoder = _transformer(design, max(1, design.depth // 4))
        self.to_spectrum = nn.Linear(design.width, 3 * (design.patch // 2 + 1))

    def predict(self, tokens: Tensor, places: Tensor, masked: Tensor) -> Tensor:
        """Return the logits of the codes of the patches that `masked` (batch, rows, patches) marks."""
        shown = torch.where(masked[..., None], self.mask, tokens)
        guess = self.to_codes(self.encoder.transformer(self.encoder.placed(shown, places))[masked.flatten(1)])
        # The output layer is the codebook itself, so that like codes get like odds.
        logits: Tensor = guess @ functional.normalize(self.encoder.codebook.detach(), dim=-1).T + self.prior
        return logits

    def forward(self, signals: Tensor, electrodes: Tensor, masked: Tensor) -> tuple[dict[str, Tensor], Tensor, Tensor]:
        """Return the four terms of the loss, and for the masked patches their codes and the predicted ones."""
        patches, places = self.encoder.patches(signals), self.encoder.electrodes[electrodes]
        numbers, tokens, quantiser = self.encoder.quantise(patches)
        logits = self.predict(tokens, places, masked)
        amplitude, phase = spectrum(patches.flatten(1, 2))
        size, x, y = self.to_spectrum(self.decoder(self.encoder.placed(tokens, places))).chunk(3, -1)
        # The predicted phase is the angle of (x, y), so that it has no seam. This is the cosine of its error.
        agreement = (x * phase.cos() + y * phase.sin()) * (x * x + y * y + 1e-6).rsqrt()
        terms = {
            "codes": functional.cross_entropy(logits, numbers[masked]),
            "amplitude": functional.mse_loss(size, amplitude),
            "phase": 1 - agreement.mean(),
            "quantiser": quantiser,
        }
        return terms, numbers[masked], logits.argmax(-1)
