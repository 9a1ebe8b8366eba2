"""How the kernels are compiled and cached."""

from collections.abc import Callable
from typing import Any

import numba


def kernel(*, fastmath: bool) -> Callable[[Any], Any]:
    """Compile on first use, and keep the result on disk where Numba finds a folder that it may write to."""
    options: dict[str, Any] = {"fastmath": fastmath, "error_model": "numpy", "nogil": True}

    def compiled(function: Any) -> Any:
        try:
            return numba.njit(cache=True, **options)(function)
        except RuntimeError:
            return numba.njit(**options)(function)

    return compiled
