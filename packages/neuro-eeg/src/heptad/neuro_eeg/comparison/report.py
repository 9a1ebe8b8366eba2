"""A benchmark's result as one HTML page that needs no other file."""

import base64
import io
import warnings
from collections.abc import Iterable, Sequence
from html import escape
from importlib.metadata import version
from typing import Any

from ..wording import listed
from .plots import plot_comparison, plot_differences
from .protocols import PROTOCOLS, named
from .result import TITLES, Comparison, Difference, better, shown

_STYLE = """
body { font: 15px/1.55 system-ui, sans-serif; color: #1d2430; background: #fff; max-width: 64rem; margin: 2.5rem auto;
  padding: 0 1.2rem; overflow-wrap: break-word }
h1 { font-size: 1.7rem; margin: 0 } h2 { font-size: 1.15rem; margin: 2.2rem 0 .6rem }
.quiet { color: #5b6675 } img { max-width: 100%; display: block; margin: 1rem 0 }
.verdict, .warnings { padding: .3rem 1.1rem; border-left: 4px solid; border-radius: 4px }
.verdict { background: #eef5fb; border-color: #0072b2 } .warnings { background: #fdf5e8; border-color: #c98a00 }
.verdict p, .warnings p { margin: .6rem 0 } .wide { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; margin: .6rem 0 }
th, td { padding: .3rem 1.1rem .3rem 0; text-align: left; vertical-align: top; border-bottom: 1px solid #e3e7ec }
th { color: #5b6675; font-weight: 600; border-bottom: 2px solid #c9d0d9 }
summary { cursor: pointer; color: #0072b2; margin: .4rem 0 }
"""


class _Bold(str):
    """A cell that stands out."""


def page(result: Comparison) -> str:
    """Return the page. All text passes through `_tag`, which escapes it."""
    title, count = f"EEG benchmark: {result.data['name']}".rstrip(": "), len(result.data["subjects"])
    size = f"{count} subject{'s' * (count > 1)}, {result.data['trials']['test']:,} test trials"
    body = [
        _tag("h1", title),
        _tag("p", f"{listed(result.decoders)}. {size}. The tests use the {TITLES[result.metric]}.", "quiet"),
        _box("Verdict", "verdict", result.verdict),
        _box("Warnings", "warnings", result.warnings),
        *_means(result),
        *_tests(result),
        *_subjects(result),
        *_data(result),
        _tag(
            "p",
            f"Made by heptad-neuro-eeg {version('heptad-neuro-eeg')}, with seed {result.settings['seed']}.",
            "quiet",
        ),
    ]
    head = f'<meta charset="utf-8"><meta name="viewport" content="width=device-width">{_tag("title", title)}'
    return "\n".join(
        [
            '<!DOCTYPE html><html lang="en">',
            f"<head>{head}<style>{_STYLE}</style></head><body>",
            *body,
            "</body></html>\n",
        ]
    )


def mean_table(result: Comparison) -> tuple[list[str], list[list[str]]]:
    """Return a header, and a row per decoder of mean ± deviation under each protocol."""
    protocols = [p for p in result.protocols if any(summary.protocol == p for summary in result.summaries)]
    rows = [[name, *(_mean(result, name, protocol) for protocol in protocols)] for name in result.decoders]
    for name, row in zip(result.decoders, rows, strict=True):
        row += [f"{result.ranks[name]:.2f}" if name in result.ranks else "", f"{result.seconds[name]:.1f}"]
    return ["Decoder", *(f"{p} {PROTOCOLS[p][0]}" for p in protocols), "Rank", "CPU s"], rows


def omissions(result: Comparison) -> list[str]:
    """Return a sentence for each reason why a protocol is not applicable."""
    grouped: dict[tuple[str, tuple[int, ...]], list[str]] = {}
    for name, lacking in result.not_applicable.items():
        for reason in dict.fromkeys(lacking.values()):
            grouped.setdefault((reason, tuple(p for p in lacking if lacking[p] == reason)), []).append(name)
    return [
        f"Not applicable: {named('protocol', p)} for {listed(names)}, since {why}."
        for (why, p), names in grouped.items()
    ]


def _mean(result: Comparison, name: str, protocol: int) -> str:
    if (summary := result.summary(name, protocol)) is None:
        return "n/a" if protocol in result.not_applicable.get(name, {}) else "failed" if name in result.failures else ""
    text = shown(summary.mean, result.metric)
    text += "" if summary.deviation is None else f" ± {shown(summary.deviation, result.metric)}"
    means = [better(result.metric, protocol) * s.mean for s in result.summaries if s.protocol == protocol]
    return _Bold(text) if len(means) > 1 and better(result.metric, protocol) * summary.mean == max(means) else text


def _means(result: Comparison) -> list[str]:
    return [
        _tag("h2", "Scores"),
        _picture(plot_comparison(result), "Each subject's score, by decoder and protocol"),
        _tag("p", f"Mean {TITLES[result.metric]} ± its deviation between subjects. Rank 1 is best.", "quiet"),
        _table(*mean_table(result)),
        *(_tag("p", text, "quiet") for text in omissions(result)),
        _table(
            ["Protocol", "Every score is on test trials, which no fit has seen"],
            [(f"{p} {PROTOCOLS[p][0]}", PROTOCOLS[p][1]) for p in result.protocols],
        ),
    ]


