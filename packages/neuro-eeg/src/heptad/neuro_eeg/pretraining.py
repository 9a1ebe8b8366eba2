"""From unlabelled recordings to a pre-trained model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from heptad.shared import InputError
from heptad.shared.devices import is_main
from heptad.shared.files import PathLike
from heptad.shared.folders import check_folder
from heptad.shared.locations import check_resume
from heptad.shared.training import Outcome

from .backbone import Backbone
from .channels import channel_key
from .corpus import Corpus
from .locations import BACKBONE, TOKENIZER, locate, stored_filters
from .networks.storage import save_backbone
from .preparation import Preparation, Reading
from .recordings import iter_trials
from .splits import with_split
from .streams import USUAL_SECONDS
from .trials import TRAIN, VALIDATION, Trials, join

MODELS = ("st-eegformer", "tfm-tokenizer", "tfm", "tfm-biot", "labram")
# The values that a corpus holds at most, at four bytes each.
MOST_VALUES = 1 << 31


@dataclass(frozen=True)
class Pretrained:
    """A backbone or a tokenizer, how its training went, and the windows of each data set in each part."""

    model: Any
    outcome: Outcome
    windows: dict[str, dict[str, int]]
    notes: tuple[str, ...]


def pretrain(
    data: Any,
    model: str = "st-eegformer",
    *,
    out: PathLike | None = None,
    preparation: Preparation | None = None,
    reading: Reading | None = None,
    tokenizer: PathLike | None = None,
    start: PathLike | None = None,
    on_note: Callable[[str], None] = lambda text: None,
    **options: Any,
) -> Pretrained:
    """Pre-train on one source or a list of them, each in its own montages, and keep the best model in `out`.

    st-eegformer predicts hidden patches, from random weights or from `start`. tfm-tokenizer learns a vocabulary. tfm,
    tfm-biot and labram predict the hidden tokens of `tokenizer`. `options` are `preset`, `sizes`, `minutes`, `updates`,
    `epochs`, `batch_size`, `learning_rate`, `seed`, `device`, `resume` and `on_progress`.
    """
    model = model.strip().lower().replace("_", "-")
    if model not in MODELS:
        raise InputError(f"{model!r} cannot be pre-trained; choose from {', '.join(MODELS)}")
    if tokenizer is not None and model in MODELS[:2]:
        raise InputError(f"{model} uses no tokenizer; {', '.join(MODELS[2:])} do")
    if start is not None and model != "st-eegformer":
        raise InputError("only st-eegformer can start from a pre-trained model")
    if out is not None:
        check_folder(out, TOKENIZER if model == "tfm-tokenizer" else BACKBONE)
        if start is not None and locate(start).resolve() == Path(out).resolve():
            raise InputError(f"{out}: is also the model to start from; give another name, or go on with --resume")
    check_resume(out, options.get("resume", False))
    if all(options.get(name) is None for name in ("minutes", "updates", "epochs")):
        options["minutes"] = 5.0
    filters = stored_filters(tokenizer) if tokenizer and isinstance(tokenizer, str | Path) else {}
    steps = Preparation(**filters).updated(preparation or Preparation())
    sources = list(data) if isinstance(data, list | tuple) else [data]
    corpus, notes = read_corpus(sources, steps, reading or Reading(), 128.0 if model == "st-eegformer" else 200.0)
    for text in notes if is_main() else ():
        on_note(text)
    options["out"] = None if out is None else Path(out)
    made: Any
    if model == "st-eegformer":
        from .st_eegformer.pretraining import pretrain_autoencoder

        autoencoder, outcome = pretrain_autoencoder(corpus, start=None if start is None else str(start), **options)
        made = autoencoder.encoder
    else:
        from .tfm_tokenizer.pretraining import pretrain_on_tokens, train_tokenizer

        if model == "tfm-tokenizer":
            made, outcome = train_tokenizer(corpus, **options)
        else:
            made, outcome = pretrain_on_tokens(corpus, model=model, tokenizer=tokenizer or "tfm-tokenizer", **options)
    if isinstance(made, Backbone):
        made.record["preparation"] = {name: getattr(steps, name) for name in ("band", "notch", "reference")}
        if out is not None and outcome.main:
            save_backbone(made, out)
    counts: dict[str, dict[str, int]] = {}
    for part, sets in (("train", corpus.training), ("validation", corpus.validation)):
        for trials in sets:
            counts.setdefault(trials.name, {"train": 0, "validation": 0})[part] += len(trials)
    return Pretrained(made, outcome, counts, notes)


def read_corpus(
    sources: Sequence[Any], preparation: Preparation, reading: Reading, sfreq: float
) -> tuple[Corpus, tuple[str, ...]]:
    """Cut every source into windows at one rate, and hold subjects or runs of each out. Test parts are left out."""
    if preparation.window is None and preparation.length is None:
        preparation = replace(preparation, length=USUAL_SECONDS)
    if preparation.events is None and preparation.window is None:
        preparation = replace(preparation, events=())
    training, validation, values = [], [], 0
    notes: list[str] = []
    for source in sources:
        groups: dict[tuple[frozenset[str], int], list[Trials]] = {}
        for piece in iter_trials(source, preparation, reading):
            piece = replace(piece.at_rate(sfreq), labels=np.full(len(piece), ""))
            if (values := values + piece.signals.size) > MOST_VALUES:
                raise InputError(f"the windows hold more than the limit of {MOST_VALUES:,} values; name fewer files")
            group = groups.setdefault((frozenset(map(channel_key, piece.channels)), piece.signals.shape[-1]), [])
            group.append(piece.pick(group[0].channels) if group else piece)
        while groups:
            trials = with_split(join(groups.pop(next(iter(groups)))), by_subject=True, test=False)
            notes += trials.notes
            training.append(trials.part(TRAIN))
            validation.append(trials.part(VALIDATION))
    corpus = Corpus([part for part in training if len(part)], [part for part in validation if len(part)])
    if not corpus.training or not corpus.validation:
        raise InputError("there are too few windows to train on some and validate on others; give a smaller --length")
    return corpus, tuple(dict.fromkeys(notes))
