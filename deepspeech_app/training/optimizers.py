"""Optimizers and the loss scaler, from their settings."""

import torch
from torch import nn
from torch.amp.grad_scaler import GradScaler

from deepspeech_app.config.optim import AdamConfig, OptimConfig, SgdConfig


def make_optimizer(config: OptimConfig, model: nn.Module) -> torch.optim.Optimizer:
    parameters = list(model.parameters())
    rate, decay = config.learning_rate, config.weight_decay
    fused = parameters[0].device.type in ("cpu", "cuda")
    match config:
        case AdamConfig(betas=[first, second], eps=eps):
            return torch.optim.AdamW(parameters, rate, (first, second), eps, decay, fused=fused)
        case SgdConfig(momentum=momentum):
            return torch.optim.SGD(
                parameters, rate, momentum, weight_decay=decay, nesterov=momentum > 0, fused=fused
            )
    raise TypeError(f"No optimizer is known for {config}")


def make_scaler(device: torch.device, enabled: bool, fixed_scale: float | None) -> GradScaler:
    return GradScaler(device.type, init_scale=fixed_scale or 2.0**12, enabled=enabled)
