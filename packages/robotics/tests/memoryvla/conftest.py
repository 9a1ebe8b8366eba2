"""A synthetic task that is learnt in seconds: a flash on one side, a blank wait, and then a move to that side."""

import gymnasium
import numpy as np
import pytest
import torch

from heptad.robotics.demonstrations import Episode
from heptad.robotics.memoryvla import train

TINY = {"size": 16, "grid": 1, "perceptual": 16, "cognitive": 16, "width": 32, "depth": 1, "chunk": 2, "capacity": 3}


class Flash(gymnasium.Env):
    """Its images are larger than the policy's, under a key of its own. The actions are 100 ± 20, a switch and 7."""

    action_space = gymnasium.spaces.Box(0, 200, (3,))
    observation_space = gymnasium.spaces.Dict(pixels=gymnasium.spaces.Box(0, 255, (24, 32, 3), np.uint8))

    def __init__(self, wait=4):
        self.wait = wait

    def look(self):
        image = np.full((24, 32, 3), 90, np.uint8)
        image[:, : 16 if self.side < 0 else None][:, -16:, 0] = 250 if self.time == 0 else 90
        image[..., 1] = 220 if self.time == self.wait else 90
        return {"pixels": image}

    def expert(self):
        going = self.time == self.wait
        return np.array([100 + 20 * self.side * going, going, 7], np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side, self.time = self.np_random.choice([-1, 1]), 0
        return self.look(), {"instruction": "Go where it flashed"}

    def step(self, action):
        won, self.time = self.time == self.wait and abs(action[0] - self.expert()[0]) < 10, self.time + 1
        return self.look(), float(won), self.time > self.wait, False, {"success": won}


gymnasium.register("Flash-v0", Flash)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def flashes():
    episodes = []
    for seed in range(40):
        env = Flash(wait=3 + seed % 4)
        frames = [(env.reset(seed=seed)[0]["pixels"], env.expert())]
        frames += [(env.step(env.expert())[0]["pixels"], env.expert()) for _ in range(env.wait)]
        images, actions = map(np.array, zip(*frames, strict=True))
        episodes.append(Episode(images, actions, "Go where it flashed", np.full((len(actions), 2), seed % 3)))
    return episodes


@pytest.fixture(scope="session")
def tiny(flashes):
    def make(data=flashes, **options):
        return train(data, **{**TINY, "updates": 3, "optimizer": "adamw", "device": "cpu", **options})

    return make


@pytest.fixture(scope="session")
def learnt(tiny):
    return tiny(updates=200, optimizer="soap", frames=4, ensemble=1, learning_rate=6e-3)
