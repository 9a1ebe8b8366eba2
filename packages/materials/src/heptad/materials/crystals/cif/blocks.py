"""The data blocks of a CIF file, and their values. Each block is parsed alone, so that a fault spoils only one."""

import math
import re
from dataclasses import dataclass, field

import gemmi
import numpy as np
from numpy.typing import NDArray

from heptad.shared import InputError

MOST_REPAIRS = 20

_BOUNDARY = re.compile(r"\n(?:;|[ \t]*data_(\S*))", re.IGNORECASE)
_COORDINATES = re.compile(r"_atom_site[._](?:fract|cartn)_x\s", re.IGNORECASE)
_CELL = re.compile(r"_cell[._]length_a\s", re.IGNORECASE)
_PAIR = re.compile(r"\s*(_\S+)\s+([^_\s].*)")
_NUMBER = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:[eEdD][-+]?\d+)?)(?:\(\d*\))?")
_WANTED = ("_atom_site_", "_cell_", "_space_group", "_symmetry_", "_chem", "_pdbx_chem", "_exptl_crystal_d", "_entity")
# What a word processor puts in place of spaces, quotes and the minus sign.
_TYPOGRAPHY = str.maketrans("\xa0‘’“”−–\ufeff", " ''\"\"-- ")


@dataclass(frozen=True)
class Passage:
    """The text of one block, after its `data_` word, and the line on which that stands."""

    name: str
    line: int
    text: str = field(repr=False)

    @property
    def has_atoms(self) -> bool:
        return bool(_COORDINATES.search(self.text))

    @property
    def has_cell(self) -> bool:
        return bool(_CELL.search(self.text))


@dataclass(frozen=True)
class Block:
    """The items that the reader uses, as (line, raw values). Tags are in lower case, with `_` in place of `.`."""

    passage: Passage
    items: dict[str, tuple[int, list[str]]]
    notes: list[str]

    def __contains__(self, tag: str) -> bool:
        return tag in self.items

    def column(self, *tags: str) -> list[str]:
        """Return the values of the first tag that has any, with "" for those that are unknown."""
        for tag in tags:
            values = [gemmi.cif.as_string(raw).strip() if raw else "" for raw in self.items.get(tag, (0, []))[1]]
            values = ["" if value in ("?", ".") else value for value in values]
            if any(values):
                return values
        return []

    def text(self, *tags: str) -> str:
        """Return one value on one line, or ""."""
        return " ".join("".join(self.column(*tags)[:1]).split())

    def numbers(self, tag: str) -> NDArray[np.float64]:
        """Return a column of numbers such as 1.234(5), with NaN for those that are unknown."""
        raws = self.items.get(tag, (0, []))[1]
        values = np.array([gemmi.cif.as_number(raw) for raw in raws], np.float64)
        for row in np.flatnonzero(~np.isfinite(values)).tolist():
            text = gemmi.cif.as_string(raws[row]).strip() if raws[row] else ""
            if text not in ("", "?", "."):
                values[row] = number_in(text)
                if not math.isfinite(values[row]):
                    raise InputError(f"line {self.line_of(tag, row)}: {tag} is {text[:40]!r}, which is not a number")
        return values

    def line_of(self, tag: str, row: int = 0) -> int:
        """Return the line of a value, or that of its tag or loop where it cannot be found."""
        start, values = self.items[tag]
        lines = self.passage.text.split("\n")[start - self.passage.line :]
        pattern = re.compile(rf"(?<!\S){re.escape(values[row])}(?!\S)")
        return next((start + offset for offset, line in enumerate(lines) if pattern.search(line)), start)


def number_in(text: str) -> float:
    """Return the value of a CIF number, or NaN."""
    match = _NUMBER.fullmatch(text)
    return float(match[1].lower().replace("d", "e")) if match else math.nan


def split_blocks(text: str) -> list[Passage]:
    """Cut a file at each `data_` line outside a text field. What precedes the first is no part of the CIF."""
    text = "\n" + text
    starts, quoted = list[re.Match[str]](), False
    for match in _BOUNDARY.finditer(text):
        if match[1] is None:
            quoted = bool(starts) and not quoted
        elif not quoted:
            starts.append(match)
    passages, line, counted = [], 0, 0
    for index, match in enumerate(starts):
        line += text.count("\n", counted, match.end())
        counted = match.end()
        end = starts[index + 1].start() if index + 1 < len(starts) else len(text)
        passages.append(Passage(match[1], line, text[counted:end]))
    return passages


