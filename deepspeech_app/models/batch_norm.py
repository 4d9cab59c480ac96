"""BatchNorm that ignores padding, and running statistics that are updated once per step.

The step pools the statistics of all its micro-batches. So the running statistics are the same on
any number of ranks, and a skipped step leaves them unchanged.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules.batchnorm import _BatchNorm

from deepspeech_app.models.padding import Padding

MOMENTUM = 0.1
_SAMPLED_FRAMES = 1000
_PRIOR_FRAMES = 50


class MaskedBatchNorm(nn.Module):
    """Normalises the last dimension of [batch, frames, ..., channels]; padding comes out zero."""

    running_mean: Tensor
    running_var: Tensor
    batch_stats: Tensor  # [3, channels]: the last batch's counts, means and unbiased variances

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))
        self.register_buffer("running_mean", torch.zeros(channels))
        self.register_buffer("running_var", torch.ones(channels))
        self.register_buffer("batch_stats", torch.zeros(3, channels), persistent=False)

    def forward(self, x: Tensor, padding: Padding) -> Tensor:
        # A frozen layer keeps its statistics, and a single frame has no variance.
        if not (self.training and self.weight.requires_grad and padding.count > 1):
            return padding.zero(self._normalise(x, self.running_mean, self.running_var, False))
        is_padded = padding.count < x.shape[:2].numel()
        real = padding.packing.pack(x) if is_padded else x
        mean = torch.zeros_like(self.running_mean)
        variance = torch.zeros_like(self.running_var)
        real = self._normalise(real, mean, variance, True)
        self._record(real.numel() // len(mean), mean, variance)
        return padding.packing.unpack(real) if is_padded else real

    def _normalise(self, x: Tensor, mean: Tensor, variance: Tensor, training: bool) -> Tensor:
        """With `training`, use the batch's statistics and write them to `mean` and `variance`."""
        flat = x.reshape(-1, x.shape[-1])
        flat = functional.batch_norm(flat, mean, variance, self.weight, self.bias, training, 1.0)
        return flat.view(x.shape)

    def _record(self, count: int, mean: Tensor, variance: Tensor) -> None:
        self.batch_stats = torch.stack([torch.full_like(mean, count), mean, variance]).detach()


class InputNorm(MaskedBatchNorm):
    """Standardises wide inputs in one pass. It has no weights, so its input needs no gradient."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels)
        del self.weight, self.bias

    def forward(self, x: Tensor, padding: Padding, keep: Tensor | int = 1) -> Tensor:
        """Standardise the channels, and multiply them by `keep`. Padding stays finite, not zero."""
        if self.training and padding.count > 1:
            mean, variance = self._measure(x, padding)
        else:
            mean = self.running_mean
            variance = self.running_var
        scale = keep * (variance + 1e-5).rsqrt()
        return torch.addcmul(-mean * scale, x, scale)

    def _measure(self, x: Tensor, padding: Padding) -> tuple[Tensor, Tensor]:
        sample = x.flatten(0, 1)[padding.spread_rows(_SAMPLED_FRAMES)].float()
        mean = sample.mean(0)
        variance = (sample - mean).square().sum(0) / (len(sample) - 1)
        self._record(len(sample), mean, variance)
        return mean, variance


class ClipNorm(InputNorm):
    """Standardises each clip by itself, in training and after it, which evens out new voices.

    The running statistics count as a few more frames, or a single word would lose its vowel.
    """

    def forward(self, x: Tensor, padding: Padding, keep: Tensor | int = 1) -> Tensor:
        if self.training and padding.count > 1:
            self._measure(x.detach(), padding)
        x = padding.zero(x.float())
        count = padding.real.sum(1)[:, None, None] + _PRIOR_FRAMES
        mean = (x.sum(1, keepdim=True) + _PRIOR_FRAMES * self.running_mean) / count
        x = padding.zero(x - mean)
        variance = (x.square().sum(1, keepdim=True) + _PRIOR_FRAMES * self.running_var) / count
        return x * (keep * (variance + 1e-5).rsqrt())


@contextmanager
def statistics_kept(norm: nn.Module) -> Iterator[None]:
    """Use a layer on other inputs than its own, which must not reach its running statistics."""
    if not isinstance(norm, MaskedBatchNorm):
        yield
        return
    own = norm.batch_stats
    yield
    norm.batch_stats = own


class BatchStatistics:
    """Collects what the BatchNorm layers of a model measure during one step.

    torch's own layers update their buffers in `forward`. Those updates are undone after each
    micro-batch, and their mean is applied at the end of the step.
    """

    def __init__(self, model: nn.Module) -> None:
        self._masked = [layer for layer in model.modules() if isinstance(layer, MaskedBatchNorm)]
        stock = [layer for layer in model.modules() if isinstance(layer, _BatchNorm)]
        # Each buffer of torch's own layers, its value before the step, and its layer.
        self._buffers = [(b, b.clone(), layer) for layer in stock for b in layer.buffers()]
        self._channels = [len(layer.running_mean) for layer in self._masked]
        self._sizes = [3 * sum(self._channels)]
        self._sizes += [buffer.numel() for buffer, _, _ in self._buffers]
        self.size = sum(self._sizes)

    def take(self) -> list[Tensor]:
        """The statistics of the last forward pass, as vectors with `size` entries in all."""
        parts = []
        if measured := [layer.batch_stats for layer in self._masked]:
            parts.append(torch.cat(measured, dim=1).flatten())
            torch._foreach_zero_(measured)
        for buffer, saved, _ in self._buffers:
            parts.append((buffer - saved).flatten().float())
            buffer.copy_(saved)
        return parts

    def apply(self, rows: Tensor) -> None:
        """Update the running statistics. `rows` has what `take` gave for each micro-batch."""
        of_masked, *parts = rows.split(self._sizes, dim=1)
        if self._masked:
            self._update_masked(*of_masked.chunk(3, dim=1))
        for (buffer, _, layer), changes in zip(self._buffers, parts, strict=True):
            if layer.weight is None or layer.weight.requires_grad:
                buffer += changes.mean(0).view_as(buffer).to(buffer.dtype)

    def _update_masked(self, counts: Tensor, means: Tensor, variances: Tensor) -> None:
        """Move towards the pooled statistics of [micro-batches, the channels of all layers]."""
        total = counts.sum(0)
        mean = (counts * means).sum(0) / total.clamp(min=1)
        squares = (counts - 1).clamp(min=0) * variances + counts * (means - mean).square()
        variance = squares.sum(0) / (total - 1).clamp(min=1)
        momentum = MOMENTUM * (total > 1)  # an `if` would wait for the device
        shares = momentum.split(self._channels)
        running_means = [layer.running_mean for layer in self._masked]
        running_variances = [layer.running_var for layer in self._masked]
        torch._foreach_lerp_(running_means, mean.split(self._channels), shares)
        torch._foreach_lerp_(running_variances, variance.split(self._channels), shares)
