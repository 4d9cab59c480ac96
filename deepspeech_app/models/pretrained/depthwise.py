"""Convolving each channel over time."""

import torch
from torch import Tensor
from torch.nn import functional


def depthwise(x: Tensor, kernel: Tensor, ahead: int) -> Tensor:
    """[batch, frames, width] to the same. `kernel` is [width, 1, size], and looks `ahead`."""
    x = functional.pad(x, (0, 0, kernel.shape[2] - 1 - ahead, ahead))
    # In fp32: with AMX, torch 2.13 gets some grouped bfloat16 convolutions wrong.
    with torch.autocast(x.device.type, enabled=False):
        image = x.float()[:, None].permute(0, 3, 1, 2)  # channels last, which needs no copy
        if not x.is_cpu:  # torch's own kernel then runs it; cuDNN would plan each length
            image = image.contiguous()
        image = functional.conv2d(image, kernel[:, :, None], groups=len(kernel))
    return image[:, :, 0].transpose(1, 2)
