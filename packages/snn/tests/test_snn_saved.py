"""Models, exports and checkpoints in format 1 still open, and give what they gave when they were saved.

The files under saved/ were written by heptad-snn 0.1.0, from the synthetic data in saved/inputs. They are never
regenerated: if a test here fails, users' files have broken too. A new format gets new files beside them.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from harness.commands import runner
from heptad.snn import load_model, open_classifier

SAVED = Path(__file__).with_name("saved")
OUTPUTS = json.loads((SAVED / "outputs.json").read_text())


@pytest.mark.parametrize("name", OUTPUTS)
def test_a_saved_file_gives_the_same_probabilities(name):
    classifier, expected = open_classifier(SAVED / name), OUTPUTS[name]
    assert list(classifier.classes) == expected["classes"]
    found = classifier.probabilities(SAVED / expected["input"])
    np.testing.assert_allclose(found[:4], expected["probabilities"], atol=1e-5)


@pytest.mark.parametrize("name", ["dgn", "opzo", "pit-steps"])
def test_a_saved_checkpoint_goes_on_with_the_same_losses(name, tmp_path, capsys):
    model, expected = shutil.copytree(SAVED / name, tmp_path / name), OUTPUTS[name]
    runner(capsys, "snn")(
        "train", SAVED / expected["input"], "--out", model, "--resume", "--updates", 9, "--device=cpu"
    )
    assert [row["loss"] for row in load_model(model).history] == pytest.approx(expected["resumed_losses"], rel=1e-3)
