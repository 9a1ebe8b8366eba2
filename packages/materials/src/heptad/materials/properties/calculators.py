"""Any ASE calculator by name, and what to make of its output and its failures."""

import ctypes
import inspect
import json
import os
import re
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from dataclasses import dataclass, field
from functools import reduce
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from heptad.shared.errors import ComputationError, InputError
from heptad.shared.locations import CONFIG

_IMPORTABLE = re.compile(r"[^\W\d]\w*(\.\w+)*:[^\W\d]\w*(\.\w+)*")
# These of ASE's calculators list all their keywords, and ignore a misspelt one.
_CLOSED = ("emt", "lj", "morse")


@dataclass(frozen=True)
class CalculatorSpec:
    """How to make a calculator. Unlike many calculators, it is small and can be sent to a worker."""

    name: str
    device: str = "auto"
    options: Mapping[str, Any] = field(default_factory=dict)


def open_calculator(spec: Any, device: str = "auto", *, options: Mapping[str, Any] | None = None) -> Any:
    """Return the ASE calculator that `spec` stands for, made with the keyword arguments `options`.

    `spec` is a MatRIS folder, shipped name or checkpoint; the name of one of ASE's own, such as "emt"; or
    "module:attribute", a class or a function that makes one. It may also be a `CalculatorSpec`, or a calculator, which
    is returned as it is.
    """
    from ase.calculators.names import names

    if isinstance(spec, CalculatorSpec):
        chosen = spec.device if device == "auto" else device
        return open_calculator(spec.name, chosen, options={**spec.options, **(options or {})})
    if not isinstance(spec, str | os.PathLike):
        if not _is_calculator(spec):
            raise InputError(f"a calculator is an ASE calculator or a name for one, not {spec!r:.60}")
        if options:
            raise InputError("options are for making a calculator, and this one is already made")
        return spec
    name, keywords = os.fspath(spec), dict(options or {})
    with chatter_to_stderr():
        if isinstance(spec, str) and name.lower() in names and not Path(name, CONFIG).exists():
            return _made(name, _from_ase(name.lower(), keywords), device, keywords)
        if isinstance(spec, str) and _IMPORTABLE.fullmatch(name) and not Path(name).exists():
            return _made(name, _imported(name), device, keywords)
        return _matris(name, device, keywords)


def parse_options(pairs: Iterable[str]) -> dict[str, Any]:
    """Return keyword arguments from "key=value". A value is JSON, or else plain text."""
    options: dict[str, Any] = {}
    for pair in pairs:
        key, equals, text = (part.strip() for part in pair.partition("="))
        if not equals or not key.isidentifier():
            raise InputError(f"--option {pair!r} must have the form key=value, such as sigma=3.4")
        if key in options:
            raise InputError(f"--option {key} is given twice")
        # As text, Python's False would be true, and .5 no number.
        text = {"True": "true", "False": "false", "None": "null"}.get(text, text)
        try:
            options[key] = json.loads(text)
        except (ValueError, RecursionError):
            if text.startswith(("[", "{", '"')):
                raise InputError(f"--option {key}: {text[:60]!r} is not JSON, whose text needs double quotes") from None
            options[key] = float(text) if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", text) else text
    return options


def forget(calculator: Any) -> None:
    """Clear what a calculator keeps of earlier structures, such as its neighbour list or half a failed calculation."""
    if callable(reset := getattr(calculator, "reset", None)):
        reset()


def contact_of(calculator: Any) -> str | None:
    """Return the calculator's sentence on atoms that its last structure held closer than any in training."""
    contact = getattr(calculator, "contact", None)
    return None if contact is None else str(contact)


@contextmanager
def calculating() -> Iterator[None]:
    """Turn whatever a calculator raises into one of Heptad's two errors."""
    try:
        yield
    except (InputError, ComputationError):
        raise
    except NotImplementedError as error:
        raise InputError(f"the calculator cannot do this: {error}") from error
    except MemoryError as error:
        raise ComputationError("the calculation ran out of memory") from error
    except Exception as error:
        raise ComputationError(f"the calculation failed with {type(error).__name__}: {error}") from error


