"""NIR's primitives in discrete time. Each takes one step, (batch, *shape), and a state that starts as None."""

import math
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from heptad.shared import InputError

Shape = tuple[int, ...]
Fields = dict[str, Any]
RESETS = ("zero", "subtract", "immediate", "none")
NEURONS = ("I", "IF", "LI", "LIF", "CubaLI", "CubaLIF")


class Map(nn.Module):
    """A node without memory: `function(x, *tensors)`."""

    def __init__(self, function: Callable[..., Tensor], *arrays: NDArray[np.float64]) -> None:
        super().__init__()
        self.function = function
        self.tensors = nn.ParameterList(_constant(array) for array in arrays)

    def forward(self, x: Tensor, state: None) -> tuple[Tensor, None]:
        return self.function(x, *self.tensors), None


class Neurons(nn.Module):
    """The forward Euler step of τ_syn·dI/dt = w_in·x − I and τ·dv/dt = v_leak − v + R·I, from rest.

    I and IF take x as impulses, v += R·x, so they need no step. The output is v, or with a threshold, v > threshold.
    """

    def __init__(self, kind: str, fields: Fields, shape: Shape, dt: float | None, reset: str) -> None:
        super().__init__()
        self.reset, self.filtered, self.firing = reset, kind.startswith("Cuba"), kind.endswith("F")
        fields = {"v_reset": 0.0, "v_leak": 0.0, "w_in": 1.0} | fields

        def rate(name: str) -> NDArray[np.float64]:
            tau = _per_neuron(fields, name, shape)
            step = _needed(dt)
            # The slack is for a τ of one step that was stored in single precision.
            if tau.min() < step * (1 - 1e-6):
                raise InputError(
                    f"its {name} of {tau.min():g} s is shorter than the step of {step:g} s; "
                    "give the step that the graph was written for (snnTorch's is 0.0001 s)"
                )
            return np.minimum(step / tau, 1)

        r, rest = _per_neuron(fields, "r", shape), _per_neuron(fields, "v_leak", shape)
        leak = np.zeros(()) if kind in ("I", "IF") else rate("tau_mem" if self.filtered else "tau")
        self.beta, self.rest, self.drift = _constant(1 - leak), _constant(rest), _constant(leak * rest)
        self.gain = _constant(r if kind in ("I", "IF") else leak * r)
        if self.filtered:
            decay = rate("tau_syn")
            self.alpha, self.w_in = _constant(1 - decay), _constant(decay * _per_neuron(fields, "w_in", shape))
        if self.firing:
            self.threshold = _constant(_per_neuron(fields, "v_threshold", shape))
            self.v_reset = _constant(_per_neuron(fields, "v_reset", shape))

    def forward(self, x: Tensor, state: tuple[Tensor, ...] | None) -> tuple[Tensor, tuple[Tensor, ...]]:
        current, v, fired = state or (x.new_zeros(()), self.rest, x.new_zeros(()))
        current = self.alpha * current + self.w_in * x if self.filtered else x
        v = self.beta * v + (self.gain * current + self.drift)
        if not self.firing:
            return v, (current, v, fired)
        if self.reset == "subtract":
            v = v - fired * self.threshold
        above = v > self.threshold
        if self.reset in ("zero", "immediate"):
            v = torch.where(above, self.v_reset if self.reset == "zero" else v - self.threshold, v)
        fired = above.to(x.dtype)
        return fired, (current, v, fired)


class Delay(nn.Module):
    """y(t) = x(t − delay), to the nearest step.

    If every element waits, the edges into this node carry the first step of the wait. A cycle through it then needs
    no further delay.
    """

    def __init__(self, fields: Fields, shape: Shape, dt: float | None) -> None:
        super().__init__()
        delay = _per_neuron(fields, "delay", shape)
        if delay.min() < 0:
            raise InputError("its delay is negative")
        steps = np.rint(np.minimum(delay / _needed(dt), 1 << 24)) if delay.any() else delay
        self.waits = bool(steps.min() >= 1)
        self.steps = _constant(steps - self.waits)
        self.lags = [int(lag) for lag in np.unique(steps - self.waits)]

    def forward(self, x: Tensor, past: deque[Tensor] | None) -> tuple[Tensor, deque[Tensor]]:
        past = deque(maxlen=self.lags[-1] + 1) if past is None else past
        past.appendleft(x)
        y = torch.zeros_like(x)
        for lag in self.lags:
            if lag >= len(past):
                break
            y = torch.where(self.steps == lag, past[lag], y)
        return y, past


def build(fields: Fields, shape: Shape, dt: float | None, reset: str) -> nn.Module:
    """Return the module for a node that is given frames of `shape`."""
    kind = fields["type"]
    if kind in NEURONS:
        return Neurons(kind, fields, shape, dt, reset)
    if kind == "Delay":
        return Delay(fields, shape, dt)
    if kind not in _MAPS:
        raise InputError(f"this kind of node is not supported; these are: {', '.join([*_MAPS, 'Delay', *NEURONS])}")
    return _MAPS[kind](fields, shape)


