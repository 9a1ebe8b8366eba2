"""How CPU kernels are compiled and cached. The domains bring Numba."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(*freedoms: str) -> Callable[[Function], Function]:
    """Compile a function and keep it on disk. `freedoms` are LLVM's fast-math flags."""
    options = {"nogil": True, "error_model": "numpy", "fastmath": set(freedoms) or False}

    def compiled(function: Function) -> Function:
        try:
            return cast(Function, numba.njit(cache=True, **options)(function))
        except RuntimeError:  # Numba found no folder that it may write to.
            return cast(Function, numba.njit(**options)(function))

    return compiled


# Rounds as torch does, operation by operation.
exact = kernel()
# May fuse and reorder sums, which vectorises them. It does not assume finite numbers.
fast = kernel("contract", "reassoc", "nsz")
