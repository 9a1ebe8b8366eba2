"""From files to a model: pre-training, alignment, and cross-validation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from heptad.shared import InputError
from heptad.shared.files import PathLike
from heptad.shared.folders import check_folder
from heptad.shared.locations import check_resume, locate
from heptad.shared.training import Outcome, choose_device

from ..preparation import Reading
from ..recordings.sources import Source
from ..trials import TEST
from ..wording import listed
from . import splits
from .applying import Progress
from .design import ENCODER_SIZES, FREE, PRESETS, Design, design_of
from .evaluation import WINDOWS, Evaluation, Examiner
from .fitting import Run, fit
from .masking import BATCH, fit_encoder
from .model import ENCODER, MODEL, MindMix, Start, load_start
from .reading.corpus import Corpus, read_corpus
from .reading.pairs import Pair, as_pairs, read_pairs
from .stretches import all_channels

Settings = Mapping[str, Any] | None
_PAPER_TUNING = {"learning_rate": 1e-5, "decay": 0.01, "epochs": 50}


@dataclass(frozen=True)
class Pretrained:
    """An encoder for `train`, how its run went, and the `seconds` of EEG that it was trained and validated on."""

    encoder: Start
    outcome: Outcome
    seconds: dict[str, float]
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Trained:
    """A model, how its run went, and its scores on the part that is `held_out`, which also chose its weights."""

    model: MindMix
    outcome: Outcome
    seconds: dict[str, float]
    held_out: str
    validation: Evaluation | None
    notes: tuple[str, ...] = ()


def _folder(out: PathLike | None, kind: str, resume: bool, pretrained: object = None) -> Path | None:
    check_resume(out, resume)
    if out is None:
        return None
    if isinstance(pretrained, str | Path) and locate(pretrained).resolve() == Path(out).resolve():
        raise InputError(f"{out}: is also the model to start from; give another name")
    check_folder(out, kind)
    return Path(out)


def _seconds(split: splits.Split, rate: int) -> dict[str, float]:
    return {"train": sum(map(len, split.training)) / rate, "validation": sum(map(len, split.held)) / rate}


def pretrain(
    data: Source | Sequence[Source],
    out: PathLike | None = None,
    *,
    preset: str | None = None,
    settings: Settings = None,
    channels: Sequence[str] | None = None,
    reading: Reading | None = None,
    minutes: float | None = None,
    updates: int | None = None,
    batch_size: int = BATCH,
    learning_rate: float | None = None,
    seed: int = 0,
    device: str = "auto",
    resume: bool = False,
    on_progress: Progress = None,
) -> Pretrained:
    """Stage 1: pre-train the encoder on recordings of any montage, or on the EEG of a table's pairs."""
    design, folder = design_of(preset, settings), _folder(out, ENCODER, resume)
    choose_device(device)
    sources = data if isinstance(data, list | tuple) else [data]
    pairs = [p for s in sources for p in ([s] if isinstance(s, Pair) else read_pairs(s, reading=reading or Reading()))]
    corpus = read_corpus(pairs, design, channels=channels, silent=True, on_progress=on_progress)
    split = splits.for_pretraining(corpus.stretches, design)
    run = Run(
        minutes=minutes, updates=updates, seed=seed, device=device, out=folder, resume=resume, on_progress=on_progress
    )
    encoder, outcome = fit_encoder(
        split.training, split.held, design, run, batch_size=batch_size, learning_rate=learning_rate
    )
    return Pretrained(encoder, outcome, _seconds(split, design.rate), tuple(corpus.notes))


def _design(preset: str | None, settings: Settings, start: Start | None) -> Design:
    """Return a preset or the design of the starting weights, with changes."""
    settings = dict(settings or {})
    if Path(name := str(settings.get("wav2vec2", ""))).is_dir() and name:
        settings["wav2vec2"] = str(Path(name).resolve())
    if start is None:
        return design_of(preset, settings)
    if preset and design_of(preset).preset != start.design.preset:
        raise InputError(f"the pre-trained model has the preset {start.design.preset}, not {preset}")
    tuning = _PAPER_TUNING if start.aligned and start.design.preset == "paper" else {}
    design = start.design.changed(tuning | settings)
    fixed = [name for name in vars(PRESETS["small"]) if name not in FREE] if start.aligned else ENCODER_SIZES
    if changed := [name for name in fixed if getattr(design, name) != getattr(start.design, name)]:
        raise InputError(f"the pre-trained model fixes {listed(f'{n}={getattr(start.design, n)}' for n in changed)}")
    return design


