"""From a frame's patches and the instruction to its one cognitive token.

Both readers first `prepare` the instructions of a batch, whose padding is at the end, once for all their frames.
"""

from typing import Any

import torch
from torch import Tensor, nn

from .layers import Attention, feed_forward

HEADS, SKETCH, MOST_TOKENS = 4, 256, 128


class Layer(nn.Module):
    def __init__(self, width: int, source: int) -> None:
        super().__init__()
        self.first, self.second = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attention, self.mlp = Attention(width, HEADS, source), feed_forward(width)

    def forward(self, x: Tensor, source: Tensor, known: Tensor) -> Tensor:
        x = x + self.attention(self.first(x), *self.attention.keys_and_values(source), known)
        return torch.add(x, self.mlp(self.second(x)))


class SmallReader(nn.Module):
    """A read-out token attends twice to the patches and the words. It starts from a linear sketch of both.

    Where "the red one" is depends on the words and the image together, and on neither alone, which attention is slow
    to find. So the instruction also scales the patches' channels, and each word is multiplied by a code of its place.

    The instruction comes as the numbers of `words` known words, or else as `features` of a frozen encoder.
    """

    def __init__(self, patches: int, before: int, inner: int, width: int, words: int, features: int) -> None:
        super().__init__()
        self.width = width
        self.embed = nn.Linear(features, inner) if features else nn.Embedding(words, inner)
        self.places, self.reading = nn.Embedding(MOST_TOKENS, inner), Layer(inner, inner)
        self.word, self.read, self.whole = (nn.LayerNorm(inner) for _ in range(3))
        self.scales = nn.Linear(inner, inner)
        self.patches = nn.Identity() if before == inner else nn.Linear(before, inner)
        self.thin = nn.Linear(inner, each := max(1, SKETCH // patches))
        self.sketch, self.gist = nn.Linear(patches * each, inner), nn.Linear(inner, inner)
        self.layers = nn.ModuleList(Layer(inner, inner) for _ in range(2))
        self.out = nn.Sequential(nn.Linear(inner, width), nn.LayerNorm(width))

    def prepare(self, text: Tensor, known: Tensor) -> Tensor:
        x = self.word(self.embed(text)) * (1 + self.places.weight[: text.shape[1]])
        words: Tensor = self.read(self.reading(x, x, known))
        return words

    def forward(self, patches: Tensor, words: Tensor, known: Tensor) -> Tensor:
        gist = self.whole((words * known[..., None]).sum(1))
        patches = self.patches(patches) * (1 + self.scales(gist))[:, None]
        x = (self.sketch(self.thin(patches).flatten(1)) + self.gist(gist))[:, None]
        source, known = torch.cat([patches, words], 1), torch.cat([known.new_ones(patches.shape[:2]), known], 1)
        for layer in self.layers:
            x = layer(x, source, known)
        token: Tensor = self.out(x)
        return token


class LanguageReader(nn.Module):
    """A causal language model reads the projected patches, then the instruction. Its last state is the token."""

    def __init__(self, model: Any, before: int) -> None:
        super().__init__()
        self.model, self.width = model, int(model.get_input_embeddings().embedding_dim)
        self.project = nn.Sequential(
            nn.Linear(before, 4 * before),
            nn.GELU(),
            nn.Linear(4 * before, self.width),
            nn.GELU(),
            nn.Linear(self.width, self.width),
        )
        self.norm = nn.LayerNorm(self.width)

    def prepare(self, text: Tensor, known: Tensor) -> Tensor:
        words: Tensor = self.model.get_input_embeddings()(text)
        return words

    def forward(self, patches: Tensor, words: Tensor, known: Tensor) -> Tensor:
        # No token sees those after it, so the padding needs no mask.
        states = self.model(inputs_embeds=torch.cat([self.project(patches), words], 1))[0]
        last = patches.shape[1] + known.sum(1) - 1
        token: Tensor = self.norm(states[torch.arange(len(last), device=last.device), last])
        return token[:, None]
