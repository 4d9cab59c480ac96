"""Training an LSTM layer on a CPU: large products by torch, and the time loop by lstm_kernel.py.

oneDNN's LSTM spends most of a narrow layer's time in starting small operations at every frame.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from deepspeech_app.models.deepspeech import lstm_kernel as kernel
from deepspeech_app.models.openmp import run_side_by_side
from deepspeech_app.models.padding import Padding


def run_lstm(cell: nn.LSTM, x: Tensor, padding: Padding) -> Tensor:
    """The sum of the directions, with zeros in the padding."""
    rows = x.flatten(0, 1)
    is_padded = len(padding.real_rows) < len(rows)
    real = rows.index_select(0, padding.real_rows) if is_padded else rows
    directions: Any = cell.all_weights
    tensors = []
    for weight_ih, weight_hh, bias_ih, bias_hh in directions:
        tensors += [functional.linear(real, weight_ih, bias_ih + bias_hh), weight_hh]
    output: Tensor = _TimeLoop.apply(padding.lengths.numpy(), *tensors)  # type: ignore[no-untyped-call]
    if is_padded:
        output = output.new_zeros(len(rows), cell.hidden_size).index_copy_(
            0, padding.real_rows, output
        )
    return output.view(*x.shape[:2], -1)


class _TimeLoop(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, lengths: kernel.Rows, *tensors: Tensor) -> Tensor:
        """For each direction, the input's product, which is overwritten, and the weight."""
        jobs, kept = [], []
        for direction, (gates, weight) in enumerate(zip(tensors[::2], tensors[1::2], strict=True)):
            gates, saved = (
                gates.unflatten(1, (4, -1)),
                gates.new_empty(4, len(gates), weight.shape[1]),
            )
            jobs.append(_job(kernel.forward, lengths, direction, weight.T, gates, saved))
            kept += [weight, gates, saved]
        run_side_by_side(jobs)
        ctx.lengths = lengths
        ctx.save_for_backward(*kept)
        return kept[2][0] + kept[5][0] if len(jobs) == 2 else kept[2][0].clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        kept, grad, jobs = ctx.saved_tensors, grad.contiguous(), []
        gate_grads = [grad.new_empty(len(grad), len(weight)) for weight in kept[::3]]
        for direction, result in enumerate(gate_grads):
            weight, gates, saved = kept[3 * direction : 3 * direction + 3]
            arrays = gates, saved, grad, result
            jobs.append(_job(kernel.backward, ctx.lengths, direction, weight, *arrays))
        run_side_by_side(jobs)
        grads: list[Tensor | None] = [None]
        for result, saved in zip(gate_grads, kept[2::3], strict=True):
            grads += [result, result.T @ saved[1] if ctx.needs_input_grad[2] else None]
        return tuple(grads)


def _job(
    loop: Callable[..., None], lengths: kernel.Rows, direction: int, matrix: Tensor, *arrays: Tensor
) -> Callable[[], None]:
    order, width = np.argsort(-lengths, kind="stable"), min(matrix.shape)
    firsts = lengths.cumsum() - (1 if direction else lengths)
    panels = matrix.unflatten(1, (-1, kernel.PANEL)).transpose(0, 1).contiguous()
    work = torch.zeros(2, len(order), width), torch.zeros(len(order), 4 * width)
    buffers = (tensor.detach().numpy() for tensor in (panels, *arrays, *work))
    return partial(loop, firsts[order], lengths[order], -1 if direction else 1, *buffers)
