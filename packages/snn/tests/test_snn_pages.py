"""The examples of the README and the pages run as they are written."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from harness.pages import pages_of, run_page, shorten_training

pytestmark = [pytest.mark.slow, pytest.mark.real_data]


@pytest.fixture
def inputs(data, tmp_path, monkeypatch):
    """Twenty spoken digits, twenty N-MNIST recordings and synthetic images, under the names that the pages use."""
    real = data.resolve() / "snn"
    monkeypatch.setenv("HEPTAD_DATA", str(real.parent))
    monkeypatch.chdir(tmp_path)
    for sound in (real / "fsdd/wav").glob("*.wav"):
        for name in ("DATA", "TEST"):
            Path(name, sound.name[0]).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(sound, Path(name, sound.name[0], sound.name))
    Path("NEW").symlink_to(real / "fsdd/wav")
    Path("seven.wav").symlink_to(min(real.glob("fsdd/wav/7_*.wav")))
    Path("cnn_sinabs.nir").symlink_to(real / "nir/cnn_sinabs.nir")
    Path("more").symlink_to(real / "nmnist/bin/7")
    # Each recording stands twice, to fill a batch of 32.
    for recording in real.glob("nmnist/bin/*/*.bin"):
        (folder := Path("N-MNIST/Train", recording.parent.name)).mkdir(parents=True, exist_ok=True)
        for copy in "ab":
            (folder / f"{copy}{recording.name}").symlink_to(recording)
    for i, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (20, 16, 16, 3), np.uint8)):
        Path("images", str(i % 2)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(f"images/{i % 2}/{i}.png")


@pytest.mark.usefixtures("inputs")
@pytest.mark.parametrize("page", pages_of(Path(__file__).parents[1]), ids=lambda page: page.name)
def test_the_examples_run_as_written(page, monkeypatch, capsys):
    shorten_training(monkeypatch, 1.0)
    assert run_page(page, capsys)
