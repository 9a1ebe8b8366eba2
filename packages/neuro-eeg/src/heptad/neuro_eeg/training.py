"""From recordings to a saved decoder."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heptad.shared import InputError
from heptad.shared.devices import is_main
from heptad.shared.files import PathLike
from heptad.shared.folders import check_folder
from heptad.shared.locations import CHECKPOINT, check_resume

from .catalogue import BACKBONES, CLASSICAL, NETWORKS, make_decoder
from .decoder import Decoder, Run
from .locations import DECODER, TOKENIZER, kind_of, locate, read_config, shown_name, stored_filters
from .models import save_decoder
from .preparation import Preparation, Reading
from .recordings import read_trials
from .scores import Scores, decide, score
from .splits import with_split
from .trials import TEST, TRAIN, VALIDATION, Trials, is_measurement, join, one_label_each
from .wording import listed

HOLD_OUTS = ("runs", "subjects")


@dataclass(frozen=True)
class Trained:
    """A decoder, and how it did on trials that it was not fitted to. `outputs` are those for `labels`.

    `start` names the weights that a network began with. Its best epoch was chosen on the validation trials, so its
    `validation` is a little too good.
    """

    decoder: Decoder
    start: str | None
    validation: Scores
    labels: NDArray[np.str_]
    outputs: NDArray[np.float64]
    trials: dict[str, int]
    ignored: tuple[str, ...]
    notes: tuple[str, ...]


def train(
    data: Any,
    model: PathLike | Decoder = "st-eegformer",
    *,
    out: PathLike | None = None,
    preparation: Preparation | None = None,
    reading: Reading | None = None,
    hold_out: str | None = None,
    resume: bool = False,
    options: Mapping[str, Any] | None = None,
    on_note: Callable[[str], None] = lambda text: None,
    on_progress: Callable[[float, str], None] | None = None,
) -> Trained:
    """Read `data`, set "runs" or "subjects" aside for validation, fit a decoder, and save it in `out`.

    `model` is a decoder's name, a pre-trained model's folder or hub name, or an unfitted decoder. `options` are the
    decoder's. A split that the data state is kept, and its test part is not touched.
    """
    if hold_out not in (None, *HOLD_OUTS):
        raise InputError(f"what is held out is {' or '.join(HOLD_OUTS)}, not {hold_out!r}")
    options = dict(options or {})
    decoder = _decoder(model, options)
    start = decoder._source() if hasattr(decoder, "_source") else None
    folder = locate(start) if isinstance(start, str | Path) else None
    sizes = getattr(decoder, "sizes", None)
    tokenizer = sizes.get("tokenizer") if isinstance(sizes, Mapping) else None
    source = folder or (locate(tokenizer) if tokenizer and isinstance(tokenizer, str | Path) else None)
    if out is not None:
        check_folder(out, DECODER)
        if source is not None and source.resolve() == Path(out).resolve():
            raise InputError(f"{out}: is also the model to start from; give another name, or go on with --resume")
    if resume and not decoder.adaptable:
        raise InputError(f"{out}: a classical decoder is fitted at once, and has nothing to resume")
    check_resume(out, resume, "a linear probe leaves none, and other networks start without --resume")
    steps = Preparation(**stored_filters(source) if source else {}).updated(preparation or Preparation())
    trials = data if isinstance(data, Trials) else read_trials(data, steps, reading)
    if guessed := not isinstance(model, Decoder) and "task" not in options:
        decoder.task = "regression" if is_measurement(trials.labels, trials.subjects) else "classification"
    if decoder.task == "regression" and steps.events is None and trials.preparation.events:
        # The values that were met are no list of events: new recordings have others.
        trials = replace(trials, preparation=replace(trials.preparation, events=None))
    stated = bool((trials.split >= 0).any())
    trials = _split(trials, hold_out, getattr(decoder, "seed", 0))
    notes: list[str] = []

    def tell(*texts: str) -> None:
        notes.extend(texts)
        for text in texts if is_main() else ():
            on_note(text)

    tell(*trials.notes)
    if guessed and decoder.task == "regression":
        tell("The labels are measurements, so this is a regression. --task classification makes classes of them.")
    training, validation = trials.part(TRAIN), trials.part(VALIDATION)
    if not len(training) or not len(validation):
        raise InputError(
            f"{trials.name}: {len(trials)} trials give no {'validation' if len(training) else 'training'} part"
        )

    if one_label_each(trials.labels, trials.subjects) and np.isin(validation.subjects, training.subjects).any():
        raise InputError(
            f"{trials.name}: each subject has one label, and the validation subjects are also trained on. A decoder "
            "would pass by knowing the person. Each class needs two subjects; if the labels are measurements, three"
        )
    if met := sorted({*decoder.pretrained_on().get(trials.name, ())} & {*validation.subjects.tolist()}):
        tell(
            f"The starting model has seen {trials.name}, with validation subjects {listed(met)}. The score may flatter."
        )

    def save() -> None:
        if out is not None and is_main():
            save_decoder(decoder, out)

    checkpoint = None if out is None else Path(out) / CHECKPOINT
    decoder.fit(training, validation=validation, run=Run(checkpoint, resume, save if out else None, on_progress))
    outputs = decide(decoder, validation)
    scores = score(validation.labels, outputs, decoder.classes_ if decoder.task == "classification" else None)
    if not decoder.adaptable and not stated:
        decoder.fit(trials)
        tell("After validation, the decoder was fitted again to all trials.")
    if unplaced := getattr(decoder, "unplaced_", ()):
        tell(f"The pre-trained model has learnt nothing of the place of {listed(unplaced)}.")
    save()
    if checkpoint is not None and is_main() and "history" not in getattr(decoder, "training_", {}):
        checkpoint.unlink(missing_ok=True)  # an earlier model's, which --resume would bring back
    counts = {"train": len(training), "validation": len(validation), "test": int((trials.split == TEST).sum())}
    began = (
        shown_name(folder)
        if folder
        else "a given network"
        if start
        else "random weights"
        if decoder.adaptable
        else None
    )
    return Trained(decoder, began, scores, validation.labels, outputs, counts, trials.ignored, tuple(notes))


def _decoder(model: PathLike | Decoder, options: dict[str, Any]) -> Decoder:
    if isinstance(model, Decoder):
        model.set_params(**options)
        return model
    folder, names = locate(model), (*CLASSICAL, *BACKBONES, *NETWORKS)
    if isinstance(model, str) and (
        model.strip().lower().replace("_", "-") in names or not (folder.exists() or "/" in model)
    ):
        return make_decoder(model, **options)
    if "pretrained" in options:
        raise InputError(f"{model}: is a model to start from, so there is no use for --from as well")
    kind = kind_of(folder) if folder.exists() else None
    if kind == TOKENIZER:
        return make_decoder("tfm", **options | {"sizes": {"tokenizer": model, **options.get("sizes", {})}})
    if kind is None:
        return make_decoder("st-eegformer", pretrained=model, **options)
    config = read_config(folder)
    if not isinstance(backbone := config.get("state", config).get("backbone"), dict):
        raise InputError(f"{model}: holds no network that training could start from")
    return make_decoder(backbone["settings"].get("model", backbone["name"]), pretrained=model, **options)


def _split(trials: Trials, hold_out: str | None, seed: int) -> Trials:
    """`hold_out` replaces the validation part that the data state. Their test part stays out."""
    if hold_out is not None:
        rest = trials.take(trials.split != TEST)
        rest = replace(rest, split=np.full(len(rest), -1, np.int8))
        rest = with_split(rest, by_subject=hold_out == "subjects", test=False, seed=seed)
        return join([rest, trials.part(TEST)])
    # Where each subject has one label, as patients and controls do, a decoder could pass by knowing the person.
    try:
        return with_split(trials, by_subject=one_label_each(trials.labels, trials.subjects), test=False, seed=seed)
    except InputError:
        if len(np.unique(trials.subjects)) < 2:
            raise
        return with_split(trials, by_subject=True, test=False, seed=seed)
