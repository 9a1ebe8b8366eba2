"""Stage 2 on stretches that are read and split already."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from heptad.shared import InputError
from heptad.shared.files import natural
from heptad.shared.locations import CHECKPOINT
from heptad.shared.training import Batch, Outcome, choose_device, train

from ..networks.fitting import decaying_weights, rise_then_cosine
from ..wording import listed
from .audio_only import fit_audio_only
from .backward import Backward, fit_backward
from .design import Design
from .groups import Groups
from .model import USUAL_KIND, MindMix, Start
from .network.whole import Names, Network
from .repeats import distinct_prints
from .stretches import Stretch, all_channels

FEWEST_UPDATES, MOST_CLASSES = 100, 100
# Validation comes after each epoch, but not more often than this many updates, and takes at most this many windows.
_BETWEEN_VALIDATIONS, _VALIDATION_WINDOWS = 20, 1024


@dataclass(frozen=True, kw_only=True)
class Run:
    """How long a stage trains, where, and which folder keeps it."""

    minutes: float | None = None
    updates: int | None = None
    seed: int = 0
    device: str = "auto"
    out: Path | None = None
    resume: bool = False
    on_progress: Callable[[float, str], None] | None = None

    def arguments(self, usual_updates: int) -> dict[str, Any]:
        """Return the shared loop's arguments."""
        updates = usual_updates if self.updates is None and self.minutes is None else self.updates
        checkpoint = None if self.out is None else self.out / CHECKPOINT
        own = {name: getattr(self, name) for name in ("minutes", "seed", "device", "resume", "on_progress")}
        return own | {"updates": updates, "checkpoint": checkpoint}


def digest(arrays: Iterable[Any]) -> str:
    """Return a checksum that tells one run's data or starting weights from another's."""
    summed = hashlib.sha256()
    for array in map(np.asarray, arrays):
        summed.update(repr(array.shape).encode() + np.atleast_1d(array)[..., :256].tobytes())
    return summed.hexdigest()[:16]


def adamw(model: nn.Module, rate: Callable[[str], float], decay: float, place: torch.device) -> torch.optim.Optimizer:
    """Return AdamW with a rate for each parameter's name. The matrices of layers decay, and no tables."""
    decaying, groups = decaying_weights(model), dict[tuple[float, float], list[nn.Parameter]]()
    for name, parameter in model.named_parameters():
        if parameter.numel():
            groups.setdefault((rate(name), decay * (id(parameter) in decaying)), []).append(parameter)
    listing = [{"params": own, "lr": lr, "weight_decay": size} for (lr, size), own in groups.items()]
    return torch.optim.AdamW(listing, betas=(0.9, 0.95), fused=place.type != "mps")


def _names(training: Sequence[Stretch], held: Sequence[Stretch], start: Start | None, head: bool) -> Names:
    known = start.names if start else Names(())
    classes = tuple(sorted({stretch.label for stretch in training} - {""}, key=natural)) if head else ()
    if head and not 2 <= len(classes) <= MOST_CLASSES:
        raise InputError(
            f"a head needs 2 to {MOST_CLASSES} labels in the training part, which has {listed(classes) or 'none'}; "
            "give them in the table's column `label`"
        )
    kinds = {stretch.kind or (known.kinds[0] if len(known.kinds) == 1 else USUAL_KIND) for stretch in training}
    if len(kinds | set(known.kinds)) > 1 and not all(stretch.kind for stretch in training):
        raise InputError(f"some sounds have no kind; give each one of {listed(sorted(kinds))}")
    return Names(
        all_channels([*training, *held], known.channels),
        tuple(dict.fromkeys([*known.listeners, *(stretch.listener for stretch in training)])),
        tuple(dict.fromkeys([*known.kinds, *sorted(kinds)])),
        classes,
        len(training[0].sounds[0].features),
    )


def fit(
    training: Sequence[Stretch],
    held: Sequence[Stretch],
    design: Design,
    run: Run,
    *,
    start: Start | None = None,
    head: bool = False,
    backward: Backward | None = None,
) -> tuple[MindMix, Outcome]:
    """Train on one part, and keep the weights that do best on the other, or the last ones if that is empty."""
    size, place = design.frames(design.window), choose_device(run.device)
    if (longest := max(map(len, training))) < size:
        raise InputError(f"the longest trial lasts {longest / design.rate:g} s; pass a --window no longer than that")
    training, held = ([stretch for stretch in part if len(stretch) >= size] for part in (training, held))
    names = _names(training, held, start, head)
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(run.seed)
        network = Network(design, names)
    if start is not None:
        start.copy_into(network, names)
    prints = [*(start.heard if start else ()), *(stretch.sounds[0].rises for stretch in (*training, *held))]
    backward = backward or fit_backward(training, held, names.channels, design.rate)
    model = MindMix(design, names, network.to(place), backward, distinct_prints(prints))
    if head:
        model.audio_only = fit_audio_only(training, names.classes, size, design.rate)
    groups, checks = Groups(training, model), Groups(held, model)
    # A few minutes of data get smaller batches, so that the fewest updates do not learn them by heart.
    count = min(design.batch // design.group, max(8, groups.windows // (4 * design.group)))
    if groups.repeats(groups.draw(64, np.random.default_rng(0))).all():
        raise InputError(
            "each listener heard one window of audio alone, so it has no negatives; pass a shorter --window"
        )
    wanted = max(1, min(4 * checks.windows, _VALIDATION_WINDOWS) // design.group)
    fixed = checks.draw(wanted, np.random.default_rng(0)) if held else None
    done, used = 0, 0.0

    def step(batch: Batch) -> Tensor:
        nonlocal done, used
        done, used = batch.update, batch.fraction
        losses = groups.losses(groups.draw(len(batch.whole), np.random.default_rng(batch.seed))[batch.share])
        loss = losses.contrast + losses.labels
        torch.autograd.backward(loss + design.penalty * network.eeg.own.square().sum() / len(names.listeners))
        return loss.detach()

    def validate() -> dict[str, float]:
        if fixed is None:
            return {"score": done}
        parts = np.array_split(fixed, -(-len(fixed) // count))
        contrast, labels = sum(np.array([*map(float, checks.losses(part))]) * len(part) for part in parts) / np.full(
            2, len(fixed)
        )
        # A small validation part is noisy, so earlier weights are kept only if they lead by more than its error.
        patience = 2 * used / np.sqrt(checks.windows)
        return {"score": patience - (labels if head else contrast), "loss": contrast + labels}

    def rate(name: str) -> float:
        slow = name.startswith(("encoder.", "eeg.restore", "fusion.")) and not name.endswith("temperature")
        return design.learning_rate * (design.slow if slow else 1.0)

    def keep() -> None:
        if run.out is not None:
            model.save(run.out)

    epoch = -(-groups.windows // (count * design.group))
    data = digest(array for s in (*training, *held) for array in (s.eeg, s.sounds[0].envelope))
    identity = {"data": data, "start": start and digest(w.cpu() for w in start.weights.values())}
    outcome = train(
        network,
        step,
        optimizer=adamw(network, rate, design.decay, place),
        samples=count * max(epoch, _BETWEEN_VALIDATIONS),
        batch_size=count,
        validate=validate,
        schedule=rise_then_cosine(design.warmup),
        clip=5.0,
        identity=identity | asdict(design) | asdict(names),
        keep=keep,
        **run.arguments(max(FEWEST_UPDATES, design.epochs * epoch)),
    )
    return model, outcome
