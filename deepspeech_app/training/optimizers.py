"""Optimizers, the loss scaler, and what else happens to the weights in an update."""

import torch
from torch import nn
from torch.amp.grad_scaler import GradScaler

from deepspeech_app.config.optim import AdamConfig, MuonConfig, OptimConfig, SgdConfig
from deepspeech_app.model.network import DeepSpeech
from deepspeech_app.training.muon import Muon


def make_optimizer(config: OptimConfig, model: DeepSpeech) -> torch.optim.Optimizer:
    parameters = list(model.parameters())
    rate, decay = config.learning_rate, config.weight_decay
    fused = parameters[0].device.type in ("cpu", "cuda")
    match config:
        case MuonConfig(betas=[first, second], eps=eps):
            hidden = [*model.convs[1:].parameters(), *model.rnns.parameters()]
            matrices = [weight for weight in hidden if weight.dim() > 1]
            adam = {"lr": rate, "betas": (first, second), "eps": eps, "weight_decay": decay}
            return Muon(parameters, matrices, **adam, fused=fused)
        case AdamConfig(betas=[first, second], eps=eps):
            return torch.optim.AdamW(parameters, rate, (first, second), eps, decay, fused=fused)
        case SgdConfig(momentum=momentum):
            return torch.optim.SGD(
                parameters, rate, momentum, weight_decay=decay, nesterov=momentum > 0, fused=fused
            )
    raise TypeError(f"No optimizer is known for {config}")


def make_scaler(device: torch.device, enabled: bool, fixed_scale: float | None) -> GradScaler:
    return GradScaler(device.type, init_scale=fixed_scale or 2.0**12, enabled=enabled)


def add_gradient_noise(model: nn.Module, deviation: float, step: int) -> None:
    """The variance falls as step^-0.55, after Neelakantan et al. (2015)."""
    for parameter in model.parameters():
        if parameter.grad is not None:
            parameter.grad.add_(torch.randn_like(parameter), alpha=deviation * (step + 1) ** -0.275)


def update_moving_average(average: nn.Module, model: nn.Module, decay: float, step: int) -> None:
    """Of the weights and BatchNorm's statistics. Early on it forgets faster, to shed the start."""
    weight = 1 - min(decay, (step + 1) / (step + 10))
    torch._foreach_lerp_([*average.state_dict().values()], [*model.state_dict().values()], weight)
