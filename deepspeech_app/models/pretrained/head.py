"""The small network that reads a pretrained encoder's outputs."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from deepspeech_app.config.model import BidirectionalConfig, Head, PretrainedConfig
from deepspeech_app.models.batch_norm import ClipNorm, InputNorm
from deepspeech_app.models.deepspeech.network import RecurrentBlock
from deepspeech_app.models.padding import Padding
from deepspeech_app.models.pretrained.depthwise import depthwise
from deepspeech_app.models.pretrained.pitch import PITCH_FEATURES
from deepspeech_app.tensors import to_device

_KERNEL_FRAMES = 7  # 0.28 s
_LOUDEST_OVERLAY = 0.35  # against the clip's own features


class Keep(NamedTuple):
    """Factors that are zero where SpecAugment masks. Its bands are the encoder's channels."""

    channels: Tensor | int = 1
    frames: Tensor | int = 1

    def with_twins(self, padding: Padding) -> "Keep":
        """Add a first dimension of two. A twin's masks are the mirror images of its clip's."""
        channels, frames = self
        if isinstance(frames, Tensor):
            frames = torch.stack([frames, padding.reverse(frames)])
        if isinstance(channels, Tensor):
            return Keep(torch.stack([channels, channels.flip(2)]), frames)
        return Keep(torch.ones(2, 1, 1, 1, device=padding.device), frames)


class ConvolutionBlock(nn.Module):
    """Mixes neighbouring frames, then channels. It overfits less than an LSTM."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        limit = _KERNEL_FRAMES**-0.5
        self.kernel = nn.Parameter(torch.empty(width, 1, _KERNEL_FRAMES).uniform_(-limit, limit))
        self.widen = nn.Linear(width, 2 * width)
        self.narrow = nn.Linear(2 * width, width)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, padding: Padding) -> Tensor:
        mixed = depthwise(padding.zero(self.norm(x)), self.kernel, ahead=_KERNEL_FRAMES // 2)
        change: Tensor = self.dropout(self.narrow(functional.gelu(self.widen(mixed))))
        return x + change


class HeadNetwork(nn.Module):
    """Convolutions or bidirectional LSTMs at half the encoder's frame rate, for half the cost."""

    def __init__(self, config: PretrainedConfig, inputs: int) -> None:
        super().__init__()
        width = config.hidden_size
        self.time_stretch = config.time_stretch
        is_recurrent = config.head is Head.recurrent
        self.input_norm = InputNorm(inputs) if is_recurrent else ClipNorm(inputs)
        self.project = nn.Linear(inputs, width)
        self.pitch = nn.Conv1d(PITCH_FEATURES, width, 5, padding=2) if config.pitch else None
        self.merge = nn.Linear(2 * width, width)
        self.dropout = nn.Dropout(config.dropout)
        layer = BidirectionalConfig(
            hidden_size=width, dropout=config.dropout, layer_norm=True, residual=True
        )
        self.rnns = nn.ModuleList()
        self.convolutions = nn.ModuleList()
        for _ in range(config.hidden_layers):
            if is_recurrent:
                self.rnns.append(RecurrentBlock(width, layer, first=False))
            else:
                self.convolutions.append(ConvolutionBlock(width, config.dropout))
        self.output_norm = nn.LayerNorm(width)
        self.split = nn.Linear(width, 2 * width)

    def forward(
        self, x: Tensor, pitch: Tensor | None, padding: Padding, keep: Keep
    ) -> tuple[list[Tensor], Padding]:
        """Run [batch, frames, inputs] through the layers. Gives their input, then each output.

        If `keep` has twins, their rows follow those of all the clips.
        """
        x = self.project(self.input_norm(x, padding, keep.channels))
        if has_twins := x.dim() == 4:
            x = _overlay(x, padding)
        if self.pitch is not None and pitch is not None:
            x = x + self.pitch(pitch.transpose(1, 2)).transpose(1, 2)
        x = x * keep.frames
        if has_twins:
            x = x.flatten(0, 1)
            padding = Padding(padding.lengths.repeat(2), padding.frames, x.device)
        if self.training and self.time_stretch:
            x, padding = _stretch(x, padding, self.time_stretch)
        x = padding.zero(self.dropout(functional.gelu(x)))
        x = functional.pad(x, (0, 0, 0, 1))  # so that an odd last frame has a partner
        x = self.merge(torch.cat([x[:, :-1:2], x[:, 1::2]], dim=2))
        halved = Padding((padding.lengths + 1) // 2, x.shape[1], x.device)
        states = [x if self.rnns else x.float()]  # the residual sums stay in fp32
        for block in (*self.rnns, *self.convolutions):
            states.append(block(states[-1], halved))
        return states, padding

    def matrices(self) -> list[nn.Parameter]:
        """Not a convolution block's kernel, whose rows have nothing to do with each other."""
        return [p for name, p in self.named_parameters() if p.dim() > 1 and "kernel" not in name]

    def at_full_rate(self, x: Tensor, padding: Padding) -> Tensor:
        """One of `forward`'s states as [batch, frames, width]."""
        pairs: Tensor = self.split(self.output_norm(x))
        return pairs.reshape(x.shape[0], 2 * x.shape[1], -1)[:, : padding.frames]


def _overlay(x: Tensor, padding: Padding) -> Tensor:
    """Add a faint run of the batch's other frames to each row of [2, batch, frames, width].

    That is noise which is shaped like speech, and new at every step although the audio is cached.
    """
    rows = x.shape[:2]
    real = padding.real_rows
    starts = torch.randint(len(real), (*rows, 1))
    sources = real[(starts + torch.arange(padding.frames)) % len(real)]
    others = x[0].detach().flatten(0, 1)[to_device(sources, x.device)]
    levels = to_device(_LOUDEST_OVERLAY * torch.rand(*rows, 1, 1), x.device)
    return (x + levels * others) * (1 + levels.square()).rsqrt()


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
