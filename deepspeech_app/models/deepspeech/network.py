"""DeepSpeech2: a spectrogram, convolutions, recurrent layers, and a label for each frame."""

from collections.abc import Sequence
from functools import partial
from itertools import zip_longest

import torch
from torch import Tensor, nn
from torch.nn import functional

from deepspeech_app.config.model import DeepSpeechConfig, SpectConfig, UnidirectionalConfig
from deepspeech_app.models.base import AcousticModel, ModelOutput
from deepspeech_app.models.batch_norm import MaskedBatchNorm, statistics_kept
from deepspeech_app.models.deepspeech.recurrent import Carry, Recurrent
from deepspeech_app.models.deepspeech.streaming import DeepSpeechStream
from deepspeech_app.models.features import Count, Masks, Spectrogram, feature_frames, strided
from deepspeech_app.models.padding import Padding

_RELU_CLIP = 20.0
_WIDE_KERNEL = 15  # bands


def deepspeech_frames(spect: SpectConfig, time_stride: int, samples: Count) -> Count:
    """The network's output frames for a clip, which needs no network to be built."""
    return strided(feature_frames(spect, samples), time_stride)


class FrameNorm(nn.LayerNorm):
    """LayerNorm, with the arguments of MaskedBatchNorm. It does not depend on the batch."""

    def forward(self, x: Tensor, padding: Padding | None = None) -> Tensor:
        return super().forward(x)


def _norm(config: DeepSpeechConfig, width: int) -> nn.Module:
    return FrameNorm(width) if config.layer_norm else MaskedBatchNorm(width)


