"""Reaching into a torch model: its layers by name, their channels, and hooks that leave nothing behind."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from difflib import get_close_matches
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from heptad.shared.errors import InputError

Edit = Callable[[str, Tensor], Tensor]

_CONTAINERS = (nn.Sequential, nn.ModuleList)
_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)


def find_layer(model: nn.Module, layer: str) -> tuple[nn.Module, int | None]:
    """Return the module of a name such as `layer3.1`, and which of its calls a name such as `relu#2` picks."""
    match = re.fullmatch(r"(.+)#([1-9][0-9]{0,5})", layer)
    name, call = (match[1], int(match[2])) if match else (layer, None)
    modules = dict(model.named_modules(remove_duplicate=False))
    if not name or name not in modules:
        close = get_close_matches(name, modules) or [name for name, _ in model.named_children()][:8]
        raise InputError(f"the model has no layer {layer!r}; it has, for example, {', '.join(close) or 'none'}")
    return modules[name], call


def default_layers(model: nn.Module) -> list[str]:
    """Return the repeated blocks of a network, or, if it has none, its nonlinearities or else its weighted layers."""

    def blocks(module: nn.Module, prefix: str) -> list[str]:
        found = []
        for name, child in module.named_children():
            # A stage holds a list of blocks. A block may hold lists too, but of plain layers or of a shortcut.
            inner = blocks(child, f"{prefix}{name}.")
            is_block = isinstance(module, _CONTAINERS) and _weighted(child) >= 2
            is_stage = isinstance(child, _CONTAINERS) or re.search("Stage|Level", type(child).__name__)
            found += [prefix + name] if is_block and not (inner and is_stage) else inner
        return found

    if len(found := blocks(model, "")) >= 2:
        return found
    leaves = [(name, module) for name, module in model.named_modules() if name]
    weighted = [name for name, module in leaves if isinstance(module, (nn.Linear, nn.RNNBase, *_CONVOLUTIONS))]
    nonlinear = [name for name, module in leaves if type(module).__module__ == nn.ReLU.__module__]
    if not (found := nonlinear or weighted[:-1] or weighted):
        raise InputError("no layers were found in the model; name them")
    return found


def _weighted(module: nn.Module) -> int:
    return sum(isinstance(part, (nn.Linear, *_CONVOLUTIONS)) for part in module.modules())


def channel_axis(model: nn.Module, layer: str, shape: Sequence[int], given: int | None = None) -> int:
    """Return the axis of a layer's output that holds channels: 1 after convolutions, and the last for tokens."""
    last = len(shape) - 1
    if given is not None:
        if not (0 < given <= last or -last <= given < 0):
            raise InputError(f"layer {layer!r} gives the shape {tuple(shape)}, so its channels are not on axis {given}")
        return given % len(shape)
    module = find_layer(model, layer)[0]
    parts = list((module if _weighted(module) or isinstance(module, nn.RNNBase) else model).modules())
    first = any(isinstance(part, _CONVOLUTIONS) and part.out_channels == shape[1] for part in parts)
    final = any(isinstance(part, nn.Linear) and part.out_features == shape[-1] for part in parts)
    if first != final:
        return 1 if first else last
    if len(shape) == 3:
        return 1 if first else last
    return last if len(shape) == 4 and shape[1] == shape[2] != shape[3] else 1


@contextmanager
def tapped(model: nn.Module, layers: Sequence[str], edit: Edit) -> Iterator[None]:
    """Within the block, replace each layer's output by `edit(layer, output)`. Of a tuple, the first entry is edited."""
    calls: Counter[str] = Counter()

    def hook(layer: str, call: int | None, module: nn.Module, arguments: Any, output: Any) -> Any:
        calls[layer] += 1
        if call is None and calls[layer] > 1:
            raise InputError(
                f"layer {layer!r} runs more than once in a pass; name its block, or one call, as in '{layer}#2'"
            )
        if calls[layer] != (call or 1):
            return None
        if isinstance(output, Tensor):
            return edit(layer, output)
        if type(output) in (tuple, list) and output and isinstance(output[0], Tensor):
            return type(output)([edit(layer, output[0]), *output[1:]])
        if isinstance(output, dict) and isinstance(next(iter(output.values()), None), Tensor):
            key = next(iter(output))
            output[key] = edit(layer, output[key])
            return output
        raise InputError(f"layer {layer!r} gives a {type(output).__name__}, not a tensor; name a layer within it")

    def check(*_: Any) -> None:
        for layer, (_module, call) in found.items():
            if calls[layer] < (call or 1):
                raise InputError(f"layer {layer!r} is not run by the model; if it is a list, name one of its members")

    found = {layer: find_layer(model, layer) for layer in layers}
    with ExitStack() as stack:
        stack.enter_context(model.register_forward_pre_hook(lambda *_: calls.clear()))
        for layer, (module, call) in found.items():
            stack.enter_context(module.register_forward_hook(partial(hook, layer, call)))
        stack.enter_context(model.register_forward_hook(check))
        yield


@contextmanager
def frozen(model: nn.Module) -> Iterator[None]:
    """Within the block, the model is in eval mode and its weights take no gradient."""
    modes = [(module, module.training) for module in model.modules()]
    learning = [parameter for parameter in model.parameters() if parameter.requires_grad]
    cudnn = torch.backends.cudnn.enabled
    try:
        model.eval()
        for parameter in learning:
            parameter.requires_grad_(False)
        # cuDNN has no backward pass for a recurrent layer in eval mode.
        if any(isinstance(module, nn.RNNBase) for module, _ in modes):
            torch.backends.cudnn.enabled = False
        yield
    finally:
        torch.backends.cudnn.enabled = cudnn
        for module, training in modes:
            module.training = training
        for parameter in learning:
            parameter.requires_grad_(True)


def outputs_of(model: nn.Module, batch: Tensor, rows: int | None = None) -> Tensor:
    """Return the model's `logits`, or the first of its results, as (rows, outputs). By default a row per input."""
    result, rows = model(batch), rows or len(batch)
    if isinstance(result, Mapping):
        result = result.get("logits", next(iter(result.values()), None))
    if isinstance(result, (tuple, list)) and result:
        result = result[0]
    if not isinstance(result, Tensor) or (rows > 1 and result.shape[:1] != (rows,)):
        raise InputError("the model must return a tensor with a row for each input")
    return result.reshape(rows, -1).to(torch.promote_types(result.dtype, torch.float32))


def as_input(model: nn.Module, value: Any, name: str) -> Tensor:
    """Return one input on the model's device, and in its precision."""
    tensor = value.detach() if isinstance(value, Tensor) else torch.from_numpy(np.array(value))
    if not tensor.is_floating_point():
        raise InputError(f"{name} holds {tensor.dtype}; pass floats: normalised pixels, or the embeddings of tokens")
    if not tensor.isfinite().all():
        raise InputError(f"{name} holds NaN or infinity")
    weight = next((w for w in chain(model.parameters(), model.buffers()) if w.is_floating_point()), tensor)
    return tensor.to(weight.device, weight.dtype)
