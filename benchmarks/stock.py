"""The classic network from torch's own modules, in the two ways that people write it."""

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from deepspeech_app.config.model import DeepSpeechConfig, SpectConfig
from deepspeech_app.models.features import Spectrogram, strided


class StockNetwork(nn.Module):
    """With `packed`, masked and packed as in the predecessor; without, padded and so inexact."""

    def __init__(
        self, config: DeepSpeechConfig, spect: SpectConfig, labels: int, packed: bool
    ) -> None:
        super().__init__()
        self.packed = packed
        self.features = Spectrogram(spect, config.normalization)
        self.convs = nn.ModuleList()
        bands, channels, width = spect.bands, 1, config.hidden_size
        for outputs, kernel, stride in zip(
            config.conv_channels, config.conv_kernels, config.conv_strides, strict=True
        ):
            conv = nn.Conv2d(channels, outputs, kernel, stride, [size // 2 for size in kernel])
            self.convs.extend([conv, nn.BatchNorm2d(outputs), nn.Hardtanh(0, 20)])
            bands, channels = strided(bands, stride[0]), outputs
        cell = getattr(nn, config.rnn_type.upper())
        inputs = [bands * channels] + [width] * (config.hidden_layers - 1)
        self.rnns = nn.ModuleList(cell(size, width, bidirectional=True) for size in inputs)
        self.norms = nn.ModuleList(nn.BatchNorm1d(width) for _ in inputs)
        self.output = nn.Linear(width, labels, bias=False)
        if not packed:
            self.convs.to(memory_format=torch.channels_last)

    def forward(self, waveforms: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        x, padding = self.features(waveforms, lengths)
        x, lengths = x.transpose(1, 2)[:, None].contiguous(), padding.lengths
        for layer in self.convs:
            x = layer(x)
            if isinstance(layer, nn.Conv2d):
                lengths = strided(lengths, layer.stride[1])
            if self.packed:
                is_padding = torch.arange(x.shape[3]) >= lengths[:, None, None, None]
                x = x.masked_fill(is_padding.to(x.device), 0)
        x = x.flatten(1, 2).permute(2, 0, 1).contiguous()  # [frames, batch, features]
        for rnn, norm in zip(self.rnns, self.norms, strict=True):
            if self.packed:
                x = pad_packed_sequence(rnn(pack_padded_sequence(x, lengths, False, False))[0])[0]
            else:
                x = rnn(x)[0]
            x = x.unflatten(2, (2, -1)).sum(2)
            x = norm(x.flatten(0, 1)).view_as(x)
        return self.output(x).transpose(0, 1), lengths
