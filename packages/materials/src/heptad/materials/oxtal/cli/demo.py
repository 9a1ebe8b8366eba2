"""`heptad oxtal demo`."""

from dataclasses import asdict

from heptad.shared.command import DEMO_FOLDER, DemoOut, Device, Json, Plot, Seed, progress, report
from heptad.shared.files import check_outputs
from heptad.shared.pictures import save_figure

from .sampling import DRAWN, Samples

NAME, SMILES = "methylthiouracil", "Cc1cc(=O)[nH]c(=S)[nH]1"


def demo(
    out: DemoOut = DEMO_FOLDER,
    samples: Samples = 12,
    seed: Seed = 0,
    device: Device = "auto",
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Sample packings of methylthiouracil with the shipped model, and compare them with each other."""
    picture, written = plot or out / "oxtal.png", out / f"oxtal-{NAME}.cif"
    check_outputs([picture, written])
    from ...crystals import collisions, write_cif
    from ...crystals.packing import judge
    from ...crystals.plots import plot_packings
    from ..locations import SHIPPED
    from ..predicting import predict

    with progress("Sampling") as show:
        result = predict(SHIPPED, SMILES, samples=samples, seed=seed, device=device, on_progress=show)
    if len(result.samples) < samples:
        raise KeyboardInterrupt
    ordered = sorted(result.samples, key=collisions)
    verdicts = [judge(sample, ordered[0]) for sample in ordered]
    write_cif(written, ordered[0])
    titles = [f"{one.name}: {v.collisions} collisions" for one, v in zip(ordered, verdicts, strict=True)]
    save_figure(plot_packings(ordered[:DRAWN], titles[:DRAWN]), picture)
    colliding, alike = sum(v.collides for v in verdicts), max((v.matched for v in verdicts[1:]), default=0)
    table = {
        "Molecule": f"{NAME}, {SMILES}",
        "Model": "cod, which is small: its clusters are plausible, and seldom the real crystal",
        "Samples": f"{samples:,} of 15 molecules, at {result.seconds_per_sample:.2g} s each; {colliding:,} collide",
        "Agreement": f"another sample matches the first in at most {alike} of 15 molecules",
        "Written": f"{written}; {picture}",
    }
    rows = [{"sample": one.name, **asdict(v)} for one, v in zip(ordered, verdicts, strict=True)]
    record = {"smiles": SMILES, "samples": rows, "seconds_per_sample": result.seconds_per_sample}
    report(table, record | {"out": str(written), "picture": str(picture)}, as_json=as_json)