def _tests(result: Comparison) -> list[str]:
    if not result.against_chance:
        return []
    settings = result.settings
    family = (
        "each protocol's comparisons" if settings["family"] == "protocol" else "all protocols' comparisons together"
    )
    method = (
        "The unit is the subject. Each comparison has a two-sided Wilcoxon signed-rank test and a sign-flip "
        f"permutation test. The greater p is corrected by {settings['correction'].title()}'s method over {family}, "
        f"and is a finding at {settings['alpha']:g} or less. Comparisons with chance, which is the best constant "
        "answer, are a family of their own. Intervals are bootstrapped and not corrected. Where nothing is found, the "
        "interval says how large a difference may have been missed."
    )
    parts = [_tag("h2", "Tests"), _tag("p", method)]
    if result.differences:
        parts.append(_picture(plot_differences(result), "How far each decoder is behind the best"))
        parts.append(_folded("Each pair of decoders", _test_table(result.differences, result.metric)))
    return [*parts, _folded("Each decoder against chance", _test_table(result.against_chance, result.metric))]


def _test_table(tests: Sequence[Difference], metric: str) -> str:
    rows = [
        [
            test.protocol,
            f"{test.first} − {test.second or ('no drop' if test.protocol == 6 else 'chance')}",
            test.subjects,
            shown(test.mean, metric, "+"),
            f"{shown(test.low, metric, '+')} to {shown(test.high, metric, '+')}",
            f"{test.wilcoxon_p:.2g}",
            f"{test.permutation_p:.2g}",
            (_Bold if test.significant else str)(f"{test.p:.2g}"),
        ]
        for test in tests
    ]
    return _table(
        ["Protocol", "Comparison", "Subjects", "Mean", "95% interval", "Wilcoxon p", "Permutation p", "Corrected p"],
        rows,
    )


def _subjects(result: Comparison) -> list[str]:
    parts = [_tag("h2", "Subjects")]
    for protocol in result.protocols:
        values = {(r["subject"], r["decoder"]): r[result.metric] for r in result.scores if r["protocol"] == protocol}
        texts = {cell: shown(value, result.metric) for cell, value in values.items() if value is not None}
        if names := list(dict.fromkeys(name for _, name in texts)):
            subjects = dict.fromkeys(subject for subject, _ in texts)
            rows = [[subject, *(texts.get((subject, name), "") for name in names)] for subject in subjects]
            parts.append(_folded(f"{protocol} {PROTOCOLS[protocol][0]}", _table(["Subject", *names], rows)))
    return parts


def _data(result: Comparison) -> list[str]:
    data, seeds = result.data, result.settings["seeds"]
    steps = [
        f"{name} {', '.join(map(_text, v if isinstance(v, tuple | list) else [v]))}"
        for name, v in data["preparation"].items()
    ]
    rows = {
        "Subjects": listed(data["subjects"], 60),
        "Trials": ", ".join(f"{count:,} {part}" for part, count in data["trials"].items()),
        "Each trial": f"{data['seconds']:g} s at {data['sfreq']:g} Hz",
        "Labels": ", ".join(f"{name} ({count:,})" for name, count in (data["classes"] or {}).items()) or "values",
        "Channels": ", ".join(data["channels"]),
        "Left out": ", ".join(data["ignored"]),
        "Preparation": "; ".join(steps) or "none",
        "Seeds": f"{seeds}, averaged for each subject before any test" * (seeds > 1),
    }
    table = _table([], [row for row in rows.items() if row[1]])
    return [_tag("h2", "What was done to the data"), table, *(_tag("p", note) for note in result.notes)]


def _text(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def _tag(name: str, text: object, style: str = "") -> str:
    content = f"<b>{escape(text)}</b>" if isinstance(text, _Bold) else escape(str(text))
    return f'<{name} class="{style}">{content}</{name}>' if style else f"<{name}>{content}</{name}>"


def _box(heading: str, style: str, lines: Sequence[str]) -> str:
    paragraphs = "".join(_tag("p", line) for line in lines)
    return f'{_tag("h2", heading)}<div class="{style}">{paragraphs}</div>' if lines else ""


def _folded(heading: str, content: str) -> str:
    return f"<details>{_tag('summary', heading)}{content}</details>"


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = ["".join(_tag("th", cell) for cell in header), *("".join(_tag("td", c) for c in row) for row in rows)]
    return f'<div class="wide"><table>{"".join(f"<tr>{line}</tr>" for line in lines if line)}</table></div>'


def _picture(figure: Any, meaning: str) -> str:
    stream = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # a name's letters that the font lacks are in the tables too
        figure.savefig(stream, format="png", dpi=140)
    source = base64.b64encode(stream.getvalue()).decode()
    width = round(96 * figure.get_figwidth())
    return f'<img alt="{escape(meaning)}" width="{width}" src="data:image/png;base64,{source}">'
