"""`heptad matris predict`, `evaluate` and `import`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from heptad.shared.command import Device, Json, ModelOut, Plot, note, progress, report
from heptad.shared.errors import InputError
from heptad.shared.files import check_outputs, uncompressed_name
from heptad.shared.locations import ARRAYS, CONFIG
from heptad.shared.pictures import save_figure

from ..locations import model_files
from .labelling import Frames, Reader, reads_frames
from .options import Dtype, Model, error_rows

WITH_RESULTS = (".extxyz", ".xyz", ".traj", ".db", ".json")


def predict(
    model: Model,
    file: Annotated[Path, typer.Argument(help="Structures: anything that ASE reads, pymatgen JSON, or a folder.")],
    out: Annotated[Path | None, typer.Option(metavar="out.extxyz", help="The structures with their results.")] = None,
    index: Annotated[str, typer.Option(metavar="SLICE", help="Which structures, as in 0, -1 or ::10.")] = ":",
    format: Annotated[
        str | None, typer.Option(metavar="NAME", help="The format, where the file does not tell.")
    ] = None,
    device: Device = "auto",
    dtype: Dtype = "float32",
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Predict energies, forces and stresses, and write them under ASE's standard names."""
    from ... import frames

    check_outputs([out, plot], inputs=frames.input_files(file, format=format) + model_files(model))
    structures = frames.read_structures(file, index=index, format=format)
    if out:
        frames.check_writable(out, len(structures))
        if uncompressed_name(out).suffix.lower() not in WITH_RESULTS:
            raise InputError(f"{out}: would not keep the results; end the name in one of {', '.join(WITH_RESULTS)}")
    from .. import predicting

    with progress("Predicting") as show:
        predicted = predicting.predict(model, structures, device=device, dtype=dtype, on_progress=show)
    if out:
        frames.write_structures(out, predicted)
    if plot:
        from ..plots import plot_predictions

        save_figure(plot_predictions(predicted), plot)
    rows = [_row(atoms) for atoms in predicted]
    if close := [atoms for atoms in predicted if "too_close" in atoms.info]:
        note(
            f"Warning, for {len(close):,} of {len(rows):,}. {frames.place_of(close[0])}: {close[0].info['too_close']}."
        )
    energies = sorted(row["energy"] / row["atoms"] for row in rows)
    table: dict[str, object] = {
        "Structures": f"{len(rows):,}" if len(rows) > 1 else rows[0]["formula"],
        "Energy": f"{energies[0]:.4f} to {energies[-1]:.4f} eV/atom"
        if len(rows) > 1
        else f"{rows[0]['energy']:.5f} eV",
        "Largest force": f"{max(row['largest_force'] for row in rows):.4g} eV/Å",
        "Written to": out or "nothing; pass --out FILE.extxyz for forces and stresses",
    }
    report(table, {"structures": rows, "too_close": len(close), "out": out and str(out)}, as_json=as_json)


def _row(atoms: Any) -> dict[str, Any]:
    results = atoms.calc.results
    return {
        "formula": atoms.get_chemical_formula(),
        "atoms": len(atoms),
        "energy": results["energy"],
        "largest_force": float((results["forces"] ** 2).sum(1).max() ** 0.5),
        "stress": results["stress"].tolist() if "stress" in results else None,
        "too_close": atoms.info.get("too_close"),
    }


@reads_frames
def evaluate(
    model: Model,
    paths: Frames,
    reader: Reader,
    out: Annotated[Path | None, typer.Option(metavar="errors.csv", help="Each frame's mean absolute errors.")] = None,
    device: Device = "auto",
    dtype: Dtype = "float32",
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Compare a model with labelled frames. --plot draws a parity plot."""
    check_outputs([out, plot], inputs=reader.files(paths) + model_files(model))
    frames = reader.read(paths)
    from .. import predicting

    with progress("Predicting") as show:
        found = predicting.evaluate(model, frames, device=device, dtype=dtype, on_progress=show)
    if out:
        _write_errors(out, frames, found)
    if plot:
        from ..plots import plot_parity

        save_figure(plot_parity(found), plot)
    if found.energy_offset and abs(found.energy_offset) > max(0.9 * found.mae["energy"], 0.05):
        note(f"The energies are shifted by {found.energy_offset:+.3f} eV/atom, as from another DFT code or setting.")
    table = {"Frames": f"{found.frames:,}"} | error_rows(found.mae, found.rmse)
    if found.too_close:
        table["Closer than in training"] = f"{found.too_close:,} frames"
    record = {key: getattr(found, key) for key in ("frames", "mae", "rmse", "energy_offset", "too_close")}
    report(table, record | {"units": {name: predicting.UNITS[name] for name in found.mae}}, as_json=as_json)


def _write_errors(path: Path, frames: list[Any], found: Any) -> None:
    import numpy as np

    from heptad.shared.tables import write_table

    from ...frames import place_of

    columns = []
    for name, (labels, predictions) in found.pairs.items():
        sums, counts = (np.bincount(found.frames_of[name], w, len(frames)) for w in (abs(predictions - labels), None))
        columns.append([float(total / count) if count else "" for total, count in zip(sums, counts, strict=True)])
    rows = [[place_of(a, n), a.get_chemical_formula(), *(c[n] for c in columns)] for n, a in enumerate(frames)]
    write_table(path, ["frame", "formula", *(f"{name}_mae" for name in found.pairs)], rows)


def convert(
    checkpoint: Annotated[Path, typer.Argument(help="A file such as MatRIS_10M_MP.pth.tar.")],
    out: ModelOut,
    as_json: Json = False,
) -> None:
    """Save a checkpoint of the authors' matris package as a model folder. Other commands also take it as it is."""
    check_outputs([] if out.is_file() else [out / CONFIG, out / ARRAYS], inputs=model_files(checkpoint))
    from dataclasses import asdict

    from ..storage import load_model, save_model

    model = load_model(checkpoint)
    save_model(model, out)
    design = model.network.design
    table = {
        "Model": f"{out}, {model.parameters:,} weights",
        "Network": f"{design.blocks} blocks of {design.width}, cutoffs {design.cutoff} and {design.angle_cutoff} Å",
        "Elements": len(model.elements),
    }
    record = {"model": str(out), "parameters": model.parameters, "elements": model.elements}
    report(table, record | {"architecture": asdict(design)}, as_json=as_json)
