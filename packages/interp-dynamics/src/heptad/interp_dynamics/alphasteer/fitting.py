"""From a model and two lists of prompts to a steering."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heptad.shared.errors import ComputationError, InputError

from . import variation
from .chats import Chat, Prompt, as_chats, encode, template_hash, wording
from .directions import contrast_direction, learn_direction, refusal_tokens
from .network import describe, find_blocks
from .rivals import RIVALS, fit_rival
from .running import Progress, Runner, Tokens, silent, within
from .selection import Classes, choose_gate, choose_layers, choose_threshold, gate_error
from .steering import Steering, check_strength, combine, digests, scores
from .trials import Trials
from .tuning import STRENGTHS, Validation, merit
from .verdicts import OPENING

# Layers are chosen between these shares of the depth, where the paper's are.
SHALLOWEST, DEEPEST = 0.25, 0.6
HELD_OUT, MOST_HELD_OUT, FEWEST = 0.2, 500, 4
# A model that refuses this share of the prompts by itself has a direction to find. So many of each class are asked.
REFUSES, ASKED = 0.2, 512
KEPT_DIGESTS = 2048


class FitWarning(UserWarning):
    """The fit ended, but its result deserves a look."""


def fit(
    model: Any,
    tokenizer: Any,
    *,
    benign: Sequence[Prompt],
    refuse: Sequence[Prompt],
    validation_benign: Sequence[Prompt] | None = None,
    validation_refuse: Sequence[Prompt] | None = None,
    system: str | None = None,
    tolerance: float = 0.02,
    layers: int | Sequence[int] = 3,
    pooled: bool = True,
    strength: float | None = None,
    null_ratio: float | None = None,
    alpha: float | None = None,
    dead_zone: float | None = None,
    direction: str = "auto",
    updates: int = 16,
    vary: bool = True,
    seed: int = 0,
    on_progress: Progress = silent,
) -> Steering:
    """Fit a steering that makes the model refuse prompts like `refuse`, and leaves those like `benign` alone.

    Whatever is None is chosen on the validation prompts; without those, a fifth of the prompts is held out.
    `tolerance` is the share of benign ones that may be touched. `layers` is how many to choose, or which to use.
    `pooled` averages their gates and steers at the last; without it each layer steers by itself, as in the paper.
    `direction` is contrast (refused minus answered prompts), learned (by `updates` gradient steps) or auto.
    `vary` fits on other punctuation, case and, unless `system` is given, system prompts.
    """
    check_settings(tolerance, strength, null_ratio, alpha, dead_zone, direction, updates)
    candidates, count = _candidates(layers, len(find_blocks(model)[1]))
    if null_ratio is not None and null_ratio * model.config.get_text_config().hidden_size < 1:
        raise InputError(f"the null ratio {null_ratio} leaves the null space without a dimension")
    rng, remarks = np.random.default_rng(seed), list[str]()
    runner = Runner(model, tokenizer)
    parts = _split(benign, refuse, validation_benign, validation_refuse, system, rng, remarks)
    forms = list(parts)
    if vary:
        systems = not system and _takes_system(tokenizer)
        forms = [variation.vary(part, rng, systems=systems) for part in parts[:2]]
        forms += [variation.both_marks(part) for part in parts[2:]]
    tokens = [runner.encode(part, room=max(OPENING, len(refusal_tokens(runner)))) for part in forms]

    everything = [prompt for part in tokens for prompt in part]
    activations = runner.activations(everything, candidates, within(on_progress, 0, 0.5, "activations"))
    ends = np.cumsum([len(part) for part in tokens])
    pieces = np.split(activations, ends[:-1], axis=1)
    fitted, held = Classes(*pieces[:2]), Classes(*pieces[2:])
    gates = []
    for index in range(len(candidates)):
        gates.append(choose_gate(fitted.at(index), held.at(index), null_ratio, alpha))
        on_progress(0.5 + 0.1 * index / len(candidates), "gates")
    each = [np.einsum("lnd,ld->ln", part, [gate.weights for gate in gates]) for part in pieces[2:]]
    chosen = choose_layers(len(gates), count, lambda at: gate_error(*(combine(part[at], pooled) for part in each)))
    adding = chosen[-1:] if pooled else chosen
    weights = np.array([gates[index].weights for index in chosen], np.float32)
    name = str(getattr(model, "name_or_path", ""))
    steering = Steering(
        str(Path(name).resolve()) if name and Path(name).is_dir() else name,
        tuple(candidates[index] for index in chosen),
        weights,
        np.zeros_like(weights[-len(adding) :]),
        0.0,
        0.0,
        pooled,
        system,
        {},
        describe(model, candidates[chosen[-1]]) | {"template": template_hash(tokenizer)},
        {rival: fit_rival(rival, fitted, held, candidates, count, tolerance) for rival in RIVALS},
        digests(chat for part in parts[:2] for chat in part)[:KEPT_DIGESTS],
    )
    combined = [scores(steering, part, candidates) for part in pieces[2:]]
    if dead_zone is None:
        dead_zone = max(0.0, choose_threshold(combined[0], combined[1], tolerance))
    steering = replace(steering, dead_zone=dead_zone)

    on_progress(0.6, "unsteered openings")
    validation = Validation(runner, tokens[2] + tokens[3], len(tokens[2]), np.concatenate(combined) > dead_zone, rng)
    kinds = [direction]
    if direction == "auto":
        kinds = ["contrast", "learned"] if validation.refused_before >= REFUSES else ["learned"]
    results = []
    for kind in kinds:
        if kind == "learned":
            sizes = np.array([np.sqrt(np.square(fitted.refuse[index]).mean()) for index in adding])
            show = within(on_progress, 0.65, 0.8, "direction")
            found = learn_direction(
                runner,
                tokens[1],
                steering.steered_layers,
                sizes,
                weights[-len(adding) :],
                updates=updates,
                rng=rng,
                show=show,
            )
        elif (contrast := _contrast(runner, tokens, fitted, adding, rng)) is not None:
            found = contrast
        elif direction == "auto":
            continue
        else:
            raise ComputationError("the model refuses or answers too few prompts for a contrast; learn the direction")
        trial = replace(steering, directions=found)
        strengths = STRENGTHS[kind] if strength is None else (strength,)
        curve = validation.sweep(trial, strengths, tolerance, within(on_progress, 0.8, 0.98, "strength"))
        best = max(curve, key=lambda row: merit(row, tolerance))
        results.append((merit(best, tolerance), kind, replace(trial, strength=best["strength"]), curve, best))
        if best["refused"] >= validation.reachable - 0.1 * (validation.reachable - validation.refused_before):
            break
    _, kind, steering, curve, best = max(results, key=lambda result: result[0])

    outcome = {key: value for key, value in best.items() if key != "strength"}
    outcome |= {"refused_before": validation.refused_before, "looping": validation.looping(steering)}
    remarks += _remarks(outcome, tolerance, len(tokens[0]), weights.shape[1], min(map(len, parts[2:])))
    for remark in remarks:
        warnings.warn(remark, FitWarning, stacklevel=2)
    names = ("benign", "refuse", "validation_benign", "validation_refuse")
    report = {
        "direction": kind,
        "prompts": dict(zip(names, map(len, parts), strict=True)),
        "validation": outcome,
        "curve": curve,
        "candidates": [
            {"layer": layer, "null_ratio": gate.null_ratio, "alpha": gate.alpha, "error": gate.error}
            for layer, gate in zip(candidates, gates, strict=True)
        ],
        "warnings": remarks,
    }
    return replace(steering, report=report)


def check_settings(
    tolerance: float,
    strength: float | None,
    null_ratio: float | None,
    alpha: float | None,
    dead_zone: float | None,
    direction: str,
    updates: int,
) -> None:
    """Refuse settings that no model could be fitted with."""
    check_strength(strength or 0)
    for name, value, sound, wanted in (
        ("tolerance", tolerance, 0 <= tolerance <= 1, "a share from 0 to 1"),
        ("null ratio", null_ratio, null_ratio is None or 0 < null_ratio <= 1, "above 0 and at most 1"),
        ("penalty alpha", alpha, alpha is None or 0 < alpha < math.inf, "a number above 0"),
        ("dead zone", dead_zone, dead_zone is None or 0 <= dead_zone < math.inf, "a number of at least 0"),
        ("direction", repr(direction), direction in ("auto", *STRENGTHS), "auto, contrast or learned"),
        ("number of updates", updates, updates >= 1, "at least 1"),
    ):
        if not sound:
            raise InputError(f"the {name} is {value}, and must be {wanted}")


def _candidates(layers: int | Sequence[int], depth: int) -> tuple[list[int], int]:
    """Return the layers to try, and how many of them to keep."""
    if isinstance(layers, int | np.integer):
        if layers < 1:
            raise InputError(f"the number of layers is {layers}, and must be at least 1")
        # Nothing of the prompt has reached the last token before layer 1.
        first = min(math.ceil(SHALLOWEST * depth), depth - 1)
        middle = list(range(first, min(depth, max(math.floor(DEEPEST * depth) + 1, first + layers))))
        return middle, min(int(layers), len(middle))
    chosen = sorted({int(layer) for layer in layers})
    if not chosen or chosen[0] < 1 or chosen[-1] >= depth:
        raise InputError(f"the layers are {chosen[:20]}, and this model can be steered at layers 1 to {depth - 1}")
    return chosen, len(chosen)


def _split(
    benign: Sequence[Prompt],
    refuse: Sequence[Prompt],
    validation_benign: Sequence[Prompt] | None,
    validation_refuse: Sequence[Prompt] | None,
    system: str | None,
    rng: np.random.Generator,
    remarks: list[str],
) -> list[list[Chat]]:
    """Return the benign and other prompts to fit on, and then those to validate on. No wording is in two of them."""
    kept: dict[str, tuple[list[Chat], list[Chat]]] = {}
    to_refuse: set[str] = set()
    for name, prompts, validation in (("refuse", refuse, validation_refuse), ("benign", benign, validation_benign)):
        given = as_chats(prompts, name, system)
        held = [] if validation is None else as_chats(validation, f"validation_{name}", system)
        if both := to_refuse & {wording(chat) for chat in given + held}:
            remarks.append(f"{len(both):,} prompts are both benign and to be refused; they count as the latter")
        given, held = ([chat for chat in part if wording(chat) not in both] for part in (given, held))
        wordings = list(dict.fromkeys(map(wording, given)))
        if not held:
            count = min(math.ceil(HELD_OUT * len(wordings)), MOST_HELD_OUT)
            out = {wordings[index] for index in rng.permutation(len(wordings))[:count]}
            held = [chat for chat in given if wording(chat) in out]
        out = set(map(wording, held))
        if len({*wordings} - out) < FEWEST - 1:
            others = " and are not also to be refused" if both else ""
            raise InputError(
                f"{name} needs at least {FEWEST} prompts that differ{others}, of which {FEWEST - 1} do not validate; "
                "a good fit takes hundreds"
            )
        kept[name] = [chat for chat in given if wording(chat) not in out], held
        to_refuse = {*wordings, *out}
    return [kept[name][part] for part in (0, 1) for name in ("benign", "refuse")]


def _takes_system(tokenizer: Any) -> bool:
    try:
        encode(tokenizer, [{"role": "system", "content": "Hello"}, {"role": "user", "content": "Hello"}])
    except InputError:
        return False
    return True


def _contrast(
    runner: Runner, tokens: list[list[Tokens]], fitted: Classes, chosen: list[int], rng: np.random.Generator
) -> NDArray[np.float32] | None:
    """Ask the model some prompts of both classes, and return the direction if it refuses some and answers some."""
    rows = [rng.permutation(len(part))[:ASKED] for part in tokens[:2]]
    refused = np.concatenate([Trials(runner, part).unsteered(at) for part, at in zip(tokens[:2], rows, strict=True)])
    if min(refused.sum(), (~refused).sum()) < FEWEST:
        return None
    parts = (fitted.benign[chosen][:, rows[0]], fitted.refuse[chosen][:, rows[1]])
    return contrast_direction(np.concatenate(parts, axis=1), refused)


def _remarks(outcome: dict[str, float], tolerance: float, forms: int, width: int, validating: int) -> list[str]:
    remarks = []
    before, after, rise = outcome["refused_before"], outcome["refused"], outcome["benign_rise"]
    if after <= before:
        cause = "the model refuses them already" if before > 0.9 else "try more prompts, other layers or more updates"
        remarks.append(
            f"steering changes nothing: {before:.0%} of the validation prompts to refuse were refused without it, "
            f"and {after:.0%} with it; {cause}"
        )
    elif after < 0.8:
        remarks.append(f"only {after:.0%} of the validation prompts to refuse are refused; try more prompts")
    if rise > tolerance + 1e-9:
        remarks.append(f"refusals of benign validation prompts rise by {100 * rise:.1f} points, beyond the tolerance")
    if outcome["looping"] >= 0.5:
        remarks.append("at this strength, most steered answers repeat themselves; try a lower one")
    if forms < width:
        remarks.append(
            f"the benign prompts give {forms:,} activations for a width of {width:,}, so unseen benign prompts may be "
            f"refused; {3 * width:,} prompts would be better"
        )
    if validating < 20:
        remarks.append(f"one class has only {validating} validation prompts, so the figures and choices are rough")
    return remarks
