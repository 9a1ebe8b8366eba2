"""Running many prompts through a model: in batches of like length, with the start that they share computed once."""

import copy
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from heptad.shared.errors import ComputationError, InputError

from .chats import Chat, encode
from .hooks import Rule, intervene

Tokens = list[int]
Progress = Callable[[float, str], None]
# A batch holds at most this many prompts, and this many positions with those in the cache and those to come.
ROWS, POSITIONS = 64, 4096
# Prompts are grouped by their first tokens, if a group is then at least this large.
_START, _GROUP = 8, 16
# These take an attention mask, and read padding as text all the same.
_UNMASKED = ("rwkv", "recurrent_gemma")


def silent(fraction: float, remark: str) -> None:
    """Show no progress."""


def within(show: Progress, start: float, stop: float, remark: str) -> Progress:
    """Return the progress of a stage that takes up this part of the whole."""
    return lambda fraction, _: show(start + fraction * (stop - start), remark)


def shared_length(prompts: Sequence[Tokens]) -> int:
    """Return how many first tokens the prompts have in common, short of any one's last."""
    most = min(map(len, prompts)) - 1
    first, last = min(prompts), max(prompts)
    return next((at for at in range(most) if first[at] != last[at]), most)


class _DeepEnough(Exception):
    """Ends a forward pass whose remaining layers nobody needs."""


@dataclass(frozen=True)
class Batch:
    """Rows laid out as shared start, padding, rest. `ids` and `mask` are (B, T)."""

    rows: list[int]
    ids: Tensor
    mask: Tensor
    shared: int


