"""The examples of the README and the pages run as they are written."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from harness.pages import pages_of, run_page
from heptad.graphical import generate, write_model

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("page", pages_of(Path(__file__).parents[1]), ids=lambda page: page.name)
def test_the_examples_run_as_written(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    # Synthetic stand-ins for the user's files. A page that shows its own replaces them.
    write_model(generate("grid", nodes=25), "model.uai")
    Path("cells.csv").write_text("cell,pci\nA,1\nB,1\nC,2\n")
    Path("neighbours.csv").write_text("cell,neighbour\nA,B\nB,C\n")
    left = np.random.default_rng(0).integers(0, 256, (30, 90), np.uint8)
    Image.fromarray(left).save("left.png")
    Image.fromarray(np.roll(left, -5, axis=1)).save("right.png")
    assert run_page(page, capsys)
