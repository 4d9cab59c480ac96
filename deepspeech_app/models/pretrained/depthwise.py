"""Convolving each channel over time."""

import torch
from torch import Tensor
from torch.nn import functional


def depthwise(x: Tensor, kernel: Tensor, ahead: int) -> Tensor:
    """[batch, frames, width] to the same. `kernel` is [width, 1, size], and looks `ahead`."""
    x = functional.pad(x, (0, 0, kernel.shape[2] - 1 - ahead, ahead))
    # In fp32 on a CPU: with AMX, torch 2.13 gets some grouped bfloat16 convolutions wrong.
    with torch.autocast("cpu", enabled=False):
        x = x.float() if x.is_cpu else x
        image = x[:, None].permute(0, 3, 1, 2)  # channels last, which needs no copy
        image = functional.conv2d(image, kernel[:, :, None], groups=len(kernel))
    return image[:, :, 0].transpose(1, 2)
