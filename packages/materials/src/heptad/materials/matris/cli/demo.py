"""`heptad matris demo`."""

from typing import Annotated, Any

import typer

from heptad.shared.command import DEMO_FOLDER, DemoOut, Device, Json, Plot, Seed, progress, report
from heptad.shared.files import check_outputs
from heptad.shared.pictures import save_figure


def demo(
    out: DemoOut = DEMO_FOLDER,
    updates: Annotated[int, typer.Option(min=1, help="How long to train.")] = 250,
    seed: Seed = 0,
    device: Device = "auto",
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Train on synthetic frames of an alloy, and run phonons and dynamics with the shipped silicon model."""
    picture = plot or out / "matris.png"
    check_outputs([picture])
    from ase.build import bulk

    from ...properties import Conditions, compute_phonons, simulate
    from ..calculator import MatRISCalculator
    from ..locations import SHIPPED
    from ..plots import plot_demo
    from ..predicting import evaluate
    from ..synthetic import alloy_frames
    from ..training import train

    frames = alloy_frames(130, seed)
    with progress("Training") as show:
        sizes: dict[str, Any] = {"cutoff": 4.5, "angle_cutoff": 3.0, "batch_size": 2}
        model = train(frames[:100], updates=updates, seed=seed, device=device, on_progress=show, **sizes)
    if model.training["stopped"] == "interrupt":
        raise KeyboardInterrupt
    errors = evaluate(model, frames[100:], device=device)
    silicon = MatRISCalculator(SHIPPED / "si", device=device)
    phonons = compute_phonons(bulk("Si"), silicon)
    with progress("Dynamics") as show:
        conditions = Conditions(ensemble="nve", temperature=1200, timestep=2, log_interval=1, seed=seed)
        run = simulate(bulk("Si", cubic=True).repeat(2), silicon, conditions, steps=150, progress=show)
    if not run.finished:
        raise KeyboardInterrupt
    save_figure(plot_demo(errors, phonons, run), picture)
    table = {
        "Trained": f"{updates} updates on 90 synthetic Cu–Au frames, labelled by EMT",
        "Error on 30 others": f"{1000 * errors.mae['energy']:.1f} meV/atom, {1000 * errors.mae['forces']:.1f} meV/Å",
        "Silicon's highest phonon": f"{phonons.highest_frequency:.2f} THz",
        "Total energy in 0.3 ps": f"stays within {1000 * (run.excursion or 0):.2f} meV/atom",
        "Picture": picture,
    }
    record = {"mae": errors.mae, "highest_frequency": phonons.highest_frequency, "excursion": run.excursion}
    report(table, record | {"picture": str(picture)}, as_json=as_json)
