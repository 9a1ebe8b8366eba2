"""A recording from a table with a named column for each channel and a row for each step."""

import csv
import re
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice

import numpy as np

from heptad.shared.files import read_text
from heptad.shared.tables import HEADER_ROWS, MOST_BYTES, Table, parse_table

from ..maths import Array
from ..recording import Recording
from .request import Request, listed

# Headings are matched in lower case, without punctuation and without a unit in brackets.
ROLES = {
    "trial": r"(trial|episode|run|segment)s?(id|no|nr|num|number|index|idx)?",
    "time": r"t|time(s|stamps?|step|bin|sec|seconds|ms)?|date(time)?|step|sample|frame",
    "index": r"|index|idx|unnamed0|row",
    "inputs": r"u\d*|in\d+|input.*|stim.*",
    "outputs": r"y\d*|out\d+|output.*",
}
_NUMERIC = re.compile(r"[-+−]?[.,]?\d[\d.,'’ ]*([eE][-+]?\d+)? ?%?")


def read_columns(request: Request) -> Recording:
    request.refuse("tables", "axes", "bin", "align", "span")
    table = _table(request)
    headings = list(table.headings.values())
    keys = [re.sub(r"[(\[].*|[\W_]", "", heading.casefold()) for heading in headings]
    found = {role: [k for k, key in enumerate(keys) if re.fullmatch(form, key)] for role, form in ROLES.items()}
    # T is more often a temperature.
    found["time"] = sorted(
        (k for k in found["time"] if keys[k] != "t" or "T" not in headings[k] or k == 0),
        key=lambda k: not keys[k].startswith("t"),
    )
    named = request.match(request.outputs, headings, "column")
    inputs = request.match(request.inputs, headings, "column") or [k for k in found["inputs"] if k not in named]
    aside = {*inputs, *found["trial"], *found["time"], *found["index"]}
    rest = [k for k in range(len(headings)) if k not in aside and not all(table.blanks(str(k)))]
    # Beside a column x, y is a position and no mark of an output.
    marked = [k for k in found["outputs"] if k in rest and not any(re.fullmatch(r"x\d*", key) for key in keys)]
    outputs = [k for k in named if k not in aside or headings[k] in request.outputs] or marked or rest
    if both := set(inputs) & set(outputs):
        raise request.error(f"the column {headings[both.pop()]!r} cannot be both an input and an output")
    if not outputs and request.needs_outputs:
        raise request.error(f"has no column left for the outputs; it has {listed(headings)}")
    request.limit(len(table.lines) * (len(inputs) + len(outputs)))
    y, u = (
        np.array([_numbers(table, k) for k in part]).reshape(len(part), len(table.lines)).T
        for part in (outputs, inputs)
    )
    markers = [[k for k in found[role] if k not in inputs + outputs] for role in ("trial", "time")]
    trials, interval = _trials(table, markers[0], next(iter(markers[1]), None))
    recording = Recording(
        [y[rows] for rows in trials],
        [u[rows] for rows in trials],
        name=request.name,
        output_names=[headings[k] for k in outputs],
        input_names=[headings[k] for k in inputs],
        interval=interval,
    )
    recording._offered = f"This file has {listed(headings)}."
    return recording


def _table(request: Request) -> Table:
    """Return every column, under its position. The header is the last row of words above the first row of numbers."""
    text = read_text(request.path, limit=MOST_BYTES)
    lines = text.split("\n", 4 * HEADER_ROWS)[: 4 * HEADER_ROWS]
    guesses = [(len(found[1]), delimiter, *found) for delimiter in "\t;|," if (found := _header(lines, delimiter))]
    if max((guess[0] for guess in guesses), default=0) < 2:
        spaced = ["\t".join(line.lstrip("#% ").split()) for line in lines]
        if (found := _header(spaced, "\t")) and len(found[1]) > 1:
            guesses = [(len(found[1]), "\t", *found)]
            text = "\n".join("\t".join(line.split()) for line in text.split("\n"))
    if not guesses:
        raise request.error("needs a row of column names, such as time,u1,y1,y2, above rows of numbers")
    _, delimiter, line, header = max(guesses, key=lambda guess: guess[0])
    names = [heading.lstrip("#% ") if k == 0 else heading for k, heading in enumerate(header)]
    # The shared reader finds columns by their headings, and ours may repeat or be empty.
    keys = [f"number {k + 1}" for k in range(len(header))]
    body = "".join(text.split("\n", line + 1)[line + 1 :])
    whole = parse_table(
        request.path,
        f"{delimiter.join(keys)}\n" + "\n" * line + body,
        {key: [key] for key in (keys[0], keys[-1])},
        required=list({keys[0], keys[-1]}),
    )
    kept = [k for k, row in enumerate(whole.rows[1:]) if row != header and not row[0].startswith("#")]
    if kept and re.fullmatch(r"(grand )?total|sum|mean|average", whole.rows[kept[-1] + 1][0], re.IGNORECASE):
        kept.pop()
    # A row of units may stand below the names.
    if kept and not _has_numbers(whole.rows[kept[0] + 1]):
        kept.pop(0)
    columns = {str(c): [whole.rows[k + 1][c] for k in kept] for c in range(len(header))}
    return Table(
        request.path, delimiter, [whole.lines[k] for k in kept], columns, dict(zip(columns, names, strict=True)), []
    )


