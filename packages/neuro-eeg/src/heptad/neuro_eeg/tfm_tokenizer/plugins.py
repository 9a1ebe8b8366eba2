"""Tokens in the place of another network's own embedding."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

from torch import Tensor

from ..networks.biot import Biot
from .encoder import ReadsTokens


class TokenBiot(ReadsTokens, Biot):
    """braindecode's BIOT, with a table of tokens in the place of its projection of spectra."""

    name = "tfm-biot"
    recipes: ClassVar = {preset: replace(recipe, scaling="none") for preset, recipe in Biot.recipes.items()}

    def __init__(self, tokenizer: Mapping[str, Any], standardise: bool = True, **sizes: Any) -> None:
        super().__init__(**sizes)
        self.encoder.patch_embedding = None
        self.hold(tokenizer, standardise)

    def embed(self, inputs: Tensor) -> Tensor:
        embedded: Tensor = self.embedding(inputs)
        return embedded
