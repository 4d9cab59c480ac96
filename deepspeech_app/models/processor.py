"""What this CPU can do, and the settings of the process that make it fast."""

import ctypes
import os
import platform
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import torch

# From glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
_SLOW_SECONDS = 0.2  # beside such work, it costs little to fetch its memory anew


@cache
def cpu_capabilities() -> Mapping[str, Any]:
    """Facts about this processor: at least `cpu_name`, and on x86 `avx512_bf16`."""
    if hasattr(torch.cpu, "get_capabilities"):  # not in older releases, such as 2.10
        return torch.cpu.get_capabilities()
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return {
        "cpu_name": named[1] if named else platform.processor(),
        "avx512_bf16": torch.cpu._is_avx512_bf16_supported(),
        "instructions": torch.backends.cpu.get_cpu_capability(),
    }


def describe_cpu() -> str:
    """The processor's name, and the instructions that torch uses on it."""
    name = cpu_capabilities().get("cpu_name") or platform.machine()
    return f"{name} ({torch.backends.cpu.get_cpu_capability()})"


def usable_cores() -> int:
    """The number of cores that this process may run on."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return cores or 1


def tune_cpu(threads: int | None) -> None:
    """Set the process up for training. Call it first, so that torch's threads inherit that."""
    if threads:
        torch.set_num_threads(threads)
    torch.set_flush_denormal(True)  # vanishing gradients become denormal, which is slow
    # Keep freed memory, to avoid page faults on the same large buffers at every step.
    _set_malloc_options(mapped_blocks=0, trim_bytes=-1)


def flush_denormals(is_on: bool) -> None:
    """Choose whether denormals count as zero, also in those of torch's threads that exist."""
    torch.set_flush_denormal(is_on)
    runtime = ctypes.CDLL(torch._C.__file__)  # its symbols include those of its libraries
    if hasattr(runtime, "GOMP_parallel"):
        in_each_thread = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
        runtime.GOMP_parallel(in_each_thread(lambda _: torch.set_flush_denormal(is_on)), None, 0, 0)


def stop_keeping_memory() -> None:
    """Undo what `tune_cpu` did to the allocator, and give the kept memory back."""
    _set_malloc_options(mapped_blocks=65_536, trim_bytes=128 * 1024)  # glibc's defaults
    _release_freed_memory()


def _set_malloc_options(mapped_blocks: int, trim_bytes: int) -> None:
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_MMAP_MAX, mapped_blocks)
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, trim_bytes)


def limit_kernel_caches() -> None:
    """Have torch and oneDNN keep few kernels, not 1,024 each. Call it before any tensor work.

    Every clip has a new length, so they are never used again, and come to hundreds of megabytes.
    """
    for name in ("LRU_CACHE_CAPACITY", "ONEDNN_PRIMITIVE_CACHE_CAPACITY"):
        os.environ.setdefault(name, "32")


@contextmanager
def giving_memory_back() -> Iterator[None]:
    """Release what a slow block has freed. Clips of many lengths would leave gigabytes of gaps."""
    started = time.monotonic()
    yield
    if time.monotonic() - started > _SLOW_SECONDS:
        _release_freed_memory()


def _release_freed_memory() -> None:
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
