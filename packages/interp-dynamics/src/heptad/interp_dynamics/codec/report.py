"""The report of an explanation: one HTML file that needs no other, and a table of the images."""

import base64
import io
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path

import numpy as np
from PIL import Image

from heptad.shared.cli import printable
from heptad.shared.files import atomic_write
from heptad.shared.tables import write_table

from .classifiers import Classifier, output_name, outputs_named
from .depth import depth_statistics
from .maps import GAIN, contribution_map, masked_image
from .measuring import Array, Progress
from .modes import CLASS_MODE, LEAST_INPUTS
from .plots import plot_depth
from .storage import Explanation
from .targets import NAMED

REPORT, TABLE = "report.html", "images.csv"
# Each picture costs a pass, so the report shows this many modes, images of each, and further images.
MODES, PER_MODE, IMAGES = 12, 3, 12
CHANNELS = 3

_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; max-width: 1120px; margin: 2em auto; padding: 0 1em; color: #222 }
table { border-collapse: collapse; margin: 1em 0 } td, th { padding: 3px 10px; border-bottom: 1px solid #ddd }
td, th { text-align: right } td:first-child, th:first-child { text-align: left } h3 { margin-bottom: 0 }
figure { display: inline-block; vertical-align: top; width: 344px; margin: 6px 12px 6px 0 }
figcaption { font-size: 13px; color: #555; overflow-wrap: anywhere } img { width: 100% }
"""


def _text(value: object) -> str:
    if value is None:
        return "–"
    return escape(printable(f"{value:.3f}" if isinstance(value, float) else str(value)))


def _table(header: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    body = "".join(f"<tr>{''.join(f'<td>{_text(cell)}</td>' for cell in row)}</tr>" for row in rows)
    return f"<table><tr>{''.join(f'<th>{name}</th>' for name in header)}</tr>{body}</table>"


def _embedded(content: io.BytesIO, kind: str, description: str) -> str:
    return f'<img alt="{description}" src="data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}">'


def strongest(weights: Array) -> list[int]:
    """Return the channels that a picture shows."""
    return [int(channel) for channel in np.argsort(-weights)[:CHANNELS]]


def seen_by(
    explanation: Explanation, classifier: Classifier, row: int, channels: list[int], gain: float = GAIN
) -> tuple[Array, Array]:
    """Return an image of the explanation, and the same masked by what these channels see."""
    target = explanation.settings["target"]
    if target == "label":
        target = explanation.outputs[explanation.labels[row]]
    elif isinstance(target, str) and not NAMED.fullmatch(target):
        target = outputs_named(classifier, [target], 1 << 30)[target][0]
    x = classifier.read(explanation.files[row])
    image = classifier.picture(x)
    seen = contribution_map(classifier.model, x, explanation.mode_layer, channels, target=target)
    return image, masked_image(image, seen, gain)


def class_pictures(explanation: Explanation, classifier: Classifier, gain: float) -> list[tuple[str, Array, Array]]:
    """Return, for each class, a title, the image for which its best mode fires most, and what that mode sees."""
    if explanation.modes is None:
        return []
    loadings, pictures = explanation.modes.loadings(explanation.values), []
    for label, (mode, r) in explanation.class_modes().items():
        row, channels = int(loadings[:, mode].argmax()), strongest(explanation.weights(mode))
        pair = seen_by(explanation, classifier, row, channels, gain)
        pictures.append((f"{label}: r = {r:.2f}", *pair))
    return pictures


def _figure(explanation: Explanation, classifier: Classifier, row: int, channels: list[int], remark: str) -> str:
    pair = Image.fromarray(np.rint(255 * np.hstack(seen_by(explanation, classifier, row, channels))).astype(np.uint8))
    pair.thumbnail((448, 448))
    pair.save(content := io.BytesIO(), "JPEG", quality=88)
    predicted = output_name(classifier, int(explanation.contributions.predicted[row]))
    caption = _text(f"{Path(explanation.files[row]).name}: predicted {predicted}; {remark}")
    picture = _embedded(content, "jpeg", "The image, and what the channels see")
    return f"<figure>{picture}<figcaption>{caption}</figcaption></figure>"


def _layers(explanation: Explanation) -> list[str]:
    result, settings = explanation.contributions, explanation.settings
    plot_depth(result).savefig(content := io.BytesIO(), format="png", dpi=110)
    header = ["Layer", "Channels", "Completeness error", "Sparsity", "of activations", "Components", "of activations"]
    rows = ([layer, *row.values()] for layer, row in depth_statistics(result).items())
    on_path = settings["rule"] in ("adaptive", "even")
    steps = f", {_text(settings['steps'])} steps" if on_path else ", which ranks channels and is not complete"
    return [
        f"<p>{len(result):,} images; target {_text(settings['target'])}; rule {_text(settings['rule'])}{steps}. "
        "A layer's complete contributions add up to the target's change from the zero input to the image. "
        f"<b>These miss it by {result.completeness_error:.1%}</b>, in the median over images and layers.</p>",
        "<h2>Layers</h2>",
        _embedded(content, "png", "The table below, as curves"),
        _table([*header, "Sign correlation"], rows),
    ]


def _modes(explanation: Explanation, classifier: Classifier, show: Progress) -> list[str]:
    parts = [f"<h2>Modes of {_text(explanation.mode_layer)}</h2>"]
    if (modes := explanation.modes) is None:
        return [*parts, f"<p>Modes need at least {LEAST_INPUTS} different images.</p>"]
    loadings, best = modes.loadings(explanation.values), explanation.class_modes()
    firing = (loadings > 0).sum(0)
    parts.append(
        f"<p>{modes.living} of {modes.fitted} modes are alive, and {firing.sum() / len(loadings):.1f} fire for an "
        f"image. R² on held-out images, against the channels' means, is {modes.r2:.2f}.</p>"
    )
    names = {label: _class_name(explanation, classifier, label) for label in best}
    if best:
        source = "" if explanation.labelled else " The classes are the model's own predictions."
        parts.append(f"<p>A mode belongs to a class if they correlate by more than {CLASS_MODE}.{source}</p>")
        tops = {mode: ", ".join(map(str, strongest(explanation.weights(mode)))) for mode, _ in best.values()}
        rows = ([names[label], mode, r, firing[mode], tops[mode]] for label, (mode, r) in best.items())
        parts.append(_table(["Class", "Best mode", "Correlation", "Images that it fires for", "Top channels"], rows))
    titles: dict[int, str] = {}
    for label, (mode, r) in sorted(best.items(), key=lambda item: -item[1][1]):
        if r > CLASS_MODE:
            titles.setdefault(mode, f"Mode {mode}: {names[label]}")
    # Without class modes, those that fire for about half of the images tell the images apart best.
    titles = titles or {int(mode): f"Mode {mode}" for mode in np.argsort(-loadings.var(0))[: MODES // 2]}
    for number, (mode, title) in enumerate(list(titles.items())[:MODES]):
        show(number / min(MODES, len(titles)), "drawing the modes")
        channels = strongest(explanation.weights(mode))
        parts.append(f"<h3>{_text(title)}</h3>")
        for row in np.argsort(-loadings[:, mode])[: min(PER_MODE, firing[mode])]:
            parts.append(_figure(explanation, classifier, row, channels, f"loading {loadings[row, mode]:.2f}"))
    return parts


def _class_name(explanation: Explanation, classifier: Classifier, label: str) -> str:
    name = output_name(classifier, explanation.outputs[label])
    return label if name.casefold() in label.casefold() else f"{label} ({name})"


def write_report(explanation: Explanation, classifier: Classifier, folder: Path, show: Progress) -> None:
    """Write report.html and images.csv."""
    result = explanation.contributions
    net, gaps = result.net[explanation.mode_layer], np.median(list(result.gaps.values()), axis=0)
    rows = (
        [printable(file), printable(label), int(output), output_name(classifier, int(output)), change, gap]
        for file, label, output, change, gap in zip(
            explanation.files, explanation.labels, result.predicted, result.change, gaps, strict=True
        )
    )
    write_table(folder / TABLE, ["file", "class", "predicted", "predicted_name", "change", "completeness_error"], rows)
    title = _text(f"CODEC: {explanation.model or 'a classifier'}")
    parts = [f"<h1>{title}</h1>", *_layers(explanation), *_modes(explanation, classifier, show), "<h2>Images</h2>"]
    parts.append(f"<p>What the channels of {_text(explanation.mode_layer)} that contribute most to an image see.</p>")
    for row in np.linspace(0, len(net) - 1, min(IMAGES, len(net))).round().astype(int):
        show(row / len(net), "drawing the images")
        channels = strongest(net[row])
        remark = f"channels {', '.join(map(str, channels))}; completeness error {gaps[row]:.1%}"
        parts.append(_figure(explanation, classifier, row, channels, remark))
    head = f'<meta charset="utf-8"><title>{title}</title><style>{_STYLE}</style>'
    body = "\n".join(parts)
    with atomic_write(folder / REPORT) as stream:
        stream.write(f'<!doctype html>\n<html lang="en"><head>{head}</head><body>\n{body}\n</body></html>\n'.encode())
