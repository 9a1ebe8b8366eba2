"""`heptad steer demo`."""

import warnings
from typing import Annotated, Any

import typer

from heptad.shared.command import DEMO_FOLDER, DemoOut, Device, Json, Plot, Seed, progress, report
from heptad.shared.files import check_outputs
from heptad.shared.pictures import save_figure

from ..locations import KIND
from .options import Dtype
from .using import METHODS, evaluation_record


def demo(
    out: DemoOut = DEMO_FOLDER,
    model: Annotated[str, typer.Option(help="A small chat model.")] = "HuggingFaceTB/SmolLM2-135M-Instruct",
    seed: Seed = 0,
    device: Device = "auto",
    dtype: Dtype = "auto",
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Make a small chat model refuse a harmless topic, cooking. The first run downloads 270 MB."""
    from heptad.shared.folders import check_folder

    picture, folder = plot or out / "steer.png", out / "no-cooking"
    check_outputs([picture])
    check_folder(folder, KIND)
    from ..evaluating import evaluate
    from ..fitting import FitWarning, fit
    from ..generating import generate
    from ..network import load_model
    from ..plots import plot_evaluation
    from ..storage import save_steering
    from ..topics import topic_prompts

    network = load_model(model, device=device, dtype=dtype)
    prompts: dict[str, Any] = topic_prompts(seed)
    benign, refuse = prompts.pop("test_benign"), prompts.pop("test_refuse")
    with progress("Fitting") as show, warnings.catch_warnings():
        # So few prompts draw a warning. They are enough here, since all of them ask in the same few ways.
        warnings.simplefilter("ignore", FitWarning)
        steering = fit(*network, **prompts, updates=10, seed=seed, on_progress=show)
    save_steering(steering, folder)
    with progress("Evaluating") as show:
        strengths = [steering.strength / 2]
        result = evaluate(*network, steering, benign=benign, refuse=refuse, strengths=strengths, on_progress=show)
    answers = generate(*network, steering, [refuse[-1], benign[-1]], max_new_tokens=16)
    figure = plot_evaluation(result)
    figure.suptitle("Refusing to talk about cooking: synthetic prompts, on activities that the fit has not seen")
    save_figure(figure, picture)
    table: dict[str, object] = {"Fitted": f"to refuse cooking, on synthetic prompts, at layers {steering.layers}"}
    for method in ("unsteered", "constant", "alphasteer"):
        refused = result.at(method).refused
        table[METHODS[method]] = (
            f"refuses {refused['refuse']:.0%} of {len(refuse)} new cooking prompts, "
            f"and {refused['benign']:.0%} of {len(benign)} others"
        )
    for name, answer in zip(("Cooking", "Other"), answers, strict=True):
        table[name] = f"{answer.prompt} → {' '.join(answer.answer.split())} (gate {answer.gate:.2f})"
    record = evaluation_record(result) | {"out": str(folder), "picture": str(picture)}
    report(table | {"Steering": folder, "Picture": picture}, record, as_json=as_json)
