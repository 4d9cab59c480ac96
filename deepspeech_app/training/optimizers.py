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
_ROUNDS = (2, 3)  # of steps; all five on one Gram matrix would magnify the rounding of TF32
_ADAM_UPDATE_RMS = 0.2  # so that one learning rate suits both
_FIRST_LOSS_SCALE = 2.0**7  # the loss is summed over frames, so a higher one overflows at first


def orthogonalise(matrices: Tensor) -> Tensor:
    """Bring each singular value of [count, rows, columns] to between about 0.7 and 1.2."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    x: Tensor = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-7)
    diagonal = _QUINTIC[0] * torch.eye(x.shape[1], device=x.device)
    for steps in _ROUNDS:
        x = _newton_schulz(x @ x.mT, diagonal, steps) @ x
    return x


def _newton_schulz(gram: Tensor, diagonal: Tensor, steps: int) -> Tensor:
    """What so many steps multiply a matrix by. Its Gram matrix is smaller, and so cheaper."""
    _, b, c = _QUINTIC
    factor = torch.baddbmm(diagonal.add(gram, alpha=b), gram, gram, alpha=c)
    if steps == 1:
        return factor
    return _newton_schulz(factor @ gram @ factor, diagonal, steps - 1) @ factor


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
            matrices = [p for p in group["params"] if p in self._matrices and p.grad is not None]
            if matrices:
                self._update_matrices(matrices, group)
            for weight in matrices:
                gradients[weight] = weight.grad
                weight.grad = None  # so that AdamW skips it
        super().step()
        for weight, gradient in gradients.items():  # trackers and callbacks may look at them
            weight.grad = gradient

    def _update_matrices(self, weights: list[Any], group: dict[str, Any]) -> None:
        """Those of one shape go together, since a GPU pays for each operation that it launches."""
        rate = group["lr"]
        momentum = group["betas"][0]
        for weight in weights:
            if not self.state[weight]:  # AdamW's loader wants a step in every entry
                self.state[weight].update(step=torch.zeros(()), exp_avg=torch.zeros_like(weight))
        averages = [self.state[weight]["exp_avg"] for weight in weights]
        gradients = [weight.grad for weight in weights]
        torch._foreach_lerp_(averages, gradients, 1 - momentum)
        nesterov = torch._foreach_lerp(gradients, averages, momentum)
        torch._foreach_mul_(weights, 1 - rate * group["weight_decay"])
        for shape in dict.fromkeys(weight.shape for weight in weights):
            stacked = torch.stack([each for each in nesterov if each.shape == shape])
            updates = orthogonalise(stacked.flatten(2)).contiguous()
            scale = _ADAM_UPDATE_RMS * max(updates.shape[1:]) ** 0.5
            alike = [weight for weight in weights if weight.shape == shape]
            torch._foreach_sub_(alike, updates.view_as(stacked).unbind(), alpha=rate * scale)


def build_optimizer(config: OptimConfig, model: AcousticModel) -> torch.optim.Optimizer:
    """The optimizer that `config` chooses, with a group for each of the model's rates."""
    groups = [{"params": p, "rate_scale": scale} for p, scale in model.parameter_groups() if p]
    rate = config.learning_rate
    decay = config.weight_decay
    fused = model.device.type != "mps"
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
    return GradScaler(device.type, init_scale=fixed_scale or _FIRST_LOSS_SCALE, enabled=enabled)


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
