"""Compiling functions with numba, which needs no compiler on the user's machine.

numba's cache does not notice a change to a function in another file, so compiled functions that
call each other share one. numba cannot type `:=` inside a condition.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",  # a check for division by zero would prevent vectorising
    "fastmath": {"contract"},  # fused multiply-add, and no reordering
    "forceinline": True,  # a call would copy every array of every tuple that it passes
    "no_cfunc_wrapper": True,
    "_nrt": False,  # so they cannot allocate. Threads would contend for the reference counts.
}


def compiled(function: Function) -> Function:
    """Compile a function at its first call, and keep the result on disk."""
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)  # type: ignore[no-any-return]
    except RuntimeError:  # no folder can be written to, so every process compiles
        return numba.njit(**_OPTIONS)(function)  # type: ignore[no-any-return]
