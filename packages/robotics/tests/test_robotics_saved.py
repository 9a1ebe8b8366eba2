"""Policies that release 0.1.0 saved in format 1, from synthetic episodes, and the actions that it got from them.

The files under saved/ are never regenerated. If a test here fails, users' policies no longer act as they did.
"""

import json
from pathlib import Path

import numpy as np
import pytest

from heptad.robotics.memoryvla import load_policy

SAVED = Path(__file__).parent / "saved"


def actions_of(folder):
    """Act for more frames than a bank holds."""
    policy = load_policy(folder, device="cpu")
    images = (np.arange(6 * 16 * 16 * 3) ** 2 % 251).astype(np.uint8).reshape(6, 16, 16, 3)
    return [policy.act(image, "go left", [0.1 * time, 0.5]).tolist() for time, image in enumerate(images)]


@pytest.mark.parametrize("name", ["cnn-merge", "frozen-gru", "language-stack"])
def test_a_saved_policy_acts_as_it_did(name):
    expected = json.loads((SAVED / "actions.json").read_text())[name]
    np.testing.assert_allclose(actions_of(SAVED / name), expected, atol=1e-4)
