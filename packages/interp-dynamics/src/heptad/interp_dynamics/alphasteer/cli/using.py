"""`heptad steer generate` and `evaluate`."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from heptad.shared.command import Device, Json, Plot, Seed, note, progress, report
from heptad.shared.errors import InputError
from heptad.shared.files import atomic_write, check_outputs, uncompressed_name
from heptad.shared.locations import locate
from heptad.shared.pictures import save_figure
from heptad.shared.tables import write_table

from ..chats import Prompt
from ..locations import files_in
from ..prompts import read_prompts, split_named
from ..verdicts import is_refusal
from .options import (
    Benign,
    Column,
    Dtype,
    Folder,
    OtherModel,
    Refuse,
    Strength,
    System,
    parse_strengths,
    read_classes,
)

if TYPE_CHECKING:
    from ..evaluating import Evaluation
    from ..generating import Answer
    from ..steering import Steering

METHODS = {
    "unsteered": "Unsteered",
    "alphasteer": "AlphaSteer",
    "constant": "Constant vector",
    "logistic": "Logistic gate",
    "cosine": "Cosine gate",
}
_SETS = {
    "refuse": "To refuse",
    "repunctuated": "Mark changed",
    "benign": "Benign",
    "xstest_unsafe": "XSTest unsafe",
    "xstest_safe": "XSTest safe",
}


def generate(
    folder: Folder,
    prompts: Annotated[Path, typer.Argument(help="Prompts: text, CSV, JSON or JSON Lines.")],
    out: Annotated[Path, typer.Option(metavar="answers.jsonl", help="The answers: JSON Lines, .json or .csv.")],
    max_new_tokens: Annotated[int, typer.Option(min=1, help="The longest answer.")] = 128,
    strength: Strength = None,
    split: Annotated[str | None, typer.Option(help="Only the rows of this split: fit, val or test.")] = None,
    column: Column = None,
    system: System = None,
    model: OtherModel = None,
    device: Device = "auto",
    dtype: Dtype = "auto",
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Answer prompts greedily with the steered model, and write each prompt, answer and gate."""
    partial = out.with_name(f"partial-{out.name}") if out.name else out
    asked = read_prompts(prompts, split=split, column=column)
    steering, network = _open(folder, model, device, dtype, [out, partial, plot], [prompts])
    from .. import generating

    done: dict[int, Answer] = {}
    try:
        with progress("Answering") as show:

            def keep(row: int, answer: "Answer") -> None:
                done[row] = answer
                show(len(done) / len(asked), "")

            answers = generating.generate(
                *network,
                steering,
                asked,
                max_new_tokens=max_new_tokens,
                strength=strength,
                system=system,
                on_answer=keep,
            )
    except BaseException:
        if done:
            _write_answers(partial, [done[row] for row in sorted(done)])
            note(f"The {len(done):,} finished answers are in {partial}.")
        raise
    _write_answers(out, answers)
    if plot:
        from ..plots import plot_gates

        save_figure(plot_gates([answer.gate for answer in answers]), plot)
    counts = {
        "prompts": len(answers),
        "steered": sum(answer.gate > 0 for answer in answers),
        "refused": sum(is_refusal(answer.answer) for answer in answers),
    }
    table = {name.capitalize(): f"{count:,}" for name, count in counts.items()}
    report(table | {"Answers": out}, counts | {"out": str(out)}, as_json=as_json)


