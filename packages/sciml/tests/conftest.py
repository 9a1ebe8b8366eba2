"""The commands, as a user would call them."""

import pytest

from harness.commands import runner


def _group(name):
    return pytest.fixture(name=name)(lambda capsys: runner(capsys, name))


pde, kano, flowcast, counts = map(_group, ("pde", "kano", "flowcast", "counts"))
