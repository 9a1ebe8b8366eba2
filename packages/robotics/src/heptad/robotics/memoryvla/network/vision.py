"""From images (F, cameras, size, size, 3) of bytes to grid² patch features each, and on to perceptual tokens."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

SQUEEZE = 16


class Convolution(nn.Module):
    """The weight is held as a matrix, which is what the optimiser preconditions, in channels-last order."""

    def __init__(self, before: int, after: int, kernel: int, stride: int) -> None:
        super().__init__()
        self.kernel, self.stride = kernel, stride
        self.weight = nn.Parameter(torch.randn(after, kernel**2 * before) * (2 / (kernel**2 * before)) ** 0.5)
        self.bias = nn.Parameter(torch.zeros(after))

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight.view(len(self.bias), self.kernel, self.kernel, -1).permute(0, 3, 1, 2)
        return functional.conv2d(x, weight, self.bias, self.stride, (self.kernel - self.stride + 1) // 2)


class SmallCNN(nn.Module):
    """Four layers, from how an image differs from the demonstrations' mean, since most of a view never changes."""

    width = 64
    mean: Tensor
    gain: Tensor

    def __init__(self, cameras: int, size: int, grid: int) -> None:
        super().__init__()
        self.grid = grid
        self.register_buffer("mean", torch.zeros(cameras, size, size, 3))
        self.register_buffer("gain", torch.ones(cameras, 1, 1, 1))
        sizes = (3, 24, 4, 4), (24, 40, 3, 2), (40, self.width, 3, 2), (self.width, self.width, 1, 1)
        self.layers = nn.ModuleList(Convolution(*size) for size in sizes)

    def calibrate(self, images: Tensor, shifted: bool) -> None:
        """Take the mean of images (F, cameras, size, size, 3). Of images that will be moved, take the mean colour."""
        self.mean.copy_(images.float().mean((0, 2, 3) if shifted else 0, keepdim=True)[0])
        deviation = (images.to(self.mean) - self.mean).square().mean((0, 2, 3, 4), keepdim=True)[0].sqrt()
        self.gain.copy_(1 / deviation.clamp(min=4))

    def forward(self, images: Tensor) -> Tensor:
        x = (images - self.mean).mul_(self.gain).flatten(0, 1).permute(0, 3, 1, 2)
        for depth, layer in enumerate(self.layers):
            x = layer(x.relu_() if depth else x)
        return _on_grid(x, self.grid)


class PretrainedVision(nn.Module):
    """Hugging Face encoders, whose features are joined patch by patch. Each comes with its mean and deviation."""

    statistics: Tensor

    def __init__(self, models: Sequence[Any], statistics: Sequence[Sequence[Sequence[float]]], grid: int) -> None:
        super().__init__()
        self.models, self.grid = nn.ModuleList(models), grid
        self.register_buffer("statistics", 255 * torch.tensor(statistics), persistent=False)
        self.width = sum(getattr(m.config, "hidden_size", None) or m.config.hidden_sizes[-1] for m in models)

    def forward(self, images: Tensor) -> Tensor:
        parts, images = [], images.flatten(0, 1)
        for model, (mean, deviation) in zip(self.models, self.statistics, strict=True):
            stretches = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
            options = {"interpolate_pos_encoding": True} if stretches else {}
            x = model(pixel_values=((images - mean) / deviation).permute(0, 3, 1, 2), **options).last_hidden_state
            if x.ndim == 3:
                # Class and register tokens come first.
                side = int(x.shape[1] ** 0.5) if (patch := _patch(model)) is None else images.shape[1] // patch
                x = x[:, -side * side :].unflatten(1, (side, side)).permute(0, 3, 1, 2)
            parts.append(_on_grid(x, self.grid))
        return torch.cat(parts, -1)


def _patch(model: Any) -> int | None:
    """Return the side of a patch, unless later stages merge patches."""
    return None if hasattr(model.config, "depths") else int(model.config.patch_size)


def _on_grid(x: Tensor, grid: int) -> Tensor:
    x = x if x.shape[-2:] == (grid, grid) else functional.adaptive_avg_pool2d(x, grid)
    return x.flatten(2).mT


class Bottleneck(nn.Module):
    """Linear to twice the width, ReLU, a squeeze-and-excite gate over the patches' mean, and linear to the width."""

    def __init__(self, before: int, width: int) -> None:
        super().__init__()
        wide, narrow = 2 * width, 2 * width // SQUEEZE
        self.first, self.last = nn.Linear(before, wide), nn.Linear(wide, width)
        self.excite = nn.Sequential(nn.Linear(wide, narrow), nn.ReLU(), nn.Linear(narrow, wide), nn.Sigmoid())

    def forward(self, patches: Tensor) -> Tensor:
        h = self.first(patches).relu()
        tokens: Tensor = self.last(h * self.excite(h.mean(1, keepdim=True)))
        return tokens
