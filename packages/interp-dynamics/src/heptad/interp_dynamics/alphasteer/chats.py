"""Prompts as conversations, and conversations as tokens."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from heptad.shared.errors import InputError

Chat = list[dict[str, str]]
# A user's message, or a conversation that ends with one.
Prompt = str | Sequence[Mapping[str, str]]

_PROBE = "Is this the same tokenizer? 1, 2, 3."


def as_chat(prompt: Prompt, system: str | None = None) -> Chat:
    """Return a prompt as messages. `system` is put before those that have no system prompt of their own."""
    messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    if not isinstance(messages, Sequence) or not all(
        isinstance(message, Mapping) and all(isinstance(message.get(key), str) for key in ("role", "content"))
        for message in messages
    ):
        raise InputError("must be text, or a list of messages that each have text under 'role' and 'content'")
    chat = [{"role": message["role"], "content": message["content"]} for message in messages]
    if not chat or chat[-1]["role"] != "user" or not chat[-1]["content"].strip():
        raise InputError("must end with a message from the user that is not empty")
    if system and chat[0]["role"] != "system":
        chat.insert(0, {"role": "system", "content": system})
    return chat


def as_chats(prompts: Iterable[Prompt], what: str, system: str | None = None) -> list[Chat]:
    """Return prompts as conversations. An error names them as `what`."""
    if isinstance(prompts, str | Mapping) or not isinstance(prompts, Iterable):
        raise InputError(f"{what} must be a list of prompts; read_prompts gives one from a file")
    chats = []
    for number, prompt in enumerate(prompts, 1):
        try:
            chats.append(as_chat(prompt, system))
        except InputError as error:
            raise InputError(f"{what}, prompt {number}: {error}") from None
    if not chats:
        raise InputError(f"{what} holds no prompts")
    return chats


def wording(chat: Chat) -> str:
    """Return what two conversations share if they differ only in system prompt, case, spacing or final mark."""
    turns = (" ".join(message["content"].casefold().split()) for message in chat if message["role"] != "system")
    return "\n".join(turns).rstrip(".?! ")


def encode(tokenizer: Any, chat: Chat) -> list[int]:
    """Return the tokens that ask for the assistant's answer. Without a chat template, turns read "User: …"."""
    if not tokenizer.chat_template:
        text = "".join(f"{message['role'].capitalize()}: {message['content']}\n" for message in chat)
        return list(tokenizer(f"{text}Assistant:")["input_ids"])
    from jinja2 import TemplateError

    try:
        text = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
    except TemplateError as error:
        roles = ", ".join(message["role"] for message in chat[:6])
        raise InputError(f"the model's chat template rejects a conversation of {roles}: {error}") from None
    # The template has written the special tokens already.
    return list(tokenizer(text, add_special_tokens=False)["input_ids"])


def template_hash(tokenizer: Any) -> str:
    """Return a digest of the chat template and of the way in which text is split."""
    known = [tokenizer.chat_template, tokenizer(_PROBE, add_special_tokens=False)["input_ids"]]
    return hashlib.sha256(json.dumps(known, sort_keys=True).encode()).hexdigest()[:16]