def convolve(x: Tensor, weight: Tensor, bias: Tensor, stride: tuple[int, int]) -> Tensor:
    """Convolve [batch, frames, bands, channels], padded by half the kernel.

    Channels come last because that is fastest. `weight` is [outputs, inputs, time, frequency].
    """
    if x.shape[2] == weight.shape[3] == 1:
        # For raw signal, time goes on the last axis, which is the vectorised one. A transpose
        # would do that too, but its strides would hide the channels-last order from torch.
        y = _conv2d(x.squeeze(2).unsqueeze(1), weight.transpose(2, 3), bias, stride[::-1])
        return y.squeeze(1).unsqueeze(2)
    if weight.shape[3] >= _WIDE_KERNEL and x.is_cpu and torch.is_grad_enabled():
        # With channels last, oneDNN's gradient of the classic kernels can take 100 times as long.
        margins = [size // 2 for size in weight.shape[:1:-1]]
        x = x.permute(0, 3, 2, 1).contiguous()
        y = functional.conv2d(x, weight.transpose(2, 3), bias, stride[::-1], margins)
        return y.permute(0, 3, 2, 1).contiguous()
    return _conv2d(x, weight, bias, stride)


def _conv2d(x: Tensor, weight: Tensor, bias: Tensor, stride: tuple[int, int]) -> Tensor:
    margins = [int(size) // 2 for size in weight.shape[2:]]
    y = functional.conv2d(x.permute(0, 3, 1, 2), weight, bias, stride, margins)
    return y.permute(0, 2, 3, 1).contiguous()


class ConvBlock(nn.Module):
    """A convolution, BatchNorm and a clipped ReLU, over [batch, frames, bands, channels]."""

    def __init__(self, inputs: int, channels: int, kernel: list[int], stride: list[int]) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, channels, (kernel[0], kernel[1]), (stride[0], stride[1]))
        self.norm = MaskedBatchNorm(channels)

    def forward(self, x: Tensor, padding: Padding) -> tuple[Tensor, Padding]:
        assert self.conv.bias is not None
        stride = self.conv.stride[1], self.conv.stride[0]  # stored as (frequency, time)
        x = convolve(x, self.conv.weight.transpose(2, 3), self.conv.bias, stride)
        padding = Padding(strided(padding.lengths, stride[0]), x.shape[1], x.device)
        return functional.hardtanh(self.norm(x, padding), 0, _RELU_CLIP), padding


class RecurrentBlock(nn.Module):
    """A recurrent layer with dropout. All but the first have a norm, and may be residual."""

    def __init__(self, inputs: int, config: DeepSpeechConfig, first: bool) -> None:
        super().__init__()
        bidirectional = not isinstance(config, UnidirectionalConfig)
        self.norm = None if first else _norm(config, inputs)
        self.rnn = Recurrent(config.rnn_type, inputs, config.hidden_size, bidirectional)
        self.dropout = nn.Dropout(config.dropout)
        self.residual = config.residual and not first

    def forward(self, x: Tensor, padding: Padding, carry: Carry | None = None) -> Tensor:
        inputs = x if self.norm is None else self.norm(x, padding)
        output: Tensor = self.dropout(self.rnn(inputs, padding, carry))
        return x + output if self.residual else output


class Lookahead(nn.Module):
    """Mixes each frame with the next few, one channel at a time."""

    def __init__(self, width: int, context: int) -> None:
        super().__init__()
        self.conv = nn.Conv1d(width, width, context, groups=width, bias=False)

    def forward(self, x: Tensor, padding: Padding) -> Tensor:
        x = functional.pad(padding.zero(x).transpose(1, 2), (0, self.conv.kernel_size[0] - 1))
        return functional.hardtanh(self.conv(x).transpose(1, 2), 0, _RELU_CLIP)


class DeepSpeech(AcousticModel):
    """The network in three stages, `convolve`, `recur` and `head`, which a stream runs too."""

    config: DeepSpeechConfig

    def __init__(self, config: DeepSpeechConfig, spect: SpectConfig, labels: int) -> None:
        super().__init__(config, spect, spect.hop_samples * config.time_stride)
        self.features = Spectrogram(spect, config.normalization)
        self.convs = nn.ModuleList()
        bands = spect.bands
        channels = 1
        for outputs, kernel, stride in zip(
            config.conv_channels, config.conv_kernels, config.conv_strides, strict=True
        ):
            self.convs.append(ConvBlock(channels, outputs, kernel, stride))
            bands = strided(bands, stride[0])
            channels = outputs
        width = config.hidden_size
        self.rnns = nn.ModuleList(
            RecurrentBlock(width if layer else bands * channels, config, first=layer == 0)
            for layer in range(config.hidden_layers)
        )
        self.lookahead: Lookahead | None = None
        if isinstance(config, UnidirectionalConfig):
            self.lookahead = Lookahead(width, config.lookahead_context)
        self.output_norm = _norm(config, width)
        self.output = nn.Linear(width, labels, bias=False)

    def forward(
        self, waveforms: Tensor, lengths: Tensor, masks: Masks | None = None
    ) -> ModelOutput:
        x, padding = self.convolve(waveforms, lengths, masks)
        layers = self.recur(x, padding)
        early_logits = [partial(self._early_logits, layer, padding) for layer in layers]
        return ModelOutput(self.head(layers[-1], padding), padding.lengths, early_logits)

    def _early_logits(self, x: Tensor, padding: Padding) -> Tensor:
        with statistics_kept(self.output_norm):
            return self.head(x, padding)

    def convolve(
        self, waveforms: Tensor, lengths: Tensor, masks: Masks | None = None
    ) -> tuple[Tensor, Padding]:
        """Run the features and the convolutions."""
        x, padding = self.features(waveforms, lengths, masks)
        x = x[..., None]  # [batch, frames, bands, 1]
        for block in self.convs:
            x, padding = block(x, padding)
        return x.transpose(2, 3).flatten(2), padding  # [batch, frames, channels * bands]

    def recur(self, x: Tensor, padding: Padding, carries: Sequence[Carry] = ()) -> list[Tensor]:
        """Run the recurrent layers, and give each one's output. A stream has a carry for each."""
        outputs = []
        for block, carry in zip_longest(self.rnns, carries):
            x = block(x, padding, carry)
            outputs.append(x)
        return outputs

    def head(self, x: Tensor, padding: Padding) -> Tensor:
        """Run the lookahead and the output layer."""
        if self.lookahead is not None:
            x = self.lookahead(x, padding)
        logits: Tensor = self.output(self.output_norm(x, padding))
        return logits

    def output_frames(self, samples: Count) -> Count:
        return deepspeech_frames(self.spect, self.config.time_stride, samples)

    def hidden_matrices(self) -> list[nn.Parameter]:
        return [p for p in (*self.convs[1:].parameters(), *self.rnns.parameters()) if p.dim() > 1]

    def why_no_streaming(self) -> str | None:
        if self.lookahead is None:
            return "it is bidirectional, so it needs the end first. Train with model=unidirectional"
        if self.config.normalization not in ("causal", "none"):
            return "it normalises by the whole utterance. Train with model.normalization=causal"
        return None

    def frame_stream(self) -> DeepSpeechStream:
        return DeepSpeechStream(self)

    def describe(self) -> str:
        config = self.config
        return f"{config.kind} {config.rnn_type}, {config.hidden_layers} x {config.hidden_size}"
