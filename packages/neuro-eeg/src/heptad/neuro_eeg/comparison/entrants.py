"""The decoders of a benchmark, from names with options, factories and estimators."""

import os
import re
import sys
from collections.abc import Iterable, Mapping
from contextlib import redirect_stdout
from importlib import import_module, util
from pathlib import Path
from typing import Any

from sklearn.base import clone

from heptad.shared import InputError

from ..catalogue import BACKBONES, CLASSICAL, NETWORKS, make_decoder
from ..decoder import Decoder

Decoders = str | Iterable[str] | Mapping[str, Any]
_FACTORY = re.compile(r"(?P<place>.+?\.py|[\w.]+):(?P<factory>[^\W\d]\w*)(?P<options>:.*)?")
# A colon starts an option only before "name=", so that a value may be a Windows path.
_OPTION = re.compile(r":(?=\s*[\w.-]+\s*=)")
_WORDS = {"true": True, "yes": True, "false": False, "no": False, "none": None}
_TEXTS = ("name", "pretrained", "sizes.tokenizer")


def read_decoders(decoders: Decoders, *, epochs: int | None = None, device: str | None = None) -> dict[str, Any]:
    """Return unfitted estimators by name. `epochs` and `device` go to the networks that are given as text."""
    given: list[tuple[Any, Any]]
    if isinstance(decoders, Mapping):
        given = list(decoders.items())
    elif isinstance(decoders, str):
        given = [(None, text) for text in decoders.split(",") if text.strip()]
    else:
        several = isinstance(decoders, Iterable) and not hasattr(decoders, "fit")  # a forest is iterable too
        given = [(None, item) for item in (decoders if several else [decoders])]
    entrants: dict[str, Any] = {}
    for name, item in given:
        usual, estimator = _from_text(item.strip(), epochs, device) if isinstance(item, str) else (_name(item), item)
        name = usual if name is None else str(name)
        if isinstance(estimator, type) or not all(hasattr(estimator, method) for method in ("fit", "predict")):
            raise InputError(f"{name}: is not an estimator, which is an object with the methods fit and predict")
        try:
            clone(estimator, safe=False)
        except Exception as error:
            raise InputError(f"{name}: scikit-learn cannot clone it for each fit ({error})") from error
        if name in entrants:
            raise InputError(f"the decoder {name} is named twice")
        entrants[name] = estimator
    if not entrants:
        raise InputError(f"name at least one decoder, of {', '.join([*CLASSICAL, *BACKBONES, *NETWORKS])}")
    return entrants


def adaptable(estimator: Any) -> bool:
    """Whether protocols 5 and 6 can train it further."""
    return estimator.adaptable if isinstance(estimator, Decoder) else hasattr(estimator, "partial_fit")


def prepared(estimator: Any, task: str, seed: int) -> Any:
    """Return an unfitted copy for this task. `seed` is added to each seed and random_state that it has."""
    copy = clone(estimator, safe=False)
    changes: dict[str, Any] = {"task": task} if isinstance(copy, Decoder) else {}
    for name, value in _seeds(copy).items():
        changes[name] = (value or 0) + seed
    return copy.set_params(**changes) if changes else copy


def is_random(estimator: Any) -> bool:
    """Whether another seed may give another fit. Of a foreign estimator, that cannot be ruled out."""
    return not isinstance(estimator, Decoder) or bool(_seeds(estimator))


def _seeds(estimator: Any) -> dict[str, int | None]:
    options = estimator.get_params() if hasattr(estimator, "get_params") else {}
    seeds = {name: v for name, v in options.items() if name.rpartition("__")[2] in ("seed", "random_state")}
    return {name: value for name, value in seeds.items() if value is None or isinstance(value, int)}


def _name(estimator: Any) -> str:
    return (getattr(estimator, "model", "") if isinstance(estimator, Decoder) else "") or type(estimator).__name__


def _from_text(text: str, epochs: int | None, device: str | None) -> tuple[str, Any]:
    model, colon, rest = text.partition(":")
    model = model.strip().lower().replace("_", "-")
    if model not in (*CLASSICAL, *BACKBONES, *NETWORKS) and (found := _FACTORY.fullmatch(text)):
        options = _options(text, found["options"] or "")
        name = options.pop("name", None) or found["factory"] + (found["options"] or "")
        return name, _from_factory(found["place"], found["factory"], options)
    options = _options(text, colon + rest)
    name = options.pop("name", None) or model + colon + rest
    options = {key.replace("-", "_"): value for key, value in options.items()}
    if fixed := [key for key in ("task", "sfreq", "channels", "model") if key in options]:
        raise InputError(f"{text}: {fixed[0]} is not an option of one decoder in a benchmark")
    if model in BACKBONES or model in NETWORKS:
        if epochs is not None and not {"epochs", "minutes", "updates"} & set(options):
            options["epochs"] = epochs
        if device is not None:
            options.setdefault("device", device)
    return name, make_decoder(model, **options)


def _options(text: str, tail: str) -> dict[str, Any]:
    """Read ":head=rhop:sizes.width=32"."""
    stray, *pairs = _OPTION.split(tail)
    if stray:
        raise InputError(f"{text}: an option is written :name=value, as in csp:filters=4:bands=8-13+13-30")
    options: dict[str, Any] = {}
    for key, value in (map(str.strip, pair.split("=", 1)) for pair in pairs):
        outer, dot, inner = key.partition(".")
        if outer in options and not (dot and isinstance(options[outer], dict)):
            raise InputError(f"{text}: {outer} is given twice")
        parsed = value if key in _TEXTS else _value(value)
        options[outer] = options.get(outer, {}) | {inner: parsed} if dot else parsed
    return options


def _value(text: str) -> Any:
    """Read a word, a number, a band such as 8-13, or a list of them with + between."""
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    if "+" in text:
        return [_value(part) for part in text.split("+")]
    if found := re.fullmatch(r"(\d*\.?\d+)-(\d*\.?\d+)", text):
        return float(found[1]), float(found[2])
    return _WORDS.get(text.lower(), text)


def _from_factory(place: str, factory: str, options: Mapping[str, Any]) -> Any:
    """Run the user's own code, which may fail in any way."""
    if place.endswith(".py") and not Path(place).is_file():
        raise InputError(f"{place}: there is no such file")
    folder = os.fspath(Path(place).resolve().parent if place.endswith(".py") else Path.cwd())
    if folder not in sys.path:
        sys.path.append(folder)
    try:
        with redirect_stdout(sys.stderr):
            made = getattr(_run_file(Path(place)) if place.endswith(".py") else import_module(place), factory)
            ready = hasattr(made, "fit") and not isinstance(made, type)
            return (clone(made).set_params(**options) if options else made) if ready else made(**options)
    except Exception as error:
        raise InputError(f"{place}:{factory}: gives no estimator ({type(error).__name__}: {error})") from error


def _run_file(path: Path) -> Any:
    """Return a file as a module that cannot be imported, so that workers are sent its code and need not find it."""
    name = f"heptad_user_{path.stem}"
    specification = util.spec_from_file_location(name, path.resolve())
    assert specification is not None
    assert specification.loader is not None
    sys.modules[name] = module = util.module_from_spec(specification)
    try:
        specification.loader.exec_module(module)
    finally:
        del sys.modules[name]
    return module
