"""Fitting a network to samples, by backpropagation through time or by an online rule."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from heptad.shared import InputError
from heptad.shared import training as loop
from heptad.shared.budgets import deferred_interrupts
from heptad.shared.files import PathLike
from heptad.shared.folders import check_folder
from heptad.shared.locations import CHECKPOINT

from .architecture import Architecture
from .augment import augment
from .data import Samples
from .model import KIND, Model, save_model
from .network import Network, time_mean
from .scoring import labels_of, logits
from .settings import Settings

# At the full learning rate, the gain of a recurrent loop passes 1 within a few updates, and its gradients explode.
RECURRENT_RATE = 0.02


def fit(
    architecture: Architecture,
    settings: Settings,
    training: Samples,
    validation: Samples,
    *,
    minutes: float | None = None,
    epochs: int | None = None,
    updates: int | None = None,
    seed: int = 0,
    device: str = "auto",
    out: PathLike | None = None,
    resume: bool = False,
    on_progress: Callable[[float, str], None] | None = None,
    run: Mapping[str, Any] | None = None,
) -> Model:
    """Train until the first limit, and return the model that was best on `validation`.

    With `out`, the model and a checkpoint are saved there as training goes, and `resume` goes on from them. `run`
    holds plain values to store as `Model.run`.
    """
    labels, answers = labels_of(training), labels_of(validation)
    for name, samples in (("training", training), ("validation", validation)):
        if not len(samples):
            raise InputError(f"there are no {name} samples")
        if samples.encoding.shape != architecture.shape or len(samples.classes) != architecture.classes:
            raise InputError(f"the {name} samples' frames or classes are not those of the architecture")
    if out is not None:
        check_folder(out, KIND)
    where = loop.choose_device(device)
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        model = Model(Network(architecture).to(where), training.encoding, tuple(training.classes), settings)
        if settings.rule != "bptt":
            from .opzo.learner import Learner

            model.learner = Learner(model.network, settings, seed=seed).to(where)
    network, learner, model.run = model.network, model.learner, {**(run or {}), "seed": seed}

    def step(batch: loop.Batch) -> float | Tensor:
        frames = training.batch(batch.indices)
        frames = augment(frames, batch, shift=settings.shift, flip=settings.flip, still=architecture.still)
        x, target = torch.from_numpy(frames).to(where), labels[batch.indices].to(where)
        lengths = torch.from_numpy(training.lengths[batch.indices]).to(where)
        if learner is not None:
            # Updates at every step need as many steps on all processes.
            if missing := int(training.lengths[batch.whole].max()) - len(x):
                x = torch.cat([x, x.new_zeros(missing, *x.shape[1:])])
            return learner.accumulate(x, target, None if architecture.still else lengths, batch)
        # Every process holds the whole of a batch of one.
        with batch.pooled(network) if len(batch.whole) > 1 else nullcontext():
            loss = bptt_loss(network, settings, x, target, None if architecture.still else lengths)
        loss.backward()  # type: ignore[no-untyped-call]
        return loss

    def validate() -> dict[str, float]:
        scores = logits(network, validation)
        right = float((scores.argmax(1) == answers).double().mean())
        loss = float(functional.cross_entropy(scores, answers))
        # The loss only breaks ties: its term is below one sample's worth.
        return {"score": right + 0.5 / len(answers) / (1 + loss), "accuracy": right, "validation_loss": loss}

    def keep() -> None:
        if out is not None:
            save_model(model, out)

    described = {"encoding": training.encoding.to_json(), "class names": list(model.classes)}
    outcome = loop.train(
        network,
        step,
        optimizer=make_optimizer([network] if learner is None else [network, learner], settings),
        samples=len(training),
        batch_size=settings.batch_size,
        validate=validate,
        extra={} if learner is None else {"learner": learner},
        minutes=minutes,
        updates=updates,
        epochs=epochs,
        clip=settings.clip,
        seed=seed,
        device=device,
        checkpoint=None if out is None else Path(out, CHECKPOINT),
        resume=resume,
        identity=asdict(architecture) | asdict(settings) | described,
        keep=keep,
        on_progress=on_progress,
    )
    model.history, model.seconds, model.stopped = outcome.history, outcome.seconds, outcome.stopped
    model.validation = {"accuracy": outcome.best["accuracy"], "loss": outcome.best["validation_loss"]}
    model.validation["update"] = outcome.best_update
    if outcome.main:
        keep()
    return model


def load_kernels(architecture: Architecture, settings: Settings, samples: Samples, device: str) -> None:
    """Compile or load the kernels that training uses, on a network that is thrown away."""
    where, few = loop.choose_device(device), samples.take(slice(4))
    # Ctrl-C has to wait, since LLVM's callbacks would swallow it.
    with deferred_interrupts() as asked, torch.random.fork_rng([]):
        network, labels = Network(architecture).to(where), labels_of(few).to(where)
        x, lengths = torch.from_numpy(few.batch(slice(None))).to(where), torch.from_numpy(few.lengths).to(where)
        if settings.rule == "bptt":
            loss = bptt_loss(network, settings, x, labels, None if architecture.still else lengths)
            loss.backward()  # type: ignore[no-untyped-call]
        else:
            from .opzo.learner import Learner

            Learner(network, replace(settings, every_step=False)).accumulate(x, labels, lengths)
        logits(network, few)
    if asked.is_set():
        raise KeyboardInterrupt


def bptt_loss(network: Network, settings: Settings, x: Tensor, labels: Tensor, lengths: Tensor | None) -> Tensor:
    """Return the batch's mean cross-entropy, with the penalty on squared firing rates.

    With `step_loss` it is the mean over steps of 0.95·cross-entropy + 0.05·(output − 1)².
    """
    activity, smoothing = network.run(x, lengths), settings.label_smoothing
    if settings.step_loss:
        outputs = network.outputs(activity.features)
        each = labels.expand(len(outputs), -1)
        entropy = functional.cross_entropy(outputs.transpose(1, 2), each, reduction="none", label_smoothing=smoothing)
        loss = time_mean(0.95 * entropy + 0.05 * (outputs - 1).square().mean(2), lengths).mean()
    else:
        loss = functional.cross_entropy(activity.logits, labels, label_smoothing=smoothing)
    if settings.rate_penalty:
        rates = [time_mean(spikes, lengths).square().mean() for spikes in activity.spikes]
        loss = loss + settings.rate_penalty * torch.stack(rates).mean()
    return loss


def make_optimizer(modules: list[nn.Module], settings: Settings) -> torch.optim.Optimizer:
    """Return AdamW, or SGD with momentum 0.9. Only weight matrices decay: not biases, gains or PIT's scales."""
    members: dict[tuple[float, float], list[Tensor]] = {}
    for name, parameter in (pair for module in modules for pair in module.named_parameters()):
        decay = settings.weight_decay if parameter.dim() > 1 and not name.endswith("scale") else 0.0
        rate = settings.learning_rate * (RECURRENT_RATE if "recurrent" in name else 1)
        members.setdefault((rate, decay), []).append(parameter)
    groups = [{"params": group, "lr": rate, "weight_decay": decay} for (rate, decay), group in members.items()]
    if settings.optimizer == "sgd":
        return torch.optim.SGD(groups, settings.learning_rate, momentum=0.9)
    return torch.optim.AdamW(groups, settings.learning_rate, fused=True)
