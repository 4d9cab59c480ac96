"""The parts of a step that differ when the encoder is sharded."""

from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.amp.grad_scaler import GradScaler
from torch.nn.utils import get_total_norm

from deepspeech_app.tensors import is_sharded, local_part
from deepspeech_app.training.ranks import Ranks


def shard_modules(modules: list[nn.Module], ranks: Ranks) -> None:
    """Split each module's weights between the ranks."""
    from torch.distributed.device_mesh import DeviceMesh  # slow to import
    from torch.distributed.fsdp import fully_shard

    assert distributed.group.WORLD is not None
    mesh = DeviceMesh.from_group(distributed.group.WORLD, ranks.device.type)
    for module in modules:
        fully_shard(module, mesh=mesh)


def join_without_batch(model: Any) -> None:
    """Run a `Pretrained` model's encoder on silence, and add zeros to its gradient.

    The other ranks need this one's weights in both passes.
    """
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
    shards = [local_part(each) for each in gradients if is_sharded(each)]
    shards = [shard for shard in shards if shard.numel()]
    torch._foreach_mul_(shards, ranks.size)  # FSDP averages over the ranks, but a step is a sum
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
