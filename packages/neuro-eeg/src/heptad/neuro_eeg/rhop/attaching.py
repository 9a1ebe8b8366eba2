"""Putting a pooling on a model of one's own, such as braindecode's."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from heptad.shared import InputError

from .classifier import Classifier
from .pooling import RHOP, Pooling

ORDERS = ("time-major", "electrode-major")
# braindecode's class: (the order of its tokens, the layer that gives them where `return_features` does not)
_KNOWN = {
    "STEEGFormer": ("time-major", None),
    "Labram": ("electrode-major", None),
    "BIOT": ("electrode-major", "encoder.transformer"),
}


def token_grid(tokens: Tensor, electrodes: int, order: str) -> Tensor:
    """Arrange flat tokens (batch, electrodes · segments, width) as (batch, electrodes, segments, width).

    "time-major" tokens list all electrodes of the first segment first, and "electrode-major" ones all segments of the
    first electrode. There is no default, since the wrong order still trains.
    """
    if order not in ORDERS:
        raise InputError(f"flat tokens need an order, which is {' or '.join(map(repr, ORDERS))}, not {order!r}")
    if tokens.ndim != 3 or electrodes < 1 or tokens.shape[1] % electrodes:
        raise InputError(
            f"tokens of {tuple(tokens.shape)} are not (batch, {electrodes} electrodes · segments, width); "
            "leave out any class token"
        )
    segments = tokens.shape[1] // electrodes
    if order == "time-major":
        return torch.unflatten(tokens, 1, (segments, electrodes)).transpose(1, 2)
    return torch.unflatten(tokens, 1, (electrodes, segments))


class Pooled(nn.Module):
    """`model` with a pooling and a new linear classifier in place of its own head. It maps signals to logits.

    `example` is a batch (trials, electrodes, samples) that sets the sizes, and `pooling` defaults to `RHOP()`.
    braindecode's STEEGFormer, Labram and BIOT need nothing more. Another model gives its tokens through
    `return_features=True`, or as the output of the sub-module named `layer`; flat ones need their `order`. A layer's
    one spare first token is the class token. Without a class token, the tokens' mean is y₀. `arguments` go to the
    model in each call.
    """

    def __init__(
        self,
        model: nn.Module,
        example: Tensor,
        outputs: int,
        pooling: Pooling | None = None,
        *,
        order: str | None = None,
        layer: str | None = None,
        arguments: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        known = next((_KNOWN[kind.__name__] for kind in type(model).__mro__ if kind.__name__ in _KNOWN), (None, None))
        self.order, self.layer, self.arguments = order or known[0], layer or known[1], dict(arguments or {})
        if self.layer is not None and self.layer not in dict(model.named_modules()):
            children = ", ".join(name for name, _ in model.named_children())
            raise InputError(f"{type(model).__name__} has no layer {self.layer!r}; it has {children}")
        self.model, self.pooling = model, pooling or RHOP()
        modes = {part: part.training for part in model.modules()}
        try:
            with torch.no_grad():
                model.eval()
                tokens, summary = self.tokens(example[:2])
        finally:
            for part, training in modes.items():
                part.training = training
        self.classifier = Classifier(summary.shape[1], self.pooling.features(tokens), outputs)
        self.classifier.to(tokens.device, torch.promote_types(tokens.dtype, torch.float32))

    def tokens(self, signals: Tensor) -> tuple[Tensor, Tensor]:
        """Return the model's tokens as (batch, electrodes, segments, width), and y₀ as (batch, width)."""
        tokens, summary = self._features(signals) if self.layer is None else (self._output(signals, self.layer), None)
        if tokens.ndim == 3:
            if summary is None and tokens.shape[1] % signals.shape[1] == 1:
                summary, tokens = tokens[:, 0], tokens[:, 1:]
            tokens = token_grid(tokens, signals.shape[1], self.order or "")
        if tokens.ndim != 4 or tokens.shape[1] != signals.shape[1]:
            raise InputError(
                f"{type(self.model).__name__} gives {tuple(tokens.shape)}, which is not a token for each of "
                f"{signals.shape[1]} electrodes and each segment; name a layer that gives those"
            )
        return tokens, tokens.mean((1, 2)) if summary is None else summary

    def describe(self, signals: Tensor) -> Tensor:
        """Return [y₀; g], as (batch, features), for a classifier of one's own."""
        tokens, summary = self.tokens(signals)
        return torch.cat([summary, self.pooling(tokens)], 1)

    def forward(self, signals: Tensor) -> Tensor:
        """Map (batch, electrodes, samples) to (batch, outputs)."""
        outputs: Tensor = self.classifier(self.describe(signals))
        return outputs

    def _features(self, signals: Tensor) -> tuple[Tensor, Tensor | None]:
        try:
            found = self.model(signals, return_features=True, **self.arguments)
        except TypeError as error:
            if "return_features" not in str(error):
                raise
            found = None
        if not isinstance(found, Mapping) or "features" not in found:
            raise InputError(f"{type(self.model).__name__} returns no features; name the layer that gives its tokens")
        return found["features"], found.get("cls_token")

    def _output(self, signals: Tensor, layer: str) -> Tensor:
        caught: list[Any] = []
        with self.model.get_submodule(layer).register_forward_hook(lambda _, __, output: caught.append(output)):
            self.model(signals, **self.arguments)
        if len(caught) != 1 or not isinstance(caught[0], Tensor):
            raise InputError(f"the layer {layer!r} must run once in a call of the model, and give one tensor")
        return caught[0]