def integers(fields: Fields, name: str, count: int | None = None) -> Shape:
    """Return an entry's whole numbers. A lone one is repeated `count` times."""
    values = _numbers(fields, name).ravel()
    if (values % 1).any() or (count is not None and len(values) not in (1, count)):
        raise InputError(f"its {name} cannot be {values.tolist()}")
    return tuple(int(value) for value in (values if count is None else np.broadcast_to(values, count)))


def _identity(fields: Fields, shape: Shape) -> Map:
    return Map(lambda x: x)


def _dense(fields: Fields, shape: Shape) -> Map:
    weight = _numbers(fields, "weight")
    if weight.ndim < 2 or shape[-1:] != weight.shape[-1:] or weight.ndim > len(shape) + 1:
        raise InputError(f"its weights of shape {weight.shape} do not fit its input of shape {shape}")
    bias = _per_neuron({"bias": 0.0} | fields, "bias", (*shape[:-1], weight.shape[-2]))
    if weight.ndim > 2:
        return Map(lambda x, w, b: (w @ x[..., None])[..., 0] + b, weight, bias)
    return Map(lambda x, w, b: functional.linear(x, w) + b, weight, bias)


def _convolution(fields: Fields, shape: Shape) -> Map:
    dims, convolve = (1, functional.conv1d) if fields["type"] == "Conv1d" else (2, functional.conv2d)
    weight = _numbers(fields, "weight")
    stride, dilation = integers(fields, "stride", dims), integers(fields, "dilation", dims)
    padding = fields["padding"] if isinstance(fields["padding"], str) else integers(fields, "padding", dims)
    (groups,) = integers(fields, "groups", 1)
    if weight.ndim != dims + 2 or len(shape) <= dims or shape[-dims - 1] != groups * weight.shape[1]:
        raise InputError(f"its weights of shape {weight.shape} do not fit its input of shape {shape}")
    bias = np.broadcast_to(_numbers({"bias": 0.0} | fields, "bias").ravel(), len(weight))
    return Map(_on_images(lambda x, w, b: convolve(x, w, b, stride, padding, dilation, groups), dims), weight, bias)


def _pool(fields: Fields, shape: Shape) -> Map:
    size, stride, padding = (integers(fields, name, 2) for name in ("kernel_size", "stride", "padding"))
    divisor = 1 if fields["type"] == "SumPool2d" else None
    if len(shape) < 2:
        raise InputError(f"it pools images, and its input has the shape {shape}")

    def pool(x: Tensor) -> Tensor:
        return functional.avg_pool2d(x, size, stride, padding, divisor_override=divisor)

    return Map(_on_images(pool, 2) if len(shape) > 2 else lambda x: pool(x[:, None])[:, 0])


def _flatten(fields: Fields, shape: Shape) -> Map:
    # NIR counts axes without the batch.
    start, end = (axis + (axis >= 0) for name in ("start_dim", "end_dim") for axis in integers(fields, name, 1))
    if min(start, end) < -len(shape):
        raise InputError(f"it flattens more axes than its input of shape {shape} has")
    return Map(lambda x: x.flatten(start, end))


_MAPS: dict[str, Callable[[Fields, Shape], Map]] = {
    "Input": _identity,
    "Output": _identity,
    "Affine": _dense,
    "Linear": _dense,
    "Scale": lambda fields, shape: Map(torch.mul, _per_neuron(fields, "scale", shape)),
    "Conv1d": _convolution,
    "Conv2d": _convolution,
    "SumPool2d": _pool,
    "AvgPool2d": _pool,
    "Flatten": _flatten,
    "Threshold": lambda fields, shape: Map(lambda x, at: (x > at).to(x.dtype), _per_neuron(fields, "threshold", shape)),
}


def _on_images(function: Callable[..., Tensor], dims: int) -> Callable[..., Tensor]:
    """Count any axes before the channels as batch, since some exporters leave theirs in the shapes."""

    def apply(x: Tensor, *tensors: Tensor) -> Tensor:
        y = function(x.flatten(0, -dims - 2), *tensors)
        return y.reshape(*x.shape[: -dims - 1], *y.shape[1:])

    return apply


def _needed(dt: float | None) -> float:
    if dt is None:
        raise InputError("its result depends on the time step, which NIR does not store; pass --dt")
    return dt


def _numbers(fields: Fields, name: str) -> NDArray[np.float64]:
    if name not in fields:
        raise InputError(f"it has no {name}")
    values = np.asarray(fields[name])
    if values.dtype.kind not in "biuf" or not values.size or not np.isfinite(values).all():
        raise InputError(f"its {name} must hold finite numbers")
    return values.astype(np.float64)


def _per_neuron(fields: Fields, name: str, shape: Shape) -> NDArray[np.float64]:
    """Return an entry in a form that broadcasts over frames of `shape`."""
    values = _numbers(fields, name)
    extra = max(values.ndim - len(shape), 0)
    fits = all(have in (1, want) for have, want in zip(values.shape[::-1], shape[::-1], strict=False))
    if not fits or math.prod(values.shape[:extra]) != 1:
        raise InputError(f"its {name} of shape {values.shape} does not fit the shape {shape}")
    return values.reshape(values.shape[extra:])


def _constant(values: NDArray[np.float64]) -> nn.Parameter:
    return nn.Parameter(torch.from_numpy(np.array(values, np.float32)), requires_grad=False)
