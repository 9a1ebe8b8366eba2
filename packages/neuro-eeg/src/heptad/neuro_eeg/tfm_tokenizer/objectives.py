"""What pre-training minimises, as steps and validations of the shared loop."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from heptad.shared.training import Batch

from ..backbone import Backbone
from ..networks.labram import Labram
from .spectra import count_frames, draw_masks
from .statistics import usage
from .tokenizer import Tokenizer


def _groups(sizes: Sequence[int], indices: NDArray[np.int64]) -> Iterator[tuple[int, NDArray[np.int64], Tensor]]:
    """For each part among indices into parts that lie end to end, give its number, its places, and its own rows."""
    starts = np.cumsum([0, *sizes])
    parts = np.searchsorted(starts, indices, "right") - 1
    for number in np.unique(parts).tolist():
        places = np.flatnonzero(parts == number)
        yield number, places, torch.from_numpy(indices[places] - starts[number])


def _own(batch: Batch, places: NDArray[np.int64]) -> Tensor:
    """Return which of these places in the whole batch are this process's."""
    return torch.from_numpy(np.isin(places, np.arange(len(batch.whole))[batch.share]))


@dataclass(frozen=True)
class Reconstruction:
    """Masked reconstruction. Each entry of `training` and `validation` is (windows, L), scaled and of one length.

    Every frame has the same weight, so a window of 1 s counts for less than one of 4 s.
    """

    tokenizer: Tokenizer
    training: Sequence[Tensor]
    validation: Sequence[Tensor]

    @torch.no_grad()
    def start(self, generator: np.random.Generator) -> None:
        """Put the codes on the data, and the decoder's output on the mean spectrum."""
        tokenizer, sizes = self.tokenizer.eval(), [len(part) for part in self.training]
        wanted = max(256, 2 * tokenizer.design.codes * sum(sizes) // sum(map(self._frames, self.training)))
        groups = _groups(sizes, generator.permutation(sum(sizes))[:wanted])
        blocks = [self.training[number][rows] for number, _, rows in groups]
        tokenizer.quantiser.start(torch.cat([tokenizer.encode(block).flatten(0, 2) for block in blocks]), generator)
        spectra = torch.cat([tokenizer.spectra(block, target=True).flatten(0, 1) for block in blocks])
        tokenizer.readout.get_parameter("2.bias").copy_(spectra.mean(0))

    def step(self, batch: Batch) -> Tensor:
        """Leave the gradient of the views' summed losses, and move the codes. All draws are for the whole batch."""
        tokenizer, design, generator = self.tokenizer, self.tokenizer.design, np.random.default_rng(batch.seed)
        passes, numbers, total, frames = [], [], 0, 0
        for number, places, rows in _groups([len(part) for part in self.training], batch.whole):
            scaled, own = self.training[number][rows], _own(batch, places)
            length = count_frames(scaled.shape[1])
            masks = draw_masks(design.masking, 1 if design.shared_mask else len(rows), length, design.bins, generator)
            if design.whole_view and design.masking != "none":
                masks = torch.cat([masks, torch.ones_like(masks[:1])])
            masks = masks.expand(-1, len(rows), -1, -1)
            cells = total + torch.arange(len(masks) * len(rows) * length).view(masks.shape[:3])
            total, frames = total + cells.numel(), frames + len(rows) * length
            if own.any():
                passes.append(tokenizer(scaled[own].to(batch.device), masks[:, own].to(batch.device)))
                numbers.append(cells[:, own].flatten())
        # The loop weights each process by its share of the windows.
        shares = len(batch.whole) / len(batch.indices)
        loss = torch.stack([(each.error + each.loss).sum() for each in passes]).sum() * shares / frames
        torch.autograd.backward(loss)
        tokenizer.quantiser.learn(
            torch.cat([each.z.detach().flatten(0, 2) for each in passes]),
            torch.cat([each.tokens.flatten() for each in passes]),
            torch.from_numpy(generator.permutation(total))[torch.cat(numbers)].to(batch.device),
            lambda tensors: batch.mean([tensor.mul_(shares) for tensor in tensors]),
        )
        return loss.detach()

    def validate(self) -> dict[str, float]:
        """Return the unmasked error as a share of that of the held-out mean spectrum, and how the codes are used."""
        tokenizer, errors, tokens, spectra = self.tokenizer, [], [], []
        for block in (
            block for part in self.validation for block in torch.split(part, max(1, (1 << 16) // part.shape[1]))
        ):
            scaled = block.to(tokenizer.codebook.device)
            result = tokenizer(scaled)
            errors.append(result.error.flatten().cpu())
            tokens.append(result.tokens.flatten().cpu())
            spectra.append(tokenizer.spectra(scaled, target=True).flatten(0, 1).cpu())
        variance = float(torch.cat(spectra).var(0, correction=0).mean())
        error = float(torch.cat(errors).mean()) / (variance or 1.0)
        in_use, perplexity = usage(torch.cat(tokens).numpy(), tokenizer.design.codes)
        return {"score": -error, "relative_error": error, "codes_in_use": in_use, "perplexity": perplexity}

    @staticmethod
    def _frames(part: Tensor) -> int:
        return len(part) * count_frames(part.shape[1])


@dataclass(frozen=True)
class Tokenized:
    """A set's `inputs` as its backbone takes them, and the `targets` (trials, channels, places) to predict."""

    inputs: Tensor
    targets: Tensor
    channels: tuple[str, ...]


class MaskedTokens(nn.Module):
    """Hide each place with probability ½, then the others, and predict the hidden tokens by cross-entropy."""

    def __init__(
        self, backbone: Backbone, codes: int, training: Sequence[Tokenized], validation: Sequence[Tokenized]
    ) -> None:
        super().__init__()
        self.backbone, self.head, self.codes = backbone, nn.Linear(backbone.width, codes), codes
        self.sets, self.held = training, validation
        counts = 1 + sum(torch.bincount(part.targets.flatten(), minlength=codes) for part in training)
        self.prior = torch.as_tensor(counts).double().log().log_softmax(0).float()
        self.head.load_state_dict({"weight": 0.1 * self.head.weight.detach(), "bias": self.prior})

    def forward(self, part: Tokenized, rows: Tensor, hidden: Tensor) -> Tensor:
        """Return logits (trials, channels, places, codes), each from the view in which its place is hidden."""
        device = self.head.weight.device
        inputs, hidden = part.inputs[rows].to(device), hidden.to(device)
        inputs, views = torch.cat([inputs, inputs]), torch.cat([hidden, ~hidden])
        if isinstance(self.backbone, Labram):
            features = self.backbone(inputs, part.channels, hidden=views)
        else:
            features = self.backbone(inputs.masked_fill(views, self.codes), part.channels)
        logits: Tensor = self.head(torch.where(hidden[..., None], *features.tokens.chunk(2)))
        return logits

    def step(self, batch: Batch) -> Tensor:
        """Leave the gradient of the mean over the batch's tokens. The masks are drawn for the whole batch."""
        generator, losses, total = np.random.default_rng(batch.seed), [], 0
        for number, places, rows in _groups([len(part.targets) for part in self.sets], batch.whole):
            part, own = self.sets[number], _own(batch, places)
            hidden = torch.from_numpy(generator.random((len(rows), *part.targets.shape[1:])) < 0.5)
            total += hidden.numel()
            if own.any():
                logits, targets = self(part, rows[own], hidden[own]), part.targets[rows[own]].to(batch.device)
                losses.append(functional.cross_entropy(logits.flatten(0, 2), targets.flatten(), reduction="sum"))
        loss = torch.stack(losses).sum() * len(batch.whole) / len(batch.indices) / total
        torch.autograd.backward(loss)
        return loss.detach()

    def validate(self) -> dict[str, float]:
        """Return the cross-entropy in nats beside that of the tokens' frequencies, and the share predicted exactly."""
        generator, sums = np.random.default_rng(0), np.zeros(4)
        for part in self.held:
            for rows in torch.split(torch.arange(len(part.targets)), max(1, 2048 // part.targets[0].numel())):
                hidden = torch.from_numpy(generator.random(part.targets[rows].shape) < 0.5)
                logits, targets = self(part, rows, hidden).flatten(0, 2).cpu(), part.targets[rows].flatten()
                loss = functional.cross_entropy(logits, targets, reduction="sum")
                right = (logits.argmax(1) == targets).sum()
                sums += [float(loss), -float(self.prior[targets].sum()), float(right), len(targets)]
        entropy, guess, accuracy = (sums[:3] / sums[3]).tolist()
        return {"score": -entropy, "cross_entropy": entropy, "frequencies_alone": guess, "accuracy": accuracy}
