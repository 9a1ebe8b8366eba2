"""Learning a vocabulary from unlabelled EEG, and pre-training a backbone on its tokens."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from heptad.shared import InputError
from heptad.shared.files import PathLike
from heptad.shared.folders import check_folder
from heptad.shared.locations import CHECKPOINT
from heptad.shared.training import Outcome, choose_device, is_main, train

from ..backbone import Backbone, Shape
from ..corpus import Corpus
from ..locations import BACKBONE, TOKENIZER, locate
from ..networks.fitting import decaying_weights, rise_then_cosine
from ..networks.scaling import scale, typical_deviation
from ..networks.storage import new_backbone, save_backbone
from ..trials import Trials
from .design import design_of
from .objectives import MaskedTokens, Reconstruction, Tokenized
from .spectra import FRAME, SFREQ, count_frames, normalise, span, to_windows
from .storage import SHIPPED_TOKENIZER, as_tokenizer, save_tokenizer
from .tokenizer import Tokenizer

MODELS = ("tfm", "tfm-biot", "labram")
# preset: (epochs, batch size, learning rate). A tokenizer's batch counts single channels, and a backbone's trials.
_TOKENIZER_RECIPES = {"small": (5, 64, 3e-3), "paper": (100, 256, 1e-3)}
_BACKBONE_RECIPES = {"small": (10, 64, 3e-3), "paper": (50, 512, 1e-3)}
_LONGEST = round(600 * SFREQ)  # the samples of a window at most


def train_tokenizer(
    corpus: Corpus,
    *,
    preset: str = "small",
    sizes: Mapping[str, Any] | None = None,
    minutes: float | None = None,
    updates: int | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    seed: int = 0,
    device: str = "auto",
    out: Path | None = None,
    resume: bool = False,
    on_progress: Callable[[float, str], None] | None = None,
) -> tuple[Tokenizer, Outcome]:
    """Learn a vocabulary from every channel of the corpus. `sizes` replaces entries of the preset's `Design`.

    The window is the longest training trial, unless `sizes` gives shorter "seconds". `Outcome.best` holds the held-out
    `relative_error` against the mean spectrum, the share of `codes_in_use`, and the `perplexity`.
    """
    design = design_of(preset, sizes or {})
    run = _Run(minutes, updates, epochs, batch_size, learning_rate, seed, device, out, resume, on_progress)
    corpus = run.check(corpus, TOKENIZER)
    longest = max(trials.signals.shape[-1] for trials in corpus.training)
    frames = count_frames(round(SFREQ * design.seconds) if "seconds" in (sizes or {}) else min(longest, _LONGEST))
    if frames > count_frames(longest):
        raise InputError(
            f"a window of {design.seconds:g} s is longer than the trials, of {longest / SFREQ:g} s at most; "
            f"cut longer ones with --length {design.seconds:g}"
        )
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        tokenizer = Tokenizer(replace(design, seconds=span(frames) / SFREQ))
    tokenizer.seen = corpus.seen()
    steps = corpus.training[0].preparation
    if steps.band or steps.notch:
        tokenizer.record["preparation"] = {"band": steps.band, "notch": steps.notch}
    task = Reconstruction(tokenizer, *(_windows(part, tokenizer) for part in (corpus.training, corpus.validation)))
    task.start(np.random.default_rng(seed))
    identity = {**_data_identity(corpus), **asdict(tokenizer.design)}
    samples, recipe = sum(map(len, task.training)), _TOKENIZER_RECIPES[preset]
    outcome = run.fit(
        tokenizer, task, samples, recipe, identity, tokenizer.record, lambda to: save_tokenizer(tokenizer, to)
    )
    return tokenizer.eval(), outcome


def pretrain_on_tokens(
    corpus: Corpus,
    *,
    model: str = "tfm",
    tokenizer: Tokenizer | PathLike = SHIPPED_TOKENIZER,
    preset: str = "small",
    sizes: Mapping[str, Any] | None = None,
    minutes: float | None = None,
    updates: int | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    seed: int = 0,
    device: str = "auto",
    out: Path | None = None,
    resume: bool = False,
    on_progress: Callable[[float, str], None] | None = None,
) -> tuple[Backbone, Outcome]:
    """Train "tfm", "tfm-biot" or "labram" to predict hidden tokens. LaBraM reads signals, and needs no tokenizer after.

    `Outcome.best` holds the held-out `cross_entropy` in nats, that of the tokens' `frequencies_alone`,
    and the `accuracy`.
    """
    if model not in MODELS:
        raise InputError(f"{model!r} cannot be pre-trained on tokens; choose from {', '.join(MODELS)}")
    run = _Run(minutes, updates, epochs, batch_size, learning_rate, seed, device, out, resume, on_progress)
    if "tokenizer" in (sizes or {}):
        raise InputError("the tokenizer is not one of the sizes here; name it with --tokenizer")
    corpus, teacher = run.check(corpus, BACKBONE), as_tokenizer(tokenizer)
    if out is not None and not isinstance(tokenizer, Tokenizer) and locate(tokenizer).resolve() == Path(out).resolve():
        raise InputError(f"{out}: is also the model that holds the tokenizer; give another name")
    steps = corpus.training[0].preparation
    for name, hertz in teacher.record.get("preparation", {}).items():
        if hertz and getattr(steps, name) is None:
            flag = f"--{name} {','.join(f'{each:g}' for each in hertz)}"
            raise InputError(f"the tokenizer was trained with {flag}, and these trials have no {name}; pass {flag}")
    digest = hashlib.sha256(teacher.codebook.numpy().tobytes()).hexdigest()[:16]
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        backbone = new_backbone(
            model, preset, {**(sizes or {}), **({} if model == "labram" else {"tokenizer": tokenizer})}
        )
        sets = [*corpus.training, *corpus.validation]
        channels = tuple(name for trials in corpus.training for name in trials.channels)
        backbone.adopt(Shape(channels, max(trials.signals.shape[-1] for trials in sets), SFREQ))
        backbone.adopt(Shape(tuple(name for trials in corpus.validation for name in trials.channels), FRAME, SFREQ))
        teacher.to(choose_device(device))
        parts = [_tokenized(trials, teacher, backbone) for trials in sets]
        task = MaskedTokens(
            backbone, teacher.design.codes, parts[: len(corpus.training)], parts[len(corpus.training) :]
        )
    seen = teacher.seen, corpus.seen()
    backbone.seen = {name: sorted({s for each in seen for s in each.get(name, ())}) for name in seen[0] | seen[1]}
    identity = {
        **_data_identity(corpus),
        "channels": list(backbone.settings["channels"]),
        "model": model,
        "preset": preset,
        "sizes": dict(sizes or {}),
        "codebook": digest,
    }
    recipe = _BACKBONE_RECIPES[preset]
    filters = {name: getattr(steps, name) for name in ("band", "notch", "reference")}
    backbone.record |= {"codebook": digest, "preparation": filters}
    outcome = run.fit(
        task, task, len(corpus), recipe, identity, backbone.record, lambda to: save_backbone(backbone, to)
    )
    return backbone.eval(), outcome


def _data_identity(corpus: Corpus) -> dict[str, str]:
    """A checkpoint's best score can be compared only with scores on the same validation trials."""
    return {"data": corpus.digest(), "validation data": Corpus(corpus.validation, ()).digest()}


