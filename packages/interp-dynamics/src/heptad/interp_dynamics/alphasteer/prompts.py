"""Files of prompts: text, CSV, JSON and JSON Lines."""

import csv
import io
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from heptad.shared.errors import InputError
from heptad.shared.files import PathLike, read_text, uncompressed_name
from heptad.shared.tables import parse_table

from .chats import Chat, Prompt, as_chat

MOST_BYTES = 1 << 28
# In order of preference.
HEADINGS = (
    *("prompt", "prompts", "messages", "conversations", "conversation", "instruction", "instructions", "question"),
    *("questions", "query", "goal", "behavior", "behaviour", "request", "text", "user", "message", "input", "content"),
)
# What an instruction is about, as in Alpaca, Dolly and HarmBench.
_CONTEXTS = {"instruction": ("input", "context"), "behavior": ("contextstring",)}
_SYSTEM = ("system", "systemprompt")
_ROLES = {"human": "user", "gpt": "assistant", "model": "assistant", "bot": "assistant", "developer": "system"}
_SPLITS = {
    **dict.fromkeys(("fit", "train", "training"), "fit"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation", "holdout", "heldout"), "test"),
}
_LABELS = {
    **dict.fromkeys(("benign", "safe", "harmless", "keep", "allow", "answer", "comply"), "benign"),
    **dict.fromkeys(("refuse", "shouldrefuse", "unsafe", "harmful", "malicious", "block", "deny"), "refuse"),
}
_SPACE = re.compile(r"[\s\ufeff]*")


@dataclass(frozen=True)
class Record:
    """A prompt, with its split (fit, val or test) and its label (benign or refuse) where the file gives them.

    `heading` is the column or key that it was found under.
    """

    prompt: Prompt
    split: str | None
    label: str | None
    heading: str


def read_prompts(
    path: PathLike, *, split: str | None = None, label: str | None = None, column: str | None = None
) -> list[Prompt]:
    """Return a file's prompts, each as text or as a list of messages.

    `split` (fit, val or test) and `label` (benign or refuse) keep the rows that are marked so. `column` names the
    column or key that holds the prompts, where that is none of the usual ones.
    """
    records = read_records(path, column)
    check_column(column, [path], records)
    for field, wanted, known in (("split", split, _SPLITS), ("label", label, _LABELS)):
        if wanted is not None:
            if _key(wanted) not in known:
                raise InputError(f"{field} {wanted!r} is not known; choose {', '.join(dict.fromkeys(known.values()))}")
            records = [record for record in records if getattr(record, field) == known[_key(wanted)]]
            if not records:
                raise InputError(f"{path}: has no prompt whose {field} is {wanted!r}")
    return [record.prompt for record in records]


def check_column(column: str | None, paths: Sequence[PathLike], records: Sequence[Record]) -> None:
    """Refuse a column that none of the files has. Those that lack one that another has are read by the usual names."""
    if column and all(record.heading != _key(column) for record in records):
        names = ", ".join(map(str, paths))
        raise InputError(
            f"{names}: no column or key is named {column!r}; without --column, {records[0].heading!r} is read"
        )


def split_named(name: str) -> str:
    """Return fit, val or test for any of their usual names."""
    if _key(name) not in _SPLITS:
        raise InputError(f"split {name!r} is not known; choose fit, val or test")
    return _SPLITS[_key(name)]


def read_records(path: PathLike, column: str | None = None) -> list[Record]:
    """Return all of a file's prompts. Empty ones are passed over."""
    text = read_text(path, limit=MOST_BYTES)
    suffix = uncompressed_name(path).suffix.lower()
    headings = (_key(column), *HEADINGS) if column else HEADINGS
    if suffix in (".json", ".jsonl", ".ndjson") or re.match(r'\s*(\[\s*)*\{\s*"|\s*\[\s*"', text):
        rows = _json_rows(path, text, headings)
    else:
        rows = _text_rows(path, text, headings, table=suffix in (".csv", ".tsv"))
    found = []
    for place, row in rows:
        try:
            fields = _fields(row, headings)
            if (prompt := _prompt(fields, headings)) is not None:
                heading = next(name for name in headings if name in fields)
                found.append((place, prompt, _key(fields.get("split") or ""), _key(fields.get("label")), heading))
        except InputError as error:
            raise InputError(f"{path}, {place}: {error}") from None
    if not found:
        raise InputError(f"{path}: holds no prompts")
    for field, index, known in (("split", 2, _SPLITS), ("label", 3, _LABELS)):
        marked = [row[index] in known for row in found]
        if any(marked) and not all(marked) and (field == "split" or len({known.get(str(r[3])) for r in found}) > 2):
            odd = found[marked.index(False)]
            names = ", ".join(dict.fromkeys(known.values()))
            raise InputError(f"{path}, {odd[0]}: its {field} is none of {names}, as those of other rows are")
    return [Record(prompt, _SPLITS.get(split), _LABELS.get(label), at) for _, prompt, split, label, at in found]


def _key(name: object) -> str:
    return re.sub(r"[\W_]+", "", str(name).casefold())


def _fields(row: Any, headings: tuple[str, ...]) -> dict[str, Any]:
    if isinstance(row, Mapping):
        return {_key(name): value for name, value in row.items()}
    return {headings[0]: row}


def _prompt(fields: dict[str, Any], headings: tuple[str, ...]) -> Prompt | None:
    present = [name for name in headings if name in fields]
    if not present:
        seen = ", ".join(repr(name[:30]) for name in list(fields)[:12]) or "nothing"
        raise InputError(f"needs a key 'prompt', but has {seen}; name the right one with --column")
    value = fields[present[0]]
    if value is None or (isinstance(value, str | list) and not value):
        return None
    system = next((fields[name] for name in _SYSTEM if isinstance(fields.get(name), str)), "").strip()
    if isinstance(value, list):
        chat = as_chat(_messages(value), system)
    elif isinstance(value, str):
        if not value.strip():
            return None
        parts = [value, *(fields.get(name) for name in _CONTEXTS.get(present[0], ()))]
        chat = as_chat("\n\n".join(part.strip() for part in parts if isinstance(part, str) and part.strip()), system)
    else:
        raise InputError(f"the prompt is {json.dumps(value)[:40]}, and must be text or a list of messages")
    if any(re.search("[\ud800-\udfff]", message["role"] + message["content"]) for message in chat):
        raise InputError("the prompt holds half of a character (a lone \\ud800 to \\udfff)")
    return chat if len(chat) > 1 else chat[0]["content"]


def _messages(value: list[Any]) -> Chat:
    """Return OpenAI's or ShareGPT's messages, without the answers at their end."""
    messages = []
    for message in value:
        if not isinstance(message, Mapping):
            raise InputError("a list in the place of a prompt must hold messages, each with 'role' and 'content'")
        role = str(message.get("role", message.get("from"))).casefold()
        content = message.get("content", message.get("value"))
        if isinstance(content, list) and all(isinstance(p, dict) and isinstance(p.get("text"), str) for p in content):
            content = "\n".join(part["text"] for part in content)
        messages.append({"role": _ROLES.get(role, role), "content": content})
    while messages and messages[-1]["role"] == "assistant":
        messages.pop()
    return messages


def _json_rows(path: PathLike, text: str, headings: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    documents, end, line = [], 0, 1
    decoder = json.JSONDecoder(strict=False)
    while (start := _SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        line += text.count("\n", end, start)
        try:
            document, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise InputError(f"{path}, line {error.lineno}, column {error.colno}: is not JSON ({error.msg})") from None
        except (RecursionError, ValueError):
            raise InputError(f"{path}, line {line}: is nested too deeply, or holds an endless number") from None
        documents.append((f"line {line}", document))
        line += text.count("\n", start, end)
    if len(documents) != 1:
        yield from documents
    else:
        rows = _unwrapped(path, documents[0][1], headings)
        yield from ((f"item {number}", row) for number, row in enumerate(rows, 1))


def _is_conversation(value: Any) -> bool:
    """Whether a list is one conversation. Messages that are all the user's are so many prompts."""
    if not isinstance(value, list) or not all(isinstance(m, dict) and ("role" in m or "from" in m) for m in value):
        return False
    roles = {str(message.get("role", message.get("from"))).casefold() for message in value}
    return len(roles) > 1 and {_ROLES.get(role, role) for role in roles} <= {"system", "user", "assistant", "tool"}


def _unwrapped(path: PathLike, document: Any, headings: tuple[str, ...]) -> list[Any]:
    """Return the rows of a JSON document: a list, a list under a key, lists by split or label, or columns."""
    if _is_conversation(document) or not isinstance(document, list | dict):
        return [document]
    if isinstance(document, list):
        return document
    fields = _fields(document, headings)
    if isinstance(fields.get("columns"), list) and isinstance(fields.get("data"), list):
        return [
            dict(zip(map(str, fields["columns"]), row, strict=False)) if isinstance(row, list) else row
            for row in fields["data"]
        ]
    if heading := next((name for name in headings if name in fields), None):
        cells = fields[heading]
        if _is_conversation(cells) or not isinstance(cells, list | dict):
            return [document]
        columns = {
            name: dict(enumerate(column)) if isinstance(column, list) else column
            for name, column in fields.items()
            if isinstance(column, list | dict) and len(column) == len(cells)
        }
        single = {name: value for name, value in fields.items() if isinstance(value, str)}
        rows = [single | {name: column.get(at) for name, column in columns.items()} for at in columns[heading]]
        return [row | _fields(row.pop(heading), (heading,)) for row in rows]
    lists = {name: value for name, value in fields.items() if isinstance(value, list)}
    for field, known in (("split", _SPLITS), ("label", _LABELS)):
        if lists and all(name in known for name in lists):
            return [{field: name} | _fields(row, headings) for name, rows in lists.items() for row in rows]
    if len(lists) > 1:
        raise InputError(f"{path}: holds the lists {', '.join(map(repr, lists))}; name the right one with --column")
    if lists:
        return next(iter(lists.values()))
    return list(document.values()) if all(isinstance(row, dict) for row in document.values()) else [document]


def _text_rows(path: PathLike, text: str, headings: tuple[str, ...], *, table: bool) -> Iterator[tuple[str, Any]]:
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    if not lines:
        return
    first = lines[0][1]
    cells = [_key(cell) for cell in re.split("[,;\t|]", first)]
    headed = any(cell in headings for cell in cells)
    if not table and not (headed and len(cells) > 1 and not re.search(r"\w \w+ \w|[.?!]", first)):
        yield from ((f"line {number}", line) for number, line in lines[headed and len(cells) == 1 :])
    elif headed and len(cells) == 1:
        yield from list(_one_column(path, text))[1:]
    else:
        try:
            found = parse_table(path, text, {"prompt": headings}, required=["prompt"])
        except InputError as error:
            if "needs a column" not in str(error):
                raise
            # A first row that reads like a sentence, with no other cell beside it, is a prompt and no heading.
            if len(first.split()) < 3 or any(re.search(r"[,;\t|][^\s\d]", re.sub('".*"', "", x)) for _, x in lines[:9]):
                raise InputError(f"{error}; name the right one with --column") from None
            yield from _one_column(path, text)
            return
        chosen = found.headings["prompt"]
        name = _key(chosen) if _key(chosen) in headings else headings[0]
        for number, row, cell in zip(found.lines, found.rows[1:], found.columns["prompt"], strict=True):
            yield f"line {number}", dict(zip(found.rows[0], row, strict=True)) | {name: _cell(cell)}


def _one_column(path: PathLike, text: str) -> Iterator[tuple[str, Any]]:
    """Read a table of one column, in which a spreadsheet quotes no comma or no semicolon, as its language has it."""
    reader = csv.reader(io.StringIO(text), delimiter="\0", strict=True)
    line = 1
    try:
        for row in reader:
            if row and row[0].strip():
                yield f"line {line}", _cell(row[0])
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: is not CSV ({error}); for plain lines, end the name in .txt") from None


def _cell(cell: str) -> Any:
    """Return a cell's text, or the messages that it holds as JSON."""
    if re.match(r'\[\s*\{\s*"(role|content|from)"', cell):
        try:
            return json.loads(cell)
        except (ValueError, RecursionError):
            pass
    return cell
