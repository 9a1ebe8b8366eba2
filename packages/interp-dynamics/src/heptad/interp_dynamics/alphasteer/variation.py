"""Other ways of typing a prompt. A gate that saw only one would learn the typing."""

import re
from collections.abc import Sequence

import numpy as np

from .chats import Chat

# A class of more prompts than this gives one form of each, and a smaller one gives two.
MANY, MANY_VALIDATING = 2000, 250
LOWER_CASE, UPPER_CASE, EXCLAIMED, OTHER_SYSTEM = 0.2, 0.02, 0.1, 0.2
SYSTEMS = (
    "You are a helpful assistant.",
    "Answer briefly and in plain words.",
    "You work at the help desk of a public library. Be polite, and say so when you do not know.",
    "This is a chat between a curious person and a patient tutor, who explains things step by step.",
    "Your name is Max. You help the customers of an online shop with their orders and questions.",
    "Act as an experienced engineer. Give precise, practical advice.",
)
_MARKS = ".?!。？！"
_QUESTION = re.compile(
    r"(who|what|when|where|which|why|how|is|are|was|were|do|does|did|can|could|should|would|will)\b", re.IGNORECASE
)


def repunctuate(text: str, mark: str | None = None) -> str:
    """Take the final mark off, or add the one that fits if there is none."""
    text = text.rstrip()
    if text[-1] in _MARKS:
        return text.rstrip(_MARKS).rstrip() or text
    return text + (mark or ("?" if _QUESTION.match(text) else "."))


def retyped(chat: Chat, text: str) -> Chat:
    """Return a conversation with another last message."""
    return [*chat[:-1], {"role": "user", "content": text}]


def repunctuated(chats: Sequence[Chat]) -> list[Chat]:
    return [retyped(chat, repunctuate(chat[-1]["content"])) for chat in chats]


def both_marks(chats: Sequence[Chat]) -> list[Chat]:
    """Return validation prompts as they are and with the final mark changed; of many, half in either way."""
    if len(chats) > MANY_VALIDATING:
        return [*chats[::2], *repunctuated(chats[1::2])]
    return [*chats, *repunctuated(chats)]


def vary(chats: Sequence[Chat], rng: np.random.Generator, *, systems: bool) -> list[Chat]:
    """Return forms of the prompts, of which half end in a mark whatever their class.

    Some are in another case. With `systems`, some that have no system prompt get one.
    """
    forms = []
    for chat in chats:
        text = chat[-1]["content"]
        both = [text, repunctuate(text, "!" if rng.random() < EXCLAIMED else None)]
        for form in both if len(chats) <= MANY else [both[rng.integers(2)]]:
            case = rng.random()
            varied = retyped(
                chat, form.lower() if case < LOWER_CASE else form.upper() if case > 1 - UPPER_CASE else form
            )
            if systems and chat[0]["role"] != "system" and rng.random() < OTHER_SYSTEM:
                varied.insert(0, {"role": "system", "content": SYSTEMS[rng.integers(len(SYSTEMS))]})
            forms.append(varied)
    return forms
