"""What the online rules' gradients are like at a model's weights, and what they cost."""

import math
from collections.abc import Iterable, Iterator
from copy import deepcopy
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from heptad.shared import InputError

from ..data import Samples
from ..model import Model
from ..network import Network
from ..scoring import device_of, labels_of
from ..settings import Settings
from ..synapses import Synapse
from ..training import bptt_loss
from .learner import Learner
from .sweep import layer_sizes

ONLINE = ("ottt", "opzo", "dfa", "zo")
Minibatch = tuple[Tensor, Tensor, Tensor]


def analyse(model: Model, samples: Samples, *, batches: int = 20, warm_up: int = 100, seed: int = 0) -> dict[str, Any]:
    """Compare the online rules at a model's weights, which stay as they are. The result is plain JSON values.

    - `neurons`: the size of each layer. The lists under `rules` run over the same layers.
    - `rules`: for each rule, the `variance` of a weight's gradient across `batches` batches, and the mean `cosine` of a
      batch's gradient with ottt's. Both `dfa` and `opzo` have `feedback_cosine`, with the mean Jacobian. A cosine
      with a vector of zeros is None.
    - `memory`: the bytes that `opzo` and `bptt` hold for one batch, at each number of `steps`.
    - `operations`: the multiplications that bring one sample's error to the hidden layers in one step.

    A model that `opzo` did not train has no M, so one is estimated first, from `warm_up` batches.
    """
    if batches < 2 or warm_up < 0:
        raise InputError(f"a variance needs 2 or more batches and a warm-up of 0 or more, not {batches} and {warm_up}")
    samples = model.read(samples)
    if not len(samples):
        raise InputError("there are no samples to analyse")
    network = deepcopy(model.network)
    # Dropout and the local terms would blur the comparison, which is of the signal from the top.
    network.architecture = replace(network.architecture, dropout=0.0)
    settings = replace(model.settings, local_loss=0.0, rate_penalty=0.0, every_step=False)
    learners = {rule: Learner(network, replace(settings, rule=rule), seed=seed) for rule in ONLINE}
    if model.learner is not None:
        for learner in learners.values():
            learner.inherit(model.learner)
    drawn = _draw(samples, settings.batch_size, seed, device_of(network))
    if not learners["opzo"].feedback.steps:
        for batch in islice(drawn, warm_up):
            learners["opzo"].accumulate(*batch)
    rules = gradient_statistics(learners, islice(drawn, batches))
    jacobians = mean_jacobians(learners["ottt"], islice(drawn, max(batches // 5, 1)))
    for rule in ("opzo", "dfa"):
        pairs = zip(learners[rule].feedback.matrices(), jacobians, strict=True)
        rules[rule]["feedback_cosine"] = [cosine(*pair) for pair in pairs]
    return {
        "trained_by": model.settings.rule,
        "batches": batches,
        "batch_size": min(settings.batch_size, len(samples)),
        "neurons": layer_sizes(network),
        "rules": rules,
        "memory": memory(network, settings),
        "operations": operations(network),
    }


def gradient_statistics(learners: dict[str, Learner], batches: Iterable[Minibatch]) -> dict[str, dict[str, Any]]:
    """Return each rule's `variance` and `cosine` by layer. The learners share a network, and one is named "ottt"."""
    network, count = learners["ottt"].network, 0
    weights = [stage.weight for stage in network.stages if isinstance(stage, Synapse)]
    means = {rule: [torch.zeros_like(weight) for weight in weights] for rule in learners}
    squares = {rule: np.zeros(len(weights)) for rule in learners}
    cosines: dict[str, list[list[float | None]]] = {rule: [[] for _ in weights] for rule in learners}
    for count, batch in enumerate(batches, 1):
        gradients = {}
        for rule, learner in learners.items():
            network.zero_grad()
            state = deepcopy(learner.feedback.state_dict())
            learner.accumulate(*batch)
            learner.feedback.load_state_dict(state)
            gradients[rule] = [weight.grad for weight in weights if weight.grad is not None]
        for rule in learners:
            for i, gradient in enumerate(gradients[rule]):
                # Welford's update.
                change = gradient - means[rule][i]
                means[rule][i] += change / count
                squares[rule][i] += float(change.square().mean()) * (count - 1) / count
                cosines[rule][i].append(cosine(gradient, gradients["ottt"][i]))
    network.zero_grad()
    return {
        rule: {"variance": (squares[rule] / (count - 1)).tolist(), "cosine": [_mean(row) for row in cosines[rule]]}
        for rule in learners
    }


@torch.no_grad()
def mean_jacobians(learner: Learner, batches: Iterable[Minibatch]) -> list[Tensor]:
    """Return what each Mᵀ aims at: the mean over steps and samples of ∂output/∂spikes, by the surrogate."""
    a, like = learner.network.architecture, learner.feedback.steps
    totals, count = [like.new_zeros(a.classes, size) for size in learner.feedback.sizes], 0.0
    for x, _, lengths in batches:
        sweep = learner.begin(len(lengths))
        for t in range(a.steps if a.still else int(lengths.max())):
            now = 0 if a.still else t
            sweep.forward(x[now], training=False)
            real = (now < lengths).to(like.dtype)
            for total, part in zip(totals, sweep.jacobians(real), strict=True):
                total += part
            count += float(real.sum())
    return [total / max(count, 1) for total in totals]


def memory(network: Network, settings: Settings, steps: Iterable[int] = (10, 100, 1000)) -> dict[str, list[int]]:
    """Return the bytes that a batch needs beyond its input, the parameters and their `.grad`.

    OPZO's are those of all the tensors in its state after that many steps. BPTT's are those that autograd saves for 2
    and for 4 steps, extended in a straight line. Both are counted for one and two samples, and extended to the batch.
    """
    steps, size = list(steps), settings.batch_size
    two, four = (
        _saved_bytes(network, settings, length, 2) - _saved_bytes(network, settings, length, 1) for length in (2, 4)
    )
    fixed = _saved_bytes(network, settings, 2, 1) - two
    learner = Learner(network, replace(settings, rule="opzo"))
    online = [(held_bytes(learner, length, 1), held_bytes(learner, length, 2)) for length in steps]
    return {
        "steps": steps,
        "opzo": [one + (size - 1) * (pair - one) for one, pair in online],
        "bptt": [fixed + size * (two + (four - two) * (length - 2) // 2) for length in steps],
    }


@torch.no_grad()
def held_bytes(learner: Learner, steps: int, samples: int) -> int:
    """Return the size of every tensor that a rule holds after `steps` steps, without the network's parameters."""
    like = learner.feedback.steps
    sweep, frame = learner.begin(samples), like.new_ones(samples, *learner.network.architecture.shape)
    for _ in range(steps):
        sweep.forward(frame)
        sweep.learn(like.new_zeros(samples, dtype=torch.int64), like.new_ones(samples))
    return _bytes(_tensors(sweep, set()), [frame, *learner.network.parameters()])


def operations(network: Network) -> dict[str, int]:
    """Count the feedback's multiplications. For N layers of n and m classes: (N − 1)·n² + m·n for ottt, else N·m·n.

    `opzo_update` is what M's update adds to `opzo`'s count, or half of that with antithetic pairs.
    """
    sizes, classes = layer_sizes(network), network.architecture.classes
    synapses = [stage for stage in network.stages if isinstance(stage, Synapse)]
    layered = sum(n * synapse.weight[0].numel() for synapse, n in zip(synapses[1:], sizes[1:], strict=True))
    layered += classes * math.prod(network.architecture.shapes()[-1])
    direct = classes * sum(sizes)
    return {"ottt": layered, "opzo": direct, "dfa": direct, "zo": sum(sizes), "opzo_update": direct}


def cosine(a: Tensor, b: Tensor) -> float | None:
    """Return the cosine of the angle between two tensors, or None if one is zero."""
    a, b = a.cpu().double(), b.cpu().double()
    lengths = float(a.norm() * b.norm())
    return float((a * b).sum()) / lengths if lengths else None


def _mean(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None


def _draw(samples: Samples, size: int, seed: int, device: torch.device) -> Iterator[Minibatch]:
    labels, generator = labels_of(samples), np.random.default_rng(seed % (1 << 64))
    while True:
        # With replacement, batches differ even where the samples would fill only one.
        chosen = generator.integers(len(samples), size=min(size, len(samples)))
        x, lengths = torch.from_numpy(samples.batch(chosen)), torch.from_numpy(samples.lengths[chosen])
        yield x.to(device), labels[chosen].to(device), lengths.to(device)


def _saved_bytes(network: Network, settings: Settings, steps: int, samples: int) -> int:
    a, like = network.architecture, next(network.parameters())
    with torch.random.fork_rng([]):
        twin = Network(replace(a, steps=steps)).to(like.device, like.dtype)
    x, saved = like.new_ones(1 if a.still else steps, samples, *a.shape), []

    def keep(tensor: Tensor) -> Tensor:
        saved.append(tensor.detach())
        return saved[-1]

    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        bptt_loss(twin, settings, x, like.new_zeros(samples, dtype=torch.int64), None)
    return _bytes(saved, [x, *twin.parameters()])


def _bytes(tensors: Iterable[Tensor], without: Iterable[Tensor]) -> int:
    sizes = {tensor.untyped_storage().data_ptr(): tensor.untyped_storage().nbytes() for tensor in tensors}
    for tensor in without:
        sizes.pop(tensor.untyped_storage().data_ptr(), None)
    return sum(sizes.values())


def _tensors(thing: object, seen: set[int]) -> Iterator[Tensor]:
    if id(thing) in seen:
        return
    seen.add(id(thing))
    if isinstance(thing, Tensor | np.ndarray):
        yield torch.as_tensor(thing)
    elif isinstance(thing, dict | list | tuple):
        for part in thing.values() if isinstance(thing, dict) else thing:
            yield from _tensors(part, seen)
    elif hasattr(thing, "__dict__"):
        yield from _tensors(vars(thing), seen)
