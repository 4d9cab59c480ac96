"""Tensors on their way to an accelerator, and tensors that are sharded between ranks."""

import hashlib
from collections.abc import Mapping
from typing import Any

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


def digest_of(weights: Mapping[str, Tensor]) -> str:
    """A hash of the tensors' names and values."""
    digest = hashlib.sha256()
    for name, tensor in weights.items():
        digest.update(name.encode())
        digest.update(tensor.cpu().contiguous().numpy().data)
    return digest.hexdigest()


def is_sharded(tensor: Tensor) -> bool:
    """Whether it is a DTensor, whose module is too slow to import for every run."""
    return hasattr(tensor, "device_mesh")


def local_part(tensor: Any) -> Tensor:
    """This rank's share, in the same memory."""
    part: Tensor = tensor.detach().to_local() if is_sharded(tensor) else tensor
    return part


def gathered(tensor: Any) -> Tensor:
    """If it is sharded, every rank must call this."""
    whole: Tensor = tensor.detach().full_tensor() if is_sharded(tensor) else tensor
    return whole


def sharded_like(whole: Tensor, like: Any) -> Tensor:
    """Every rank has `whole`, and keeps its share. A scalar, such as Adam's step, stays whole."""
    if not (is_sharded(like) and whole.dim()):
        return whole
    from torch.distributed.tensor import distribute_tensor

    return distribute_tensor(whole, like.device_mesh, like.placements, src_data_rank=None)