def _has_numbers(cells: list[str]) -> bool:
    return any(_NUMERIC.fullmatch(cell) for cell in cells)


def _header(lines: list[str], delimiter: str) -> tuple[int, list[str]] | None:
    """Return the place and the cells of the header: the widest row with words above the numbers of that width."""
    try:
        rows = [
            [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
            for line in lines
        ]
    except csv.Error:
        return None
    best = None
    for place, cells in enumerate(rows[:HEADER_ROWS]):
        while cells and not cells[-1]:
            cells.pop()
        if not any(
            re.search(r"[^\W\d_]", cell) and not _NUMERIC.fullmatch(cell) and cell.casefold() not in ("nan", "na")
            for cell in cells
        ):
            continue
        below = list(islice((row for row in rows[place + 1 :] if any(row)), 3))
        fits = [row for row in below if _has_numbers(row) and len(row) >= len(cells) and not any(row[len(cells) :])]
        if fits and (best is None or len(cells) > len(best[1])):
            best = place, cells
    above = rows[: best[0]] if best else []
    return None if any(row and all(_NUMERIC.fullmatch(cell) for cell in row) for row in above) else best


def _numbers(table: Table, column: int) -> Array:
    cells = table.columns[str(column)]
    if table.delimiter == ",":
        with suppress(ValueError):
            if np.isfinite(values := np.array(cells, float)).all():
                return values
    if {cell.casefold() for cell in cells} <= {"true", "false"}:
        return np.array(table.flags(str(column)), float)
    return np.array(table.numbers(str(column)))


def _times(table: Table, column: int) -> Array:
    """Read numbers, ISO dates with times, or times of day, the last two as seconds."""
    cells = table.columns[str(column)]
    if re.match(r"\d+:\d\d|\d{4}-\d\d-\d\d", cells[0]):
        seconds = []
        for row, cell in enumerate(cells):
            try:
                if "-" in cell:
                    moment = datetime.fromisoformat(cell)
                    seconds.append((moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp())
                else:
                    seconds.append(
                        sum(float(part) * 60**k for k, part in enumerate(cell.replace(",", ".").split(":")[::-1]))
                    )
            except ValueError:
                raise table.error(row, str(column), "is not a time like the others") from None
        return np.array(seconds)
    if not np.isfinite(times := _numbers(table, column)).all():
        raise table.error(int(np.isfinite(times).argmin()), str(column), "is not a time")
    return times


def _trials(table: Table, trial: list[int], time: int | None) -> tuple[list[list[int]], float | None]:
    """Return the rows of each unbroken trial, in order of time, and the time step."""
    groups: dict[tuple[str, ...], list[int]] = defaultdict(list)
    label = ("",) * len(trial)
    for row in range(len(table.lines)):
        # A spreadsheet may name a trial only in its first row.
        label = tuple(table.columns[str(k)][row] or before for k, before in zip(trial, label, strict=True))
        groups[label].append(row)
    if time is None or not groups:
        return list(groups.values()), None
    times = _times(table, time)
    runs = [np.array(rows) for rows in groups.values()]
    # Times that never repeat may stand in any order. Where they do repeat, a step back starts another trial.
    runs = [rows[times[rows].argsort()] if len(np.unique(times[rows])) == len(rows) else rows for rows in runs]
    steps = np.concatenate([np.diff(times[rows]) for rows in runs])
    interval = float(np.median(steps)) if len(steps) else 1.0
    trials = []
    for rows in runs:
        gaps = np.diff(times[rows])
        if (odd := (gaps == 0) | ((gaps > 0) & (gaps < 0.5 * interval)) | (interval <= 0)).any():
            raise table.error(
                int(rows[odd.argmax() + 1]),
                str(time),
                "breaks the even, rising steps of time; resample, or add a column 'trial'",
            )
        trials += [part.tolist() for part in np.split(rows, np.flatnonzero((gaps < 0) | (gaps > 1.6 * interval)) + 1)]
    return trials, interval
