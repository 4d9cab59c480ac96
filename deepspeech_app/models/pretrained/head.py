"""The small recurrent network that reads a pretrained encoder's outputs."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from deepspeech_app.config.model import BidirectionalConfig, PretrainedConfig
from deepspeech_app.models.batch_norm import InputNorm
from deepspeech_app.models.deepspeech.network import RecurrentBlock
from deepspeech_app.models.padding import Padding
from deepspeech_app.models.pretrained.pitch import PITCH_FEATURES
from deepspeech_app.tensors import to_device


class Keep(NamedTuple):
    """Factors that are zero where SpecAugment masks. Its bands are the encoder's channels."""

    channels: Tensor | int = 1
    frames: Tensor | int = 1


class RecurrentHead(nn.Module):
    """Bidirectional LSTMs at half the encoder's frame rate, which halves their cost."""

    def __init__(self, config: PretrainedConfig, inputs: int) -> None:
        super().__init__()
        width = config.hidden_size
        self.time_stretch = config.time_stretch
        self.input_norm = InputNorm(inputs)
        self.project = nn.Linear(inputs, width)
        self.pitch = nn.Conv1d(PITCH_FEATURES, width, 5, padding=2) if config.pitch else None
        self.merge = nn.Linear(2 * width, width)
        self.dropout = nn.Dropout(config.dropout)
        layer = BidirectionalConfig(
            hidden_size=width, dropout=config.dropout, layer_norm=True, residual=True
        )
        layers = range(config.hidden_layers)
        self.rnns = nn.ModuleList(RecurrentBlock(width, layer, first=False) for _ in layers)
        self.output_norm = nn.LayerNorm(width)
        self.split = nn.Linear(width, 2 * width)

    def forward(
        self, x: Tensor, pitch: Tensor | None, padding: Padding, keep: Keep
    ) -> tuple[list[Tensor], Padding]:
        """Run [batch, frames, inputs] through the layers. Gives their input, then each output."""
        x = self.project(self.input_norm(x, padding, keep.channels))
        if self.pitch is not None and pitch is not None:
            x = x + self.pitch(pitch.transpose(1, 2)).transpose(1, 2)
        x = x * keep.frames
        if self.training and self.time_stretch:
            x, padding = _stretch(x, padding, self.time_stretch)
        x = padding.zero(self.dropout(functional.gelu(x)))
        x = functional.pad(x, (0, 0, 0, 1))  # so that an odd last frame has a partner
        x = self.merge(torch.cat([x[:, :-1:2], x[:, 1::2]], dim=2))
        halved = Padding((padding.lengths + 1) // 2, x.shape[1], x.device)
        states = [x]
        for block in self.rnns:
            states.append(block(states[-1], halved))
        return states, padding

    def at_full_rate(self, x: Tensor, padding: Padding) -> Tensor:
        """One of `forward`'s states as [batch, frames, width]."""
        pairs: Tensor = self.split(self.output_norm(x))
        return pairs.reshape(x.shape[0], 2 * x.shape[1], -1)[:, : padding.frames]


def _stretch(x: Tensor, padding: Padding, limit: float) -> tuple[Tensor, Padding]:
    """Change the tempo by repeating or dropping frames. Cached audio cannot vary otherwise.

    A batch has one tempo, so that it gains no padding.
    """
    speed, phase = torch.rand(2).tolist()
    sources = torch.arange(phase, padding.frames, 1 + limit * (2 * speed - 1)).long()
    sources = sources.clamp(max=padding.frames - 1)  # against rounding
    lengths = torch.searchsorted(sources, padding.lengths).clamp(min=1)
    x = x.index_select(1, to_device(sources, x.device))
    return x, Padding(lengths, len(sources), x.device)