def _read(
    data: Pair | Sequence[Pair] | PathLike,
    preset: str | None,
    settings: Settings,
    pretrained: Pretrained | MindMix | PathLike | None,
    channels: Sequence[str] | None,
    head: bool,
    run: Run,
) -> tuple[Corpus, Design, Start | None]:
    given = pretrained.encoder if isinstance(pretrained, Pretrained) else pretrained
    start = None if given is None else load_start(given)
    design, listeners = _design(preset, settings, start), start.names.listeners if start else ()
    choose_device(run.device)
    corpus = read_corpus(
        as_pairs(data), design, channels=channels, listeners=listeners, device=run.device, on_progress=run.on_progress
    )
    own = all_channels(corpus.stretches)
    if len(montages := {frozenset(stretch.channels) for stretch in corpus.stretches}) > 1:
        corpus.notes.append(
            f"The files have {len(montages)} montages, with {len(own)} channels in all. Each uses its own."
        )
    if not head and any(stretch.label for stretch in corpus.stretches):
        corpus.notes.append("The labels are not used; --head trains on them too.")
        corpus.stretches = [replace(stretch, label="") for stretch in corpus.stretches]
    if start is not None:
        if new := all_channels(corpus.stretches, start.names.channels)[len(start.names.channels) :]:
            corpus.notes.append(f"The pre-trained model has not seen the channels {listed(new)}.")
        start = start if start.aligned else start.only(own)
    return corpus, design, start


def train(
    data: Pair | Sequence[Pair] | PathLike,
    out: PathLike | None = None,
    *,
    preset: str | None = None,
    settings: Settings = None,
    pretrained: Pretrained | MindMix | PathLike | None = None,
    head: bool = False,
    hold_out: str = "trials",
    channels: Sequence[str] | None = None,
    minutes: float | None = None,
    updates: int | None = None,
    seed: int = 0,
    device: str = "auto",
    resume: bool = False,
    on_progress: Progress = None,
) -> Trained:
    """Stage 2: align EEG with the attended sound, and with `head` learn the pairs' labels too.

    `settings` changes the preset, as in {"audio": "mel", "window": 3}. `pretrained` is the result of either stage, or
    its folder. Unless the data state a validation part, a fifth of the `hold_out` (trials, listeners or none) is one.
    """
    folder = _folder(out, MODEL, resume, pretrained)
    run = Run(
        minutes=minutes, updates=updates, seed=seed, device=device, out=folder, resume=resume, on_progress=on_progress
    )
    corpus, design, start = _read(data, preset, settings, pretrained, channels, head, run)
    split = splits.for_training(corpus.stretches, design, hold_out)
    if any(stretch.split == TEST for stretch in corpus.stretches):
        corpus.notes.append("The test part is left out; `evaluate` scores it.")
    model, outcome = fit(split.training, split.held, design, run, start=start, head=head)
    validation = None
    if split.held and outcome.main:
        examiner = Examiner(sorted({design.window, *WINDOWS}), on_progress)
        examiner.add(model, split.held, [*(start.heard if start else ()), *(s.sounds[0].rises for s in split.training)])
        validation = examiner.result()
    return Trained(model, outcome, _seconds(split, design.rate), split.how, validation, tuple(corpus.notes))


def _part_of(on_progress: Progress, fold: int, folds: int) -> Progress:
    return None if on_progress is None else lambda used, text: on_progress((fold + used) / folds, text)


def crossvalidate(
    data: Pair | Sequence[Pair] | PathLike,
    *,
    folds: int = 5,
    hold_out: str = "trials",
    windows: Sequence[float] = WINDOWS,
    preset: str | None = None,
    settings: Settings = None,
    pretrained: Pretrained | MindMix | PathLike | None = None,
    head: bool = False,
    channels: Sequence[str] | None = None,
    minutes: float | None = None,
    updates: int | None = None,
    seed: int = 0,
    device: str = "auto",
    on_progress: Progress = None,
) -> Evaluation:
    """Train a model for each fold, and score it on trials or listeners, and audio, that it has not met.

    The budget is that of one fold, and each keeps its last weights. A stated test part is in no fold.
    """
    if not 2 <= folds <= 1000:
        raise InputError(f"--folds must be at least 2 and at most 1,000, not {folds}")
    run = Run(minutes=minutes, updates=updates, seed=seed, device=device, on_progress=on_progress)
    corpus, design, start = _read(data, preset, settings, pretrained, channels, head, run)
    for seconds in windows:
        design.frames(seconds)
    usable, examiner, done = splits.untested(corpus.stretches), Examiner(list(dict.fromkeys(windows))), []
    for fold in range(folds):
        split = splits.hold_out(usable, design, hold_out, fold, folds)
        if split.held and split.training:
            show = _part_of(on_progress, fold, folds)
            model, outcome = fit(split.training, [], design, replace(run, on_progress=show), start=start, head=head)
            if outcome.stopped == "interrupt":
                if not examiner.tallies:
                    raise KeyboardInterrupt
                corpus.notes.append("Interrupted: the scores are those of the folds that were finished.")
                break
            examiner.add(model, split.held, model.heard)
            done.append(split.how)
    if not examiner.tallies:
        raise InputError("no fold gave two windows to compare; give more data, fewer --folds or shorter --windows")
    corpus.notes.append(f"{len(done)} folds were scored. The first held out {done[0]}.")
    return examiner.result(corpus.notes)
