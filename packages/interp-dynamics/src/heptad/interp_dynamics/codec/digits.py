"""The demo's material: scikit-learn's handwritten digits as image files, and a tiny ResNet trained on them."""

import json
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from safetensors.torch import save
from sklearn.datasets import load_digits
from torch import Tensor, nn

from heptad.shared.files import atomic_write
from heptad.shared.training import Batch, train

from .measuring import Progress

SIZE, TRAINING, VALIDATION = 40, 1200, 100


def write_digits(folder: Path, *, images: int, updates: int, seed: int, device: str, show: Progress) -> None:
    """Write `model`, a timm folder, and the class folders `fit` and `test`. The model has not seen `test`."""
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.images))
    small = torch.tensor(digits.images[order, None] / 16, dtype=torch.float32)
    # No mean is taken off, so the path starts from an empty, black page.
    pixels = nn.functional.interpolate(small, SIZE, mode="bicubic").clamp(0, 1)
    x, y = pixels / 0.5, torch.tensor(digits.target[order])
    sizes = {"in_chans": 1, "channels": [16, 32, 64, 64], "layers": [1, 1, 1, 1]}
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        model = timm.create_model("resnet18", num_classes=10, zero_init_last=False, **sizes)

    def loss(rows: slice | Tensor) -> Tensor:
        where = next(model.parameters()).device
        return nn.functional.cross_entropy(model(x[rows].to(where)), y[rows].to(where))

    def step(batch: Batch) -> Tensor:
        torch.autograd.backward(value := loss(torch.as_tensor(batch.indices)))
        return value

    outcome = train(
        model,
        step,
        optimizer=torch.optim.AdamW(model.parameters(), 3e-3),
        samples=TRAINING,
        batch_size=32,
        validate=lambda: {"score": -float(loss(slice(TRAINING, TRAINING + VALIDATION)))},
        updates=updates,
        seed=seed,
        device=device,
        on_progress=show,
    )
    if outcome.stopped == "interrupt":
        raise KeyboardInterrupt
    preprocessing = {"input_size": [1, SIZE, SIZE], "crop_pct": 1.0, "mean": [0.0], "std": [0.5], "num_classes": 10}
    config = {"architecture": "resnet18", "num_classes": 10, "model_args": sizes, "pretrained_cfg": preprocessing}
    with atomic_write(folder / "model/config.json") as text, atomic_write(folder / "model/model.safetensors") as data:
        text.write(json.dumps(config, indent=2).encode())
        data.write(save(model.cpu().state_dict()))
    unseen = TRAINING + VALIDATION
    for split, rows in (("fit", range(images)), ("test", range(unseen, unseen + images // 2))):
        for row in rows:
            with atomic_write(folder / split / str(int(y[row])) / f"{row}.png") as stream:
                Image.fromarray((255 * pixels[row, 0]).round().byte().numpy()).save(stream, "PNG")
