"""Fingerprints of all that a fit depends on, so that a saved fit is used again only where nothing has changed."""

import dis
import functools
import hashlib
import inspect
import secrets
import sys
from argparse import Namespace
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from pickle import PicklingError
from typing import Any

import joblib
import numpy as np

from heptad.shared.folders import ARRAYS, CONFIG

from ..decoder import Decoder
from ..locations import SHIPPED, locate
from .protocols import Design

_LIBRARIES = ("heptad-neuro-eeg", "heptad-shared", "numpy", "scipy", "scikit-learn")
_VALUES = (str, int, float, tuple, list, dict, set, slice, np.ndarray, np.generic, Path, Namespace)


def digest(*parts: Any) -> str:
    """Return a fingerprint of plain values."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def of_design(design: Design) -> str:
    """Cover the prepared signals, with their labels, subjects and split, and the releases that compute on them."""
    trials = design.trials
    arrays = [trials.signals, design.targets, design.classes, trials.subjects.tolist(), trials.split]
    return digest(_plain([*arrays, trials.sfreq, trials.channels]), [version(name) for name in _LIBRARIES])


def of_estimator(estimator: Any) -> str:
    """Cover its options, its code and the weights that it starts from. What cannot be pinned down never matches."""
    try:
        return digest(_plain(estimator))
    except Exception:
        return secrets.token_hex(12)


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype != object:
        return value.shape, value.dtype.str, hashlib.sha256(np.ascontiguousarray(value).data).hexdigest()
    if value is None or isinstance(value, str | bytes | int | float | np.generic | Path):
        return repr(value)
    if isinstance(value, Mapping):
        return sorted((repr(key), _plain(item)) for key, item in value.items())
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, functools.partial):
        return _plain([value.func, value.args, value.keywords])
    if inspect.isfunction(value):
        held = [value.__defaults__, value.__kwdefaults__, [cell.cell_contents for cell in value.__closure__ or ()]]
        return _code(value), _plain(value.__code__), _plain(held)
    if inspect.iscode(value):  # two lambdas on one line may differ in a name or a constant alone
        return value.co_code, value.co_firstlineno, value.co_names, _plain(value.co_consts)
    if isinstance(value, set | frozenset):
        return sorted(repr(_plain(item)) for item in value)
    if inspect.ismethod(value):
        return _plain([value.__func__, value.__self__])
    if isinstance(value, type):
        return [_code(kind) for kind in value.__mro__]
    if isinstance(value, Decoder):
        return _decoder(value)
    if hasattr(value, "get_params"):
        # FrozenEstimator and its like keep what they learnt through a clone.
        learnt = {name: item for name, item in vars(value).items() if name.endswith("_") and name[0] != "_"}
        return _plain([type(value), value.get_params(deep=False), learnt])
    if hasattr(value, "state_dict"):
        weights = {name: tensor.detach().cpu().numpy() for name, tensor in value.state_dict().items()}
        return _plain(
            [type(value), repr(value), getattr(value, "settings", None), getattr(value, "record", None), weights]
        )
    try:
        return _plain(type(value)), joblib.hash(value)
    except PicklingError:  # of a class from a file that was run and not imported
        return _plain([type(value), vars(value)])


def _decoder(decoder: Decoder) -> Any:
    """The device is left out, so that a run that was begun on one may end on another."""
    defaults = inspect.signature(type(decoder)).parameters
    options = {name: _plain(value) for name, value in decoder.get_params(deep=False).items() if name != "device"}
    changed = {name: value for name, value in options.items() if value != _plain(defaults[name].default)}
    if not hasattr(decoder, "_source"):
        return _plain(type(decoder)), changed
    sources = [decoder._source()]
    if str(getattr(decoder, "model", "")).startswith("tfm"):
        sources.append((getattr(decoder, "sizes", None) or {}).get("tokenizer") or SHIPPED / "tfm-tokenizer")
    places = [locate(source) for source in sources if isinstance(source, str | Path)]
    files = [path for place in places for path in (place, place / CONFIG, place / ARRAYS)]
    weights = [_file(path) for path in files if path.is_file()]
    return _plain(type(decoder)), changed, weights, version("torch"), version("braindecode")


def _code(thing: Any) -> Any:
    """An installed library's class or function is known by its release, and the user's own by the file it is in."""
    package = thing.__module__.partition(".")[0]
    module = sys.modules.get(package)
    place = Path(getattr(module, "__file__", None) or "")
    installed = package != "__main__" and {"site-packages", "dist-packages"} & set(place.parts)
    if installed or package == "heptad" or package in sys.stdlib_module_names:
        return thing.__module__, thing.__qualname__, str(getattr(module, "__version__", ""))
    functions = [thing] if inspect.isfunction(thing) else list(filter(inspect.isfunction, vars(thing).values()))
    # Methods that dataclasses and decorators write belong to no file, or to theirs.
    files = {Path(inspect.unwrap(function).__code__.co_filename) for function in functions}
    written = sorted(_file(path) for path in files if path.is_file())
    if not written and any(path.name != "<string>" or package == "__main__" for path in files):
        raise LookupError(f"the code of {thing.__qualname__} is in no file")
    return thing.__qualname__, written, _plain(_variables(functions))


def _variables(functions: Sequence[Any]) -> dict[str, Any]:
    """Return the global values that these functions read, also through the functions of their file that they call.

    A script that loops over a setting changes such a value, and not its file.
    """
    found: dict[str, Any] = {}
    pending, seen = [(function.__code__, function.__globals__) for function in functions], set()
    while pending:
        code, scope = pending.pop()
        if code in seen:
            continue
        seen.add(code)
        pending += [(inner, scope) for inner in code.co_consts if inspect.iscode(inner)]
        for name in {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"} & set(scope):
            if inspect.isfunction(value := scope[name]) and value.__globals__ is scope:
                pending.append((value.__code__, scope))
            elif isinstance(value, _VALUES):
                found[name] = value
    return found


def _file(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
