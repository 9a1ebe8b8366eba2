"""`heptad vla train` on two processes, and after a kill."""

import numpy as np
import pytest
import torch
import transformers

from harness.trainers import check_trainer
from heptad.robotics.demonstrations import Episode, write_lerobot

pytestmark = pytest.mark.slow


@pytest.fixture
def command(tmp_path):
    """The synthetic episodes differ in length, and a batch in its shares, so each share has its own padding."""
    rng, episodes = np.random.default_rng(0), []
    for length in range(2, 10):
        images, actions = rng.integers(256, size=(length, 16, 16, 3), dtype=np.uint8), rng.random((length, 3))
        episodes.append(Episode(images, actions, "go" + " on" * (length % 3), rng.random((length, 2))))
    write_lerobot(tmp_path / "demos", episodes, fps=5)
    sizes = ["--size", 16, "--grid", 2, "--capacity", 3, "--width", 16, "--depth", 1]
    inputs = ["--use-state", "--shift", 1, "--mix", 0.5]
    return ["vla", "train", tmp_path / "demos", "--updates", 6, "--batch-size", 3, "--frames", 4, *sizes, *inputs]


def test_two_processes_and_a_resumed_run_train_as_one_process_does(command, tmp_path):
    check_trainer(command, tmp_path)


def test_noise_padding_and_batch_norm_are_those_of_the_global_batch(command, tmp_path):
    torch.manual_seed(0)
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], layer_type="basic")
    transformers.AutoModel.from_config(config).save_pretrained(tmp_path / "resnet")
    (tmp_path / "resnet/preprocessor_config.json").write_text("{}")
    check_trainer([*command, "--vision", tmp_path / "resnet", "--tune-vision"], tmp_path)
