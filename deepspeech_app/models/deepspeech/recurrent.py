"""One recurrent layer, with a fast and exact path for each kind of device."""

import math

import torch
from torch import Tensor, nn
from torch.nn.utils import rnn

from deepspeech_app.config.model import RnnType
from deepspeech_app.models.deepspeech.convolution import is_fp32_cpu_training
from deepspeech_app.models.deepspeech.scan import scan
from deepspeech_app.models.padding import Padding
from deepspeech_app.models.processor import cpu_capabilities
from deepspeech_app.tensors import to_device

# Whole panels of the compiled loop, whose weights fit a core's cache.
_COMPILED_LSTM_WIDTHS = range(64, 384, 64)
# On Intel, oneDNN's fused LSTM is faster only while the weights fit a core's cache. On AMD it is
# faster at any width, because our scan multiplies through MKL, which is slower there.
SCAN_LSTM_FROM_WIDTH = math.inf if "AMD" in cpu_capabilities().get("cpu_name", "") else 384
_CELLS = {RnnType.lstm: nn.LSTM, RnnType.gru: nn.GRU, RnnType.rnn: nn.RNN}


class Recurrent(nn.Module):
    """[batch, frames, inputs] to [batch, frames, width]; two directions are summed."""

    def __init__(self, kind: RnnType, inputs: int, width: int, bidirectional: bool) -> None:
        super().__init__()
        self.kind = kind
        self.cell = _CELLS[kind](inputs, width, batch_first=True, bidirectional=bidirectional)

    def forward(self, x: Tensor, padding: Padding) -> Tensor:
        """The output's padded frames hold arbitrary finite values."""
        if isinstance(self.cell, nn.LSTM) and self._suits_compiled_loop(x):
            # Imported here because numba takes time and memory that inference does not need.
            from deepspeech_app.models.deepspeech.lstm import run_lstm

            return run_lstm(self.cell, x, padding)
        return self.run_padded(x, padding) if x.is_cpu or x.is_mps else self.run_packed(x, padding)

    def _suits_compiled_loop(self, x: Tensor) -> bool:
        is_fp32 = is_fp32_cpu_training(x) and x.dtype == torch.float32
        return is_fp32 and self.cell.hidden_size in _COMPILED_LSTM_WIDTHS

    def run_packed(self, x: Tensor, padding: Padding) -> Tensor:
        """cuDNN's fast path. On a CPU, its backward pass grows with the square of the length."""
        if not self.cell.bidirectional:
            output: Tensor = self.cell(x)[0]  # padding comes last, so it reaches no real frame
            return output
        # Sorted here, on the CPU: letting torch unsort the lengths would wait for the device.
        lengths, order = padding.lengths.sort(descending=True, stable=True)
        order, back = (to_device(i, x.device) for i in (order, order.argsort()))
        packed = rnn.pack_padded_sequence(x.index_select(0, order), lengths, batch_first=True)
        both, _ = rnn.pad_packed_sequence(self.cell(packed)[0], True, total_length=padding.frames)
        forwards, backwards = both.chunk(2, dim=2)
        return (forwards + backwards).index_select(0, back)

    def run_padded(self, x: Tensor, padding: Padding) -> Tensor:
        """Run each direction separately, with the padding last, where it affects no real frame."""
        output = self._scan(x, "")
        if self.cell.bidirectional:
            output = output + padding.reverse(self._scan(padding.reverse(x), "_reverse"))
        return output

    def _scan(self, x: Tensor, suffix: str) -> Tensor:
        names = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        weights = [getattr(self.cell, f"{name}_l0{suffix}") for name in names]
        if is_fp32_cpu_training(x) and not self._suits_onednn():
            return scan(self.kind, x, weights)
        start = x.new_zeros(1, x.shape[0], self.cell.hidden_size)
        # Biases, one layer, no dropout, training or not, one direction, batch first.
        options = (True, 1, 0.0, torch.is_grad_enabled(), False, True)
        if self.kind is RnnType.lstm:
            return torch.lstm(x, (start, start), weights, *options)[0]
        layer = torch.gru if self.kind is RnnType.gru else torch.rnn_tanh
        return layer(x, start, weights, *options)[0]

    def _suits_onednn(self) -> bool:
        """torch uses oneDNN only for LSTMs."""
        return self.kind is RnnType.lstm and self.cell.hidden_size < SCAN_LSTM_FROM_WIDTH
