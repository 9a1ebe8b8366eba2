"""What the tests share: one thread, and the command."""

import json

import pytest
import torch
from threadpoolctl import threadpool_limits

from heptad.shared.cli import main

# The tests' arrays are small, and on a busy machine threads would spend their time waiting for each other.
torch.set_num_threads(1)
threadpool_limits(1)


@pytest.fixture
def run(capsys):
    """Run `heptad`, and return its JSON, its table or, where it is to fail, its message."""

    def call(*arguments, status=0):
        capsys.readouterr()
        result = main([*map(str, arguments)])
        out, call.stderr = capsys.readouterr()
        assert result == status, call.stderr
        return call.stderr if status else json.loads(out) if "--json" in arguments else out

    return call
