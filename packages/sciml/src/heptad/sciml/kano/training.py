"""Training stacked layers by Adam, within a budget."""

import math
import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from heptad.shared import ComputationError, InputError
from heptad.shared.devices import choose_device
from heptad.shared.schedules import cosine

from .model import Operator, Stack, Training, end_notes, reach
from .network import Network, build, predict
from .pairs import CHUNK, Pairs
from .storage import check_destination, load_model, save_model

RATE, CHECKS = 1e-2, 20
BATCH_VALUES = 4096
MOMENTS = ("step", "exp_avg", "exp_avg_sq")


def train_stack(
    pairs: Pairs, validation: Pairs, preset: str, options: Training, progress: Callable[[float, str], None]
) -> Operator:
    """Lower the mean relative L2 error, and keep the weights that are best on validation. Ctrl-C ends it early."""
    _check(pairs, options)
    device = choose_device(options.device)
    best = _start(pairs, preset, options)
    stack = best._splines
    assert isinstance(stack, Stack)
    done = int(stack.state.get("updates", np.zeros(1)).item())
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(options.seed % (1 << 64))
        last = {name: stack.state[f"last.{name}"] for name in stack.weights} or None
        network = build(pairs.grid, stack.layers, stack.width, stack.preset, last).to(device)
    optimiser = torch.optim.Adam(network.parameters(), RATE, betas=(0.9, 0.99))
    if done:
        saved = optimiser.state_dict()
        for n, (name, _) in enumerate(network.named_parameters()):
            saved["state"][n] = {key: torch.tensor(stack.state[f"{key}.{name}"]) for key in MOMENTS}
        optimiser.load_state_dict(saved)
    scaled, check = pairs.scaled(*best._scales), validation.scaled(*best._scales)
    f, g, weights = (
        torch.tensor(array, dtype=torch.float32, device=device)
        for array in (scaled.inputs, scaled.outputs, scaled.weights)
    )

    def checkpoint(best: Operator) -> Operator:
        stack = best._splines
        assert isinstance(stack, Stack)
        with np.errstate(all="ignore"):
            error = check.error(predict(network, check.inputs, check.grid))
        if not math.isfinite(error):
            raise ComputationError(f"training diverged after {done:,} updates; try fewer layers or another seed")
        now = {name: tensor.cpu().numpy().copy() for name, tensor in network.state_dict().items()}
        stack = replace(stack, state=_state(network, optimiser, now, done))
        if error < best.validation_error:
            best, stack = replace(best, validation_error=error, spline_error=error), replace(stack, weights=now)
        best = replace(best, _splines=stack)
        if options.folder is not None:
            save_model(best, options.folder)
        return best

    if options.resume:
        # The validation samples may not be those of the last run.
        error = validation.error(best(validation.inputs, device=options.device))
        best = replace(best, validation_error=error, spline_error=error)
    rng = np.random.default_rng([options.seed, done])
    size = min(max(BATCH_VALUES // pairs.inputs[0].size, 4), 32, len(pairs))
    began, first, checks, share = time.monotonic(), done, 1, 0.0
    try:
        while share < 1:
            for group in optimiser.param_groups:
                group["lr"] = RATE * min((done - first + 1) / 20, 1) * cosine(share)
            rows = torch.tensor(rng.choice(len(pairs), size, replace=False), device=device)
            residual = weights[rows] * (network(f[rows]) - g[rows])
            loss = (residual.flatten(1).square().mean(dim=1) + 1e-20).sqrt().mean()
            optimiser.zero_grad()
            torch.autograd.backward(loss)
            torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            optimiser.step()
            done += 1
            share = (
                (done - first) / options.updates
                if options.updates
                else (time.monotonic() - began) / 60 / options.minutes
            )
            if checks / CHECKS <= share < 1:
                best, checks = checkpoint(best), int(share * CHECKS) + 1
                progress(share, f"{done:,} updates, error {best.validation_error:.2e}")
    except KeyboardInterrupt:
        if not done:
            raise
        best = replace(best, notes=(*best.notes, "training was interrupted"))
    return checkpoint(best)


def _check(pairs: Pairs, options: Training) -> None:
    if not pairs.grid.real:
        raise InputError("stacked layers take real functions; fit complex ones with a single layer")
    if not 0 < options.minutes < math.inf or (options.updates is not None and options.updates < 1):
        raise InputError("the budget must be a positive number of minutes or of updates")
    if options.folder is not None:
        check_destination(options.folder)
    elif options.resume:
        raise InputError("to resume, name the folder of the model")


def _start(pairs: Pairs, preset: str, options: Training) -> Operator:
    """The saved model, or one that has no weights yet."""
    notes = (*end_notes(pairs.grid), "stacked layers give no formula")
    if not (options.resume and options.folder):
        covered = reach(pairs.grid, pairs.thinned(64 * CHUNK).inputs)
        stack = Stack(options.layers, options.width, preset, {}, {})
        return Operator(math.inf, math.inf, covered, notes, pairs.grid, pairs.scales, stack, None)
    saved = load_model(options.folder)
    if not isinstance(saved, Operator) or not isinstance(old := saved._splines, Stack):
        raise InputError(f"{options.folder}: holds no stacked layers, so there is no training to resume")
    if (old.layers, old.width, old.preset) != (options.layers, options.width, preset):
        raise InputError(
            f"{options.folder}: has {old.layers} layers of width {old.width} and the preset {old.preset}; "
            "resume it with the same"
        )
    if saved._grid != pairs.grid:
        raise InputError(f"{options.folder}: was trained on another grid than that of these data")
    return replace(saved, notes=notes)


def _state(
    network: Network, optimiser: torch.optim.Optimizer, weights: dict[str, np.ndarray], done: int
) -> dict[str, np.ndarray]:
    state = {"updates": np.array([done]), **{f"last.{name}": array for name, array in weights.items()}}
    for name, parameter in network.named_parameters():
        state |= {f"{key}.{name}": optimiser.state[parameter][key].cpu().numpy().copy() for key in MOMENTS}
    return state
