"""From a model and images to a folder with contributions, modes and a report."""

import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from heptad.shared.cli import printable
from heptad.shared.errors import ComputationError, InputError
from heptad.shared.files import PathLike, check_outputs
from heptad.shared.folders import check_folder
from heptad.shared.locations import CONFIG

from .classifiers import (
    Classifier,
    Inputs,
    digest,
    fingerprint,
    load_classifier,
    match_outputs,
    output_name,
    outputs_named,
)
from .images import ImageSet, find_images, skipped_kinds
from .layers import as_input, find_layer, frozen, outputs_of
from .measuring import STEPS, Contributions, Progress, check_rule, each_input, joined, layer_names
from .modes import LEAST_INPUTS, fit_modes, recipe_for
from .report import REPORT, TABLE, write_report
from .storage import KIND, SIGNS, Explanation, load_explanation, save_explanation
from .targets import objective

SAVE_SECONDS = 30.0
LARGE_GAP = 0.05

Note = Callable[[str], None]


def explain(
    model: PathLike | Classifier,
    images: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    labels: PathLike | None = None,
    layers: str | Sequence[str] | None = None,
    target: str | int = "top",
    steps: int = STEPS,
    rule: str = "adaptive",
    mode_layer: str | None = None,
    sign: str = "net",
    preset: str = "small",
    count: int | None = None,
    threshold: float | None = None,
    nonnegative: bool = False,
    centre: bool = False,
    updates: int | None = None,
    batch_size: int = 8,
    bfloat16: bool = False,
    overwrite: bool = False,
    seed: int = 0,
    device: str = "auto",
    on_progress: Progress | None = None,
    on_note: Note | None = None,
) -> Explanation:
    """Measure contributions, fit the modes of `mode_layer`, and write them to `out` with report.html and images.csv.

    `images` are files, folders or tables; see `contributions` and `fit_modes` for the options. `target` may also be
    "label", each image's own class, or the name of an output. `sign` is "net", "positive" or "both".

    Finished images are saved every half minute and on Ctrl-C, and those already in `out` are not measured again.
    A folder that was made with another model, layers, target or steps, or that holds images which are not among
    these, is refused unless `overwrite` is set.
    """
    note = on_note or (lambda text: None)
    show = on_progress or (lambda fraction, remark: None)
    check_rule(rule, steps, batch_size)
    recipe_for(preset, count, threshold, updates)
    if sign not in SIGNS:
        raise InputError(f"sign {sign!r} is not known; choose one of {', '.join(SIGNS)}")
    found = find_images(images, labels)
    if found.skipped:
        note(f"Files that were not taken for images: {skipped_kinds(found)}.")
    check_folder(out, KIND)
    check_outputs([Path(out, REPORT), Path(out, TABLE)], inputs=[labels, *listed(images)])
    resuming = Path(out, CONFIG).exists()
    for path in (Path(out, REPORT), Path(out, TABLE)):
        if path.exists() and not (resuming or overwrite):
            raise InputError(f"{path}: exists, and is no part of an explanation; pass --overwrite or another folder")
    classifier = model if isinstance(model, Classifier) else load_classifier(model, device=device)
    names = layer_names(classifier.model, layers)
    mode_layer = mode_layer or names[(3 * len(names) - 1) // 4]
    names = list(dict.fromkeys([*names, mode_layer]))
    for name in names:
        find_layer(classifier.model, name)
    named, targets = _targets(classifier, found, target)
    settings: dict[str, Any] = {"weights": fingerprint(classifier), "layers": names, "target": target}
    settings |= {"steps": steps, "rule": rule, "bfloat16": bfloat16}
    options: dict[str, Any] = {"preset": preset, "count": count, "threshold": threshold, "nonnegative": nonnegative}
    options |= {"centre": centre, "updates": updates, "seed": seed}
    digests = read_all(classifier, found.paths, show)
    keys = list(zip(digests, targets if isinstance(targets, list) else [None] * len(digests), strict=True))
    try:
        done = _earlier(out, settings) if resuming else {}
    except InputError:
        if not overwrite:
            raise
        done = {}
    if not overwrite and (lost := len({key for key, _ in done} - set(digests))):
        raise InputError(
            f"{out}: holds {lost:,} measured images that are not among these; "
            "pass --overwrite to drop them, or another folder"
        )
    if again := sum(key in done for key in keys):
        note(f"{again:,} of the {len(keys):,} images were already measured in {out}.")

    def save() -> Explanation:
        rows = [row for row, key in enumerate(keys) if key in done]
        result = joined([done[keys[row]] for row in rows])
        predicted = result.predicted.tolist()
        if found.labels:
            classes = [found.labels[row] for row in rows]
            outputs = match_outputs(named, classes, predicted)
        else:
            classes = predicted_labels(classifier, predicted)
            outputs = dict(zip(classes, predicted, strict=True))
        files, ours = [str(found.paths[row]) for row in rows], [digests[row] for row in rows]
        chosen = {"layer": mode_layer, "sign": sign, **options}
        explanation = Explanation(
            classifier.name, settings, files, ours, classes, bool(found.labels), outputs, result, chosen, None
        )
        save_explanation(explanation, out)
        for stale in (REPORT, TABLE):
            Path(out, stale).unlink(missing_ok=True)
        return explanation

    if todo := list({key: row for row, key in enumerate(keys) if key not in done}.values()):
        inputs = Inputs(classifier, [found.paths[row] for row in todo])
        goal = [targets[row] for row in todo] if isinstance(targets, list) else targets
        results = each_input(
            classifier.model,
            inputs,
            names,
            target=goal,
            steps=steps,
            rule=rule,
            batch_size=batch_size,
            bfloat16=bfloat16,
        )
        before, due = len(done), time.monotonic() + SAVE_SECONDS
        try:
            with closing(results):
                for row, result in zip(todo, results, strict=True):
                    done[keys[row]] = result
                    show((len(done) - before) / len(todo), f"image {len(done) - before:,} of {len(todo):,}")
                    if (began := time.monotonic()) > due:
                        save()
                        due = time.monotonic() + max(SAVE_SECONDS, 20 * (time.monotonic() - began))
        except BaseException:
            if len(done) > before:
                note(f"{len(save().files):,} images are kept in {out}; the same command goes on from there.")
            raise
    explanation = _with_modes(save(), options, device, show, note)
    save_explanation(explanation, out)
    write_report(explanation, classifier, Path(out), show)
    _warn(explanation, named, note)
    return explanation


def listed(images: PathLike | Sequence[PathLike]) -> list[PathLike]:
    """Return one path, or several, as a list."""
    return list(images) if isinstance(images, Sequence) and not isinstance(images, str) else [images]


def predicted_labels(classifier: Classifier, predicted: Sequence[int]) -> list[str]:
    """Return a label for each output. The number keeps two outputs of one name apart."""
    return [f"{output_name(classifier, i)} ({i})" if classifier.classes else str(i) for i in predicted]


def read_all(classifier: Classifier, paths: Sequence[Path], show: Progress) -> list[str]:
    """Return each input's fingerprint. This finds a bad file before the long work starts."""
    digests, shape = [], None
    for number, path in enumerate(paths):
        x = classifier.read(path)
        if x.shape != (shape := shape or x.shape):
            raise InputError(f"{path}: is prepared to the shape {tuple(x.shape)}, and {paths[0]} to {tuple(shape)}")
        digests.append(digest(x))
        show(number / len(paths), "reading the images")
    return digests


def _targets(
    classifier: Classifier, found: ImageSet, target: str | int
) -> tuple[dict[str, list[int]], str | int | list[int]]:
    """Return the outputs that each label may mean, and the target as `contributions` takes it."""
    x = as_input(classifier.model, classifier.read(found.paths[0]), str(found.paths[0]))
    with frozen(classifier.model), torch.no_grad():
        try:
            width = outputs_of(classifier.model, x[None]).shape[1]
        except RuntimeError as error:
            raise InputError(f"the model fails on an input of shape {tuple(x.shape)}: {error}") from error
    named = outputs_named(classifier, found.labels or [], width)
    if target == "label":
        if not found.labels:
            raise InputError("the target 'label' needs class folders or a table of labels")
        if unclear := [label for label, outputs in named.items() if len(outputs) != 1]:
            raise InputError(f"the label {unclear[0]!r} does not name one output of the model; use outputs' numbers")
        return named, [named[label][0] for label in found.labels]
    try:
        objective(target, 1, width)
    except InputError:
        if not isinstance(target, str) or not (outputs := outputs_named(classifier, [target], width)[target]):
            raise
        if len(outputs) > 1:
            raise InputError(f"target {target!r} names the outputs {outputs}; give one of these numbers") from None
        return named, outputs[0]
    return named, target


def _earlier(out: PathLike, settings: dict[str, Any]) -> dict[tuple[str, int | None], Contributions]:
    earlier = load_explanation(out)
    if changed := [key for key, value in settings.items() if earlier.settings.get(key) != value]:
        raise InputError(
            f"{out}: holds an explanation that differs in its {' and '.join(changed)}; "
            "pass --overwrite or another folder"
        )
    return {
        (key, earlier.outputs[label] if settings["target"] == "label" else None): earlier.contributions[row : row + 1]
        for row, (key, label) in enumerate(zip(earlier.digests, earlier.labels, strict=True))
    }


def _with_modes(
    explanation: Explanation, options: dict[str, Any], device: str, show: Progress, note: Note
) -> Explanation:
    if len(set(explanation.digests)) < LEAST_INPUTS:
        note(f"Modes need at least {LEAST_INPUTS} different images, so only contributions are reported.")
        return explanation
    try:
        return replace(explanation, modes=fit_modes(explanation.values, device=device, on_progress=show, **options))
    except ComputationError as error:
        raise ComputationError(f"{error}. The contributions are saved, and need not be measured again") from None


def _warn(explanation: Explanation, named: dict[str, list[int]], note: Note) -> None:
    gap, rule = explanation.contributions.completeness_error, explanation.settings["rule"]
    if rule in ("gradient", "normalised"):
        note(f"The rule {rule!r} ranks channels, but its contributions do not add up to the change of the target.")
    elif gap > LARGE_GAP:
        note(
            f"The contributions miss the change of the target by {gap:.0%}. More adaptive steps narrow that, "
            "unless a layer lies inside a residual branch."
        )
    if explanation.modes is not None and explanation.modes.r2 < 0.1:
        note("The modes explain little of the held-out images; they need more images, or images that are more alike.")
    if unknown := [label for label, outputs in named.items() if not outputs]:
        note(
            f"{len(unknown)} labels, such as {printable(unknown[0])!r}, name no output of the model. "
            "Each stands for the output that is predicted most often for its images."
        )
