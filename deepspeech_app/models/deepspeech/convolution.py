"""Convolution over [batch, frames, bands, channels], with a fast path for wide kernels."""

import torch
from torch import Tensor
from torch.nn import functional

_WIDE_KERNEL = 15  # bands; below this, the direct form is quicker


def convolve(x: Tensor, weight: Tensor, bias: Tensor, stride: tuple[int, int]) -> Tensor:
    """`weight` is [outputs, inputs, time, frequency]; the padding is half the kernel."""
    if is_fp32_cpu_training(x) and weight.shape[3] >= _WIDE_KERNEL:
        return fft_convolve(x, weight, stride) + bias
    if x.shape[2] == weight.shape[3] == 1:
        # For raw signal, time goes on the last axis, which is the vectorised one. A transpose
        # would do that too, but its strides would hide the channels-last order from torch.
        y = _direct_convolve(x.squeeze(2).unsqueeze(1), weight.transpose(2, 3), bias, stride[::-1])
        return y.squeeze(1).unsqueeze(2)
    return _direct_convolve(x, weight, bias, stride)


def _direct_convolve(x: Tensor, weight: Tensor, bias: Tensor, stride: tuple[int, int]) -> Tensor:
    margins = [int(size) // 2 for size in weight.shape[2:]]
    y = functional.conv2d(x.permute(0, 3, 1, 2), weight, bias, stride, margins)
    return y.permute(0, 2, 3, 1).contiguous()


def is_fp32_cpu_training(x: Tensor) -> bool:
    return x.is_cpu and torch.is_grad_enabled() and not torch.is_autocast_enabled("cpu")


def fft_convolve(x: Tensor, weight: Tensor, stride: tuple[int, int]) -> Tensor:
    """Convolve along frequency as a product of spectra, and along time directly for each bin.

    For the classic kernels this takes a quarter of the arithmetic, in shapes that suit a CPU.
    """
    bands = -(-x.shape[2] // stride[1])
    x, weight = _without_stride(x, weight, stride)
    batch, frames, size, _ = x.shape
    outputs, inputs, taps, width = weight.shape
    transform, inverse = (matrix.to(x) for matrix in _fourier_matrices(size))
    bins = len(transform) // 2

    spectra = (transform @ x).view(batch, frames, 1, bins * 2 * inputs)
    kernel = (weight @ transform[:, :width].T).view(outputs, inputs, taps, bins, 2)
    real, imaginary = kernel.permute(4, 3, 0, 1, 2)  # each [bins, outputs, inputs, taps]
    # Multiplying by the conjugate, written out as a real 2 x 2 block.
    rows = torch.cat([real, imaginary], 2), torch.cat([-imaginary, real], 2)
    kernel = torch.cat(rows, 1).flatten(0, 1)[..., None]
    y = functional.conv2d(spectra.permute(0, 3, 1, 2), kernel, groups=bins)
    return inverse[:bands] @ y.permute(0, 2, 3, 1).reshape(batch, -1, bins * 2, outputs)


def _without_stride(x: Tensor, weight: Tensor, stride: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """The same convolution with stride 1 and no padding: each phase becomes a set of channels."""
    padding_x, padding_weight, taps = [0, 0], [], [0, 0]
    for axis in (1, 0):  # `pad` counts from the last dimension
        size, kernel, step = x.shape[1 + axis], weight.shape[2 + axis], stride[axis]
        taps[axis] = -(-kernel // step)
        needed = (-(-size // step) + taps[axis] - 1) * step
        padding_x += [kernel // 2, needed - size - kernel // 2]
        padding_weight += [0, taps[axis] * step - kernel]
    x = functional.pad(x, padding_x).unflatten(1, (-1, stride[0])).unflatten(3, (-1, stride[1]))
    weight = functional.pad(weight, padding_weight)
    weight = weight.reshape(*weight.shape[:2], taps[0], stride[0], taps[1], stride[1])
    # In both, the channels are now (time phase, frequency phase, input).
    return x.transpose(2, 3).flatten(3), weight.permute(0, 3, 5, 1, 2, 4).flatten(1, 3)


def _fourier_matrices(size: int) -> tuple[Tensor, Tensor]:
    """The real transform [2 * bins, size] and its inverse; real and imaginary parts alternate."""
    bins = size // 2 + 1
    identity = torch.eye(size, dtype=torch.float64)
    transform = torch.view_as_real(torch.fft.rfft(identity)).flatten(1).T
    units = torch.view_as_complex(torch.eye(2 * bins, dtype=torch.float64).view(-1, bins, 2))
    return transform.contiguous(), torch.fft.irfft(units, size).T.contiguous()
