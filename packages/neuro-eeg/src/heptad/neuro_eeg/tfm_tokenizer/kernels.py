"""The frequency path without gradients on a CPU, where it is most of the work of tokenizing.

Arrays are (features, patches, frames). With the frames last, every loop over them is vectorised, however few the
patches and a head's features are, and a block of frames stays in the processor's cache.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from heptad.shared.jit import kernel

Array = NDArray[np.float32]
_kernel: Callable[[Any], Any] = kernel("fast")
_FRAMES = 32
# erf(x) = 1 − (1 + a₁x + … + a₆x⁶)⁻¹⁶ to 3e-7, for x ≥ 0 (Abramowitz and Stegun, 7.1.28).
_ERF = (0.0705230784, 0.0422820123, 0.0092705272, 0.0001520143, 0.0002765672, 0.0000430638)
_A1, _A2, _A3, _A4, _A5, _A6 = (np.float32(a * 0.5 ** (power / 2)) for power, a in enumerate(_ERF, 1))
_ZERO, _HALF, _ONE, _FAR = map(np.float32, (0, 0.5, 1, 8))


def pooled_bands(path: Any, frames: Tensor, groups: int) -> Tensor:
    """Return what a `FrequencyPath`'s pooling layer gives for (frames, patches, bins), as (frames, groups, outputs)."""
    count, patches, _ = frames.shape
    width, columns = path.embedding.layers[0].out_features, patches * _FRAMES
    x, normed, attended, qkv, hidden = (np.empty((n * width, columns), np.float32) for n in (1, 1, 1, 3, 4))
    blocks = torch.unflatten(torch.nn.functional.pad(frames, (0, 0, 0, 0, 0, -count % _FRAMES)), 0, (-1, _FRAMES))
    stems: list[tuple[Any, ...]] = [
        (layer.weight, *_arrays(layer.bias, norm.weight, norm.bias), norm.num_groups)
        for layer, norm in zip(path.embedding.layers, path.embedding.norms, strict=True)
    ]
    layers = [
        (
            layer.heads,
            (torch.cat([layer.queries.weight, layer.keys.weight, layer.values.weight]), layer.projection.weight),
            (layer.widen.weight, layer.narrow.weight),
            _arrays(*layer.norm1.parameters(), layer.projection.bias),
            _arrays(*layer.norm2.parameters(), layer.widen.bias, layer.narrow.bias),
        )
        for layer in path.layers
    ]
    # The pooling's weights, for features that come before the patches of a group.
    pooling = path.pooling.weight.unflatten(1, (-1, width)).mT.flatten(1)
    pooled = frames.new_empty(len(blocks), len(pooling), groups * _FRAMES)
    as_x, as_normed, as_attended, as_qkv, as_hidden = map(torch.from_numpy, (x, normed, attended, qkv, hidden))
    by_column = 1, width, 1, columns
    for block, result in zip(blocks.permute(0, 3, 2, 1).flatten(2), pooled, strict=True):
        for number, (weight, bias, gain, shift, parts) in enumerate(stems):
            torch.mm(weight, as_x if number else block, out=as_normed)
            _gelu(normed, bias)
            by_group = parts, -1, patches, _FRAMES
            _normalise(normed.reshape(by_group), gain, shift, x.reshape(by_group))
        for heads, (to_qkv, projection), (widen, narrow), first, second in layers:
            _normalise(x.reshape(by_column), *first[:2], normed.reshape(by_column))
            torch.mm(to_qkv, as_normed, out=as_qkv)
            _subtract_largest(qkv[:width].reshape(heads, -1, columns))
            _subtract_largest(qkv[width : 2 * width].reshape(width, patches, _FRAMES))
            as_qkv[: 2 * width].exp_()
            _attend(*qkv.reshape(3, heads, -1, patches, _FRAMES), attended.reshape(heads, -1, patches, _FRAMES))
            as_x.addmm_(projection, as_attended)
            x += first[2][:, None]
            _normalise(x.reshape(by_column), *second[:2], normed.reshape(by_column))
            torch.mm(widen, as_normed, out=as_hidden)
            _gelu(hidden, second[2])
            as_x.addmm_(narrow, as_hidden)
            x += second[3][:, None]
        torch.mm(pooling, as_x.view(width, groups, -1, _FRAMES).transpose(1, 2).flatten(2).flatten(0, 1), out=result)
    outputs = torch.unflatten(pooled, 2, (groups, _FRAMES)).permute(0, 3, 2, 1).flatten(0, 1)[:count]
    return outputs.add(path.pooling.bias)


