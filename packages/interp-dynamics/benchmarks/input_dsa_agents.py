"""Small RNNs that learn by policy gradient to steer to a source, of which they get noisy, intermittent cues."""

import numpy as np
import torch
from torch import nn

from heptad.interp_dynamics.input_dsa import record

UNITS, STEPS, BATCH = 32, 30, 64
STRIDE, CUE_NOISE, CUE_CHANCE, EXPLORATION = 0.15, 1.0, 0.5, 0.5


class Agent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.head = nn.RNNCell(2, UNITS), nn.Linear(UNITS, 2)

    def episodes(self, count, rng):
        """Return the cues (T, count, 2), and the log-probabilities and the rewards (T, count)."""
        offset, state, steps = rng.standard_normal((count, 2)), None, []
        for _ in range(STEPS):
            cue = (offset + CUE_NOISE * rng.standard_normal((count, 2))) * (rng.random((count, 1)) < CUE_CHANCE)
            state = self.cell(torch.tensor(cue, dtype=torch.float32), state)
            mean = self.head(state)
            action = mean.detach() + EXPLORATION * torch.tensor(rng.standard_normal((count, 2)), dtype=torch.float32)
            offset = offset - STRIDE * np.tanh(action.numpy())
            steps.append((cue, -((action - mean) ** 2).sum(1) / (2 * EXPLORATION**2), -np.linalg.norm(offset, axis=1)))
        cues, chances, rewards = zip(*steps, strict=True)
        return np.array(cues), torch.stack(chances), np.array(rewards)


def trained(seed, updates):
    """Train by REINFORCE. Return the mean distance from the source, and a recording of 200 further episodes."""
    torch.manual_seed(seed)
    agent, rng = Agent(), np.random.default_rng(seed)
    optimiser = torch.optim.Adam(agent.parameters(), 3e-3)
    discounts = np.triu(0.9 ** (np.arange(STEPS) - np.arange(STEPS)[:, None]))
    for _ in range(updates):
        _, chances, rewards = agent.episodes(BATCH, rng)
        returns = discounts @ rewards
        advantages = torch.tensor(returns - returns.mean(1, keepdims=True), dtype=torch.float32)
        optimiser.zero_grad()
        (-(chances * advantages).mean()).backward()
        nn.utils.clip_grad_norm_(agent.parameters(), 1)
        optimiser.step()
    with torch.no_grad():
        # Every agent meets the same sources and the same noise.
        cues, _, rewards = agent.episodes(4000, np.random.default_rng(10_000))
    return -rewards.mean(), record(agent.cell, cues[:, :200].swapaxes(0, 1), name=f"agent {seed}")
