"""Tokenizers on disk."""

import os
from copy import deepcopy
from dataclasses import asdict

import torch

from heptad.shared import InputError
from heptad.shared.files import PathLike
from heptad.shared.folders import open_folder, save_folder

from ..locations import BACKBONE, DECODER, TOKENIZER, kind_of, locate
from ..networks.storage import load_weights, weights_of
from .design import Design
from .tokenizer import Tokenizer

SHIPPED_TOKENIZER = "tfm-tokenizer"


def save_tokenizer(tokenizer: Tokenizer, folder: PathLike) -> None:
    """Write a tokenizer's folder, with its window, the subjects that it saw and how it was trained."""
    config = {"design": asdict(tokenizer.design), "seen": tokenizer.seen, "record": tokenizer.record}
    save_folder(folder, TOKENIZER, config, weights_of(tokenizer))


def load_tokenizer(source: PathLike = SHIPPED_TOKENIZER) -> Tokenizer:
    """Open the shipped tokenizer or a tokenizer's folder, or take the one that a tfm or tfm-biot model holds."""
    if not isinstance(source, str | os.PathLike) or source == "":
        raise InputError(
            f"a tokenizer is named by its folder, or {SHIPPED_TOKENIZER} for the shipped one, not {source!r}"
        )
    folder = locate(source)
    kind = kind_of(folder)
    with open_folder(folder, kind if kind in (BACKBONE, DECODER) else TOKENIZER) as (config, arrays):
        prefix = ""
        if kind != TOKENIZER:
            backbone = config.get("state", config).get("backbone", {})
            if "tokenizer" not in backbone.get("settings", {}):
                raise InputError(
                    f"{source}: holds no tokenizer; make one with heptad eeg pretrain --model tfm-tokenizer"
                )
            steps = config.get("preparation", backbone["record"].get("preparation", {}))
            record = {"preparation": {name: steps.get(name) for name in ("band", "notch")}}
            config = {"design": backbone["settings"]["tokenizer"], "seen": backbone["seen"], "record": record}
            prefix = "backbone.tokenizer."
        with torch.random.fork_rng([]):
            tokenizer = Tokenizer(Design(**config["design"]))
        tokenizer.seen, tokenizer.record = dict(config["seen"]), dict(config["record"])
        load_weights(tokenizer, arrays, prefix)
    return tokenizer.eval()


def as_tokenizer(source: Tokenizer | PathLike) -> Tokenizer:
    """Return a tokenizer of the caller's own, on the CPU: a copy of one, or what a name or a folder leads to."""
    return deepcopy(source).cpu().eval() if isinstance(source, Tokenizer) else load_tokenizer(source)
