"""One recurrent layer, with a fast and exact path for each kind of device."""

from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from deepspeech_app.config.model import RnnType
from deepspeech_app.models.deepspeech.scan import scan
from deepspeech_app.models.padding import Padding

_CELLS = {RnnType.lstm: nn.LSTM, RnnType.gru: nn.GRU, RnnType.rnn: nn.RNN}


@dataclass
class Carry:
    """A layer's state from one chunk of a stream to the next. The layer replaces `vectors`."""

    vectors: Tensor  # [1, width], or for an LSTM [2, width]


class Recurrent(nn.Module):
    """[batch, frames, inputs] to [batch, frames, width]; two directions are summed."""

    def __init__(self, kind: RnnType, inputs: int, width: int, bidirectional: bool) -> None:
        super().__init__()
        self.kind = kind
        self.cell = _CELLS[kind](inputs, width, batch_first=True, bidirectional=bidirectional)

    def forward(self, x: Tensor, padding: Padding, carry: Carry | None = None) -> Tensor:
        """Run the layer. The output's padded frames hold arbitrary finite values."""
        if carry is not None:
            return self._continue(x, carry)
        if x.is_cpu or x.is_mps:
            return self.run_padded(x, padding)
        kind = x.device.type
        if _is_in_bf16(kind):  # torch would run cuDNN in fp16, whose gradient needs a loss scale
            with torch.autocast(kind, enabled=False):
                return self.run_packed(x.float(), padding)
        return self.run_packed(x, padding)

    def _continue(self, x: Tensor, carry: Carry) -> Tensor:
        vectors = carry.vectors[:, None]  # a batch of one
        if self.kind is RnnType.lstm:
            output, pair = self.cell(x, (vectors[:1], vectors[1:]))
            vectors = torch.cat(pair)
        else:
            output, vectors = self.cell(x, vectors)
        carry.vectors = vectors[:, 0]
        return cast(Tensor, output)

    def run_packed(self, x: Tensor, padding: Padding) -> Tensor:
        """cuDNN's fast path. On a CPU, its backward pass grows with the square of the length."""
        if not self.cell.bidirectional:
            output: Tensor = self.cell(x)[0]  # padding comes last, so it reaches no real frame
            return output
        packing = padding.packing
        both = self.cell(PackedSequence(packing.pack(x), packing.batch_sizes))[0].data
        return packing.unpack(both.unflatten(1, (2, -1)).sum(1, dtype=both.dtype))

    def run_padded(self, x: Tensor, padding: Padding) -> Tensor:
        """Run each direction separately, with the padding last, where it affects no real frame."""
        output = self._scan(x, "")
        if self.cell.bidirectional:
            output = output + padding.reverse(self._scan(padding.reverse(x), "_reverse"))
        return output

    def _scan(self, x: Tensor, suffix: str) -> Tensor:
        names = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        weights = [getattr(self.cell, f"{name}_l0{suffix}") for name in names]
        if self.kind is not RnnType.lstm and is_fp32_cpu_training(x):  # oneDNN fuses only LSTMs
            return scan(self.kind, x, weights)
        start = x.new_zeros(1, x.shape[0], self.cell.hidden_size)
        # Biases, one layer, no dropout, training or not, one direction, batch first.
        options = (True, 1, 0.0, torch.is_grad_enabled(), False, True)
        if self.kind is RnnType.lstm:
            return torch.lstm(x, (start, start), weights, *options)[0]
        layer = torch.gru if self.kind is RnnType.gru else torch.rnn_tanh
        return layer(x, start, weights, *options)[0]


def _is_in_bf16(device_type: str) -> bool:
    is_enabled = torch.is_autocast_enabled(device_type)
    return is_enabled and torch.get_autocast_dtype(device_type) is torch.bfloat16


def is_fp32_cpu_training(x: Tensor) -> bool:
    """Whether `scan` can take this input."""
    return x.is_cpu and torch.is_grad_enabled() and not torch.is_autocast_enabled("cpu")
