"""Muon (Jordan et al., 2024): momentum, made nearly orthogonal before it is applied.

torch's own takes only two-dimensional weights, and works in bfloat16, which most CPUs emulate.
"""

from typing import Any

import torch
from torch import Tensor, nn

_QUINTIC, _ITERATIONS = (3.4445, -4.7750, 2.0315), 5
_ADAM_SIZE = 0.2  # of a typical AdamW update, so that one learning rate suits both


def orthogonalise(matrix: Tensor) -> Tensor:
    """Newton-Schulz steps, which bring each singular value to between about 0.7 and 1.2."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    a, b, c = _QUINTIC
    x: Tensor = matrix / (torch.linalg.matrix_norm(matrix) + 1e-7)
    for _ in range(_ITERATIONS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class Muon(torch.optim.AdamW):
    """Muon for `matrices`, with the first beta as its momentum; AdamW for the other parameters."""

    def __init__(
        self, parameters: list[nn.Parameter], matrices: list[nn.Parameter], **adam: Any
    ) -> None:
        super().__init__(parameters, **adam)
        self._matrices = matrices

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        group = self.param_groups[0]
        rate, momentum = group["lr"], group["betas"][0]
        gradients = {each: each.grad for each in self._matrices if each.grad is not None}
        for weight, gradient in gradients.items():
            state = self.state[weight]
            if not state:  # AdamW's loader wants a step in every entry
                state.update(step=torch.zeros(()), exp_avg=torch.zeros_like(weight))
            ahead = gradient.lerp(state["exp_avg"].lerp_(gradient, 1 - momentum), momentum)
            update = orthogonalise(ahead.flatten(1))
            size = _ADAM_SIZE * max(update.shape) ** 0.5
            weight.mul_(1 - rate * group["weight_decay"])
            weight.sub_(update.reshape_as(weight), alpha=rate * size)
            weight.grad = None  # so that AdamW passes over it
        super().step()
        for weight, gradient in gradients.items():
            weight.grad = gradient
