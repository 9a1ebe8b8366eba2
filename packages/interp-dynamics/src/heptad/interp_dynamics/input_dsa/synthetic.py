"""The paper's synthetic study: two kinds of dynamics crossed with two ways of taking input, seen in part."""

import numpy as np

from .recording import Recording

STATES, SEEN = 20, 2
RADII, GAINS = (0.92, 0.82), (0.5, 2.0)
BEND, NOISE = 0.1, 0.01


def crossed_systems(seed: int, steps: int = 1000, repeats: int = 4) -> list[tuple[Recording, int, int]]:
    """Return 4 × `repeats` recordings, each under its own white-noise input, with the number of its A and of its B."""
    rng = np.random.default_rng(seed)
    matrices = rng.standard_normal((2, STATES, STATES))
    A = [M * radius / np.abs(np.linalg.eigvals(M)).max() for M, radius in zip(matrices, RADII, strict=True)]
    # Both input vectors have the covariance GGᵀ, the second in a turned basis.
    G = rng.standard_normal((STATES, STATES))
    turns = np.eye(STATES), np.linalg.qr(rng.standard_normal((STATES, STATES)))[0]
    B = [gain * turn @ G @ rng.standard_normal(STATES) for gain, turn in zip(GAINS, turns, strict=True)]
    hidden = np.arange(STATES) >= SEEN
    made = []
    for a, b in np.ndindex(2, 2):
        u, x = rng.standard_normal((steps, repeats, 1)), np.zeros((repeats, STATES))
        y = NOISE * rng.standard_normal((steps, repeats, SEEN))
        for t in range(steps):
            y[t] += x[:, :SEEN]
            x = x @ A[a].T
            x += BEND * hidden * np.tanh(x) + u[t] * B[b]
        made += [(Recording(y[:, k], u[:, k], name=f"A{a + 1}-B{b + 1}-{k + 1}"), a, b) for k in range(repeats)]
    return made
