"""`heptad vla evaluate` and `heptad vla demo`."""

import json
import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from heptad.shared.command import DEMO_FOLDER, DemoOut, Device, Json, Plot, Seed, note, option, progress, report
from heptad.shared.errors import InputError
from heptad.shared.files import check_outputs
from heptad.shared.pictures import save_figure

from ..locations import SHELL_GAME, policy_folder
from .options import (
    Action,
    Cameras,
    Ensemble,
    Guidance,
    State,
    Steps,
    Temperature,
    Wait,
    positions,
    waiting,
    warnings_as_notes,
)

if TYPE_CHECKING:
    from ..policy import Policy

USUAL_EPISODES, FILMED = 50, 5
CLOSED = "In closed loop"
Result = tuple[dict[str, object], dict[str, Any]]


def evaluate(
    model: Annotated[str, typer.Argument(help="A folder from `train`, or shell-game.")],
    task: Annotated[str | None, typer.Option(help="shell-game, buttons, put-back, reach, or a Gymnasium id.")] = None,
    data: Annotated[Path | None, typer.Option(help="Demonstrations, to score in open loop instead.")] = None,
    episodes: Annotated[
        str | None, typer.Option(metavar="N|RANGE", help="How many of a task (50), or which of the data (all).")
    ] = None,
    wait: Wait = None,
    video: Annotated[Path | None, option(CLOSED, "Film the first five episodes.", metavar="FILE.mp4|gif")] = None,
    instruction: Annotated[str | None, option(CLOSED, "In place of the task's own.")] = None,
    settings: Annotated[
        list[str] | None, option(CLOSED, "An argument of the environment.", False, "--option", metavar="NAME=VALUE")
    ] = None,
    max_steps: Annotated[int | None, option(CLOSED, "Cut each episode short.")] = None,
    cameras: Cameras = None,
    action: Action = None,
    state: State = None,
    steps: Steps = None,
    guidance: Guidance = None,
    temperature: Temperature = None,
    ensemble: Ensemble = None,
    device: Device = "auto",
    seed: Seed = 0,
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Score a policy: by its success in a simulator, or by its error on recorded episodes."""
    task = task or (model if model == SHELL_GAME.name and not data else None)
    if bool(task) == bool(data):
        raise InputError("give either --task, to act in a simulator, or --data, to predict recorded actions")
    closed = {"wait": wait, "video": video, "instruction": instruction, "option": settings, "max-steps": max_steps}
    for name, value in (closed if data else {"action": action, "state": state}).items():
        if value:
            raise InputError(f"--{name} does not apply with --{'data' if data else 'task'}")
    check_outputs([plot, video], inputs=policy_folder(model).iterdir())
    from ..policy import load_policy

    policy = load_policy(
        model, device=device, steps=steps, guidance=guidance, temperature=temperature, ensemble=ensemble
    )
    with warnings_as_notes():
        if data:
            keys = {"cameras": cameras or (), "action": action or (), "state": state or ()}
            result = _open_loop(policy, data, keys, positions(episodes, "episodes"), seed, plot)
        else:
            if not (count := episodes or str(USUAL_EPISODES)).isdecimal():
                raise InputError(f"--episodes {episodes!r} must be a number of episodes, with --task")
            options = _arguments(settings or []) | ({"wait": waiting(wait)} if wait else {})
            how = {"options": options, "instruction": instruction, "max_steps": max_steps, "seed": seed}
            result = _closed_loop(policy, str(task), int(count), {**how, "cameras": cameras or ()}, plot, video)
    report(*result, as_json=as_json)


def demo(
    out: DemoOut = DEMO_FOLDER,
    seed: Seed = 0,
    device: Device = "auto",
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Play the simulated shell game with the shipped policy, and show what it recalls."""
    picture, video = plot or out / "vla.png", out / "vla.mp4"
    check_outputs([picture, video])
    from ..policy import load_policy

    policy = load_policy(SHELL_GAME, device=device)
    table, record = _closed_loop(policy, SHELL_GAME.name, USUAL_EPISODES, {"seed": seed}, picture, video)
    table |= {"By chance": "33%", "Picture": picture}
    report(table, record | {"picture": str(picture), "video": str(video)}, as_json=as_json)


def _closed_loop(
    policy: "Policy", task: str, episodes: int, how: dict[str, Any], plot: Path | None, video: Path | None
) -> Result:
    from .. import films, rollouts

    if video:
        films.check_video_name(video)
    with progress("Acting") as show:
        found = rollouts.evaluate(
            policy, task, episodes, watch=FILMED if video else int(bool(plot)), on_progress=show, **how
        )
    if video:
        films.save_video([frame for rollout in found.rollouts for frame in rollout.frames], found.fps, video)
    if plot:
        from ..plots import plot_rollout

        save_figure(plot_rollout(found.rollouts[0]), plot)
    lengths = [rollout.steps for rollout in found.rollouts]
    table: dict[str, object] = {
        "Task": task,
        "Episodes": f"{episodes:,}, of {min(lengths):,} to {max(lengths):,} steps",
    }
    if found.interval:
        table["Success"] = f"{found.success_rate:.1%} (95% interval {found.interval[0]:.1%} to {found.interval[1]:.1%})"
    else:
        note("The task never reported is_success or success, so there is only its reward.")
    table["Mean reward"] = f"{found.mean_reward:.4g}"
    record = {"task": task, "episodes": episodes, "success_rate": found.success_rate, "interval": found.interval}
    each = {"successes": [rollout.success for rollout in found.rollouts], "steps": lengths}
    reward = found.mean_reward if math.isfinite(found.mean_reward) else None
    return table | ({"Video": video} if video else {}), {**record, "mean_reward": reward, **each}


def _open_loop(
    policy: "Policy", path: Path, keys: dict[str, Any], episodes: list[int] | None, seed: int, plot: Path | None
) -> Result:
    from ..offline import evaluate_offline, open_as_trained

    data = open_as_trained(policy, path, **keys)
    check_outputs([plot], inputs=data.files if plot else ())
    for warning in data.warnings:
        note(f"Warning: {warning}")
    with progress("Predicting") as show:
        found = evaluate_offline(policy, data, episodes, seed=seed, on_progress=show)
    if plot:
        from ..plots import plot_chunks

        save_figure(plot_chunks(found, policy.action_names, policy._model.robot.stride), plot)
    table: dict[str, object] = {
        "Sees": ", ".join(data.cameras + data.state_keys * bool(policy._model.robot.state_dim)),
        "Episodes": f"{len(found.by_episode):,} of {len(data):,}",
        "Scored": f"{found.chunks:,} chunks of {len(found.by_step)} actions, "
        f"in {len(found.dimensions)} of {data.action_dim} dimensions",
        "Chunk error": f"{found.chunk_error:.3f} half spans",
        **{name.capitalize(): f"{error:.3f}" for name, error in found.baselines.items()},
    }
    shown = "chunk_error", "by_step", "by_episode", "baselines", "baselines_by_step", "chunks", "dimensions"
    record = {key: getattr(found, key) for key in shown}
    return table, {"episodes": len(found.by_episode), **record}


def _arguments(settings: list[str]) -> dict[str, Any]:
    """Read NAME=VALUE. A value is JSON if it can be, and else text."""
    arguments = {}
    for setting in settings:
        name, equals, value = setting.partition("=")
        if not (equals and name.isidentifier()):
            raise InputError(f"--option {setting!r} must be NAME=VALUE")
        try:
            arguments[name] = json.loads(value.lower() if value in ("True", "False") else value)
        except (ValueError, RecursionError):
            arguments[name] = value
    return arguments
