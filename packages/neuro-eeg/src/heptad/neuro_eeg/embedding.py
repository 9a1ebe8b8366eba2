"""A vector for each trial, from a pre-trained or a trained network."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, TransformerMixin

from heptad.shared import ComputationError, InputError
from heptad.shared.devices import choose_device
from heptad.shared.files import PathLike, atomic_write
from heptad.shared.tables import write_table

from .backbone import Shape
from .channels import channel_key
from .estimator_input import as_trials
from .locations import DECODER, kind_of, locate
from .models import load_decoder
from .networks.decoder import NeuralDecoder
from .networks.fitting import in_blocks
from .networks.heads import Head
from .networks.scaling import scale
from .networks.storage import load_backbone
from .preparation import Preparation, Reading
from .streams import Origins, windows
from .wording import listed

FORMATS = (".npz", ".npy", ".csv")


@dataclass(repr=False, eq=False)
class Embedder(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """A scikit-learn transformer from `mne.Epochs` or arrays to (trials, features). It learns nothing from them.

    `model` is a shipped model's name, a folder from `pretrain` or `train`, or a hub name. `head` is mean, cls, rhop,
    isqrt or isice. `sfreq` and `channels` describe arrays.
    """

    model: Any = "st-eegformer"
    _: KW_ONLY
    head: str = "mean"
    sfreq: float | None = None
    channels: Sequence[str] | None = None
    device: str = "auto"

    def fit(self, X: Any = None, y: Any = None) -> Self:
        """Open the model."""
        if self.head not in ("mean", "cls", "rhop", "isqrt", "isice"):
            raise InputError(f"an embedding's head is mean, cls, rhop, isqrt or isice, not {self.head!r}")
        folder = locate(self.model)
        if folder.exists() and kind_of(folder) == DECODER:
            decoder = load_decoder(folder, device=self.device)
            if not isinstance(decoder, NeuralDecoder) or decoder.recipe_.head == "own":
                raise InputError(f"{self.model}: is {decoder.get_params()['model']}, which gives no embeddings")
            self.backbone_, self.preparation_ = decoder.network_.backbone, decoder.preparation_
            self.scaling_, self.deviation_ = decoder.recipe_.scaling, decoder.deviation_
        else:
            self.backbone_ = load_backbone(self.model)
            self.preparation_ = Preparation.from_json(self.backbone_.record.get("preparation", {}))
            # One divisor for a whole data set would make a trial's vector depend on the trials that come with it.
            self.scaling_, self.deviation_ = self.backbone_.recipe.scaling.replace("fixed", "trial"), 1.0
        self.opened_ = self.model, self.head
        return self

    def transform(self, X: Any) -> NDArray[np.float32]:
        """Return a vector per trial, for any montage, rate and length."""
        if getattr(self, "opened_", None) != (self.model, self.head):
            self.fit()
        backbone, place = self.backbone_, choose_device(self.device)
        trials = as_trials(X, self.sfreq, self.channels)
        trials = trials.at_rate(backbone.sfreq or trials.sfreq)
        with torch.random.fork_rng([]), torch.no_grad():
            backbone.adopt(Shape(trials.channels, trials.signals.shape[-1], trials.sfreq))
            backbone.to(place).eval()
            inputs = in_blocks(
                backbone.prepare, torch.tensor(scale(trials.signals, self.scaling_, self.deviation_)), place
            )
            head = Head(self.head, backbone(inputs[:1].to(place), trials.channels), 1, backbone.preset)
        vectors = in_blocks(lambda block: head.describe(backbone(block, trials.channels)), inputs, place).numpy()
        if not np.isfinite(vectors).all():
            raise ComputationError("the embeddings are not all finite")
        return vectors

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit, tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, False, True
        return tags


@dataclass(frozen=True)
class Embeddings:
    """`vectors` is (trials, features). `unplaced` are the channels of whose place the model has learnt nothing."""

    vectors: NDArray[np.float32]
    origins: Origins
    channels: tuple[str, ...]
    unplaced: tuple[str, ...]
    ignored: tuple[str, ...]
    notes: tuple[str, ...]

    def save(self, path: PathLike) -> None:
        """Write .npz with each trial's origin, .csv with the same, or .npy with the vectors alone."""
        suffix, where = check_format(path), self.origins
        if suffix == ".csv":
            columns = where.columns()
            header = [*columns, *(f"feature {number + 1}" for number in range(self.vectors.shape[1]))]
            rows = zip(*columns.values(), self.vectors, strict=True)
            write_table(path, header, ([*cells, *vector] for *cells, vector in rows))
            return
        with atomic_write(path) as stream:
            if suffix == ".npy":
                np.save(stream, self.vectors)
            else:
                origins = {"files": where.files, "subjects": where.subjects, "onsets": where.onsets}
                more: dict[str, Any] = origins | {"labels": where.labels, "split": where.parts}
                np.savez(stream, embeddings=self.vectors, channels=np.array(self.channels), **more)


def check_format(path: PathLike) -> str:
    """Return the suffix of a name for embeddings."""
    if (suffix := Path(path).suffix.lower()) not in FORMATS:
        raise InputError(f"{path}: the name must end in one of {', '.join(FORMATS)}")
    return suffix


def embed(
    data: Any,
    model: PathLike = "st-eegformer",
    *,
    head: str = "mean",
    preparation: Preparation | None = None,
    reading: Reading | None = None,
    device: str = "auto",
    on_progress: Callable[[float, str], None] | None = None,
) -> Embeddings:
    """Embed the trials of `data`, or windows of 4 s, in pieces. The filters that the model stores are applied."""
    embedder = Embedder(model, head=head, device=device).fit()
    vectors: list[NDArray[np.float32]] = []
    notes: list[str] = []
    ignored: list[str] = []
    origins, montages = [], {}
    for piece in windows(data, embedder.preparation_, preparation, reading):
        vectors.append(embedder.transform(piece))
        if vectors[-1].shape[1] != vectors[0].shape[1]:
            raise InputError(
                f"{piece.files[0]}: its trials give {head} another size than the first file's; pass --length"
            )
        origins.append(Origins.of(piece))
        notes += piece.notes
        ignored += piece.ignored
        montages[frozenset(map(channel_key, piece.channels))] = piece.channels
        if on_progress:
            on_progress(0.0, f"{sum(map(len, vectors)):,} trials")
    channels = tuple({channel_key(name): name for names in montages.values() for name in names}.values())
    if unplaced := tuple(embedder.backbone_.unplaced(channels)):
        notes.append(f"The model has learnt nothing of the place of {listed(unplaced)}. It sees their signals alone.")
    if len(montages) > 1:
        notes.append("The files differ in their channels, and their vectors will differ for that reason alone.")
    joined, where = np.concatenate(vectors), Origins.join(origins)
    return Embeddings(joined, where, channels, unplaced, tuple(dict.fromkeys(ignored)), tuple(dict.fromkeys(notes)))