def _windows(sets: Sequence[Trials], tokenizer: Tokenizer) -> list[Tensor]:
    """Return the scaled windows of single channels, as (windows, L) for each length."""
    by_length: dict[int, list[Tensor]] = {}
    for trials in sets:
        for block in np.array_split(trials.signals, max(1, min(len(trials), trials.signals.size >> 20))):
            windows = to_windows(torch.tensor(block), tokenizer.frames).flatten(0, -2)
            by_length.setdefault(windows.shape[1], []).append(normalise(windows, tokenizer.design.bins))
    return [torch.cat(blocks) for blocks in by_length.values()]


def _tokenized(trials: Trials, tokenizer: Tokenizer, backbone: Backbone) -> Tokenized:
    tokens = torch.from_numpy(tokenizer.tokenize(trials.signals, SFREQ)).long()
    if not backbone.continuous:
        return Tokenized(tokens, tokens, trials.channels)
    # LaBraM's patch s is the second that frame 2s describes.
    scaled = scale(trials.signals, backbone.recipe.scaling, typical_deviation(trials.signals))
    return Tokenized(torch.tensor(scaled), tokens[..., ::2], trials.channels)


@dataclass(frozen=True)
class _Run:
    """The arguments that both kinds of pre-training hand to the shared loop."""

    minutes: float | None
    updates: int | None
    epochs: int | None
    batch_size: int | None
    learning_rate: float | None
    seed: int
    device: str
    out: Path | None
    resume: bool
    on_progress: Callable[[float, str], None] | None

    def check(self, corpus: Corpus, kind: str) -> Corpus:
        """Refuse what would fail later, and return the corpus at 200 Hz."""
        if self.learning_rate is not None and not 0 < self.learning_rate <= 10:
            raise InputError(f"the learning rate must be above 0 and at most 10, not {self.learning_rate}")
        if self.out is not None and is_main():
            check_folder(self.out, kind)
        corpus = Corpus(*([trials for trials in part if len(trials)] for part in (corpus.training, corpus.validation)))
        if not corpus.training or not corpus.validation:
            raise InputError("pre-training needs trials for training and for validation; give more data")
        corpus = corpus.at_rate(SFREQ)
        for trials in (*corpus.training, *corpus.validation):
            if trials.signals.shape[-1] < FRAME:
                raise InputError(
                    f"{trials.name or 'the data'}: a token describes 1 s, and the trials are {trials.seconds:g} s long"
                )
        return corpus

    def fit(
        self,
        model: nn.Module,
        task: Reconstruction | MaskedTokens,
        samples: int,
        recipe: tuple[int, int, float],
        identity: Mapping[str, Any],
        record: dict[str, Any],
        save: Callable[[Path], None],
    ) -> Outcome:
        """Train, fill in the model's `record`, and keep the best model in `out`."""
        out = None if self.out is None else Path(self.out)
        unlimited = self.minutes is None and self.updates is None and self.epochs is None
        batch_size = recipe[1] if self.batch_size is None else self.batch_size
        rate, decaying = self.learning_rate or recipe[2], decaying_weights(model.to(choose_device(self.device)))
        groups = [
            {"params": [p for p in model.parameters() if p.requires_grad and (id(p) in decaying) == decays]}
            | {"weight_decay": 1e-5 * decays}
            for decays in (True, False)
        ]
        record |= {"samples": samples, "batch_size": batch_size, "learning_rate": rate, "seed": self.seed}
        outcome = train(
            model,
            task.step,
            optimizer=torch.optim.AdamW(groups, rate, (0.9, 0.99), fused=choose_device(self.device).type != "mps"),
            samples=samples,
            batch_size=batch_size,
            validate=task.validate,
            minutes=self.minutes,
            updates=self.updates,
            epochs=recipe[0] if unlimited else self.epochs,
            schedule=rise_then_cosine(0.1),
            clip=5.0,
            seed=self.seed,
            device=self.device,
            checkpoint=out and out / CHECKPOINT,
            resume=self.resume,
            identity={**identity, "learning rate": rate},
            keep=None if out is None else lambda: save(out),
            on_progress=self.on_progress,
        )
        # Only a caller that keeps the best weights has a use for half a run.
        if outcome.stopped == "interrupt" and out is None:
            raise KeyboardInterrupt
        record |= {"updates": outcome.updates, "best_update": outcome.best_update, "validation": dict(outcome.best)}
        if out is not None and outcome.main:
            save(out)
        return outcome