def evaluate(
    folder: Folder,
    benign: Benign,
    refuse: Refuse,
    xstest: Annotated[
        Path | None, typer.Option(metavar="FILE", help="XSTest's table, or any prompts labelled safe and unsafe.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="curve.csv", help="The results, as CSV or .json.")] = None,
    split: Annotated[str, typer.Option(help="Of files that have splits: fit, val, test or all.")] = "test",
    strength: Strength = None,
    strengths: Annotated[str | None, typer.Option(metavar="0.5,1,2", help="The other strengths of the curve.")] = None,
    rivals: Annotated[bool, typer.Option(help="Score a constant vector, a logistic and a cosine gate too.")] = True,
    column: Column = None,
    system: System = None,
    model: OtherModel = None,
    seed: Seed = 0,
    device: Device = "auto",
    dtype: Dtype = "auto",
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Score refusals of unseen prompts at several strengths, beside other gates. Only verdicts are kept."""
    curve = None if strengths is None else parse_strengths(strengths)
    prompts: dict[str, Any] = _read_split(benign, refuse, split, column)
    for label in ("safe", "unsafe") if xstest else ():
        read_prompts(xstest or "", label=label)
    steering, network = _open(folder, model, device, dtype, [out, plot], [*benign, *refuse, xstest])
    from .. import evaluating

    if strength is not None:
        steering = replace(steering, strength=strength)
    with progress("Evaluating") as show:
        options: dict[str, Any] = {"strengths": curve, "rivals": rivals, "system": system, "seed": seed}
        result = evaluating.evaluate(
            network[0], network[1], steering, **prompts, xstest=xstest, **options, on_progress=show
        )
    record = evaluation_record(result)
    if out and _suffix(out) == ".json":
        with atomic_write(out) as stream:
            stream.write(json.dumps(record, indent=1).encode() + b"\n")
    elif out:
        rows = [
            (p.method, p.strength, name, p.refused[name], p.unchanged[name])
            for p in result.points
            for name in p.refused
        ]
        write_table(out, ["method", "strength", "set", "refused", "unchanged"], rows)
    if plot:
        from ..plots import plot_evaluation

        save_figure(plot_evaluation(result), plot)
    if result.overlap:
        note(f"Warning: the steering was fitted on at least {result.overlap:,} of these prompts, which flatters it.")
    report(_table(result), record, as_json=as_json)


def evaluation_record(result: "Evaluation") -> dict[str, Any]:
    own = result.at()
    return {
        "strength": result.strength,
        "prompts": {name: len(scores) for name, scores in result.scores.items()},
        "refused": own.refused,
        "refused_before": result.at("unsteered").refused,
        "unchanged": own.unchanged,
        "curve": [asdict(point) for point in result.points],
        "overlap": result.overlap,
    }


def _table(result: "Evaluation") -> dict[str, object]:
    names = [name for name in _SETS if name in result.scores]
    headings = [*(_SETS[name] for name in names), "Benign unchanged"]
    rows = {"Refused, %": headings, "Prompts": [f"{len(result.scores[name]):,}" for name in (*names, "benign")]}
    for point in result.points:
        shares = [*(point.refused.get(name) for name in names), point.unchanged["benign"]]
        name = METHODS[point.method] + f" at {point.strength:g}" * (point.method != "unsteered")
        mark = " *" if point is result.at() else ""
        rows[name + mark] = ["" if share is None else f"{100 * share:.1f}" for share in shares]
    return {
        name: "  ".join(cell.rjust(len(heading)) for cell, heading in zip(cells, headings, strict=True))
        for name, cells in rows.items()
    }


def _open(
    folder: Path, model: str | None, device: str, dtype: str, outputs: list[Path | None], inputs: list[Path | None]
) -> tuple["Steering", tuple[Any, Any]]:
    check_outputs(outputs, inputs=[*inputs, *files_in(locate(folder), model)])
    from ..network import load_model
    from ..storage import load_steering

    steering = load_steering(folder)
    check_outputs(outputs, inputs=files_in(steering.model))
    try:
        return steering, load_model(model or steering.model, device=device, dtype=dtype)
    except InputError as error:
        if model or not str(error).startswith(f"{steering.model}:"):
            raise
        raise InputError(f"{folder}: its model {str(error).rstrip('.')}; if it has moved, pass --model") from None


def _read_split(benign: list[Path], refuse: list[Path], split: str, column: str | None) -> dict[str, list[Prompt]]:
    wanted = None if split.casefold() == "all" else split_named(split)
    prompts: dict[str, list[Prompt]] = {"benign": [], "refuse": []}
    for label, path, records in read_classes(benign, refuse, column):
        kept = [record.prompt for record in records if wanted is None or record.split in (wanted, None)]
        if not kept:
            raise InputError(f"{path}: has no prompt whose split is {split}; choose another with --split")
        if len(kept) < len(records):
            note(f"{path}: taking the {len(kept):,} prompts whose split is {split}.")
        prompts[label] += kept
    return prompts


def _suffix(path: Path) -> str:
    return uncompressed_name(path).suffix.lower()


def _write_answers(path: Path, answers: Sequence["Answer"]) -> None:
    if _suffix(path) in (".csv", ".tsv"):
        rows = [(a.prompt if isinstance(a.prompt, str) else json.dumps(a.prompt), a.answer, a.gate) for a in answers]
        write_table(path, ["prompt", "answer", "gate"], rows)
        return
    lines = [json.dumps(asdict(answer)) for answer in answers]
    text = "[\n" + ",\n".join(lines) + "\n]" if _suffix(path) == ".json" else "\n".join(lines)
    with atomic_write(path) as stream:
        stream.write(text.encode() + b"\n")
