"""Reading the residual stream at a prompt's last token, and adding to it at all of the prompt's positions."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor, nn

from heptad.shared.errors import InputError

from .network import find_blocks

# (layer, what enters it at the last prompt token (B, d)) -> what to add, (B, d) or (d,), if anything
Rule = Callable[[int, Tensor], Tensor | None]

_CACHES = ("cache", "past_key_values", "cache_params")
_hooked: WeakSet[nn.Module] = WeakSet()


@dataclass(frozen=True)
class _Pass:
    """One forward pass, as seen by the outermost module that was called."""

    level: int
    past: int  # positions already in the cache
    mask: Tensor | None  # (B, past + T), 1 at tokens and 0 at padding


class Hooks:
    """Knows which positions of the running pass are the prompt's.

    `prompt_length` counts cached and padded positions too. `generate` sets it. Where it is None, all of a pass is
    prompt, except for a single token that follows a cache.
    """

    def __init__(self, rule: Rule) -> None:
        self.rule = rule
        self.prompt_length: int | None = None
        self._pass: _Pass | None = None
        self._prompt_seen = False

    def begin(self, level: int, names: list[str], module: nn.Module, args: Any, kwargs: Mapping[str, Any]) -> None:
        if self._pass is not None and self._pass.level < level:
            return
        given = {**dict(zip(names, args, strict=False)), **kwargs}
        cache = next((given[name] for name in _CACHES if given.get(name) is not None), None)
        mask = given.get("attention_mask")
        flat = isinstance(mask, Tensor) and mask.ndim == 2
        self._pass = _Pass(level, 0 if cache is None else int(cache.get_seq_length()), mask if flat else None)

    def end(self, level: int, *_: Any) -> None:
        if self._pass is not None and self._pass.level == level:
            self._pass = None

    def enter(self, layer: int, module: nn.Module, args: Any, kwargs: dict[str, Any]) -> Any:
        if self._pass is None:
            return None
        hidden = args[0] if args else kwargs["hidden_states"]
        if hidden.ndim != 3:
            raise InputError(f"{type(module).__name__} has no single residual stream, so it cannot be steered")
        past, mask, (batch, length, _) = self._pass.past, self._pass.mask, hidden.shape
        count = length if past == 0 or length > 1 else 0
        if self.prompt_length is not None:
            count = self.prompt_length - past
        # Recurrent models, such as RWKV, keep a state that does not tell how many tokens it has seen.
        if count <= 0 or (self._prompt_seen and past == 0 and length == 1 < count):
            return None
        if count > length:
            raise InputError(
                "the gate needs the whole prompt in one pass; leave out prefill_chunk_size and guidance_scale"
            )
        self._prompt_seen = True
        positions = torch.arange(length, device=hidden.device)
        prompt = (positions < count).expand(batch, length)
        if mask is not None:
            prompt = prompt & mask[:, -length:].to(hidden.device).bool()
        last = (prompt * positions).amax(1)
        vector = self.rule(layer, hidden[torch.arange(batch, device=hidden.device), last])
        if vector is None:
            return None
        hidden = hidden + prompt[..., None] * vector.to(hidden)[..., None, :]
        return ((hidden, *args[1:]), kwargs) if args else (args, {**kwargs, "hidden_states": hidden})

    def around(self, generate: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(generate)
        def steered(*args: Any, **kwargs: Any) -> Any:
            named = [kwargs.get(name) for name in ("attention_mask", "inputs_embeds", "input_ids", "inputs")]
            lengths = (given.shape[1] for given in (*named, *args[:1]) if isinstance(given, Tensor))
            before, self.prompt_length = self.prompt_length, next(lengths, 1)
            self._prompt_seen = False
            try:
                return generate(*args, **kwargs)
            finally:
                self.prompt_length = before

        return steered


@contextmanager
def intervene(model: Any, layers: Iterable[int], rule: Rule) -> Iterator[Hooks]:
    """Apply `rule` at the inputs of these layers, in every call of the model or its `generate` within the block."""
    path, blocks = find_blocks(model)
    if blocks in _hooked:
        raise InputError("this model is being steered already; leave that block first")
    hooks = Hooks(rule)
    with ExitStack() as undo:
        _hooked.add(blocks)
        undo.callback(_hooked.discard, blocks)
        for level, module in enumerate(path):
            begin = partial(hooks.begin, level, list(inspect.signature(module.forward).parameters))
            undo.enter_context(module.register_forward_pre_hook(begin, with_kwargs=True))
            undo.enter_context(module.register_forward_hook(partial(hooks.end, level), always_call=True))
            if hasattr(type(module), "generate"):
                own = vars(module)
                if "generate" in own:
                    undo.callback(own.__setitem__, "generate", own["generate"])
                else:
                    undo.callback(own.pop, "generate")
                own["generate"] = hooks.around(getattr(module, "generate"))  # noqa: B009
        for layer in layers:
            undo.enter_context(blocks[layer].register_forward_pre_hook(partial(hooks.enter, layer), with_kwargs=True))
        yield hooks
