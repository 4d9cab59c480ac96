"""Optimizers, the loss scaler, gradient noise and the moving average of the weights."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.amp.grad_scaler import GradScaler

from deepspeech_app.config.optim import AdamConfig, MuonConfig, OptimConfig, SgdConfig
from deepspeech_app.models.base import AcousticModel
from deepspeech_app.tensors import is_sharded, local_part, sharded_like

_QUINTIC = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 5
_ADAM_UPDATE_RMS = 0.2  # so that one learning rate suits both


def orthogonalise(matrix: Tensor) -> Tensor:
    """Bring each singular value to between about 0.7 and 1.2, by Newton-Schulz steps."""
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

    def __init__(self, groups: list[Any], matrices: Sequence[Tensor], **adam: Any) -> None:
        super().__init__(groups, **adam)
        self._matrices = set(matrices)

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        gradients = {}
        for group in self.param_groups:
            for weight in group["params"]:
                if weight in self._matrices and weight.grad is not None:
                    self._update_matrix(weight, weight.grad, group)
                    gradients[weight] = weight.grad
                    weight.grad = None  # so that AdamW skips it
        super().step()
        for weight, gradient in gradients.items():  # trackers and callbacks may look at them
            weight.grad = gradient

    def _update_matrix(self, weight: Tensor, gradient: Tensor, group: dict[str, Any]) -> None:
        rate = group["lr"]
        momentum = group["betas"][0]
        state = self.state[weight]
        if not state:  # AdamW's loader wants a step in every entry
            state.update(step=torch.zeros(()), exp_avg=torch.zeros_like(weight))
        state["exp_avg"].lerp_(gradient, 1 - momentum)
        nesterov = gradient.lerp(state["exp_avg"], momentum)
        update = orthogonalise(nesterov.flatten(1))
        scale = _ADAM_UPDATE_RMS * max(update.shape) ** 0.5
        weight.mul_(1 - rate * group["weight_decay"])
        weight.sub_(update.reshape_as(weight), alpha=rate * scale)


def build_optimizer(config: OptimConfig, model: AcousticModel) -> torch.optim.Optimizer:
    """The optimizer that `config` chooses, with a group for each of the model's rates."""
    groups = [{"params": p, "rate_scale": scale} for p, scale in model.parameter_groups() if p]
    rate = config.learning_rate
    decay = config.weight_decay
    fused = model.device.type in ("cpu", "cuda")
    match config:
        case MuonConfig(betas=[first, second], eps=eps):
            adam = {"lr": rate, "betas": (first, second), "eps": eps, "weight_decay": decay}
            return Muon(groups, model.hidden_matrices(), **adam, fused=fused)
        case AdamConfig(betas=[first, second], eps=eps):
            return torch.optim.AdamW(groups, rate, (first, second), eps, decay, fused=fused)
        case SgdConfig(momentum=momentum):
            if any(map(is_sharded, model.parameters())):
                fused = False  # DTensor has no rule for it
            return torch.optim.SGD(
                groups, rate, momentum, weight_decay=decay, nesterov=momentum > 0, fused=fused
            )
    raise TypeError(f"No optimizer is known for {config}")


def build_scaler(device: torch.device, enabled: bool, fixed_scale: float | None) -> GradScaler:
    """The loss scaler for fp16. One that is not enabled does nothing."""
    return GradScaler(device.type, init_scale=fixed_scale or 2.0**12, enabled=enabled)


def add_gradient_noise(model: nn.Module, deviation: float, step: int) -> None:
    """Add Gaussian noise whose variance falls as step^-0.55, after Neelakantan et al. (2015)."""
    for parameter in model.parameters():
        if parameter.grad is not None:
            noise = sharded_like(torch.randn(parameter.shape, device=parameter.device), parameter)
            parameter.grad.add_(noise, alpha=deviation * (step + 1) ** -0.275)


def update_moving_average(
    average: AcousticModel, model: AcousticModel, decay: float, step: int
) -> None:
    """Move the average towards the model's weights and buffers.

    The decay is lower at first, to forget the initial weights quickly.
    """
    share = 1 - min(decay, (step + 1) / (step + 10))
    averaged = []
    latest = []
    for old, new in zip(_local_state(average), _local_state(model), strict=True):
        if old.is_floating_point():
            averaged.append(old)
            latest.append(new)
        else:  # such as BatchNorm's count of batches
            old.copy_(new)
    torch._foreach_lerp_(averaged, latest, share)


def _local_state(model: AcousticModel) -> list[Tensor]:
    return [local_part(tensor) for tensor in model.changing_state().values()]
