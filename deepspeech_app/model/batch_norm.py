"""BatchNorm that never sees padding, and whose running statistics move once per step.

A forward pass only notes what it observed. The training step pools the notes of all its
micro-batches, so the running statistics are the same on any number of ranks, and a skipped
step leaves them untouched.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from deepspeech_app.model.padding import Padding

MOMENTUM = 0.1


class MaskedBatchNorm(nn.Module):
    """Normalises the last dimension of [batch, frames, ..., channels]; padding comes out zero."""

    running_mean: Tensor
    running_var: Tensor
    observed: Tensor  # the last training batch's count, means and unbiased variances

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))
        self.register_buffer("running_mean", torch.zeros(channels))
        self.register_buffer("running_var", torch.ones(channels))
        self.register_buffer("observed", torch.zeros(1 + 2 * channels), persistent=False)

    def forward(self, x: Tensor, padding: Padding) -> Tensor:
        # A frozen layer keeps its statistics, and a single frame has no variance.
        if not (self.training and self.weight.requires_grad and len(padding.real_rows) > 1):
            return padding.zero(self._normalise(x, self.running_mean, self.running_var, False))
        rows = x.flatten(0, 1)
        is_padded = len(padding.real_rows) < len(rows)
        real = rows.index_select(0, padding.real_rows) if is_padded else rows
        mean, variance = torch.zeros_like(self.running_mean), torch.zeros_like(self.running_var)
        real = self._normalise(real, mean, variance, True)
        self.observed = torch.cat([mean.new_full([1], real.numel() // len(mean)), mean, variance])
        if is_padded:
            real = real.new_zeros(rows.shape).index_copy_(0, padding.real_rows, real)
        return real.view_as(x)

    def _normalise(self, x: Tensor, mean: Tensor, variance: Tensor, measure: bool) -> Tensor:
        """With `measure`, use the batch's statistics and write them to `mean` and `variance`."""
        flat = x.reshape(-1, x.shape[-1])
        flat = functional.batch_norm(flat, mean, variance, self.weight, self.bias, measure, 1.0)
        return flat.view(x.shape)

    def absorb(self, observations: Tensor) -> None:
        """Move towards the pooled statistics of [micro-batches, observed]."""
        channels = len(self.running_mean)
        counts, means, variances = observations.split([1, channels, channels], dim=1)
        total = counts.sum()
        mean = (counts * means).sum(0) / total.clamp(min=1)
        squares = (counts - 1).clamp(min=0) * variances + counts * (means - mean).square()
        momentum = MOMENTUM * (total > 1).to(mean.dtype)
        self.running_mean.lerp_(mean, momentum)
        self.running_var.lerp_(squares.sum(0) / (total - 1).clamp(min=1), momentum)


def _layers(model: nn.Module) -> list[MaskedBatchNorm]:
    return [module for module in model.modules() if isinstance(module, MaskedBatchNorm)]


def take_observations(model: nn.Module) -> Tensor:
    """What every layer saw since the last call, as one vector. Zeros mean nothing."""
    observed = [layer.observed for layer in _layers(model)]
    taken = torch.cat(observed)
    torch._foreach_zero_(observed)
    return taken


def update_running_statistics(model: nn.Module, observations: Tensor) -> None:
    """`observations` has one row from `take_observations` for each micro-batch of the step."""
    layers = _layers(model)
    parts = observations.split([len(layer.observed) for layer in layers], dim=1)
    for layer, part in zip(layers, parts, strict=True):
        layer.absorb(part)
