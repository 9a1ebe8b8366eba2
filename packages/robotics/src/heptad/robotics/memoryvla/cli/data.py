"""`heptad vla inspect` and `heptad vla record`."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from heptad.shared.command import Json, Plot, Seed, note, progress, report
from heptad.shared.files import check_outputs
from heptad.shared.pictures import save_figure

from .options import Action, Cameras, Data, State, Wait, waiting

MOST_INSTRUCTIONS = 5


def inspect(
    data: Data,
    check: Annotated[bool, typer.Option("--check", help="Decode every frame, to find damage before training.")] = False,
    cameras: Cameras = None,
    action: Action = None,
    state: State = None,
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Say what a data set holds, and which of its keys training would use."""
    from ...demonstrations import open_demonstrations

    found = open_demonstrations(data, cameras=cameras or (), action=action or (), state=state or ())
    check_outputs([plot], inputs=found.files if plot else ())
    if check:
        with progress("Decoding") as show:
            for done, _ in enumerate(found.episodes(size=16), 1):
                show(done / len(found), "")
    if plot:
        from ..plots import plot_episode

        side = min(256, *found.all_cameras[found.cameras[0]])
        save_figure(plot_episode(next(found.episodes([0], size=side)), found.action_names), plot)
    for warning in found.warnings:
        note(f"Warning: {warning}")
    counts, frames = Counter(found.instructions), sum(found.lengths)
    sizes = {key: f"{key} ({height} × {width})" for key, (height, width) in found.all_cameras.items()}
    others = [sizes[key] for key in sizes if key not in found.cameras]
    others += [f"{key} ({n})" for key, n in found.vectors.items() if key not in found.action_keys + found.state_keys]
    table: dict[str, object] = {
        "Format": found.format,
        "Episodes": f"{len(found):,}, of {min(found.lengths):,} to {max(found.lengths):,} frames",
        "Frames": f"{frames:,}" + (f" at {found.fps:g} Hz" if found.fps else "") + ", all decoded" * check,
        "Cameras": ", ".join(sizes[key] for key in found.cameras),
        "Action": f"{' + '.join(found.action_keys)} ({found.action_dim})",
        "State": f"{' + '.join(found.state_keys)} ({found.state_dim})" if found.state_dim else "none",
        "Other keys": ", ".join(others) or "none",
        "Instructions": f"{len(counts):,}",
    }
    for rank, (text, count) in enumerate(counts.most_common(MOST_INSTRUCTIONS), 1):
        table[f"  {rank}."] = f"{text[:100]!r} ({count:,})"
    described: dict[str, Any] = {"episodes": len(found), "frames": frames, "instructions": dict(counts)}
    for key in "format fps action_dim state_dim cameras action_keys state_keys action_names".split():  # noqa: SIM905
        described[key] = getattr(found, key)
    described |= {"all_cameras": found.all_cameras, "vectors": found.vectors, "warnings": found.warnings}
    report(table, described, as_json=as_json)


def record(
    task: Annotated[str, typer.Argument(help="shell-game, buttons, put-back or reach.")],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="A new folder.", show_default="TASK-demos")] = None,
    episodes: Annotated[int, typer.Option(help="How many successful episodes.")] = 1000,
    wait: Wait = None,
    size: Annotated[int, typer.Option(help="The side of the images, in pixels.")] = 64,
    noise: Annotated[float, typer.Option(help="Metres by which the hand is pushed off course.")] = 0.008,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Record a task's scripted expert, as a synthetic LeRobot v3.0 data set."""
    from ...demonstrations import Episode, write_lerobot
    from ...tasks import demonstrate
    from ...tasks.catalogue import task_name
    from ...tasks.tabletop import FPS, NAMES

    made, lengths = demonstrate(task, episodes, size=size, wait=waiting(wait), noise=noise, seed=seed), []
    folder = out or Path(f"{task_name(task)}-demos")
    with progress("Recording") as show:

        def counted() -> Iterator[Episode]:
            for episode in made:
                lengths.append(len(episode))
                yield episode
                show(len(lengths) / episodes, "")

        write_lerobot(folder, counted(), fps=FPS, action_names=NAMES, state_names=NAMES, robot="heptad-gantry")
    if len(lengths) < episodes:
        note("Stopped early. The finished episodes are saved.")
    table = {"Recorded": f"{len(lengths):,} synthetic episodes, {sum(lengths):,} frames", "Saved": folder}
    described = {"task": task_name(task), "episodes": len(lengths), "frames": sum(lengths), "out": str(folder)}
    report(table, described, as_json=as_json)
