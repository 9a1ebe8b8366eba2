"""Fingerprints of all that a fit depends on, so that a saved fit is used again only where nothing has changed."""

import functools
import hashlib
import inspect
import secrets
import sys
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from pickle import PicklingError
from typing import Any

import joblib
import numpy as np

from heptad.shared.folders import ARRAYS, CONFIG

from ..decoder import Decoder
from ..locations import locate
from .protocols import Design

_LIBRARIES = ("heptad-neuro-eeg", "heptad-shared", "numpy", "scipy", "scikit-learn")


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
        return _code(value), value.__code__.co_code, value.__code__.co_firstlineno, _plain(held)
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
        return _plain([type(value), repr(value), getattr(value, "settings", None), weights])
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
    source = decoder._source()
    files = [locate(source) / name for name in (CONFIG, ARRAYS)] if isinstance(source, str | Path) else []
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
    functions = [thing] if inspect.isfunction(thing) else filter(inspect.isfunction, vars(thing).values())
    # Methods that dataclasses and decorators write belong to no file, or to theirs.
    files = {Path(inspect.unwrap(function).__code__.co_filename) for function in functions}
    written = sorted(_file(path) for path in files if path.is_file())
    if not written and any(path.name != "<string>" or package == "__main__" for path in files):
        raise LookupError(f"the code of {thing.__qualname__} is in no file")
    return thing.__qualname__, written


def _file(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
