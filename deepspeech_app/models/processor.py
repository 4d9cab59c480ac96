"""What this CPU can do, and the settings of the process that make it fast."""

import ctypes
import os
import platform
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import torch

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h
_MALLOC_DEFAULTS = {_M_TRIM_THRESHOLD: 128 * 1024, _M_MMAP_MAX: 65_536}


@cache
def cpu_capabilities() -> Mapping[str, Any]:
    """It has at least `cpu_name`, and on x86 `avx512_bf16`."""
    if hasattr(torch.cpu, "get_capabilities"):  # not in older releases, such as 2.7
        return torch.cpu.get_capabilities()
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return {
        "cpu_name": named[1] if named else platform.processor(),
        "avx512_bf16": torch.cpu._is_avx512_bf16_supported(),
        "instructions": torch.backends.cpu.get_cpu_capability(),
    }


def describe_cpu() -> str:
    name = cpu_capabilities().get("cpu_name") or platform.machine()
    return f"{name} ({torch.backends.cpu.get_cpu_capability()})"


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return cores or 1


def tune_cpu(threads: int | None) -> None:
    """Call this before any tensor work, so that torch's threads inherit the settings."""
    if threads:
        torch.set_num_threads(threads)
    torch.set_flush_denormal(True)  # vanishing gradients become denormal, which is slow
    # Keep freed memory, to avoid page faults on the same large buffers at every step.
    _set_malloc_options({_M_MMAP_MAX: 0, _M_TRIM_THRESHOLD: -1})


def flush_denormals(is_on: bool) -> None:
    """Set it in torch's threads too. They inherit it when they start, but may exist already."""
    torch.set_flush_denormal(is_on)
    runtime = ctypes.CDLL(torch._C.__file__)  # its symbols include those of its libraries
    if hasattr(runtime, "GOMP_parallel"):
        in_each_thread = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
        runtime.GOMP_parallel(in_each_thread(lambda _: torch.set_flush_denormal(is_on)), None, 0, 0)


def stop_keeping_memory() -> None:
    _set_malloc_options(_MALLOC_DEFAULTS)
    release_freed_memory()


def _set_malloc_options(options: dict[int, int]) -> None:
    if platform.libc_ver()[0] == "glibc":
        for option, value in options.items():
            ctypes.CDLL(None).mallopt(option, value)


def limit_kernel_caches() -> None:
    """Call this before any tensor work. By default, torch and oneDNN keep 1,024 kernels each.

    Every clip has a new length, so they are never used again, and come to hundreds of megabytes.
    """
    for name in ("LRU_CACHE_CAPACITY", "ONEDNN_PRIMITIVE_CACHE_CAPACITY"):
        os.environ.setdefault(name, "32")


def release_freed_memory() -> None:
    """oneDNN keeps a little for each new shape, which pins the large freed buffers around it."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
