"""A small network fitted to spike counts, and the receptive fields that go with each mode of its surprisal."""

import io
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn

from heptad.shared.errors import ComputationError, InputError
from heptad.shared.files import PathLike, atomic_write
from heptad.shared.training import Batch, train

from .depth import row_correlations
from .layers import as_input, frozen, outputs_of
from .measuring import Array, Contributions, Progress, contributions, layer_names
from .modes import Modes, fit_modes
from .storage import signed
from .targets import surprisal

WIDTH, BATCH = 8, 256
# A mode gets a field if it fires for this many clips in each half of the recording, and is silent for as many.
LEAST_CLIPS = 10


@dataclass(frozen=True)
class Retina:
    """A network from clips (features, window) to expected counts, with the hidden layers "first" and "second".

    `clips` holds the standardised stimulus up to each frame that has a whole window. `validation` and `test` are each
    cell's correlation with its counts in the last two tenths of the frames, and None for a cell that is silent there.
    """

    model: nn.Module
    clips: Tensor
    validation: list[float | None]
    test: list[float | None]


def _network(features: int, window: int, mean_counts: Tensor) -> nn.Module:
    first, second = max(1, 2 * window // 3), max(1, window // 5)
    readout = nn.Linear(WIDTH * (window - first - second + 2), len(mean_counts))
    readout.bias.data = mean_counts + torch.log(-torch.expm1(-mean_counts))  # softplus⁻¹
    parts: dict[str, nn.Module] = {"filters": nn.Conv1d(features, WIDTH, first), "first": nn.Softplus(4)}
    parts |= {"mixing": nn.Conv1d(WIDTH, WIDTH, second), "second": nn.Softplus(4)}
    network = nn.Sequential()
    for name, part in (parts | {"flat": nn.Flatten(), "readout": readout, "rates": nn.Softplus()}).items():
        network.add_module(name, part)
    return network


def fit_retina(
    stimulus: ArrayLike,
    counts: ArrayLike,
    *,
    window: int = 24,
    updates: int = 2000,
    seed: int = 0,
    device: str = "auto",
    on_progress: Progress | None = None,
) -> Retina:
    """Fit two convolutions over time and a readout to `counts` (frames, cells), by their Poisson likelihood.

    `stimulus` has the frames on its first axis; any others are flattened. The first 80% of the frames train.
    """
    frames, spikes = (torch.tensor(np.ascontiguousarray(part, np.float32)) for part in (stimulus, counts))
    if len(frames) != len(spikes):
        raise InputError(f"the stimulus has {len(frames)} frames and the counts {len(spikes)}; put time on axis 0")
    if window < 1 or len(frames) < 20 * window:
        raise InputError(f"the window must be from 1 frame to a twentieth of the {len(frames)} frames, not {window}")
    frames, spikes = frames.reshape(len(frames), -1), spikes.reshape(len(spikes), -1)
    if not (frames.isfinite().all() and spikes.isfinite().all() and (spikes >= 0).all()):
        raise InputError("the stimulus and the counts must be finite, and no count negative")
    end, middle = 8 * len(frames) // 10, 9 * len(frames) // 10
    if not (spread := (frames[:end] - frames[:end].mean(0)).std()) > 0:
        raise InputError("the stimulus never changes in the frames that train")
    if not (mean_counts := spikes[:end].mean(0)).all():
        raise InputError(f"cell {int(mean_counts.argmin())} never fires in the frames that train; leave it out")
    clips, spikes = ((frames - frames[:end].mean(0)) / spread).unfold(0, window, 1), spikes[window - 1 :]
    checked, tested = slice(end - window + 1, middle - window + 1), slice(middle - window + 1, None)
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        model = _network(frames.shape[1], window, mean_counts)

    def rates(rows: Any) -> Tensor:
        where = next(model.parameters()).device
        return torch.cat([model(part.to(where)) for part in torch.split(clips[rows], BATCH)])

    def loss(rows: Any) -> Tensor:
        expected = rates(rows)
        return nn.functional.poisson_nll_loss(expected, spikes[rows].to(expected), log_input=False)

    def step(batch: Batch) -> Tensor:
        torch.autograd.backward(value := loss(batch.indices))
        return value

    def correlations(rows: slice) -> list[float | None]:
        with torch.no_grad():
            pairs = zip(rates(rows).cpu().numpy().T, spikes[rows].numpy().T, strict=True)
        return [next(iter(row_correlations(a[None], b[None]).tolist()), None) for a, b in pairs]

    with torch.enable_grad():
        outcome = train(
            model,
            step,
            optimizer=torch.optim.AdamW(model.parameters(), 3e-3, weight_decay=0.3),
            samples=checked.start,
            batch_size=BATCH,
            validate=lambda: {"score": -float(loss(checked))},
            updates=updates,
            seed=seed,
            device=device,
            on_progress=on_progress,
        )
    if outcome.stopped == "interrupt":
        raise KeyboardInterrupt
    return Retina(model, clips, correlations(checked), correlations(tested))


@dataclass(frozen=True)
class ReceptiveFields:
    """The gradient of each cell's rate with respect to the clip, averaged over the clips for which a mode fires.

    `fields` is (groups, cells, *clip) and `mean`, over all clips, (cells, *clip). For each group there is its `mode`,
    its number of `clips`, its `difference` ‖field − mean‖ / ‖mean‖, its `cosine` with the mean in the cell where that
    is lowest (1 if only the gain changes), and its `reliability`: the cosine between field − mean in the first half of
    the clips and in the second, which is near zero if the difference is chance.
    """

    contributions: Contributions
    modes: Modes
    mean: Array
    fields: Array
    mode: NDArray[np.int64]
    clips: NDArray[np.int64]
    difference: Array
    cosine: Array
    reliability: Array


def receptive_fields(
    model: nn.Module,
    clips: Any,
    layer: str | None = None,
    *,
    steps: int = 20,
    preset: str = "small",
    count: int | None = None,
    batch_size: int = 256,
    seed: int = 0,
    on_progress: Progress | None = None,
) -> ReceptiveFields:
    """Decompose the surprisal of any model of firing rates at `layer`, by default its first, and fit modes to it."""
    name = layer_names(model, layer)[0]
    if batch_size < 1 or not len(clips):
        raise InputError("receptive fields need clips, and a batch size of at least 1")
    starts = range(0, len(clips), batch_size)

    def batch(start: int) -> Tensor:
        return torch.stack([as_input(model, clips[i], f"clip {i}") for i in range(start, len(clips))[:batch_size]])

    with frozen(model), torch.no_grad():
        responses = torch.cat([outputs_of(model, batch(start)) for start in starts])
    options: dict[str, Any] = {"steps": steps, "batch_size": batch_size, "on_progress": on_progress}
    result = contributions(model, clips, name, target=surprisal(responses), **options)
    values = signed(result, name, "both")
    modes = fit_modes(values, preset=preset, count=count, seed=seed, device="cpu", on_progress=on_progress)
    # The last column stands for all clips. Each is split by the half of the recording.
    active = np.column_stack([modes.loadings(values) > 0, np.ones(len(clips), bool)])
    late = np.arange(len(clips))[:, None] >= len(clips) // 2
    members = np.stack([active & ~late, active & late])
    sizes = members.sum(1)
    (used,) = np.nonzero(((sizes >= LEAST_CLIPS) & (sizes <= sizes[:, -1:] - LEAST_CLIPS)).all(0))
    if not len(used):
        raise ComputationError("no mode fires for some clips and not for others; give more clips")
    members, sizes = members[..., [*used, -1]], sizes[:, [*used, -1], None]
    sums = np.zeros((2, len(used) + 1, responses.shape[1], batch(0)[0].numel()))
    with frozen(model), torch.enable_grad():
        for start in starts:
            x = batch(start).requires_grad_()
            for cell, rate in enumerate(outputs_of(model, x).sum(0)):
                gradient = torch.autograd.grad(rate, x, retain_graph=True)[0].reshape(len(x), -1).cpu().double().numpy()
                sums[:, :, cell] += members[:, start : start + batch_size].transpose(0, 2, 1) @ gradient
    flat = sums.reshape(2, len(used) + 1, -1)
    whole, halves = flat.sum(0) / sizes.sum(0), flat / sizes
    early, later = halves[:, :-1] - halves[:, -1:]
    tiny = np.finfo(float).tiny
    reliability = (early * later).sum(1) / (np.linalg.norm(early, axis=1) * np.linalg.norm(later, axis=1) + tiny)
    difference = np.linalg.norm(whole[:-1] - whole[-1], axis=1) / (np.linalg.norm(whole[-1]) + tiny)
    shaped = whole.reshape(len(whole), responses.shape[1], *x.shape[1:])
    cells = whole.reshape(len(whole), responses.shape[1], -1)
    norms = np.linalg.norm(cells[:-1], axis=2) * np.linalg.norm(cells[-1], axis=1)
    cosine = np.divide((cells[:-1] * cells[-1]).sum(2), norms, out=np.ones_like(norms), where=norms > 0).min(1)
    counted = sizes.sum(0)[:-1, 0]
    return ReceptiveFields(result, modes, shaped[-1], shaped[:-1], used, counted, difference, cosine, reliability)


def save_fields(result: ReceptiveFields, path: PathLike) -> None:
    """Write the arrays of `result` as .npz, with the contributions and the modes' dictionary and loadings."""
    measured, (layer,) = result.contributions, result.contributions.layers
    arrays: dict[str, Any] = {key: value for key, value in vars(result).items() if isinstance(value, np.ndarray)}
    arrays |= {"positive": measured.positive[layer], "negative": measured.negative[layer]}
    arrays |= {
        "dictionary": result.modes.dictionary,
        "loadings": result.modes.loadings(signed(measured, layer, "both")),
    }
    np.savez(content := io.BytesIO(), **arrays)
    with atomic_write(path) as stream:
        stream.write(content.getvalue())