@contextmanager
def chatter_to_stderr() -> Iterator[None]:
    """Send to standard error what Python, compiled code and child processes write to standard output."""
    with ExitStack() as stack:
        # The streams belong to the whole process, so only its main thread may swap them.
        if threading.current_thread() is threading.main_thread():
            with suppress(OSError):
                _flush()
                saved = os.dup(1)
                stack.callback(os.close, saved)
                os.dup2(2, 1)
                stack.callback(os.dup2, saved, 1)
                stack.callback(_flush)
            stack.enter_context(redirect_stdout(sys.stderr))
        yield


def _flush() -> None:
    for stream in (sys.stdout, sys.__stdout__):
        if stream is not None and not stream.closed:
            stream.flush()
    if os.name == "posix":
        ctypes.CDLL(None).fflush(None)


def _is_calculator(thing: Any) -> bool:
    methods = ("get_potential_energy", "get_forces")
    is_atoms = hasattr(thing, "get_positions")
    return not isinstance(thing, type) and not is_atoms and all(hasattr(thing, method) for method in methods)


def _from_ase(name: str, keywords: Mapping[str, Any]) -> Any:
    from ase.calculators.calculator import get_calculator_class

    try:
        maker = get_calculator_class(name)
    except (ImportError, AttributeError) as error:
        raise InputError(f"ASE's calculator {name} cannot be loaded: {error}") from None
    if name in _CLOSED and (unknown := sorted(set(keywords) - set(maker.default_parameters))):
        raise InputError(f"{name} has no option {unknown[0]!r}; it has {', '.join(maker.default_parameters)}")
    return maker


def _imported(name: str) -> Any:
    module, attribute = name.split(":")
    top, here = module.partition(".")[0], Path.cwd()
    # A script beside the user's files is found too, but it hides no installed package.
    beside = top not in sys.modules and find_spec(top) is None
    if beside:
        sys.path.append(str(here))
    try:
        return reduce(getattr, attribute.split("."), import_module(module))
    except Exception as error:
        raise InputError(f"{name} cannot be imported: {type(error).__name__}: {error}") from error
    finally:
        if beside:
            sys.path.remove(str(here))


def _made(name: str, maker: Any, device: str, keywords: dict[str, Any]) -> Any:
    if _is_calculator(maker):
        return open_calculator(maker, options=keywords)
    if not callable(maker):
        raise InputError(f"{name} is neither an ASE calculator nor a class or function that makes one")
    if device != "auto":
        try:
            taken = [key for key in ("device", "use_device") if key in inspect.signature(maker).parameters]
        except ValueError:
            taken = []
        if taken:
            keywords.setdefault(taken[0], device)
        elif device != "cpu":
            raise InputError(f"{name} has no argument called device; leave out --device, or pass its own by --option")
    try:
        calculator = maker(**keywords)
    except Exception as error:
        raise InputError(
            f"{name} cannot be made: {type(error).__name__}: {error}. Its arguments are given as --option key=value"
        ) from error
    if not _is_calculator(calculator):
        raise InputError(f"{name} gives a {type(calculator).__name__}, which is not an ASE calculator")
    return calculator


def _matris(name: str, device: str, keywords: dict[str, Any]) -> Any:
    from ..matris.calculator import MatRISCalculator

    known = [key for key in inspect.signature(MatRISCalculator).parameters if key not in ("path", "device", "kwargs")]
    if unknown := sorted(set(keywords) - set(known)):
        raise InputError(f"a MatRIS model has no option {unknown[0]!r}; it has {', '.join(known)}")
    try:
        return MatRISCalculator(name, device=device, **keywords)
    except InputError as error:
        if Path(name).exists() or name not in str(error):
            raise
        raise InputError(
            f"{str(error).rstrip('.')}. Other calculators go by ASE's name, such as emt, or by module:attribute"
        ) from None
