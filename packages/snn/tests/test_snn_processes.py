"""`heptad snn train` on two processes, and after a kill, against an unbroken run on one."""

from pathlib import Path

import numpy as np
import pytest

from harness.trainers import check_trainer

pytestmark = pytest.mark.slow

INPUTS = Path(__file__).with_name("saved") / "inputs"
# The recordings of events differ in length. Nine train, in batches of five and four, so the shares are unequal too.
CASES = {
    "dgn": "events.npz --neuron dgn --layers r8 --threshold 0.3 --rate-penalty 0.5 --shift 1",
    "opzo": "images.npz --rule opzo --layers c3s2,6 --local-loss 0.1 --shift 1",
    "opzo at every step": "events.npz --rule opzo --layers 8,6 --intermediate 1 --every-step",
    "pit": "events.npz --neuron pit --layers c3,p,6 --norm batch",
}


@pytest.mark.parametrize("case", CASES)
def test_a_rule_trains_alike_on_two_processes_and_after_a_kill(case, tmp_path):
    data, *options = CASES[case].split()
    check_trainer(["snn", "train", INPUTS / data, *options, "--batch-size", 5, "--updates", 6], tmp_path)


def test_batch_norm_pools_a_share_of_one_value(tmp_path):
    """Nine vectors train in batches of one and two, so a process has one value for each neuron, or no sample at all."""
    np.savez(tmp_path / "vectors.npz", x=np.random.default_rng(0).normal(size=(12, 7)), y=np.arange(12) % 3)
    options = ["--neuron", "pit", "--layers", 8, "--norm", "batch", "--batch-size", 2, "--updates", 6]
    check_trainer(["snn", "train", tmp_path / "vectors.npz", *options], tmp_path)