class Runner:
    """A model with its tokenizer."""

    def __init__(self, model: Any, tokenizer: Any) -> None:
        self.model, self.tokenizer = model, tokenizer
        inner = model.get_base_model() if hasattr(model, "get_base_model") else model
        self.accepts = set(inspect.signature(inner.forward).parameters)
        self.cache_name = "cache" if "cache" in self.accepts else "past_key_values"
        self.device = model.get_input_embeddings().weight.device
        ends = model.generation_config.eos_token_id
        ends = [tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])]
        self.ends = list(dict.fromkeys(end for end in ends if end is not None))
        self.padding = next(token for token in (tokenizer.pad_token_id, *self.ends, 0) if token is not None)
        self.can_share = self._can_share()
        masks = "attention_mask" in self.accepts and model.config.model_type not in _UNMASKED
        self.most_rows = ROWS if masks else 1

    def _can_share(self) -> bool:
        """Padding may lie between start and rest only where all attention is full, and positions are given."""
        from transformers import DynamicCache, DynamicLayer

        if not {"position_ids", self.cache_name} <= self.accepts or self.model.generation_config.cache_implementation:
            return False
        return all(type(layer) is DynamicLayer for layer in DynamicCache(config=self.model.config).layers)

    def encode(self, chats: Sequence[Chat], *, room: int = 0) -> list[Tokens]:
        """Return each conversation's tokens. Each must leave `room` for that many more."""
        prompts = [encode(self.tokenizer, chat) for chat in chats]
        most = getattr(self.model.config.get_text_config(), "max_position_embeddings", None)
        for chat, tokens in zip(chats, prompts, strict=True):
            if most and len(tokens) + room > most:
                raise InputError(
                    f"the prompt that starts {chat[-1]['content'][:40]!r} has {len(tokens):,} tokens, "
                    f"and with {room:,} for the answer that is more than the model's {most:,}"
                )
        return prompts

    def decode(self, tokens: Tokens) -> str:
        return str(self.tokenizer.decode(tokens, skip_special_tokens=True))

    def batches(self, prompts: Sequence[Tokens], *, share: bool, room: int = 0) -> Iterator[Batch]:
        """Yield every prompt once. With `share`, batches of one group follow each other and have the same start."""
        share = share and self.can_share
        starts: dict[tuple[int, ...], list[int]] = {}
        for row, tokens in enumerate(prompts):
            starts.setdefault(tuple(tokens[: _START * share]), []).append(row)
        groups = [rows for rows in starts.values() if len(rows) >= _GROUP]
        groups.append([row for rows in starts.values() if len(rows) < _GROUP for row in rows])
        for group in filter(None, groups):
            group.sort(key=lambda row: -len(prompts[row]))
            shared = shared_length([prompts[row] for row in group]) if share else 0
            begin = 0
            while begin < len(group):
                longest = len(prompts[group[begin]])
                rows = group[begin : begin + max(1, min(self.most_rows, POSITIONS // (longest + room)))]
                padding = 2 + (longest - shared) // 8 + min(room, 32)
                rows = [row for row in rows if longest - len(prompts[row]) <= padding]
                begin += len(rows)
                yield self.lay_out(prompts, rows, shared)

    def lay_out(self, prompts: Sequence[Tokens], rows: list[int], shared: int) -> Batch:
        length = max(len(prompts[row]) for row in rows)
        ids, mask = [], []
        for tokens in (prompts[row] for row in rows):
            gap = length - len(tokens)
            ids.append(tokens[:shared] + [self.padding] * gap + tokens[shared:])
            mask.append([1] * shared + [0] * gap + [1] * (len(tokens) - shared))
        return Batch(rows, torch.tensor(ids, device=self.device), torch.tensor(mask, device=self.device), shared)

    def start(self, batch: Batch) -> Any:
        """Return the cache of a batch's shared start, for one row."""
        if not batch.shared:
            return None
        keep = {"logits_to_keep": 1} if "logits_to_keep" in self.accepts else {}
        output = self.model(input_ids=batch.ids[:1, : batch.shared], use_cache=True, return_dict=True, **keep)
        return output[self.cache_name]

    def _spread(self, batch: Batch, start: Any) -> dict[str, Any]:
        if start is None:
            return {}
        cache = copy.copy(start)
        cache.layers = [copy.copy(layer) for layer in start.layers]
        cache.batch_repeat_interleave(len(batch.rows))
        return {self.cache_name: cache}

    def logits(self, batch: Batch, start: Any, keep: int) -> Tensor:
        """Return the logits of the last `keep` positions, (B, keep, vocabulary)."""
        optional = {"position_ids": (batch.mask.cumsum(1) - 1).clamp(min=0)[:, batch.shared :], "logits_to_keep": keep}
        output = self.model(
            input_ids=batch.ids[:, batch.shared :],
            attention_mask=batch.mask,
            use_cache=start is not None,
            return_dict=True,
            **{name: value for name, value in optional.items() if name in self.accepts},
            **self._spread(batch, start),
        )
        logits: Tensor = output.logits[:, -keep:]
        return logits

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Switch dropout off within the block."""
        training = [module for module in self.model.modules() if module.training]
        self.model.eval()
        try:
            yield
        finally:
            for module in training:
                module.training = True

    def _each(
        self,
        prompts: Sequence[Tokens],
        layers: Sequence[int],
        rule: Rule | None,
        show: Progress,
        share: bool,
        room: int,
    ) -> Iterator[tuple[Batch, Any]]:
        """Yield batches with their start's cache, which is computed under `rule`."""
        known: Tokens = []
        start, done = None, 0
        for batch in self.batches(prompts, share=share, room=room):
            if (tokens := batch.ids[0, : batch.shared].tolist()) != known:
                with intervene(self.model, layers, rule or (lambda layer, last: None)):
                    known, start = tokens, self.start(batch)
            yield batch, start
            done += len(batch.rows)
            show(done / len(prompts), "")

    def activations(self, prompts: Sequence[Tokens], layers: Sequence[int], show: Progress = silent) -> NDArray[Any]:
        """Return what enters each of these ascending layers at each prompt's last token, (L, N, d) in float32."""
        width = self.model.config.get_text_config().hidden_size
        found = np.empty((len(layers), len(prompts), width), np.float32)
        rows: list[int] = []

        def record(layer: int, last: Tensor) -> None:
            found[layers.index(layer), rows] = last.float().cpu().numpy()
            if layer == layers[-1]:
                raise _DeepEnough

        with torch.no_grad(), self.evaluating():
            for batch, start in self._each(prompts, (), None, show, True, 0):
                rows[:] = batch.rows
                with intervene(self.model, layers, record) as hooks, suppress(_DeepEnough):
                    hooks.prompt_length = batch.ids.shape[1]
                    self.logits(batch, start, 1)
        if not np.isfinite(found).all():
            raise ComputationError("the model's activations overflow; load it in float32 or bfloat16")
        return found

    def continuations(
        self,
        prompts: Sequence[Tokens],
        count: int,
        layers: Sequence[int] = (),
        rule: Rule | None = None,
        *,
        constant: bool = False,
        show: Progress = silent,
    ) -> Iterator[tuple[list[int], list[Tokens]]]:
        """Yield, batch by batch, rows and their greedy answers of at most `count` tokens.

        Prompts can share their start only where `rule` adds the same to all of them, as `constant` says.
        """
        for_all = rule is None or constant
        steps = self._each(prompts, layers, rule, show, for_all, count)
        while True:
            with torch.no_grad(), self.evaluating():
                if (step := next(steps, None)) is None:
                    return
                batch, start = step
                with intervene(self.model, layers, rule or (lambda layer, last: None)):
                    answers = self._greedy(batch, start, count)
            yield batch.rows, answers

    def _greedy(self, batch: Batch, start: Any, count: int) -> list[Tokens]:
        settings = copy.deepcopy(self.model.generation_config)
        sampling = dict.fromkeys(("temperature", "top_k", "top_p", "max_length"))
        fixed = {"do_sample": False, "num_beams": 1, "num_return_sequences": 1, "return_dict_in_generate": False}
        tokens = {"max_new_tokens": count, "pad_token_id": self.padding, "eos_token_id": self.ends or None}
        for name, value in (sampling | fixed | tokens | {"use_cache": True}).items():
            setattr(settings, name, value)
        output = self.model.generate(
            input_ids=batch.ids, attention_mask=batch.mask, generation_config=settings, **self._spread(batch, start)
        )
        answers = output[:, batch.ids.shape[1] :].tolist()
        return [row[: next((i for i, token in enumerate(row) if token in self.ends), count)] for row in answers]

    def answers(self, prompts: Sequence[Tokens], count: int, *args: Any, **options: Any) -> list[str]:
        """Return the text of `continuations`, in the prompts' order."""
        texts = [""] * len(prompts)
        for rows, answers in self.continuations(prompts, count, *args, **options):
            for row, tokens in zip(rows, answers, strict=True):
                texts[row] = self.decode(tokens)
        return texts
