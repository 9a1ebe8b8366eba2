"""A network with its frozen encoders, its words and its units."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from .design import Design, Robot
from .network.cognition import MOST_TOKENS
from .network.vision import PretrainedVision, SmallCNN
from .network.whole import Network, Text
from .pretrained import Part, fetch
from .scaling import Scaling

MOST_REMEMBERED, FROZEN_BATCH = 4096, 32
# Chinese and Japanese have no spaces, so each of their characters is a word.
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W_\u3040-\u30ff\u3400-\u9fff]+")


def words_of(instruction: str) -> list[str]:
    return _WORD.findall(unicodedata.normalize("NFKC", instruction).casefold())


def fetch_parts(design: Design) -> tuple[dict[str, Part], dict[str, Any]]:
    """Return the descriptions and the models that a design names, under "vision 0", …, "text" or "language-model"."""
    names = {f"vision {k}": name for k, name in enumerate(design.vision)}
    names |= {"text": design.text, "language-model": design.language_model}
    found = {key: fetch(name, key.split()[0]) for key, name in names.items() if name}
    return {key: part for key, (part, _) in found.items()}, {key: model for key, (_, model) in found.items()}


class Model(nn.Module):
    """`network` is trained and `frozen` is not. Without `models`, the pretrained parts start at random."""

    scaling: Scaling

    def __init__(
        self, design: Design, robot: Robot, parts: Mapping[str, Part], models: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__()
        self.design, self.robot, self.parts = design, robot, dict(parts)
        models = models or {key: part.build() for key, part in parts.items()}
        self.frozen = nn.ModuleDict()
        vision: SmallCNN | PretrainedVision | int
        if keys := [f"vision {k}" for k in range(len(design.vision))]:
            vision = PretrainedVision(
                [models[key] for key in keys], [parts[key].statistics for key in keys], design.grid
            )
            if design.frozen_vision:
                self.frozen["vision"], vision = vision, vision.width
        else:
            vision = SmallCNN(len(robot.cameras), design.size, design.grid)
        text = models.get("language-model", 0)
        if design.text:
            whole = models["text"]
            self.frozen["text"] = whole.get_encoder() if whole.config.is_encoder_decoder else whole
            text = int(whole.config.hidden_size)
        self.frozen.requires_grad_(False).eval()
        self.network = Network(design, robot, vision, text)
        self._numbers = {word: k + 1 for k, word in enumerate(robot.words)}
        self._read: dict[str, Tensor] = {}
        self._tokenizer: Any = None
        for part in parts.values():
            if part.tokenizer:
                from tokenizers import Tokenizer

                self._tokenizer = Tokenizer.from_str(part.tokenizer)
                self._tokenizer.no_padding()
                self._tokenizer.enable_truncation(MOST_TOKENS)

    @property
    def device(self) -> torch.device:
        return self.network.positions.device

    def unknown_words(self, instruction: str) -> list[str]:
        """Return the words that are passed over, since no demonstration had them."""
        return [] if self._tokenizer else [word for word in words_of(instruction) if word not in self._numbers]

    def text(self, instructions: Sequence[str]) -> Text:
        rows = [self._tokens(instruction) for instruction in instructions]
        lengths = torch.tensor([len(row) for row in rows])
        known = torch.arange(int(lengths.max())) < lengths[:, None]
        return Text(pad_sequence(rows, batch_first=True).to(self.device), known.to(self.device))

    @torch.no_grad()
    def views(self, images: NDArray[np.uint8]) -> NDArray[Any]:
        """Return what the network takes of images (F, cameras, size, size, 3): themselves, or their frozen features."""
        if not self.design.frozen_vision:
            return images
        batches = torch.split(torch.tensor(images), FROZEN_BATCH)
        features = torch.cat([self.frozen["vision"](batch.to(self.device)).half().cpu() for batch in batches])
        return features.view(*images.shape[:2], *features.shape[1:]).numpy()

    @torch.no_grad()
    def _tokens(self, instruction: str) -> Tensor:
        if instruction not in self._read:
            if len(self._read) >= MOST_REMEMBERED:
                del self._read[next(iter(self._read))]
            if self._tokenizer:
                numbers = self._tokenizer.encode(instruction).ids or [0]
            else:
                # Number 0 opens every instruction, so that none is empty.
                numbers = [0, *(self._numbers[word] for word in words_of(instruction) if word in self._numbers)]
            tokens = torch.tensor(numbers[:MOST_TOKENS])
            if self.design.text:
                tokens = self.frozen["text"](input_ids=tokens[None].to(self.device)).last_hidden_state[0].cpu()
            self._read[instruction] = tokens
        return self._read[instruction]
