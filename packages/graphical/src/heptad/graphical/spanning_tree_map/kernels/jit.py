"""How the kernels are compiled and cached."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Numba renews a cached kernel only when the kernel's own file changes. These files are compiled into kernels that
# stand elsewhere, so their digest goes into every kernel's name, from which Numba names its cache files.
_COMMON_FILES = ("jit.py", "graph.py", "messages.py", "ordering.py")
_DIGEST = hashlib.sha256(b"".join(Path(__file__).with_name(name).read_bytes() for name in _COMMON_FILES)).hexdigest()

# Without Numba's runtime a kernel cannot allocate, and in return counts no references. Those counts are atomic, so
# threads that share a model would contend for them on every call.
_OPTIONS = {"nogil": True, "_nrt": False, "fastmath": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, and keep it on disk."""
    function.__qualname__ += f"_{_DIGEST[:8]}"
    try:
        return cast(Function, numba.njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:  # Numba found no folder that it may write to.
        return cast(Function, numba.njit(**_OPTIONS)(function))


def inline(function: Function) -> Function:
    """Compile a short function into the kernels that call it."""
    return cast(Function, numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function))


def vectorised(function: Function) -> Function:
    """Like `inline`, for a function of finite numbers whose minima may be taken in any order."""
    options = _OPTIONS | {"fastmath": {"nnan", "ninf", "nsz", "reassoc"}}
    return cast(Function, numba.njit(forceinline=True, no_cpython_wrapper=True, **options)(function))


def routine(function: Function) -> Function:
    """Compile a longer function that only kernels call."""
    return cast(Function, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))
