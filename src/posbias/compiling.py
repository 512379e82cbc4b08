"""Compiling loops with Numba."""

from collections.abc import Callable
from typing import Any

import numba


def compiled(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """This is `numba.njit` with its cache. Where nothing can be written, each process compiles the loop anew."""

    def decorate(function: Callable[..., Any]) -> Any:
        try:
            return numba.njit(cache=True, **options)(function)
        except RuntimeError:  # Numba found no folder for its cache
            return numba.njit(**options)(function)

    return decorate
