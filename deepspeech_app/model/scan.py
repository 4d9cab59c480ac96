"""A recurrent layer's time loop with its gradient written out, for training on a CPU.

Only the product with the previous state has to be inside the loop. The input product is made
before it and the weight gradient after it, each as one large product at the processor's full rate.
"""

import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from deepspeech_app.config.model import RnnType

_PANEL = 32  # columns: two AVX-512 registers, or four of AVX2


class _Product:
    """Adds `x @ matrix` to a tensor, for many small `x`.

    BLAS would rearrange the whole matrix at every call, which takes longer than the arithmetic.
    Cut into narrow panels once, it is only read.
    """

    def __init__(self, matrix: Tensor, batch: int) -> None:
        rows, columns = matrix.shape
        width = _PANEL if columns % _PANEL == 0 else columns
        self._panels = matrix.reshape(rows, -1, width).transpose(0, 1).contiguous()
        self._result = matrix.new_empty(len(self._panels), batch, width)
        self._by_row = self._result.transpose(0, 1)  # [batch, panels, width]

    def add_to(self, target: Tensor, x: Tensor) -> None:
        torch.bmm(x.expand(len(self._panels), *x.shape), self._panels, out=self._result)
        target.view(self._by_row.shape).add_(self._by_row)


# Below, `inputs` is [frames, batch, gates * width], and `states` is [1 + frames, batch, width]
# with zeros first. Each forward function fills `states`, and returns what its backward one needs.
# Each backward function turns `grad`, the outputs' gradient, into that of the states, and returns
# the gradients of the input product and of the recurrent product.


def _lstm_forward(inputs: Tensor, bias: Tensor, states: Tensor, product: _Product) -> list[Tensor]:
    gates, cells = inputs + bias, torch.zeros_like(states)
    h, c = states.unbind(), cells.unbind()
    parts = (part.unbind() for part in (gates, *gates.chunk(4, dim=2)))
    for t, (all_gates, enter, keep, new, out) in enumerate(zip(*parts, strict=True)):
        product.add_to(all_gates, h[t])
        torch.mul(keep.sigmoid_(), c[t], out=c[t + 1]).addcmul_(enter.sigmoid_(), new.tanh_())
        torch.tanh(c[t + 1], out=h[t + 1]).mul_(out.sigmoid_())
    return [gates, cells]


def _lstm_backward(grad: Tensor, product: _Product, *saved: Tensor) -> tuple[Tensor, Tensor]:
    _, gates, cells = saved
    enter, keep, new, out = gates.chunk(4, dim=2)
    squashed = cells[1:].tanh()
    to_cell = _through_tanh(out, squashed)
    slopes = torch.stack(
        [
            _through_sigmoid(new, enter),
            _through_sigmoid(cells[:-1], keep),
            _through_tanh(enter, new),
            _through_sigmoid(squashed, out),
        ],
        dim=2,
    )
    carried = torch.zeros_like(grad[0])  # the cell's gradient
    for t in reversed(range(len(grad))):
        slope, to_state = slopes[t], grad[t]
        slope[:, :3].mul_(carried.addcmul_(to_state, to_cell[t])[:, None])
        slope[:, 3].mul_(to_state)
        carried.mul_(keep[t])
        if t:
            product.add_to(grad[t - 1], slope.flatten(1))
    return slopes.flatten(2), slopes.flatten(2)


def _gru_forward(inputs: Tensor, bias: Tensor, states: Tensor, product: _Product) -> list[Tensor]:
    width, h = states.shape[2], states.unbind()
    gates, candidates = bias.expand_as(inputs).clone(), inputs[..., 2 * width :].clone()
    gates[..., : 2 * width] += inputs[..., : 2 * width]
    views = gates, gates[..., : 2 * width], *gates.chunk(3, dim=2), candidates
    parts = (view.unbind() for view in views)
    for t, (all_gates, switches, reset, keep, recalled, new) in enumerate(zip(*parts, strict=True)):
        product.add_to(all_gates, h[t])
        switches.sigmoid_()
        torch.lerp(new.addcmul_(reset, recalled).tanh_(), h[t], keep, out=h[t + 1])
    return [gates, candidates]


def _gru_backward(grad: Tensor, product: _Product, *saved: Tensor) -> tuple[Tensor, Tensor]:
    states, gates, new = saved
    reset, keep, recalled = gates.chunk(3, dim=2)
    to_new = _through_tanh(1 - keep, new)
    to_reset = _through_sigmoid(to_new * recalled, reset)
    slopes = torch.stack([to_reset, _through_sigmoid(states[:-1] - new, keep), to_new * reset], 2)
    for t in reversed(range(len(grad))):
        slope = slopes[t].mul_(grad[t][:, None])
        if t:
            product.add_to(grad[t - 1].addcmul_(grad[t], keep[t]), slope.flatten(1))
    return torch.cat([slopes[:, :, :2].flatten(2), to_new.mul_(grad)], dim=2), slopes.flatten(2)


def _rnn_forward(inputs: Tensor, bias: Tensor, states: Tensor, product: _Product) -> list[Tensor]:
    torch.add(inputs, bias, out=states[1:])
    for previous, state in itertools.pairwise(states.unbind()):
        product.add_to(state, previous)
        state.tanh_()
    return []


def _rnn_backward(grad: Tensor, product: _Product, *saved: Tensor) -> tuple[Tensor, Tensor]:
    slopes = 1 - saved[0][1:].square()
    for t in reversed(range(len(grad))):
        slope = slopes[t].mul_(grad[t])
        if t:
            product.add_to(grad[t - 1], slope)
    return slopes, slopes


# (gradient, the function's output) to the gradient of its input, in one pass over memory.
_through_sigmoid: Callable[[Tensor, Tensor], Tensor] = torch.ops.aten.sigmoid_backward
_through_tanh: Callable[[Tensor, Tensor], Tensor] = torch.ops.aten.tanh_backward

_CELLS = {
    RnnType.lstm: (_lstm_forward, _lstm_backward),
    RnnType.gru: (_gru_forward, _gru_backward),
    RnnType.rnn: (_rnn_forward, _rnn_backward),
}


class _Scan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kind: RnnType, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        frames, batch, _ = inputs.shape
        states = inputs.new_zeros(1 + frames, batch, weight.shape[1])
        saved = _CELLS[kind][0](inputs, bias, states, _Product(weight.T, batch))
        ctx.kind = kind
        ctx.save_for_backward(weight, states, *saved)
        return states[1:]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor, Tensor | None, Tensor]:
        weight, states, *saved = ctx.saved_tensors
        grad = grad.clone(memory_format=torch.contiguous_format)
        product = _Product(weight, grad.shape[1])
        to_inputs, to_products = _CELLS[ctx.kind][1](grad, product, states, *saved)
        rows = to_products.flatten(0, 1)
        to_weight = rows.T @ states[:-1].flatten(0, 1) if ctx.needs_input_grad[2] else None
        return None, to_inputs, to_weight, rows.sum(0)


def scan(kind: RnnType, x: Tensor, weights: list[Tensor]) -> Tensor:
    """One direction over [batch, frames, inputs], with the weights in torch's order."""
    weight_ih, weight_hh, bias_ih, bias_hh = weights
    inputs = functional.linear(x.transpose(0, 1).contiguous(), weight_ih, bias_ih)
    outputs: Tensor = _Scan.apply(kind, inputs, weight_hh, bias_hh)  # type: ignore[no-untyped-call]
    return outputs.transpose(0, 1).contiguous()
