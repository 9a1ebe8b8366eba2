"""Tiny random networks, and synthetic pictures for them."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file
from torch import nn


class Block(nn.Module):
    """As in torchvision: one in-place ReLU that runs twice, and an in-place sum."""

    def __init__(self, width):
        super().__init__()
        self.first, self.second = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))
        self.norm, self.relu = nn.BatchNorm2d(width), nn.ReLU(inplace=True)

    def forward(self, x):
        out = self.second(self.relu(self.norm(self.first(x))))
        out += x
        return self.relu(out)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.relu = nn.Conv2d(3, 6, 3), nn.ReLU(inplace=True)
        self.blocks = nn.Sequential(*(Block(6) for _ in range(3)))
        self.head = nn.Linear(6, 5)

    def forward(self, x):
        return self.head(self.blocks(self.relu(self.stem(x))).mean((2, 3)))


@pytest.fixture
def net():
    torch.manual_seed(0)
    return Residual().double().eval()


@pytest.fixture
def x():
    return 3 * torch.randn(5, 3, 7, 7, generator=torch.Generator().manual_seed(1), dtype=torch.float64)


@pytest.fixture(scope="session")
def colours(tmp_path_factory):
    """`model`, a timm folder of a tiny ResNet for three colours, and the class folders `fit` and `test`."""
    import timm

    root, names = tmp_path_factory.mktemp("colours"), ["red", "green", "blue"]
    labels = np.arange(42) % 3
    pixels = np.random.default_rng(0).integers(0, 120, (42, 16, 16, 3)) + 130 * np.eye(3)[labels, None, None]
    for row, label in enumerate(labels):
        path = root / ("fit" if row < 30 else "test") / names[label] / f"{row}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels[row].astype(np.uint8)).save(path)
    torch.manual_seed(0)
    sizes = {"channels": [8, 12, 16, 16], "layers": [1, 1, 1, 1]}
    model = timm.create_model("resnet18", num_classes=3, **sizes)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    inputs = torch.tensor(pixels[:30] / 127.5 - 1, dtype=torch.float32).permute(0, 3, 1, 2)
    for _ in range(40):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs), torch.tensor(labels[:30])).backward()
        optimizer.step()
    preprocessing = {"input_size": [3, 16, 16], "crop_pct": 1, "mean": [0.5] * 3, "std": [0.5] * 3, "num_classes": 3}
    config = {"architecture": "resnet18", "num_classes": 3, "label_names": names, "model_args": sizes}
    (root / "model").mkdir()
    (root / "model/config.json").write_text(json.dumps(config | {"pretrained_cfg": preprocessing}))
    save_file(model.state_dict(), root / "model/model.safetensors")
    return root
