"""What the tests share: the command."""

import pytest

from harness.commands import runner


@pytest.fixture
def run(capsys):
    return runner(capsys)
