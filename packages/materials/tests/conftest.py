"""What the tests share: one thread, and the command."""

import json

import pytest
import torch

from heptad.shared.cli import main

# The tests' arrays are small, and on a busy machine threads would spend their time waiting for each other.
torch.set_num_threads(1)


@pytest.fixture
def run(capsys):
    """Run `heptad matris`, and return its JSON, its table or, where it is to fail, its message."""

    def call(*arguments, status=0):
        capsys.readouterr()
        result = main(["matris", *map(str, arguments)])
        out, call.stderr = capsys.readouterr()
        assert result == status, call.stderr
        return call.stderr if status else json.loads(out) if "--json" in arguments else out

    return call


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
