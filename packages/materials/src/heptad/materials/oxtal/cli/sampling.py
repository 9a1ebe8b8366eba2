"""`heptad oxtal predict` and `evaluate`."""

from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from heptad.shared.command import Device, Json, Plot, Seed, note, progress, report
from heptad.shared.files import check_outputs
from heptad.shared.jobs import Jobs, Scheduler
from heptad.shared.locations import model_files
from heptad.shared.pictures import save_figure

from ..locations import SHIPPED
from .options import Cifs, tell_skipped

Model = Annotated[str, typer.Argument(help="A model's folder, or cod for the one that is shipped.")]
Samples = Annotated[int, typer.Option(min=1, help="Clusters to sample.")]
Copies = Annotated[int, typer.Option(min=1, help="Copies of the largest molecule in a cluster.")]
Steps = Annotated[int | None, typer.Option(help="Steps of the sampler.", show_default="50; 80 for cod; 200 for paper")]
Repel = Annotated[bool, typer.Option("--repel", help="Push overlapping molecules apart while sampling.")]
DRAWN = 6


def predict(
    model: Model,
    smiles: Annotated[list[str], typer.Argument(metavar="SMILES...", help="The molecules or ions, each in quotes.")],
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="The folder for the samples, their table and their picture.")
    ],
    ratio: Annotated[
        str | None, typer.Option(help="How many of each, such as 2:1.", show_default="one of each")
    ] = None,
    racemic: Annotated[bool, typer.Option("--racemic", help="Add each molecule's mirror image.")] = False,
    samples: Samples = 30,
    copies: Copies = 15,
    steps: Steps = None,
    repel: Repel = False,
    jobs: Jobs = 1,
    scheduler: Scheduler = None,
    device: Device = "auto",
    seed: Seed = 0,
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Sample packings of molecules, and fit a cell to those that are periodic."""
    from .. import composition, writing

    picture = plot or out / writing.PICTURE
    check_outputs([picture], inputs=model_files(model, SHIPPED))
    writing.check_folder(out)
    composition.compose(smiles, ratio, racemic=racemic)
    from ...crystals.plots import plot_packings
    from .. import predicting

    with progress("Sampling") as show:
        result = predicting.predict(
            model,
            smiles,
            ratio=ratio,
            racemic=racemic,
            samples=samples,
            copies=copies,
            steps=steps,
            repel=repel,
            seed=seed,
            jobs=jobs,
            scheduler=scheduler,
            device=device,
            on_progress=show,
        )
    for text in result.notes:
        note(text)
    rows = writing.write_samples(out, result.samples)
    sizes, leaders = Counter(row.packing for row in rows), dict[int, int]()
    for place in sorted(range(len(rows)), key=lambda k: (bool(rows[k].collisions), rows[k].packing)):
        leaders.setdefault(rows[place].packing, place)
    drawn = list(leaders.values())[:DRAWN]
    titles = [f"{rows[k].sample}: {sizes[rows[k].packing]} alike, {rows[k].space_group or 'no cell'}" for k in drawn]
    save_figure(plot_packings([result.samples[k] for k in drawn], titles), picture)
    cells = Counter(row.space_group for row in rows if row.space_group)
    colliding = sum(bool(row.collisions) for row in rows)
    table = {
        "Cluster": " + ".join(
            f"{n} × {name}" for name, n in Counter(m.smiles for m in result.samples[0].molecules).items()
        ),
        "Samples": f"{len(rows):,}, at {result.seconds_per_sample:.2g} s each; {colliding:,} collide",
        "Packings": f"{len(sizes):,} distinct; the commonest has {max(sizes.values()):,} of the samples",
        "Cells": ", ".join(f"{n} in {group}" for group, n in cells.most_common(5)) or "no lattice fits any sample",
        "Written": f"{out}, with {writing.TABLE}; {picture}",
    }
    record = {key: getattr(result, key) for key in ("composition", "seconds_per_sample", "notes")}
    report(
        table, {"samples": list(map(asdict, rows)), **record, "out": str(out), "picture": str(picture)}, as_json=as_json
    )


def evaluate(
    model: Model,
    cifs: Cifs,
    samples: Samples = 30,
    copies: Copies = 15,
    steps: Steps = None,
    repel: Repel = False,
    tolerance: Annotated[float, typer.Option(help="The RMSD in Å below which a molecule matches.")] = 1.0,
    jobs: Jobs = 1,
    scheduler: Scheduler = None,
    device: Device = "auto",
    seed: Seed = 0,
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Predict known crystals from their molecules alone, and give the paper's rates."""
    from ...crystals.cif import cif_files

    check_outputs([plot], inputs=[*cif_files(cifs), *model_files(model, SHIPPED)])
    from .. import evaluating

    with progress("Sampling") as show:
        result = evaluating.evaluate(
            model,
            cifs,
            samples=samples,
            copies=copies,
            steps=steps,
            repel=repel,
            tolerance=tolerance,
            seed=seed,
            jobs=jobs,
            scheduler=scheduler,
            device=device,
            on_progress=show,
        )
    tell_skipped(result.skipped)
    if plot:
        from ..plots import plot_evaluation

        save_figure(plot_evaluation(result), plot)
    keys = ("Col_S", "Pac_S", "Pac_C", "Rec_S", "Rec_C", "Sol_C")
    table = {"Set": "crystals  " + "  ".join(keys) + "  matched  s/sample"}
    for name, row in result.summary.items():
        shares = "  ".join(f"{row[key]:5.2f}" for key in keys)
        table[name.capitalize()] = (
            f"{row['crystals']:8}  {shares}  {row['matched']:7.1f}  {row['seconds_per_sample']:8.2g}"
        )
    record = {"summary": result.summary, "crystals": list(map(asdict, result.trials)), "skipped": result.skipped}
    report(table, record, as_json=as_json)
