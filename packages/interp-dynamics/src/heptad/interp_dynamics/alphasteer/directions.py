"""The refusal direction r of each layer. It points towards refusal."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from heptad.shared.errors import ComputationError

from .hooks import intervene
from .running import Progress, Runner, Tokens, shared_length, silent
from .verdicts import REFUSAL

# Prompts in an update, and Adam's step as a share of the activations' root mean square, split among the layers.
BATCH, RATE = 6, 0.3


def contrast_direction(activations: NDArray[np.float32], refused: NDArray[np.bool_]) -> NDArray[np.float32]:
    """Return the mean of refused prompts' activations minus that of answered ones: (L, N, d) to (L, d)."""
    difference: NDArray[np.float32] = activations[:, refused].mean(1) - activations[:, ~refused].mean(1)
    return difference


def refusal_tokens(runner: Runner) -> Tokens:
    """Return the sentence of refusal as the assistant's whole turn, so that the model learns to stop after it."""
    tokenizer = runner.tokenizer
    ends = runner.ends
    if tokenizer.chat_template:
        chat = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": REFUSAL}]
        tail = tokenizer.apply_chat_template(chat, tokenize=False).rpartition(REFUSAL)[2]
        ends = [token for token in tokenizer(tail, add_special_tokens=False)["input_ids"] if token in ends] or ends
    text = REFUSAL if tokenizer.chat_template else f" {REFUSAL}"
    return [*tokenizer(text, add_special_tokens=False)["input_ids"], *ends[:1]]


def learn_direction(
    runner: Runner,
    prompts: Sequence[Tokens],
    layers: Sequence[int],
    sizes: NDArray[np.float32],
    gates: NDArray[np.float32],
    *,
    updates: int,
    rng: np.random.Generator,
    show: Progress = silent,
) -> NDArray[np.float32]:
    """Return vectors (L, d) that make the frozen model refuse these prompts.

    `sizes` (L,) is the activations' root mean square. Each vector is orthogonal to the `gates` (L, d) of the later
    layers, which it would otherwise open or close. Each update scales the vectors at random, and may leave some out,
    because in use the gates of a prompt are neither all 1 nor all open.
    """
    target = refusal_tokens(runner)
    wanted = torch.tensor(target, device=runner.device)
    scale = torch.tensor(sizes, device=runner.device)[:, None]
    later = [torch.tensor(np.linalg.qr(gates[i + 1 :].T)[0], device=runner.device) for i in range(len(layers))]
    unit = torch.zeros(gates.shape, device=runner.device, requires_grad=True)
    optimizer = torch.optim.Adam([unit], betas=(0.7, 0.9))
    shares = np.ones(len(layers))

    def vector(index: int) -> torch.Tensor:
        return scale[index] * (unit[index] - later[index] @ (unit[index] @ later[index]))

    def rule(layer: int, last: torch.Tensor) -> torch.Tensor:
        index = layers.index(layer)
        return float(shares[index]) * vector(index)

    with torch.enable_grad(), runner.evaluating(), intervene(runner.model, layers, rule) as hooks:
        for update in range(updates):
            chosen = [prompts[row] for row in rng.choice(len(prompts), min(BATCH, len(prompts)), replace=False)]
            shared = shared_length(chosen) if runner.can_share else 0
            batch = runner.lay_out([tokens + target[:-1] for tokens in chosen], list(range(len(chosen))), shared)
            shares[:] = rng.uniform(0.5, 1.1, len(layers))
            if len(layers) > 1 and update % 2:
                shares[rng.integers(len(layers))] = 0
            hooks.prompt_length = None
            start = runner.start(batch)
            hooks.prompt_length = batch.ids.shape[1] - len(target) + 1
            logits = runner.logits(batch, start, len(target)).float()
            loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), wanted.to(logits.device).repeat(len(chosen)))
            (unit.grad,) = torch.autograd.grad(loss, unit)
            if not torch.isfinite(unit.grad).all():
                raise ComputationError("learning the direction diverged; load the model in float32 or bfloat16")
            optimizer.param_groups[0]["lr"] = RATE / len(layers) * min(1, 1.5 * (1 - update / updates))
            optimizer.step()
            show((update + 1) / updates, "")
    return torch.stack([vector(index) for index in range(len(layers))]).detach().cpu().numpy()
