import numpy as np
import pytest
import torch

from heptad import snn
from heptad.snn.data import from_arrays


@pytest.mark.parametrize(("neuron", "shape"), [("lif", (12, 7, 5)), ("pit", (12, 1, 8, 8))])
def test_the_plain_module_gives_the_models_answers_and_a_hook_changes_them(neuron, shape):
    samples = from_arrays(np.random.default_rng(0).integers(4, size=shape, dtype=np.uint8), [0, 1] * 6)
    model = snn.train(samples, neuron=neuron, layers="16", updates=2)
    module, inputs = model.as_module(samples)
    np.testing.assert_allclose(module(inputs).softmax(1).detach(), model.probabilities(samples), atol=1e-6)
    assert module(inputs).std(0).min() > 0

    seen = []
    module.layers[0].register_forward_hook(lambda _, __, spikes: seen.append(spikes.shape) or torch.zeros_like(spikes))
    assert module(inputs).std(0).max() < 1e-6
    assert (seen[0][0], seen[0][-1]) == (12, 16)
