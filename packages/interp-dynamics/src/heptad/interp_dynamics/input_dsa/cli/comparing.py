"""`heptad dsa compare` and `heptad dsa demo`."""

from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Annotated

import typer

from heptad.shared.command import DEMO_FOLDER, CpuDevice, DemoOut, Json, Plot, Seed, note, progress, report
from heptad.shared.files import check_outputs, uncompressed_name
from heptad.shared.jobs import Jobs, Scheduler
from heptad.shared.pictures import save_figure

from .options import Align, Axes, Bin, Centre, Components, Inputs, Method, Outputs, Rank, Scale, Span, Window

if TYPE_CHECKING:
    from ..comparing import Comparison

MOST_PAIRS, MOST_WARNINGS = 10, 8


def compare(
    files: Annotated[list[Path], typer.Argument(help="Two or more recordings: .npz, .mat, .csv or .nwb.")],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="A folder for the matrices and systems.")] = None,
    groups: Annotated[
        Path | None, typer.Option(metavar="TABLE", help="Columns recording and group, for a test.")
    ] = None,
    angular: Annotated[bool, typer.Option("--angular", help="Give angles in radians, not Frobenius norms.")] = False,
    align_inputs: Annotated[
        bool, typer.Option("--align-inputs", help="Also rotate the inputs, for surrogates.")
    ] = False,
    outputs: Outputs = None,
    inputs: Inputs = None,
    axes: Axes = None,
    bin: Bin = None,
    align: Align = None,
    span: Span = None,
    method: Method = "subspace",
    window: Window = None,
    rank: Rank = None,
    components: Components = 20,
    centre: Centre = True,
    scale: Scale = False,
    jobs: Jobs = 1,
    scheduler: Scheduler = None,
    seed: Seed = 0,
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Measure how far recordings differ in their own dynamics, and in how they take in inputs."""
    from .. import comparing
    from ..readers import read_recording
    from ..readers.groups import read_groups
    from ..results import comparison_files, describe_comparison, save_comparison

    check_outputs([*(comparison_files(out) if out else ()), plot], inputs=[*files, groups])
    labels = read_groups(groups, files) if groups else None
    with progress("Comparing") as show:
        recordings = []
        for file, name in zip(files, _names(files), strict=True):
            show(0, "reading")
            recordings.append(
                read_recording(
                    file, outputs=outputs or (), inputs=inputs or (), axes=axes, bin=bin, align=align, span=span
                )
            )
            recordings[-1].name = name
        result = comparing.compare(
            recordings,
            method=method,
            window=window,
            rank=rank,
            components=components,
            centre=centre,
            scale=scale,
            angular=angular,
            align_inputs=align_inputs,
            groups=labels,
            seed=seed,
            jobs=jobs,
            scheduler=scheduler,
            on_progress=show,
        )
    if out:
        save_comparison(result, out)
    if plot:
        from ..plots import plot_comparison

        save_figure(plot_comparison(result), plot)
    for warning in result.warnings[:MOST_WARNINGS]:
        note(f"Warning: {warning}")
    if len(result.warnings) > MOST_WARNINGS:
        note(f"The JSON has all {len(result.warnings)} warnings.")
    report(_table(result) | ({"Saved": out} if out else {}), describe_comparison(result), as_json=as_json)


def demo(
    out: DemoOut = DEMO_FOLDER,
    seed: Seed = 0,
    device: CpuDevice = "auto",
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Compare 16 synthetic recordings: two kinds of dynamics, crossed with two ways of taking input."""
    picture = plot or out / "dsa.png"
    check_outputs([picture])
    from .. import comparing
    from ..maths.groups import group_test
    from ..plots import plot_comparison
    from ..results import describe_comparison
    from ..synthetic import crossed_systems

    recordings, *labels = zip(*crossed_systems(seed), strict=True)
    with progress("Comparing") as show:
        kinds = [f"A{a + 1}, B{b + 1}" for a, b in zip(*labels, strict=True)]
        result = comparing.compare(recordings, groups=kinds, seed=seed, on_progress=show)
    save_figure(plot_comparison(result), picture)
    table = {
        "Synthetic": "dynamics A1 or A2, input B1 or B2, with 2 of 20 coordinates seen",
        **_table(result, tests=False),
    }
    for score, label, which in (("state", "A", labels[0]), ("input", "B", labels[1])):
        test = group_test(result.matrices[score], which, seed)
        table[f"{score.capitalize()} by {label}"] = f"silhouette {test.silhouette:.2f}, p = {test.p:.2g}"
    report(table | {"Picture": picture}, describe_comparison(result) | {"picture": str(picture)}, as_json=as_json)


def _names(files: Sequence[Path]) -> list[str]:
    """Return the shortest ends of the paths that tell different files apart."""
    whole = [file.absolute() for file in files]
    for depth in range(1, max(len(file.parts) for file in whole) + 1):
        for forms in ([uncompressed_name(file).with_suffix("") if file.name else file for file in whole], whole):
            names = ["/".join(form.parts[-depth:]) for form in forms]
            if len(set(names)) == len(set(whole)):
                return names
    return [str(file) for file in files]


def _table(result: "Comparison", tests: bool = True) -> dict[str, object]:
    def row(values: Sequence[float | str | None]) -> str:
        cells = ("–" if v is None else v if isinstance(v, str) else f"{v:.3g}" for v in values)
        return "".join(f"{cell:<16}" for cell in cells).rstrip()

    names, matrices = result.names, result.matrices
    checked = [system.r2 for system in result.systems if system.r2 is not None]
    table: dict[str, object] = {
        "Fit": f"{len(names)} recordings by {result.systems[0].method}, window {result.window}, rank {result.rank}",
        "Held-out R²": f"{min(checked):.4g} to {max(checked):.4g}" if checked else "too little data to hold out",
        "Distance": row([name.replace("_", " ") for name in matrices]),
    }
    pairs = [(i, j) for i in range(len(names)) for j in range(i + 1, len(names))]
    if len(pairs) <= MOST_PAIRS:
        table |= {f"{names[i]} – {names[j]}": row([m[i, j] for m in matrices.values()]) for i, j in pairs}
    else:
        for label, summary in (("Closest pair", min), ("Median pair", median), ("Farthest pair", max)):
            table[label] = row([summary([m[pair] for pair in pairs]) for m in matrices.values()])
    floors = ([floor for floor in result.noise_floor[name] if floor is not None] for name in matrices)
    table["Noise floor (halves)"] = row([median(known) if known else None for known in floors])
    if result.tests and tests:
        found = list(result.tests.values())
        table |= {f"Within {group}": row([test.within[group] for test in found]) for group in found[0].within}
        table["Between groups"] = row([test.between for test in found])
        table["p, groups differ"] = row([test.p for test in found])
        table["p, spreads differ"] = row([test.p_spread for test in found])
    return table
