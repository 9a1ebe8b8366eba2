"""What `phonons`, `elastic` and `discover` share: a record for each structure, written as CSV or JSON."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from heptad.shared.command import note
from heptad.shared.errors import InputError
from heptad.shared.files import atomic_write, check_outputs, uncompressed_name
from heptad.shared.tables import write_table

from ...properties.calculators import CalculatorSpec
from .running import SHOWN, model_files

if TYPE_CHECKING:
    from ...properties.screening import Screening

Record = dict[str, Any]
Results = Annotated[
    Path | None, typer.Option("--out", metavar="FILE", help="Write the results: a row each as .csv, or all as .json.")
]
Fmax = Annotated[float, typer.Option(help="Relax until no force is above this, in eV/Å.")]
Steps = Annotated[int, typer.Option(min=0, help="The most steps of one relaxation.")]


def check_files(
    out: Path | None, others: Sequence[Path | None], inputs: Sequence[Path | None], spec: CalculatorSpec
) -> None:
    """Refuse, before any work, outputs that cannot be written or would replace an input."""
    from ...frames import input_files

    if out is not None and _suffix(out) not in (".csv", ".json"):
        raise InputError(f"{out}: the name for --out must end in .csv or .json")
    files = [file for path in inputs if path is not None for file in (input_files(path) if path.is_dir() else [path])]
    check_outputs([out, *others], inputs=[*files, *model_files(spec)])


def plain(result: Any, *, without: Sequence[str] = ()) -> Record:
    """Return a dataclass's fields as what JSON holds."""
    values = {field.name: getattr(result, field.name) for field in fields(result) if field.name not in without}
    return {name: value.tolist() if hasattr(value, "tolist") else value for name, value in values.items()}


def labels(structures: Sequence[Any]) -> dict[int, Record]:
    """Return, by position, the fields that tell each structure from the others."""
    from ...frames import names_of

    return {
        index: {"index": index, "name": name, "formula": atoms.get_chemical_formula()}
        for index, (atoms, name) in enumerate(zip(structures, names_of(structures), strict=True))
    }


def summary(records: Sequence[Record], screening: "Screening[Any]", names: Mapping[int, Record]) -> Record:
    """Return the object that --json prints."""
    failures = [names[index] | {"error": str(error)} for index, error in screening.failures.items()]
    return {"structures": list(records), "failures": failures, "interrupted": screening.interrupted}


def write_results(path: Path, whole: Record, rows: Sequence[Record]) -> None:
    """Write `whole` as JSON, or else `rows` and its failures as CSV, in the order of the structures."""
    if _suffix(path) == ".json":
        with atomic_write(path) as stream:
            stream.write(json.dumps(whole, allow_nan=False, ensure_ascii=False).encode())
        return
    every = [*rows, *whole["failures"]]
    header = list({key: None for row in every for key in row} | {"error": None})
    every.sort(key=lambda row: row["index"])
    write_table(path, header, ([_cell(row.get(key)) for key in header] for row in every))


def listing(lines: Sequence[tuple[Record, str]]) -> dict[str, object]:
    """Return a table with a line for each of the first structures."""
    table: dict[str, object] = {_title(record): text for record, text in lines[:SHOWN]}
    if len(lines) > SHOWN:
        table["…"] = f"{len(lines) - SHOWN:,} more; --out FILE.csv holds them all"
    return table


def note_remarks(records: Sequence[Record], *, several: bool) -> None:
    """Pass on what was remarked of the first structures."""
    remarked = [record for record in records if record["remarks"]]
    for record in remarked[:SHOWN]:
        for remark in record["remarks"]:
            note(f"Structure {_title(record)}: {remark}" if several else remark)
    if len(remarked) > SHOWN:
        note(f"{len(remarked) - SHOWN:,} more structures have remarks, which --out and --json hold.")


def _title(record: Mapping[str, Any]) -> str:
    name, formula = record["name"], record["formula"]
    return f"{record['index']} {formula}" + (f" ({name[:30]})" if name and name != formula else "")


def _suffix(path: Path) -> str:
    return uncompressed_name(path).suffix.lower()


def _cell(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return " ".join(f"{round(item, 4) + 0.0:g}" if isinstance(item, float) else str(item) for item in value)
    return value
