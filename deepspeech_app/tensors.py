"""Tensors on their way to an accelerator."""

import torch
from torch import Tensor

_SIZES_PER_OCTAVE = 8


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy without waiting for the work that is queued on the device.

    CUDA can do so only from page-locked memory. On MPS, the copy could outlive its source.
    """
    if device.type == "cuda" and tensor.is_cpu:
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=device.type not in ("cpu", "mps"))


def padded_length(samples: int, device: torch.device) -> int:
    """cuDNN and cuFFT make a plan for each new shape, so an accelerator gets only a few lengths."""
    if device.type == "cpu":
        return samples
    step = max(1, (1 << samples.bit_length()) // (2 * _SIZES_PER_OCTAVE))
    return -(-samples // step) * step
