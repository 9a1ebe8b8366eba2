"""Which of a data set's keys are its cameras, its action and its state."""

import re
from collections.abc import Collection, Mapping, Sequence

from heptad.shared.errors import InputError
from heptad.shared.files import natural_cased

from .storage import listed

_NOT_COLOUR = {"depth", "depths", "disparity", "seg", "segmentation", "mask", "normal", "normals", "tactile"}
_NOT_PRESENT = {"goal", "next"}
_ON_THE_ARM = {"wrist", "hand", "handeye", "eye", "gripper", "finger", "ee", "eef"}
_PLAIN = {"observation", "observations", "obs", "image", "images", "rgb", "cam", "camera", "pixels"}
_MAIN = ("primary", "main", "agentview", "front", "high", "top", "head", "overhead", "base", "static", "exterior")
# robomimic's `states` is left out: it is the simulator's, and holds what a policy cannot know.
_STATES = ("state", "proprio", "robot_state", "robot_states", "robot_obs", "agent_pos")
_BODY = {"state", "joint", "joints", "qpos", "eef", "ee", "effector", "gripper", "proprio", "pose", "cartesian"}


def words(key: str) -> set[str]:
    """The words of a key, in lower case."""
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", key)}


def is_colour(key: str) -> bool:
    """Whether a picture's name allows it to be an ordinary camera's."""
    return not words(key) & _NOT_COLOUR


def choose_cameras(asked: Sequence[str], cameras: Mapping[str, tuple[int, int]]) -> tuple[str, ...]:
    """Return the cameras asked for, or the main one. "all" is every RGB camera, the main one first."""
    if not cameras:
        raise InputError("holds no camera images")
    ranked = sorted(cameras, key=_rank)
    if not asked:
        return (ranked[0],)
    if [name.lower() for name in asked] == ["all"] and "all" not in cameras:
        return tuple(key for key in ranked if is_colour(key)) or tuple(ranked)
    return _resolve(asked, {key: f"{height}×{width}" for key, (height, width) in cameras.items()}, "--camera")


def choose_action(asked: Sequence[str], vectors: Mapping[str, int]) -> tuple[str, ...]:
    """Return the action keys asked for, or the only key that can be meant."""
    if asked:
        return _resolve(asked, vectors, "--action")
    named = [key for key in vectors if words(key) & {"action", "actions"}]
    found = [key for key in named if key.lower() in ("action", "actions")] or named
    if len(found) == 1:
        return (found[0],)
    cause = "several keys could be the action" if found else "no key is named as an action"
    choices = _choices({key: vectors[key] for key in found or vectors})
    raise InputError(f"{cause}. Pass --action once for each key to join, in order. The choices: {choices}")


def choose_state(asked: Sequence[str], vectors: Mapping[str, int], warnings: list[str]) -> tuple[str, ...]:
    """Return the state keys asked for, or the usual one. A state is optional, so doubt gives none and a warning."""
    if asked:
        return _resolve(asked, vectors, "--state")
    short = {key: re.sub(r"^(observations?|obs)[./]", "", key.lower()) for key in vectors}
    for name in _STATES:
        if len(found := [key for key in vectors if short[key] == name]) == 1:
            return (found[0],)
    others = {key: width for key, width in vectors.items() if words(key) & _BODY and "action" not in key.lower()}
    if others:
        warnings.append(f"No key is plainly the robot's state, so none is read. --state may name {_choices(others)}.")
    return ()


def _rank(key: str) -> tuple[bool, bool, bool, int, str]:
    own = words(key)
    preference = -1 if own <= _PLAIN else next((i for i, word in enumerate(_MAIN) if word in own), len(_MAIN))
    return not is_colour(key), bool(own & _NOT_PRESENT), bool(own & _ON_THE_ARM), preference, natural_cased(key)


def _resolve(asked: Sequence[str], keys: Mapping[str, object], option: str) -> tuple[str, ...]:
    chosen: list[str] = []
    for name in asked:
        found = _matches(name, keys)
        if len(found) > 1:
            raise InputError(f"{option} {name!r} could be any of {_choices({key: keys[key] for key in found})}")
        found = found or sorted((key for key in keys if key.startswith((f"{name}/", f"{name}."))), key=natural_cased)
        if not found:
            raise InputError(f"{option} {name!r} is not among the choices: {_choices(keys)}")
        chosen += found
    return tuple(dict.fromkeys(chosen))


def _matches(name: str, keys: Collection[str]) -> list[str]:
    """A key answers to its whole name or to its last parts, and RLDS users know it with `steps/` in front."""
    if name in keys:
        return [name]
    name = name.lower().replace(".", "/").removeprefix("steps/")
    spelt = {key: key.lower().replace(".", "/") for key in keys}
    return [key for key in keys if spelt[key] == name] or [key for key in keys if spelt[key].endswith(f"/{name}")]


def _choices(keys: Mapping[str, object]) -> str:
    return listed((f"{key} ({keys[key]})" for key in sorted(keys, key=natural_cased)), 60) or "none"
