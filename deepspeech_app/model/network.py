"""DeepSpeech2: a spectrogram, convolutions, recurrent layers, and a label for each frame."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from deepspeech_app.config.model import ModelConfig, SpectConfig, UnidirectionalConfig
from deepspeech_app.model.batch_norm import MaskedBatchNorm
from deepspeech_app.model.convolution import convolve
from deepspeech_app.model.features import Count, Masks, Spectrogram
from deepspeech_app.model.padding import Padding
from deepspeech_app.model.recurrent import Recurrent

_CEILING = 20.0  # of the clipped ReLU


def strided(size: Count, stride: int) -> Count:
    """The size after a convolution with an odd kernel, padded by half of it."""
    return (size + stride - 1) // stride


class FrameNorm(nn.Module):
    """LayerNorm. Unlike BatchNorm, it is not misled by batches that hold clips of one length."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor, padding: Padding) -> Tensor:
        return functional.layer_norm(x, self.weight.shape, self.weight, self.bias)


def _norm(config: ModelConfig, width: int) -> nn.Module:
    return FrameNorm(width) if config.layer_norm else MaskedBatchNorm(width)


class ConvBlock(nn.Module):
    """Works on [batch, frames, bands, channels], which is the fast, channels-last order."""

    def __init__(self, inputs: int, channels: int, kernel: list[int], stride: list[int]) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, channels, (kernel[0], kernel[1]), (stride[0], stride[1]))
        self.norm = MaskedBatchNorm(channels)

    def forward(self, x: Tensor, padding: Padding) -> tuple[Tensor, Padding]:
        assert self.conv.bias is not None
        stride = self.conv.stride[1], self.conv.stride[0]  # stored as (frequency, time)
        x = convolve(x, self.conv.weight.transpose(2, 3), self.conv.bias, stride)
        padding = Padding(strided(padding.lengths, stride[0]), x.shape[1], x.device)
        return functional.hardtanh(self.norm(x, padding), 0, _CEILING), padding


class RecurrentBlock(nn.Module):
    def __init__(self, inputs: int, config: ModelConfig, first: bool) -> None:
        super().__init__()
        bidirectional = not isinstance(config, UnidirectionalConfig)
        self.norm = None if first else _norm(config, inputs)
        self.rnn = Recurrent(config.rnn_type, inputs, config.hidden_size, bidirectional)
        self.dropout = nn.Dropout(config.dropout)
        self.residual = config.residual and not first

    def forward(self, x: Tensor, padding: Padding) -> Tensor:
        inputs = x if self.norm is None else self.norm(x, padding)
        output: Tensor = self.dropout(self.rnn(inputs, padding))
        return x + output if self.residual else output

    def resume(self, x: Tensor, padding: Padding, memory: Any) -> tuple[Tensor, Any]:
        """One direction, going on from the `memory` that the last call returned, or None."""
        output, memory = self.rnn.cell(x if self.norm is None else self.norm(x, padding), memory)
        return x + output if self.residual else output, memory


class Lookahead(nn.Module):
    """Mixes each frame with the next few, one channel at a time."""

    def __init__(self, width: int, context: int) -> None:
        super().__init__()
        self.conv = nn.Conv1d(width, width, context, groups=width, bias=False)

    def forward(self, x: Tensor, padding: Padding) -> Tensor:
        x = functional.pad(padding.zero(x).transpose(1, 2), (0, self.conv.kernel_size[0] - 1))
        return functional.hardtanh(self.conv(x).transpose(1, 2), 0, _CEILING)


class DeepSpeech(nn.Module):
    def __init__(self, config: ModelConfig, spect: SpectConfig, labels: int) -> None:
        super().__init__()
        self.config, self.spect = config, spect
        self.features = Spectrogram(spect, config.normalization)
        self.convs = nn.ModuleList()
        bands, channels = spect.bands, 1
        for outputs, kernel, stride in zip(
            config.conv_channels, config.conv_kernels, config.conv_strides, strict=True
        ):
            self.convs.append(ConvBlock(channels, outputs, kernel, stride))
            bands, channels = strided(bands, stride[0]), outputs
        width = config.hidden_size
        self.rnns = nn.ModuleList(
            RecurrentBlock(width if layer else bands * channels, config, first=layer == 0)
            for layer in range(config.hidden_layers)
        )
        self.lookahead = (
            Lookahead(width, config.lookahead_context)
            if isinstance(config, UnidirectionalConfig)
            else None
        )
        self.output_norm = _norm(config, width)
        self.output = nn.Linear(width, labels, bias=False)

    @property
    def frame_samples(self) -> int:
        """Samples from one output frame to the next."""
        return self.spect.hop_samples * self.config.time_stride

    @property
    def device(self) -> torch.device:
        return self.output.weight.device

    def forward(
        self, waveforms: Tensor, lengths: Tensor, masks: Masks | None = None
    ) -> tuple[Tensor, Tensor]:
        """[batch, samples] to logits [batch, frames, labels]. Both lengths are on the CPU."""
        x, padding = self.front(waveforms, lengths, masks)
        for block in self.rnns:
            x = block(x, padding)
        return self.head(x, padding), padding.lengths

    def front(
        self, waveforms: Tensor, lengths: Tensor, masks: Masks | None = None
    ) -> tuple[Tensor, Padding]:
        """All before the recurrent layers."""
        x, padding = self.features(waveforms, lengths, masks)
        x = x[..., None]  # [batch, frames, bands, 1]
        for block in self.convs:
            x, padding = block(x, padding)
        return x.transpose(2, 3).flatten(2), padding  # [batch, frames, channels * bands]

    def head(self, x: Tensor, padding: Padding) -> Tensor:
        """All after the recurrent layers."""
        if self.lookahead is not None:
            x = self.lookahead(x, padding)
        logits: Tensor = self.output(self.output_norm(x, padding))
        return logits