def _arrays(*tensors: Tensor) -> list[Array]:
    return [tensor.detach().numpy() for tensor in tensors]


@_kernel
def _gelu(x: Array, bias: Array) -> None:
    """x ← GELU(x + bias), for (features, columns)."""
    for feature in range(x.shape[0]):
        row, offset = x[feature], bias[feature]
        for i in range(len(row)):
            value = row[i] + offset
            a = min(abs(value), _FAR)
            p = _ONE + a * (_A1 + a * (_A2 + a * (_A3 + a * (_A4 + a * (_A5 + a * _A6)))))
            p *= p
            p *= p
            p *= p
            row[i] = max(value, _ZERO) - _HALF * a / (p * p)


@_kernel
def _normalise(x: Array, gain: Array, shift: Array, out: Array) -> None:
    """Standardise (groups, features, patches, columns) over its two middle axes, and scale and shift each feature."""
    groups, features, patches, columns = x.shape
    mean, scale, share = (
        np.empty(columns, np.float32),
        np.empty(columns, np.float32),
        np.float32(1 / features / patches),
    )
    for g in range(groups):
        mean[:], scale[:] = 0, 0
        for f in range(features):
            for p in range(patches):
                for i in range(columns):
                    mean[i] += share * x[g, f, p, i]
        for f in range(features):
            for p in range(patches):
                for i in range(columns):
                    scale[i] += (x[g, f, p, i] - mean[i]) * (x[g, f, p, i] - mean[i])
        for i in range(columns):
            scale[i] = _ONE / np.sqrt(share * scale[i] + np.float32(1e-5))
        for f in range(features):
            a, b = gain[g * features + f], shift[g * features + f]
            for p in range(patches):
                for i in range(columns):
                    out[g, f, p, i] = (x[g, f, p, i] - mean[i]) * scale[i] * a + b


@_kernel
def _subtract_largest(x: Array) -> None:
    """Prepare a softmax over the middle one of three axes."""
    largest = np.empty(x.shape[2], np.float32)
    for a in range(x.shape[0]):
        largest[:] = -3e38
        for b in range(x.shape[1]):
            for i in range(x.shape[2]):
                largest[i] = max(largest[i], x[a, b, i])
        for b in range(x.shape[1]):
            for i in range(x.shape[2]):
                x[a, b, i] -= largest[i]


@_kernel
def _attend(q: Array, k: Array, v: Array, out: Array) -> None:
    """Compute `linear_attention` on (heads, d, patches, frames), given the exponentials of the queries and keys."""
    heads, size, patches, frames = q.shape
    context, total = np.empty((size, size, frames), np.float32), np.empty(frames, np.float32)
    row, root = np.empty(frames, np.float32), np.float32(size**-0.5)
    for h in range(heads):
        for d in range(size):
            total[:] = 0
            for p in range(patches):
                for i in range(frames):
                    total[i] += k[h, d, p, i]
            for e in range(size):
                row[:] = 0
                for p in range(patches):
                    for i in range(frames):
                        row[i] += k[h, d, p, i] * v[h, e, p, i]
                for i in range(frames):
                    context[d, e, i] = root * row[i] / total[i]
        for p in range(patches):
            total[:] = 0
            for d in range(size):
                for i in range(frames):
                    total[i] += q[h, d, p, i]
            for e in range(size):
                row[:] = 0
                for d in range(size):
                    for i in range(frames):
                        row[i] += q[h, d, p, i] * context[d, e, i]
                for i in range(frames):
                    out[h, e, p, i] = row[i] / total[i]
