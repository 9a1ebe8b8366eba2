"""`heptad eeg predict` and `heptad eeg embed`."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

from heptad.shared.command import Device, Json, Plot, progress, report
from heptad.shared.pictures import save_figure

from ..locations import locate, shown_name
from ..preparation import Preparation, Reading
from ..wording import listed
from .options import Data, data_options
from .showing import check_files, scored, tell


@data_options
def predict(
    model: Annotated[str, typer.Argument(help="A folder that train wrote.")],
    data: Data,
    out: Annotated[Path | None, typer.Option(metavar="FILE.csv", help="Write a row for each trial.")] = None,
    split: Annotated[
        str | None, typer.Option(help="train, validation, test or all, for data that state a split.")
    ] = None,
    device: Device = "auto",
    plot: Plot = None,
    as_json: Json = False,
    *,
    preparation: Preparation,
    reading: Reading,
) -> None:
    """Decode recordings. They are cut and filtered as the model's own were, and scored where they have labels."""
    check_files([out, plot], [data], reading, model)
    from .. import predicting

    if out is not None:
        predicting.check_table_name(out)
    with progress("Decoding") as show:
        result = predicting.predict(
            model, data, preparation=preparation, reading=reading, split=split, device=device, on_progress=show
        )
    tell(result.notes)
    if out is not None:
        result.save(out)
    if plot is not None:
        from ..plots import plot_predictions

        save_figure(plot_predictions(result), plot)
    predicted, count = result.predicted.tolist(), int(result.scored.sum())
    table: dict[str, object] = {"Trials": f"{len(predicted):,}"}
    if result.classes is None:
        table["Predicted"] = f"{min(predicted):.4g} to {max(predicted):.4g}, mean {result.outputs.mean():.4g}"
    else:
        table["Predicted"] = listed([f"{name} {number:,}" for name, number in sorted(Counter(predicted).items())])
    if result.scores is not None:
        part = "test " * bool((result.origins.parts[result.scored] == "test").all())
        table["Scores"] = f"{scored(result.scores)} on {count:,} {part}trials"
    record: dict[str, Any] = {
        "trials": len(predicted),
        "predicted": predicted,
        "scored": count,
        "scores": result.scores,
    }
    record |= {"classes": None if result.classes is None else result.classes.tolist(), "missing": result.missing}
    record |= {"ignored": result.ignored, "notes": result.notes, "out": out and str(out)}
    report(table | ({"Saved": out} if out else {}), record, as_json=as_json)


@data_options
def embed(
    data: Data,
    out: Annotated[Path | None, typer.Option(metavar="FILE.npz", help="The vectors, as .npz, .csv or .npy.")] = None,
    model: Annotated[
        str, typer.Option(help="A shipped model, a folder from pretrain or train, or a hub name.")
    ] = "st-eegformer",
    head: Annotated[str, typer.Option(help="How tokens become a vector: mean, cls, rhop, isqrt or isice.")] = "mean",
    device: Device = "auto",
    plot: Plot = None,
    as_json: Json = False,
    *,
    preparation: Preparation,
    reading: Reading,
) -> None:
    """Give each trial, or each window of 4 s, a vector. It needs no labels and no training."""
    check_files([out, plot], [data], reading, model)
    from .. import embedding

    if out is not None:
        embedding.check_format(out)
    with progress("Embedding") as show:
        result = embedding.embed(
            data, model, head=head, preparation=preparation, reading=reading, device=device, on_progress=show
        )
    tell(result.notes)
    if out is not None:
        result.save(out)
    if plot is not None:
        from ..plots import plot_embeddings

        save_figure(plot_embeddings(result), plot)
    count, features = result.vectors.shape
    table = {
        "Model": shown_name(locate(model)),
        "Embeddings": f"{count:,} of {features} features",
        "Channels": listed(result.channels),
    }
    record: dict[str, Any] = {"trials": count, "features": features, "channels": result.channels}
    record |= {"unplaced": result.unplaced, "ignored": result.ignored, "notes": result.notes, "out": out and str(out)}
    report(table | {"Saved": out or "nothing; name a file with --out"}, record, as_json=as_json)
