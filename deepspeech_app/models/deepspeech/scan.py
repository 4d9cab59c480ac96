"""The time loop of a GRU or a plain RNN, with a hand-written backward pass.

It is for training on a CPU, where torch has no fused kernel for these cells.
Only the product with the previous state has to be inside the loop. The input product comes before
it and the weight gradient after it, each as one large matrix product.
"""

import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from deepspeech_app.config.model import RnnType

_PANEL = 32  # columns: two AVX-512 registers, or four of AVX2


class _PackedMatrix:
    """Adds `x @ matrix` to a tensor, for many small `x`.

    BLAS would repack the matrix at every call, which takes longer than the arithmetic.
    Cutting it into narrow panels once avoids that.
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


def _gru_forward(
    inputs: Tensor, bias: Tensor, states: Tensor, product: _PackedMatrix
) -> list[Tensor]:
    width = states.shape[2]
    h = states.unbind()
    gates = bias.expand_as(inputs).clone()
    candidates = inputs[..., 2 * width :].clone()
    gates[..., : 2 * width] += inputs[..., : 2 * width]
    views = gates, gates[..., : 2 * width], *gates.chunk(3, dim=2), candidates
    frames = zip(*(view.unbind() for view in views), strict=True)
    for t, (all_gates, sigmoid_gates, reset, forget, hidden_part, new) in enumerate(frames):
        product.add_to(all_gates, h[t])
        sigmoid_gates.sigmoid_()
        torch.lerp(new.addcmul_(reset, hidden_part).tanh_(), h[t], forget, out=h[t + 1])
    return [gates, candidates]


def _gru_backward(grad: Tensor, product: _PackedMatrix, *saved: Tensor) -> tuple[Tensor, Tensor]:
    states, gates, new = saved
    reset, forget, hidden_part = gates.chunk(3, dim=2)
    to_new = _tanh_backward(1 - forget, new)
    to_reset = _sigmoid_backward(to_new * hidden_part, reset)
    to_forget = _sigmoid_backward(states[:-1] - new, forget)
    gate_grads = torch.stack([to_reset, to_forget, to_new * reset], 2)
    for t in reversed(range(len(grad))):
        gate_grad = gate_grads[t].mul_(grad[t][:, None])
        if t:
            product.add_to(grad[t - 1].addcmul_(grad[t], forget[t]), gate_grad.flatten(1))
    to_inputs = torch.cat([gate_grads[:, :, :2].flatten(2), to_new.mul_(grad)], dim=2)
    return to_inputs, gate_grads.flatten(2)


def _rnn_forward(
    inputs: Tensor, bias: Tensor, states: Tensor, product: _PackedMatrix
) -> list[Tensor]:
    torch.add(inputs, bias, out=states[1:])
    for previous, state in itertools.pairwise(states.unbind()):
        product.add_to(state, previous)
        state.tanh_()
    return []


def _rnn_backward(grad: Tensor, product: _PackedMatrix, *saved: Tensor) -> tuple[Tensor, Tensor]:
    gate_grads = 1 - saved[0][1:].square()
    for t in reversed(range(len(grad))):
        gate_grad = gate_grads[t].mul_(grad[t])
        if t:
            product.add_to(grad[t - 1], gate_grad)
    return gate_grads, gate_grads


# (gradient, the function's output) to the gradient of its input, in one pass over memory.
_sigmoid_backward: Callable[[Tensor, Tensor], Tensor] = torch.ops.aten.sigmoid_backward
_tanh_backward: Callable[[Tensor, Tensor], Tensor] = torch.ops.aten.tanh_backward

_CELLS = {
    RnnType.gru: (_gru_forward, _gru_backward),
    RnnType.rnn: (_rnn_forward, _rnn_backward),
}


class _Scan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kind: RnnType, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        frames, batch, _ = inputs.shape
        states = inputs.new_zeros(1 + frames, batch, weight.shape[1])
        forward, _ = _CELLS[kind]
        saved = forward(inputs, bias, states, _PackedMatrix(weight.T, batch))
        ctx.kind = kind
        ctx.save_for_backward(weight, states, *saved)
        return states[1:]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor, Tensor | None, Tensor]:
        weight, states, *saved = ctx.saved_tensors
        grad = grad.clone(memory_format=torch.contiguous_format)
        product = _PackedMatrix(weight, grad.shape[1])
        _, backward = _CELLS[ctx.kind]
        to_inputs, to_products = backward(grad, product, states, *saved)
        rows = to_products.flatten(0, 1)
        to_weight = rows.T @ states[:-1].flatten(0, 1) if ctx.needs_input_grad[2] else None
        return None, to_inputs, to_weight, rows.sum(0)


def scan(kind: RnnType, x: Tensor, weights: list[Tensor]) -> Tensor:
    """One direction over [batch, frames, inputs], with the weights in torch's order."""
    weight_ih, weight_hh, bias_ih, bias_hh = weights
    inputs = functional.linear(x.transpose(0, 1).contiguous(), weight_ih, bias_ih)
    outputs: Tensor = _Scan.apply(kind, inputs, weight_hh, bias_hh)  # type: ignore[no-untyped-call]
    return outputs.transpose(0, 1).contiguous()
