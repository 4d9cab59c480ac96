"""`training.sharding=fsdp`: each rank holds a share of the encoder's weights and optimizer state.

The layers above the encoder are small. They stay whole, so Muon sees whole matrices.
"""

from functools import cache
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.amp.grad_scaler import GradScaler
from torch.nn.utils import get_total_norm

from deepspeech_app.config.train import Sharding, TrainingConfig
from deepspeech_app.errors import SettingError
from deepspeech_app.models.base import AcousticModel
from deepspeech_app.models.pretrained.network import Pretrained
from deepspeech_app.tensors import is_sharded, local_part
from deepspeech_app.training.ranks import Ranks


def save_memory(model: AcousticModel, config: TrainingConfig, ranks: Ranks) -> None:
    """Apply `sharding` and `activation_checkpointing`."""
    shards = config.sharding is Sharding.fsdp
    if not (shards or config.activation_checkpointing):
        return
    if not isinstance(model, Pretrained) or not any(
        parameter.requires_grad for parameter in model.encoder.parameters()
    ):
        raise SettingError(
            f"training.{'sharding=fsdp' if shards else 'activation_checkpointing'} is for an "
            "encoder that is trained. It needs model=pretrained model.freeze_encoder=false."
        )
    model.encoder.recomputes_activations = config.activation_checkpointing
    shard_encoder(model, config, ranks)


def shard_encoder(model: AcousticModel, config: TrainingConfig, ranks: Ranks) -> None:
    """Each layer moves to the device as it is sharded, so the whole encoder need not fit."""
    if config.shards(ranks.size) == 1:
        return
    assert isinstance(model, Pretrained)
    _fully_shard([*model.encoder.layers, model.encoder], ranks)
    # FSDP would move the lengths to the GPU with the other arguments, so it sees them as a list.
    add_hook = model.encoder.register_forward_pre_hook
    add_hook(lambda _, args: (args[0], args[1].tolist(), *args[2:]), prepend=True)
    add_hook(lambda _, args: (args[0], torch.tensor(args[1]), *args[2:]))


def _fully_shard(modules: list[nn.Module], ranks: Ranks) -> None:
    from torch.distributed.device_mesh import DeviceMesh  # slow to import
    from torch.distributed.fsdp import fully_shard

    assert distributed.group.WORLD is not None
    mesh = DeviceMesh.from_group(distributed.group.WORLD, ranks.device.type)
    for module in modules:
        fully_shard(module, mesh=mesh)


@cache
def _fsdp_divisor(ranks: Ranks) -> int:
    """FSDP averages gradients over the ranks, but torch 2.7's gloo sums them. So try it out."""
    _fully_shard([probe := nn.Linear(1, ranks.size, bias=False)], ranks)
    probe(torch.ones(1, device=ranks.device)).sum().backward()
    return round(ranks.size / local_part(probe.weight.grad).item())


def join_without_batch(model: AcousticModel) -> None:
    """The other ranks need this one's weights in both passes. It adds zeros to the gradient."""
    assert isinstance(model, Pretrained)
    samples = 2 * model.frame_samples
    silence = torch.zeros(1, samples, device=model.device)
    outputs = model.encode(silence, torch.tensor([samples]))
    outputs.backward(torch.zeros_like(outputs))


def unscale_and_measure(
    model: nn.Module, scaler: GradScaler, ranks: Ranks, norm_type: float
) -> tuple[list[Tensor], Tensor]:
    """This rank's gradients, without the loss scale, and the norm of the whole gradient."""
    gradients = [p.grad for p in model.parameters() if p.grad is not None]
    whole = [each for each in gradients if not is_sharded(each)]
    shards = [part for each in gradients if is_sharded(each) and (part := local_part(each)).numel()]
    torch._foreach_mul_(shards, _fsdp_divisor(ranks))  # a step is a sum
    norms = torch.zeros(ranks.size, device=ranks.device)
    norms[ranks.rank] = get_total_norm(shards, norm_type)
    # With everyone's norms among its gradients, each rank's scaler finds any rank's overflow.
    _unscale(scaler, [*whole, *shards, ranks.sum_(norms)])
    return whole + shards, get_total_norm([*whole, norms], norm_type)


def _unscale(scaler: GradScaler, gradients: list[Tensor]) -> None:
    """The scaler wants an optimizer, and cannot take one with both sharded and whole weights."""
    owners = [gradient.detach() for gradient in gradients]
    for owner, gradient in zip(owners, gradients, strict=True):
        owner.grad = gradient
    optimizer: Any = SimpleNamespace(param_groups=[{"params": owners}])
    scaler.unscale_(optimizer)
