"""Recording the states of a torch RNN."""

from typing import Any

import numpy as np
import torch
from torch import nn

from heptad.shared.errors import InputError

from .maths import Array
from .recording import Recording, as_trials

BATCH = 256


def record(
    network: nn.Module, inputs: Any, *, layer: str | None = None, batch_first: bool | None = None, name: str = "network"
) -> Recording:
    """Run `network` on inputs of (time, m), (trials, time, m) or a list of trials, and return its states with them.

    Torch's own RNN, GRU and LSTM and their cells give the whole state: h of every layer, then c. Any other network is
    called on a batch of sequences, and gives the states of its one recurrent module, or else its own output; `layer`
    names another module. `batch_first` says how such a network takes its batch, where its RNN does not tell.

    Torch's h_t has already seen u_t, so it is paired with u_{t+1}, and a trial loses its first input and last state.
    """
    trials = as_trials(inputs, "the inputs")
    watched = _watched(network, layer)
    if isinstance(watched, nn.RNNBase) and watched.bidirectional:
        raise InputError("a bidirectional RNN reads the future, so its states are no dynamical system")
    if isinstance(network, nn.RNNBase | nn.RNNCellBase) and network.input_size != trials[0].shape[1]:
        raise InputError(f"the network takes {network.input_size} inputs, and was given {trials[0].shape[1]}")
    if batch_first is None or isinstance(network, nn.RNNBase):
        batch_first = next((bool(m.batch_first) for m in network.modules() if isinstance(m, nn.RNNBase)), True)
    example = next((p for p in network.parameters() if p.is_floating_point()), torch.zeros(0))
    modes = {module: module.training for module in network.modules()}
    states: dict[int, Array] = {}
    network.eval()
    try:
        for length in {len(trial) for trial in trials}:
            members = [k for k, trial in enumerate(trials) if len(trial) == length]
            for start in range(0, len(members), BATCH):
                batch = members[start : start + BATCH]
                x = torch.as_tensor(np.array([trials[k] for k in batch])).to(example)
                with torch.no_grad():
                    found = _states(network, watched, x, batch_first)
                states.update(zip(batch, found.cpu().double().numpy(), strict=True))
    finally:
        for module, mode in modes.items():
            module.training = mode
    return Recording([states[k][:-1] for k in range(len(trials))], [trial[1:] for trial in trials], name=name)


def _watched(network: nn.Module, layer: str | None) -> nn.Module:
    modules: dict[str, nn.Module] = dict(network.named_modules())
    if layer is not None:
        if layer not in modules:
            raise InputError(f"the network has no layer {layer!r}; it has {', '.join(filter(None, modules)) or 'none'}")
        return modules[layer]
    recurrent = [key for key, module in modules.items() if isinstance(module, nn.RNNBase | nn.RNNCellBase)]
    if len(recurrent) > 1:
        raise InputError(f"the network has several recurrent layers; pass layer= one of {', '.join(recurrent)}")
    return modules[recurrent[0]] if recurrent else network


def _states(network: nn.Module, watched: nn.Module, x: torch.Tensor, batch_first: bool) -> torch.Tensor:
    """Return (trials, time, units) for x (trials, time, m)."""
    if isinstance(network, nn.RNNBase | nn.RNNCellBase):
        return _stepped(network, x, None)
    calls: list[torch.Tensor] = []

    def keep(module: nn.Module, arguments: tuple[Any, ...], keywords: dict[str, Any], output: Any) -> None:
        if isinstance(module, nn.RNNBase):
            given = dict(zip(("input", "hx"), arguments, strict=False)) | keywords
            sequence, state = given.get("input"), given.get("hx")
            if not isinstance(sequence, torch.Tensor) or sequence.ndim != 3:
                raise InputError("the network hands its RNN something other than a batch of sequences")
            calls.append(_stepped(module, sequence if module.batch_first else sequence.transpose(0, 1), state))
            return
        if isinstance(module, nn.LSTMCell):
            output = torch.cat(output, -1)
        output = (output[0] if isinstance(output, tuple | list) else output).clone()
        calls.append(output[:, None] if output.ndim == 2 else output if batch_first else output.transpose(0, 1))

    with watched.register_forward_hook(keep, with_kwargs=True):
        network(x if batch_first else x.transpose(0, 1))
    if not calls or (states := torch.cat(calls, 1)).shape[:2] != x.shape[:2]:
        given = f"{len(calls)} results of shape {tuple(calls[0].shape)}" if calls else "no result"
        raise InputError(
            f"for {len(x)} trials of {x.shape[1]} steps the layer gave {given}, and not one state a step; "
            "pass layer= or batch_first="
        )
    return states.flatten(2)


def _stepped(module: nn.RNNBase | nn.RNNCellBase, x: torch.Tensor, state: Any) -> torch.Tensor:
    """Run one step at a time, since a whole sequence yields only the top layer's h. `forward` bypasses the hooks."""
    steps = []
    for u in x.unbind(1):
        if isinstance(module, nn.RNNCellBase):
            state = module.forward(u, state)
        else:
            state = module.forward(u.unsqueeze(int(module.batch_first)), state)[1]
        parts = state if isinstance(state, tuple) else (state,)
        steps.append(torch.cat([part if part.ndim == 2 else part.transpose(0, 1).flatten(1) for part in parts], 1))
    return torch.stack(steps, 1)
