"""`heptad eeg tokenize`."""

from pathlib import Path
from typing import Annotated

import typer

from heptad.shared.command import Device, Json, Plot, Seed, progress, report
from heptad.shared.pictures import save_figure

from ..preparation import Preparation, Reading
from ..wording import listed
from .options import Data, data_options
from .showing import check_files, tell


@data_options
def tokenize(
    data: Data,
    out: Annotated[Path | None, typer.Option(metavar="FILE.npz", help="The tokens, as .npz or .csv.")] = None,
    model: Annotated[str, typer.Option(help="The shipped tokenizer, or a folder that holds one.")] = "tfm-tokenizer",
    seed: Seed = 0,
    device: Device = "auto",
    plot: Plot = None,
    as_json: Json = False,
    *,
    preparation: Preparation,
    reading: Reading,
) -> None:
    """Turn each channel into integers, two a second, and analyse them. It needs no labels and no training."""
    check_files([out, plot], [data], reading, model)
    from ..tfm_tokenizer import analysis, tokenizing

    if out is not None:
        tokenizing.check_format(out)
    with progress("Tokenizing") as show:
        result = tokenizing.tokenize(
            data, model, preparation=preparation, reading=reading, device=device, on_progress=show
        )
    tell(result.notes)
    if out is not None:
        result.save(out)
    found = analysis.analyse(result, seed=seed)
    if plot is not None:
        from ..tfm_tokenizer.plots import plot_analysis

        save_figure(plot_analysis(found), plot)
    trials, _, frames = result.tokens.shape
    table: dict[str, object] = {
        "Tokens": f"{found.counts.sum():,}: {frames} for each channel of {trials:,} trial{'s' * (trials > 1)}",
        "Channels": listed(result.channels),
        "Codes in use": f"{found.codes_in_use:.0%} of {len(found.counts):,}, perplexity {found.perplexity:.0f}",
    }
    if found.explained is not None:
        table["Spectrum"] = f"the token explains {found.explained:.0%} of its variance"
    if (by := found.by_class) is not None:
        table["Class information"] = f"{by.information:.3f} bits, shuffled {by.shuffled.mean():.3f}, p = {by.p:.2g}"
        table["Retrieval"] = (
            f"{by.precision[-1]:.0%} of the {len(by.precision)} nearest among other {by.among} have the same class, "
            f"chance {by.chance:.0%}"
        )
    record = {"trials": trials, "frames": frames, "channels": result.channels, "tokens": int(found.counts.sum())}
    record |= {"ignored": result.ignored, "notes": result.notes, "out": out and str(out)}
    report(table | {"Saved": out or "nothing; name a file with --out"}, record | found.summary(), as_json=as_json)
