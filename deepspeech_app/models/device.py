"""Where the network runs, and in which precision."""

import logging
import os
import random
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from deepspeech_app.config.train import Device, Precision
from deepspeech_app.errors import SettingError
from deepspeech_app.models.processor import cpu_capabilities

log = logging.getLogger(__name__)

HALF_TYPES = {Precision.bf16: torch.bfloat16, Precision.fp16: torch.float16}
_DETERMINISM: Any = torch.utils.deterministic  # its one setting has no type
_PYTORCH_BUILDS = "Install a build that suits it, from https://pytorch.org/get-started"


def choose_device(
    wanted: Device = Device.auto, local_rank: int | None = None, key: str = "training.device"
) -> torch.device:
    """This rank's device, or with no rank the current one. Messages name the setting `key`."""
    if wanted is Device.cpu:
        return torch.device("cpu")
    if wanted is Device.mps:
        if not torch.backends.mps.is_available():
            raise SettingError(f"{key}=mps, but torch {torch.__version__} finds no Apple GPU here.")
        return torch.device("mps", 0)
    if not (problem := why_no_cuda(local_rank)):
        return torch.device("cuda", torch.cuda.current_device())
    if wanted is Device.cuda:
        raise SettingError(f"{key} asks for CUDA, but {problem}.")
    if os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1") and (name := _nvidia_gpu()):
        log.warning("Using the CPU. This machine has a GPU (%s), but %s.", name, problem)
    elif torch.backends.mps.is_available() and key == "training.device":
        log.info("Using the CPU. To try the Apple GPU, which is untested, add %s=mps.", key)
    other = torch.accelerator.current_accelerator(check_available=True)
    if other is None or other.type in ("cuda", "mps"):
        return torch.device("cpu")
    if local_rank is not None:
        torch.accelerator.set_device_index(local_rank % torch.accelerator.device_count())
    return torch.device(other.type, torch.accelerator.current_device_index())


def why_no_cuda(local_rank: int | None = None) -> str | None:
    """Say why CUDA cannot be used. With no reason, this rank's GPU is now the current one."""
    name = f"torch {torch.__version__}"
    if not torch.backends.cuda.is_built():
        return f"{name} was built without CUDA. {_PYTORCH_BUILDS}"
    if not torch.cuda.is_available():
        if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
            return f"{name} finds no GPU with CUDA_VISIBLE_DEVICES={visible!r}"
        return f"{name} finds no GPU with a driver for CUDA {torch.version.cuda}. {_PYTORCH_BUILDS}"
    try:
        if local_rank is not None:
            torch.cuda.set_device(local_rank % torch.cuda.device_count())
        torch.ones(1, device="cuda").item()  # fails on a GPU for which the build has no kernels
    except RuntimeError as error:
        return f"{name} cannot run on the GPU ({str(error).splitlines()[0]})"
    return None


def _nvidia_gpu() -> str:
    """The first one's name, from the driver, or nothing."""
    command = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    try:
        names = subprocess.run(command, capture_output=True, text=True, timeout=10, check=True)
    except (OSError, subprocess.SubprocessError):
        return ""
    return names.stdout.partition("\n")[0].strip()


def choose_precision(precision: Precision, device: torch.device, trains_encoder: bool) -> Precision:
    """Settle `auto` for this device."""
    if precision is not Precision.auto:
        return precision
    if device.type != "cuda":
        return Precision.fp32
    # A deep encoder is safer with bfloat16's range. cuDNN's recurrent kernels are made for fp16.
    return Precision.bf16 if trains_encoder and has_fast_bf16(device) else Precision.fp16


def frozen_precision(device: torch.device) -> Precision:
    """The fastest type in which a frozen encoder can run."""
    if has_fast_bf16(device):
        return Precision.bf16
    return Precision.fp16 if device.type == "cuda" else Precision.fp32


def has_fast_bf16(device: torch.device) -> bool:
    """Whether it multiplies bfloat16 matrices in hardware. Emulation is slower than fp32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(cpu_capabilities().get("avx512_bf16"))


def half_precision(device: torch.device) -> Precision:
    """The 16-bit type for inference, or fp32 on a CPU that could only emulate one."""
    if device.type != "cpu":
        return Precision.fp16
    if has_fast_bf16(device):
        return Precision.bf16
    log.warning("Using fp32 despite model.use_half: this processor is slower in 16-bit floats.")
    return Precision.fp32


def autocast(device: torch.device, precision: Precision) -> torch.autocast:
    """The context in which a model runs in this precision."""
    dtype = HALF_TYPES.get(precision)
    return torch.autocast(device.type, dtype, enabled=dtype is not None)


def seed_generators(device: torch.device, seed: int) -> None:
    """Seed every generator that a model may draw from. `torch.manual_seed` would be slower."""
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)
    np.random.seed(seed % 2**32)
    random.seed(seed)


def set_deterministic(device: torch.device, wanted: bool) -> None:
    """Choose whether an accelerator's kernels must be repeatable. A CPU's always are."""
    torch.backends.cudnn.deterministic = wanted
    torch.backends.cudnn.benchmark = False  # it would search again for every batch's shape
    if device.type != "cpu":
        torch.use_deterministic_algorithms(wanted)
        # That mode would launch a fill for each new tensor, and nothing here reads one unwritten.
        _DETERMINISM.fill_uninitialized_memory = False


@contextmanager
def kernel_choices_kept() -> Iterator[None]:
    """Undo `set_deterministic` afterwards, for a notebook's other work."""
    cudnn = torch.backends.cudnn
    cudnn_flags = cudnn.deterministic, cudnn.benchmark
    mode = torch.get_deterministic_debug_mode()
    fills = _DETERMINISM.fill_uninitialized_memory
    try:
        yield
    finally:
        cudnn.deterministic, cudnn.benchmark = cudnn_flags
        torch.set_deterministic_debug_mode(mode)
        _DETERMINISM.fill_uninitialized_memory = fills
