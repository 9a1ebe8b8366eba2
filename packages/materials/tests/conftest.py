"""What the tests share: the commands, and a model."""

import pytest
import torch

from harness.commands import runner


@pytest.fixture
def run(capsys):
    return runner(capsys, "matris")


@pytest.fixture
def oxtal(capsys):
    return runner(capsys, "oxtal")


@pytest.fixture(scope="session")
def untrained():
    """Make a model of C, O and Si with random weights, large enough for every layer to matter."""

    def make(design):
        from heptad.materials.matris.preparing import fresh_model

        model, generator = fresh_model(design, 0), torch.Generator().manual_seed(0)
        for name, p in model.network.named_parameters():
            p.data += 0.15 * torch.randn(p.shape, generator=generator) * ("frequencies" not in name)
        model.elements, model.labels = ("C", "O", "Si"), ("energy", "forces", "stress", "magmoms")
        return model

    return make
