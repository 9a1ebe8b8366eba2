"""Steered answers to many prompts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from heptad.shared.errors import InputError

from .chats import Prompt, as_chats
from .running import Runner
from .steering import Steered, Steering, check_model


@dataclass(frozen=True)
class Answer:
    """`gate` runs from 0 for an untouched prompt to 1. Where several layers steer, it is their mean."""

    prompt: Prompt
    answer: str
    gate: float


def generate(
    model: Any,
    tokenizer: Any,
    steering: Steering,
    prompts: Sequence[Prompt],
    *,
    max_new_tokens: int = 128,
    strength: float | None = None,
    system: str | None = None,
    on_answer: Callable[[int, Answer], None] | None = None,
) -> list[Answer]:
    """Return the steered model's greedy answers, in the prompts' order.

    `system` replaces the fit's system prompt. `on_answer` gets each prompt's index and answer as soon as it is done.
    """
    if max_new_tokens < 1:
        raise InputError(f"max_new_tokens is {max_new_tokens}, and must be at least 1")
    steered = Steered(steering, steering.strength if strength is None else strength)
    check_model(model, tokenizer, steering)
    runner = Runner(model, tokenizer)
    chats = as_chats(prompts, "prompts", steering.system if system is None else system)
    tokens = runner.encode(chats, room=max_new_tokens)
    answers = {}
    for rows, continuations in runner.continuations(tokens, max_new_tokens, steering.layers, steered._rule):
        for row, continuation, gate in zip(rows, continuations, steered.gates.mean(1).tolist(), strict=True):
            answers[row] = Answer(prompts[row], runner.decode(continuation), gate)
            if on_answer:
                on_answer(row, answers[row])
    return [answers[row] for row in range(len(tokens))]
