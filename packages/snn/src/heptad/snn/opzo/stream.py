"""Learning from recordings as they arrive, a piece at a time."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from heptad.shared import ComputationError, InputError

from ..model import Model
from ..network import Network
from ..settings import Settings
from ..training import make_optimizer
from .learner import Learner
from .sweep import Sweep

# One recording's gradient is far noisier than a batch's, and should not undo what a model has learnt.
RATE_SHARE = 0.1


class Stream:
    """Runs a model on one recording at a time, and changes its weights in place wherever a label is given.

    The weights move after every `interval` labelled steps and when a recording ends, however it was cut into pieces.
    `settings` default to the model's, with `opzo` in place of `bptt`, and `learning_rate` to a tenth of theirs.
    A model's feedback goes on from where training left it, and `save_model` keeps what the stream has added:
    the model takes on the stream's settings and learner.
    """

    def __init__(
        self,
        model: Model | Network,
        settings: Settings | None = None,
        *,
        learning_rate: float | None = None,
        interval: int = 100,
        seed: int = 0,
    ) -> None:
        if interval < 1:
            raise InputError(f"the interval is at least 1 step, not {interval}")
        if settings is None:
            settings = model.settings if isinstance(model, Model) else Settings()
            settings = replace(settings, rule="opzo") if settings.rule == "bptt" else settings
        rate = RATE_SHARE * settings.learning_rate if learning_rate is None else learning_rate
        optimised = replace(settings, learning_rate=rate)
        self.network = model.network if isinstance(model, Model) else model
        self.learner = Learner(self.network, settings, seed=seed)
        self.classes: Sequence[str] = [str(i) for i in range(self.network.architecture.classes)]
        if isinstance(model, Model):
            if model.learner is not None:
                self.learner.inherit(model.learner)
            self.classes, model.learner, model.settings = model.classes, self.learner, settings
        self.interval = 1 if settings.every_step else interval
        self.optimizer = make_optimizer([self.network, self.learner], optimised)
        self.optimizer.zero_grad()
        self._sweep: Sweep | None = None
        self._one = self.learner.feedback.steps.new_ones(1)
        self._sum = self._one.new_zeros(len(self.classes))
        self._pending = 0

    @property
    def prediction(self) -> str | None:
        """The class with the largest summed output in this recording, or None before its first frame."""
        return None if self._sweep is None else self.classes[int(self._sum.argmax())]

    @torch.no_grad()
    def feed(self, frames: ArrayLike | Tensor, label: str | int | None = None) -> Tensor:
        """Take the next frames, (steps, *shape), and return the readout at each, (steps, classes).

        `label` is a class's name or number. With one, the outputs carry the rule's noise and dropout; without, they are
        the network's own. A still network takes one image, which is a whole recording.
        """
        a, x = self.network.architecture, self._frames(frames)
        target = None if label is None else torch.tensor([self._number(label)], device=self._one.device)
        if a.still:
            self.reset()
            x = x.expand(a.steps, *a.shape)
        outputs = self._one.new_empty(len(x), a.classes)
        for t in range(len(x)):
            self._sweep = self._sweep or self.learner.begin(1)
            outputs[t] = self._sweep.forward(x[t : t + 1].to(outputs.device), training=target is not None)[0]
            if target is not None:
                self._sweep.learn(target, self._one)
                self._pending += 1
                if self._pending == self.interval:
                    self._update()
        if a.still:
            self._update()
        self._sum += outputs.sum(0)
        return outputs

    @torch.no_grad()
    def reset(self) -> None:
        """End the recording: apply what is left to learn from it, and put the neurons and their traces at rest."""
        try:
            self._update()
        finally:
            self._sweep = None
            self._sum.zero_()

    def _update(self) -> None:
        if self._sweep is None or not self._pending:
            return
        self._sweep.flush(1 / self._pending)
        self._pending = 0
        parameters = [*self.network.parameters(), *self.learner.parameters()]
        try:
            norm = torch.nn.utils.clip_grad_norm_(parameters, self.learner.settings.clip or np.inf)
            if not norm.isfinite():
                raise ComputationError("the gradient is not finite, so it was not applied; try a lower learning rate")
            self.optimizer.step()
        finally:
            self.optimizer.zero_grad()
        self._sweep.load()

    def _frames(self, frames: ArrayLike | Tensor) -> Tensor:
        a = self.network.architecture
        try:
            x = frames.detach() if isinstance(frames, Tensor) else torch.from_numpy(np.array(frames))
        except (TypeError, ValueError):
            raise InputError("frames are an array of numbers; a model's `read` turns files into them") from None
        x = x[None] if x.shape == a.shape else x
        if x.shape[1:] != a.shape or (a.still and len(x) != 1):
            wanted = f"one image of {a.shape}" if a.still else f"(steps, {', '.join(map(str, a.shape))})"
            raise InputError(f"the stream takes {wanted}, not {tuple(x.shape)}")
        if x.is_floating_point() and not x.isfinite().all():
            raise InputError("the frames hold a value that is not finite")
        return x

    def _number(self, label: str | int) -> int:
        if isinstance(label, str) and label in self.classes:
            return self.classes.index(label)
        if isinstance(label, Integral | Tensor) and label in range(len(self.classes)):
            return int(label)
        raise InputError(
            f"the label {label!r} is neither a number below {len(self.classes)} nor one of {', '.join(self.classes)}"
        )