def parse_block(passage: Passage) -> Block:
    """Parse a block. A slip within one tag's line is mended and noted; any other names its line."""
    notes: list[str] = []
    items: dict[str, tuple[int, list[str]]] = {}
    document = _parse(passage, notes)
    if len(document) > 1:
        raise InputError(f"line {passage.line}: the block holds a data_ word that does not start its line")
    for item in document[0]:
        line = passage.line + item.line_number - 1
        if isinstance(pair := item.pair, tuple):
            tags, loop = [pair[0]], None
            if not pair[1]:
                notes.append(f"Line {line}: {pair[0]} has no value, and is taken as unknown.")
        elif (loop := item.loop) is not None:
            tags = loop.tags
        else:
            continue
        names = [tag.lower().replace(".", "_") for tag in tags]
        if not any(name.startswith(_WANTED) for name in names):
            continue
        values = [pair[1]] if isinstance(pair, tuple) else loop.values if loop else []
        for index, name in enumerate(names):
            column = values[index :: len(names)]
            earlier = items.get(name)
            if earlier is None or set(earlier[1]) <= {"", "?", "."}:
                items[name] = (line, column)
            elif name.startswith(("_cell_length", "_cell_angle", "_atom_site_fract", "_atom_site_cartn")) and (
                earlier[1] != column
            ):
                raise InputError(f"line {line}: {tags[index]} differs from that on line {earlier[0]}")
    return Block(passage, items, notes)


def _parse(passage: Passage, notes: list[str]) -> gemmi.cif.Document:
    text = passage.text
    if not text.isascii():
        text = text.translate(_TYPOGRAPHY).encode("ascii", "replace").decode()
    while True:
        try:
            return gemmi.cif.read_string(f"data_block{text}\n", check_level=0)
        except (ValueError, RuntimeError) as error:
            match = re.match(r"\w+:(\d+)\S* (.*)", str(error))
            if match is None:
                raise InputError(f"line {passage.line}: the block cannot be parsed: {error}") from None
            lines = text.split("\n")
            index, cause = min(int(match[1]), len(lines)) - 1, match[2]
        if "text field" in cause:
            index = max((at for at, line in enumerate(lines) if line.startswith(";")), default=index)
            raise InputError(f"line {passage.line + index}: a text field is never closed by a line that starts with ;")
        if "loop" in cause:
            raise InputError(_ragged_loop(lines, index, passage.line))
        cause = "a quote is not closed" if "unterminated" in cause else "the CIF syntax is broken"
        pair = _PAIR.fullmatch(lines[index])
        if not pair or len(notes) == MOST_REPAIRS or pair[1].lower().startswith(("_cell_len", "_cell_ang", "_atom")):
            raise InputError(f"line {passage.line + index}: {cause}, in {lines[index].strip()[:80]!r}")
        value = re.sub("['\"]", "", pair[2]).strip()
        mended = f"{pair[1]} '{value}'"
        if mended == lines[index]:
            raise InputError(f"line {passage.line + index}: {cause}, at or before {pair[1][:80]}")
        notes.append(f"Line {passage.line + index}: {cause}; {pair[1]} is taken as {value[:60]!r}.")
        text = "\n".join([*lines[:index], mended, *lines[index + 1 :]])


def _ragged_loop(lines: list[str], start: int, first_line: int) -> str:
    """Name the row that is short or long, where the loop has a row to a line."""
    width, widths = 0, list[tuple[int, int]]()
    for index in range(start, len(lines)):
        words = re.findall(r"""'.*?'(?!\S)|".*?"(?!\S)|#.*|\S+""", lines[index])
        words = [word for word in words if word[0] != "#"]
        if words and (words[0][0] == "_" or words[0].lower() == "loop_"):
            if widths:
                break
            width += sum(word[0] == "_" for word in words)
        elif words:
            widths.append((index, len(words)))
    odd = [(index, count) for index, count in widths if count != width]
    if odd and 2 * len(odd) <= len(widths):
        index, count = odd[0]
        return f"line {first_line + index}: has {count} values, but the loop of line {first_line + start} has {width}"
    return f"line {first_line + start}: the values of this loop do not fill its {width} columns"
