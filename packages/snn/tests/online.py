"""A small network in float64 with its learner, and spikes to feed it, for the tests of the online rules."""

import torch

from heptad.snn.architecture import Architecture
from heptad.snn.network import Network
from heptad.snn.opzo import Learner
from heptad.snn.settings import Settings


def make(rule="ottt", settings=None, **structure):
    torch.manual_seed(0)
    usual = {"shape": (12,), "layers": "9,8,7", "beta": 0.625, "reset": "immediate", "surrogate": "sigmoid"}
    network = Network(Architecture(classes=3, **usual | {"norm": "weight", "threshold": 0.5} | structure)).double()
    for name, parameter in network.named_parameters():
        if name.endswith("gain"):
            parameter.data.uniform_(1, 2)
    return network, Learner(network, Settings(rule=rule, **settings or {}))


def data(network, steps=5, samples=6, seed=1, rate=0.4):
    a, generator = network.architecture, torch.Generator().manual_seed(seed)
    x = torch.rand(1 if a.still else steps, samples, *a.shape, generator=generator) < rate
    return x.to(torch.uint8), torch.randint(3, (samples,), generator=generator)


def gradients(*modules):
    result = [parameter.grad for module in modules for parameter in module.parameters()]
    for module in modules:
        module.zero_grad()
    return result
