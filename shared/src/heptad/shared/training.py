"""The training loop of every trainer: budget, validation, best weights, checkpoints and several processes."""

import math
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import MappingProxyType
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from heptad.shared.batches import Batch, Order, Stepper, equal_buffers
from heptad.shared.budgets import Budget, deferred_interrupts
from heptad.shared.checkpoints import open_checkpoint, pack, unpack, write_checkpoint
from heptad.shared.devices import Processes, choose_device, is_main
from heptad.shared.errors import ComputationError, InputError
from heptad.shared.files import check_outputs
from heptad.shared.schedules import constant, cosine

__all__ = ["Batch", "Outcome", "Stateful", "choose_device", "constant", "cosine", "is_main", "train"]

CHECKPOINT_SECONDS = 30.0
PROGRESS_SECONDS = 0.1
MOST_HISTORY = 200


class Stateful(Protocol):
    """State beside the model's: tensors, arrays, numbers and text, nested in dicts, lists and tuples."""

    def state_dict(self) -> Mapping[str, Any]:
        """Return the state."""

    def load_state_dict(self, state: Any, /) -> object:
        """Take the state back."""


@dataclass(frozen=True)
class Outcome:
    """How a run went, the calls that it resumed included.

    `epochs` counts whole passes. `best` is the validation of the weights that the model now holds, which date from
    `best_update`. `history` has a row per validation: update, epoch (fractional), seconds, loss (the mean since the
    row before) and the validation's keys. `stopped` is "minutes", "updates", "epochs" or "interrupt".
    """

    updates: int
    epochs: int
    seconds: float
    best: Mapping[str, float]
    best_update: int
    history: list[dict[str, float]]
    stopped: str
    main: bool

    def summary(self) -> dict[str, Any]:
        """Return what a saved model tells of its run. A long history is thinned evenly, and keeps its last row."""
        stride = max(1, -(-len(self.history) // MOST_HISTORY))
        told = {key: getattr(self, key) for key in ("updates", "seconds", "stopped", "best_update")}
        return told | {"history": self.history[::-1][::stride][::-1]}


def train(
    model: nn.Module,
    step: Callable[[Batch], float | Tensor],
    *,
    optimizer: torch.optim.Optimizer,
    samples: int,
    batch_size: int,
    validate: Callable[[], Mapping[str, float]],
    extra: Mapping[str, Stateful] = MappingProxyType({}),
    minutes: float | None = None,
    updates: int | None = None,
    epochs: int | None = None,
    schedule: Callable[[float], float] = cosine,
    clip: float | None = None,
    seed: int = 0,
    device: str = "auto",
    checkpoint: Path | None = None,
    resume: bool = False,
    identity: Mapping[str, Any] = MappingProxyType({}),
    keep: Callable[[], None] | None = None,
    on_progress: Callable[[float, str], None] | None = None,
) -> Outcome:
    """Train until the first limit is reached, and leave the model in eval mode with its best weights.

    `step` leaves the gradient of its share's mean loss in `.grad`, and returns that loss. `validate` runs on every
    process and returns numbers, among them "score", of which higher is better; rank 0's count. `extra` is saved and
    restored with the weights. `schedule` maps the share of the budget used to a factor on each learning rate, and
    `clip` bounds the gradient's norm. `keep` saves the model: it is called on rank 0 while the best weights are in it.

    With `resume`, `updates` and `epochs` are totals, while `minutes` is added to the time already spent. A checkpoint
    with another `identity` (JSON), seed, batch size or number of samples is refused. Without `minutes`, a run repeats
    bit for bit, interrupted or not.
    """
    for name, value in (("the number of samples", samples), ("the batch size", batch_size), ("clip", clip)):
        if value is not None and not value > 0:
            raise InputError(f"{name} must be positive, not {value}")
    if resume and checkpoint is None:
        raise InputError("there is no checkpoint to resume; name one")
    where = choose_device(device)
    processes = Processes(where)
    order = Order(samples, batch_size, seed, processes)
    budget = Budget(minutes, updates, epochs, order.per_epoch)
    if processes.rank == 0:
        check_outputs([checkpoint])
    for part in (model, *extra.values()):
        if isinstance(part, nn.Module):
            part.to(where)
    stepper = Stepper(optimizer, clip, processes)
    settings = {"samples": samples, "batch size": batch_size, "seed": seed, **identity}
    run = _Run(model, extra, stepper, order, budget, validate, keep, checkpoint, settings)
    try:
        run.start(resume)
        with deferred_interrupts() as asked, torch.random.fork_rng([where.index] if where.type == "cuda" else []):
            try:
                return run.finish(run.advance(step, schedule, asked, on_progress if processes.rank == 0 else None))
            except ComputationError:
                run.keep_best()
                raise
    finally:
        stepper.scale_rates(1.0)
        stepper.clear()


@dataclass
class _Record:
    """What a checkpoint holds beside the weights and the optimiser."""

    update: int = 0
    seconds: float = 0.0
    validated: int = 0  # the update of the last validation
    loss: float = 0.0  # summed since then
    history: list[dict[str, float]] = field(default_factory=list)
    best: dict[str, float] = field(default_factory=dict)
    best_update: int = 0
    best_state: dict[str, Any] | None = None


@dataclass
class _Run:
    model: nn.Module
    extra: Mapping[str, Stateful]
    stepper: Stepper
    order: Order
    budget: Budget
    validate: Callable[[], Mapping[str, float]]
    keep: Callable[[], None] | None
    checkpoint: Path | None
    identity: Mapping[str, Any]
    record: _Record = field(default_factory=_Record)
    kept: int = 0  # the update of the weights that `keep` last saw
    origin: float = 0.0  # the clock's reading at the run's second zero

    @property
    def processes(self) -> Processes:
        return self.stepper.processes

    def start(self, resume: bool) -> None:
        if resume and self.checkpoint is not None:
            with open_checkpoint(self.checkpoint, self.identity, self.processes.device) as saved:
                self._load(saved["current"])
                self.stepper.optimizer.load_state_dict(saved["optimizer"])
                self.record = _Record(**saved["record"])
                self.budget = replace(self.budget, spent=float(self.record.seconds))
        elif self.processes.count > 1:
            content = self.processes.from_main(pack(self._state()) if self.processes.rank == 0 else b"")
            self._load(unpack(content, self.processes.device))
        self.stepper.clear()
        self.origin = time.perf_counter() - self.record.seconds

    def advance(
        self,
        step: Callable[[Batch], float | Tensor],
        schedule: Callable[[float], float],
        asked: threading.Event,
        on_progress: Callable[[float, str], None] | None,
    ) -> str:
        """Update until the run is to stop, and return why. Every decision rests on numbers that the processes share."""
        record, processes, budget = self.record, self.processes, self.budget
        validated_at = saved_at = record.seconds
        shown_at, cost = -math.inf, 0.0
        fraction, limit = budget.used(record.update, record.seconds)
        self.model.train()
        while fraction < 1:
            self.stepper.scale_rates(schedule(fraction))
            loss = self._update(step, fraction)
            loss, stop, record.seconds = processes.add(loss, asked.is_set(), self._clock())
            if not math.isfinite(loss):
                raise self._diverged(f"the loss is {loss} in update {record.update + 1:,}")
            record.update += 1
            record.loss += loss
            fraction, limit = budget.used(record.update, record.seconds)
            if fraction < 1 and budget.validation_due(record.update, record.seconds - validated_at, cost):
                self._validate()
                stop, validated_at = processes.add(asked.is_set(), self._clock())
                cost, record.seconds = validated_at - record.seconds, validated_at
                fraction, limit = budget.used(record.update, record.seconds)
            if on_progress and (record.seconds - shown_at >= PROGRESS_SECONDS or fraction == 1):
                shown_at = record.seconds
                best = f", best score {record.best['score']:.4g}" if record.best else ""
                on_progress(fraction, f"epoch {record.update / budget.per_epoch:.1f}, loss {loss:.3g}{best}")
            if stop and fraction < 1:
                return "interrupt"
            if fraction < 1 and record.seconds - saved_at >= CHECKPOINT_SECONDS:
                self._save()
                self._keep_and_return()
                # A large model is saved less often, so that writing takes a tenth of the time at most.
                (now,) = processes.add(self._clock())
                saved_at = now + max(0.0, 9 * (now - record.seconds) - CHECKPOINT_SECONDS)
        return limit

    def finish(self, stopped: str) -> Outcome:
        record = self.record
        # An unbroken run has no validation here, so one that is to repeat it must not find it in the checkpoint.
        unscheduled = stopped == "interrupt" and self.budget.minutes is None
        if unscheduled:
            self._save()
        if record.validated < record.update:
            self._validate()
        (record.seconds,) = self.processes.add(self._clock())
        if not unscheduled:
            self._save()
        self.keep_best()
        # No process returns before rank 0's files are there to be read.
        self.processes.add(0.0)
        return Outcome(
            updates=record.update,
            epochs=record.update // self.budget.per_epoch,
            seconds=record.seconds,
            best=record.best,
            best_update=record.best_update,
            history=record.history,
            stopped=stopped,
            main=self.processes.rank == 0,
        )

    def keep_best(self) -> None:
        if self.record.best_state is None:
            return
        self._load(deepcopy(self.record.best_state))
        self.model.eval()
        if self.keep and self.processes.rank == 0:
            self.keep()
        self.kept = self.record.best_update

    def _keep_and_return(self) -> None:
        if self.keep and self.kept != self.record.best_update:
            current = deepcopy(self._state())
            self.keep_best()
            self._load(current)
            self.model.train()

    def _update(self, step: Callable[[Batch], float | Tensor], fraction: float) -> float:
        """Run one update, and return this process's term of the global batch's loss."""
        update, processes = self.record.update, self.processes
        whole = self.order.samples(update)
        share, weight = processes.share(len(whole))
        seed = self.order.seed(update)
        batch = Batch(whole[share], whole, share, seed, update, fraction, processes.device, weight, self.stepper)
        self.order.seed_torch(update)
        with equal_buffers(self.model, batch) if processes.count > 1 else nullcontext():
            loss = step(batch)
        if processes.add(self.stepper.pending())[0]:
            batch.apply()
        return weight * float(loss.item() if isinstance(loss, Tensor) else loss)

    def _validate(self) -> None:
        record = self.record
        self._check_weights()
        self.order.seed_torch(None)
        self.model.eval()
        with torch.no_grad():
            result = self.processes.from_main({name: float(value) for name, value in self.validate().items()})
        self.model.train()
        if not math.isfinite(result["score"]):
            raise self._diverged(f"the validation score is {result['score']} after update {record.update:,}")
        row = {"update": record.update, "epoch": record.update / self.budget.per_epoch, "seconds": record.seconds}
        row["loss"] = record.loss / (record.update - record.validated)
        # A validation that reports a loss of its own must not hide the training loss.
        record.history.append(row | {f"validation_{k}" if k in row else k: value for k, value in result.items()})
        record.validated, record.loss = record.update, 0.0
        if not record.best or result["score"] > record.best["score"]:
            record.best, record.best_update, record.best_state = result, record.update, deepcopy(self._state())

    def _save(self) -> None:
        self._check_weights()
        if self.checkpoint is not None and self.processes.rank == 0:
            optimizer = self.stepper.optimizer.state_dict()
            state = {"current": self._state(), "optimizer": optimizer, "record": vars(self.record)}
            write_checkpoint(self.checkpoint, self.identity, state)

    def _check_weights(self) -> None:
        # A threshold turns NaN into silence, so a finite loss does not show that the weights are finite.
        if not all(parameter.isfinite().all() for parameter in self.stepper.parameters):
            raise self._diverged(f"the weights are not finite after update {self.record.update:,}")

    def _diverged(self, cause: str) -> ComputationError:
        kept = self.keep is not None and self.record.best_state is not None
        note = f". The best model, from update {self.record.best_update:,}, is kept" if kept else ""
        return ComputationError(f"training diverged: {cause}; try a lower learning rate{note}")

    def _clock(self) -> float:
        """Return the run's seconds on rank 0, and zero elsewhere, so that the sum is rank 0's time."""
        return time.perf_counter() - self.origin if self.processes.rank == 0 else 0.0

    def _state(self) -> dict[str, Any]:
        return {"model": self.model.state_dict(), "extra": {k: part.state_dict() for k, part in self.extra.items()}}

    def _load(self, state: Mapping[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        for name, part in self.extra.items():
            part.load_state_dict(state["extra"][name])
