"""Optimizers, the loss scaler, gradient noise and the moving average of the weights."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.amp.grad_scaler import GradScaler

from deepspeech_app.config.optim import AdamConfig, MuonConfig, OptimConfig, SgdConfig
from deepspeech_app.models.base import AcousticModel
from deepspeech_app.tensors import is_sharded, local_part, sharded_like

_QUINTIC, _ITERATIONS = (3.4445, -4.7750, 2.0315), 5
_ADAM_UPDATE_RMS = 0.2  # so that one learning rate suits both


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
    """Muon (Jordan et al., 2024) for `matrices`, with the first beta as momentum; else AdamW.

    torch's Muon takes only two-dimensional weights, and works in bfloat16, which most CPUs emulate.
    """

    def __init__(self, groups: list[Any], matrices: list[nn.Parameter], **adam: Any) -> None:
        super().__init__(groups, **adam)
        self._matrices = set(matrices)

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        weights = [(weight, group) for group in self.param_groups for weight in group["params"]]
        updates = [(w, w.grad, g) for w, g in weights if w in self._matrices and w.grad is not None]
        for weight, gradient, group in updates:
            rate, momentum = group["lr"], group["betas"][0]
            state = self.state[weight]
            if not state:  # AdamW's loader wants a step in every entry
                state.update(step=torch.zeros(()), exp_avg=torch.zeros_like(weight))
            nesterov = gradient.lerp(state["exp_avg"].lerp_(gradient, 1 - momentum), momentum)
            update = orthogonalise(nesterov.flatten(1))
            scale = _ADAM_UPDATE_RMS * max(update.shape) ** 0.5
            weight.mul_(1 - rate * group["weight_decay"])
            weight.sub_(update.reshape_as(weight), alpha=rate * scale)
            weight.grad = None  # so that AdamW skips it
        super().step()
        for weight, gradient, _ in updates:
            weight.grad = gradient


def build_optimizer(config: OptimConfig, model: AcousticModel) -> torch.optim.Optimizer:
    groups = [{"params": p, "rate_scale": scale} for p, scale in model.parameter_groups() if p]
    rate, decay = config.learning_rate, config.weight_decay
    fused = model.device.type in ("cpu", "cuda")
    match config:
        case MuonConfig(betas=[first, second], eps=eps):
            adam = {"lr": rate, "betas": (first, second), "eps": eps, "weight_decay": decay}
            return Muon(groups, model.hidden_matrices(), **adam, fused=fused)
        case AdamConfig(betas=[first, second], eps=eps):
            return torch.optim.AdamW(groups, rate, (first, second), eps, decay, fused=fused)
        case SgdConfig(momentum=momentum):
            fused &= not any(map(is_sharded, model.parameters()))  # DTensor has no rule for it
            return torch.optim.SGD(
                groups, rate, momentum, weight_decay=decay, nesterov=momentum > 0, fused=fused
            )
    raise TypeError(f"No optimizer is known for {config}")


def build_scaler(device: torch.device, enabled: bool, fixed_scale: float | None) -> GradScaler:
    return GradScaler(device.type, init_scale=fixed_scale or 2.0**12, enabled=enabled)


def add_gradient_noise(model: nn.Module, deviation: float, step: int) -> None:
    """The variance falls as step^-0.55, after Neelakantan et al. (2015)."""
    for parameter in model.parameters():
        if parameter.grad is not None:
            noise = sharded_like(torch.randn(parameter.shape, device=parameter.device), parameter)
            parameter.grad.add_(noise, alpha=deviation * (step + 1) ** -0.275)


def update_moving_average(
    average: AcousticModel, model: AcousticModel, decay: float, step: int
) -> None:
    """It covers buffers too. The decay is lower at first, to forget the initial weights quickly."""
    weight = 1 - min(decay, (step + 1) / (step + 10))
    states = (map(local_part, each.changing_state().values()) for each in (average, model))
    pairs = list(zip(*states, strict=True))
    floats = [pair for pair in pairs if pair[0].is_floating_point()]
    torch._foreach_lerp_([old for old, _ in floats], [new for _, new in floats], weight)
    for old, new in pairs:
        if not old.is_floating_point():  # such as BatchNorm's count of batches
            old.copy_(new)
