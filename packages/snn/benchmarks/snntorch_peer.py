"""A NIR file as snnTorch itself imports and runs it."""

import contextlib
import io
import json

import nir
import snntorch
import torch
from snntorch.import_nir import import_from_nir


@torch.no_grad()
def run_in_snntorch(path, x, lengths=None, *, restore_reset=False):
    """Return the scores (batch, classes) for x of shape (steps, batch, ...): the mean output over each recording.

    snnTorch's importer always resets to zero. `restore_reset` then sets its neurons to subtract, if the model did.
    """
    graph = nir.read(path)
    steps = json.loads(graph.metadata.get("heptad", "{}")).get("steps")
    if steps is not None:
        x, lengths = x.expand(steps, *x.shape[1:]), None
    # A new import starts at rest. The importer prints as it goes.
    with contextlib.redirect_stdout(io.StringIO()):
        module = import_from_nir(graph)
    if restore_reset and graph.metadata.get("model_reset") == "subtract":
        for neuron in module.modules():
            if isinstance(neuron, snntorch.SpikingNeuron):
                neuron.reset_mechanism, neuron.reset_delay = "subtract", True
                neuron.state_function = neuron._base_sub
    state, outputs = None, []
    for frame in x.float():
        output, state = module(frame, state)
        outputs.append(output)
    own = torch.ones(x.shape[:2]) if lengths is None else torch.arange(len(x))[:, None] < lengths
    return (torch.stack(outputs) * own[..., None]).sum(0) / own.sum(0)[:, None]
