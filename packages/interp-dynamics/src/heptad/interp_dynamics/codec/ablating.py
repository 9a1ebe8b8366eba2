"""Testing an explanation's modes on other images, beside simpler ways to choose channels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from heptad.shared.errors import ComputationError, InputError
from heptad.shared.files import PathLike

from .classifiers import Classifier, Inputs, fingerprint, load_classifier, outputs_named
from .explaining import Note, read_all
from .images import find_images
from .layers import as_input, frozen, outputs_of
from .measuring import Array, Progress
from .modes import LEAST_INPUTS, fit_modes, rows_by_class
from .storage import Explanation, load_explanation
from .switching import Control, check_percents, control

# Chosen on validation images, as the settings of the contribution modes were.
ACTIVATION_MODES: dict[str, Any] = {"centre": True, "count": 64}


def channel_weights(
    explanation: Explanation, *, seed: int = 0, device: str = "auto", on_note: Note | None = None
) -> dict[str, dict[int, Array]]:
    """Return each class's ranking of the channels by its mode and by the three rivals, as `control` takes them."""
    if explanation.modes is None:
        raise InputError(f"the explanation has no modes; let `explain` finish on at least {LEAST_INPUTS} images")
    # Of several labels for one output, the one with the clearest mode stands for it.
    ranked = sorted(explanation.class_modes().items(), key=lambda item: item[1][1])
    best = {explanation.outputs[label]: (label, mode) for label, (mode, _) in ranked}
    if not best:
        raise InputError("the explanation has no class modes; it needs two classes, and three images of a class")
    best = dict(sorted(best.items()))
    result, layer, rows = explanation.contributions, explanation.mode_layer, rows_by_class(explanation.labels)
    net, activations = result.net[layer], result.activations[layer]
    weights = {
        "mode": {output: explanation.weights(mode) for output, (_, mode) in best.items()},
        "class mean": {output: net[rows[label]].mean(0) for output, (label, _) in best.items()},
    }
    try:
        rival = fit_modes(activations, seed=seed, device=device, **ACTIVATION_MODES)
        r, dictionary = rival.correlations(activations, explanation.labels), rival.dictionary
        weights["activation mode"] = {output: dictionary[r[label].argmax()] for output, (label, _) in best.items()}
    except ComputationError as error:
        if on_note:
            on_note(f"Activation modes are left out: {error}.")
    random = np.random.default_rng(seed)
    weights["random"] = dict(zip(best, random.random((len(best), net.shape[1])), strict=True))
    return weights


def ablate(
    explanation: PathLike | Explanation,
    images: PathLike | Sequence[PathLike],
    *,
    labels: PathLike | None = None,
    model: PathLike | Classifier | None = None,
    classes: Sequence[str] | None = None,
    percents: Sequence[float] = (10,),
    preserve: bool = False,
    others: int = 9,
    seed: int = 0,
    device: str = "auto",
    on_progress: Progress | None = None,
    on_note: Note | None = None,
) -> Control:
    """Zero the top `percents` of each class's mode, or with `preserve` all other channels, and score `images`.

    The rivals are the class's mean net contribution, its best mode of activations, and random channels. Images
    without labels are scored against the intact model's predictions. `model` is needed if it has moved or has no name.
    """
    note = on_note or (lambda text: None)
    check_percents(percents)
    known = explanation if isinstance(explanation, Explanation) else load_explanation(explanation)
    found = find_images(images, labels)
    if not (source := model or known.model):
        raise InputError("the explanation does not name its model; pass it")
    try:
        classifier = source if isinstance(source, Classifier) else load_classifier(source, device=device)
    except InputError as error:
        if model or not str(error).startswith(known.model):
            raise
        raise InputError(f"{error}; if the explained model has moved, pass --model") from None
    if fingerprint(classifier) != known.settings["weights"]:
        raise InputError(f"{classifier.name or 'the model'}: has other weights than the model that was explained")
    digests = read_all(classifier, found.paths, on_progress or (lambda fraction, remark: None))
    if seen := len(set(digests) & set(known.digests)):
        note(f"{seen:,} of these images also chose the modes, which flatters the result.")
    inputs = Inputs(classifier, found.paths)
    if found.labels:
        outputs = _outputs(known, classifier, found.labels)
        right = [outputs[label] for label in found.labels]
    else:
        note("The images have no labels, so the intact model's predictions count as right.")
        with frozen(classifier.model), torch.no_grad():
            each = (as_input(classifier.model, inputs[i], str(path))[None] for i, path in enumerate(found.paths))
            right = [int(outputs_of(classifier.model, x).argmax()) for x in each]
    wanted = _outputs(known, classifier, classes) if classes else {}
    weights = channel_weights(known, seed=seed, device=device, on_note=on_note)
    if missing := [label for label, output in wanted.items() if output not in weights["mode"]]:
        raise InputError(f"the class {missing[0]!r} has no mode in the explanation")
    if not (tested := set(wanted.values() or right) & set(weights["mode"])):
        raise InputError("none of these images belongs to a class that has a mode")
    weights = {name: {c: row for c, row in rows.items() if c in tested} for name, rows in weights.items()}
    options: dict[str, Any] = {"percents": percents, "preserve": preserve, "others": others, "seed": seed}
    return control(classifier.model, inputs, right, known.mode_layer, weights, on_progress=on_progress, **options)


def _outputs(known: Explanation, classifier: Classifier, labels: Sequence[str]) -> dict[str, int]:
    width = len(classifier.classes) or 1 + max(known.outputs.values())
    outputs = {}
    for label, meant in outputs_named(classifier, labels, width).items():
        if label not in known.outputs and len(meant) != 1:
            raise InputError(
                f"the class {label!r} is neither one output of the model nor a class of the explanation, "
                f"such as {known.labels[0]!r}"
            )
        outputs[label] = known.outputs[label] if label in known.outputs else meant[0]
    return outputs
