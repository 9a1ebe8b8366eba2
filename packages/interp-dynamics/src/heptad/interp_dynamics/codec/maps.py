"""What some channels respond to in one input."""

from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.ndimage import median_filter
from torch import Tensor, nn

from heptad.shared.errors import ComputationError, InputError

from . import layers
from .measuring import Array
from .switching import channel_mask
from .targets import Target, objective

GAIN = 7.0


def contribution_map(
    model: nn.Module,
    x: Any,
    layer: str,
    channels: ArrayLike,
    *,
    target: Target = "top",
    channel_axis: int | None = None,
) -> Array:
    """Return x ⊙ Σ_u (∂y/∂h_u)(∂h_u/∂x) over the units u of these channels, for one input and in its shape.

    The sum is one vector-Jacobian product: a single backward pass, with the gradient masked at the layer.
    """

    def edit(name: str, output: Tensor) -> Tensor:
        mask = channel_mask(name, output, layers.channel_axis(model, name, output.shape, channel_axis), channels)
        through.append(output.clone())
        return torch.where(mask, through[-1], through[-1].detach())

    through: list[Tensor] = []
    batch = layers.as_input(model, x, "the input")[None].requires_grad_()
    with layers.frozen(model), torch.enable_grad(), layers.tapped(model, [layer], edit):
        outputs = layers.outputs_of(model, batch)
        goal = objective(target, 1, outputs.shape[1])
        y = goal.value(outputs, goal.choose(0, outputs[0].detach()))
        if not (y.requires_grad and through[0].requires_grad):
            raise InputError(f"layer {layer!r} does not lie between the input and the target")
        # In two halves, so that a path around the layer adds nothing.
        (upper,) = torch.autograd.grad(y.sum(), through, materialize_grads=True)
        (lower,) = torch.autograd.grad(through, batch, upper)
    if not lower.isfinite().all():
        raise ComputationError(f"the gradient through layer {layer!r} is not finite")
    return (batch.detach() * lower)[0].to(outputs.dtype).cpu().numpy()


def masked_image(image: ArrayLike, contribution: ArrayLike, gain: float = GAIN) -> Array:
    """Return an `image` (height, width, colours) in [0, 1], dark wherever the map (colours, height, width) is weak."""
    picture, values = np.asarray(image, float), abs(np.asarray(contribution, float))
    if picture.ndim != 3 or values.ndim != 3 or picture.shape[:2] != values.shape[1:]:
        raise InputError(f"a map of shape {values.shape} does not fit an image of shape {picture.shape}")
    strength = median_filter(values, size=(1, 4, 4)).mean(0)
    strength = (strength - strength.min()) / (np.ptp(strength) or 1)
    return np.asarray(picture * np.clip(gain * strength, 0, 1)[..., None])
