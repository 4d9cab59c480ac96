"""Where the network runs, and in which precision."""

import ctypes
import os
import platform
import random

import numpy as np
import torch

from deepspeech_app.config.train import Precision

_HALF_TYPES = {Precision.bf16: torch.bfloat16, Precision.fp16: torch.float16}
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h


def choose_device(cpu_only: bool = False, local_rank: int = 0) -> torch.device:
    """This rank's accelerator, of any kind that torch supports, or else the CPU."""
    accelerator = None if cpu_only else torch.accelerator.current_accelerator(check_available=True)
    if accelerator is None:
        return torch.device("cpu")
    index = local_rank % torch.accelerator.device_count()
    if index:
        torch.accelerator.set_device_index(index)
    return torch.device(accelerator.type, index)


def choose_precision(precision: Precision, device: torch.device) -> Precision:
    if precision is not Precision.auto:
        return precision
    # Not bf16: every GPU with tensor cores has fp16, and cuDNN's recurrent kernels are made for it.
    return Precision.fp16 if device.type == "cuda" else Precision.fp32


def has_fast_bf16(device: torch.device) -> bool:
    """Whether it multiplies bfloat16 matrices in hardware. Emulation is slower than fp32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def half_precision(device: torch.device) -> Precision:
    """The 16-bit type for inference. A CPU that is fast at bf16 may still emulate fp16."""
    return Precision.bf16 if device.type == "cpu" and has_fast_bf16(device) else Precision.fp16


def autocast(device: torch.device, precision: Precision) -> torch.autocast:
    dtype = _HALF_TYPES.get(precision)
    return torch.autocast(device.type, dtype, enabled=dtype is not None)


def seed_generators(device: torch.device, seed: int) -> None:
    """Seed every generator that a model may draw from. `torch.manual_seed` would be slower."""
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)
    np.random.seed(seed % 2**32)
    random.seed(seed)


def set_deterministic(device: torch.device, wanted: bool) -> None:
    """CPU kernels are deterministic already."""
    torch.backends.cudnn.deterministic = wanted
    torch.backends.cudnn.benchmark = False  # it would search again for every batch's shape
    if device.type != "cpu":
        if wanted:
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(wanted)


def tune_cpu(threads: int | None) -> None:
    """Call this before any tensor work, so that torch's threads inherit the settings."""
    if threads:
        torch.set_num_threads(threads)
    torch.set_flush_denormal(True)  # vanishing gradients become denormal, which is slow
    if platform.libc_ver()[0] == "glibc":
        # Keep freed memory, to avoid page faults on the same large buffers at every step.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)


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
