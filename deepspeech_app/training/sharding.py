"""`training.sharding=fsdp`: each rank holds a share of the encoder's weights and optimizer state.

The layers above the encoder are small. They stay whole, so Muon sees whole matrices.
"""

import torch

from deepspeech_app.config.train import Sharding, TrainingConfig
from deepspeech_app.errors import SettingError
from deepspeech_app.models.base import AcousticModel
from deepspeech_app.models.pretrained.network import Pretrained
from deepspeech_app.training.ranks import Ranks
from deepspeech_app.training.sharded_step import shard_modules


def save_memory(model: AcousticModel, config: TrainingConfig, ranks: Ranks, is_tight: bool) -> None:
    """Apply `sharding` and `activation_checkpointing`, whose default is `is_tight`."""
    if isinstance(model, Pretrained) and any(p.requires_grad for p in model.encoder.parameters()):
        asked = config.activation_checkpointing
        model.encoder.recomputes_activations = is_tight if asked is None else asked
        shard_encoder(model, config, ranks)
    elif config.sharding is Sharding.fsdp:
        raise _needs_a_trained_encoder("training.sharding=fsdp")
    elif config.activation_checkpointing:
        raise _needs_a_trained_encoder("training.activation_checkpointing")


def _needs_a_trained_encoder(key: str) -> SettingError:
    return SettingError(
        f"{key} is for an encoder that is trained. "
        "It needs model=pretrained model.freeze_encoder=false."
    )


def shard_encoder(model: AcousticModel, config: TrainingConfig, ranks: Ranks) -> None:
    """Split the encoder between the ranks, if `config` asks for that.

    Each layer moves to the device as it is sharded, so the whole encoder need not fit.
    """
    if config.shards(ranks.size) == 1:
        return
    assert isinstance(model, Pretrained)
    shard_modules([*model.encoder.layers, model.encoder], ranks)
    # FSDP would move the lengths to the GPU with the other arguments, so it sees them as a list.
    add_hook = model.encoder.register_forward_pre_hook
    add_hook(lambda _, args: (args[0], args[1].tolist(), *args[2:]), prepend=True)
    add_hook(lambda _, args: (args[0], torch.tensor(args[1]), *args[2:]))
