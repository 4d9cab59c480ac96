"""Running jobs on torch's own threads.

After each operation, those threads spin for a while, so they start a job at once. A thread of our
own would have to share a core with one of them.
"""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import torch

_Body = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_runtime: Any = ctypes.CDLL(torch._C.__file__)  # its symbols include those of its libraries


def run_side_by_side(jobs: Sequence[Callable[[], object]]) -> None:
    """The jobs must release the GIL. Without GNU's OpenMP interface, they run in turn."""
    if min(len(jobs), torch.get_num_threads()) == 1 or not hasattr(_runtime, "GOMP_parallel"):
        for job in jobs:
            job()
        return
    errors: list[BaseException] = []

    def body(_: object) -> None:
        try:
            for job in jobs[_runtime.omp_get_thread_num() :: _runtime.omp_get_num_threads()]:
                job()
        except BaseException as error:  # ctypes would only print it
            errors.append(error)

    _runtime.GOMP_parallel(_Body(body), None, 0, 0)
    if errors:
        raise errors[0]
