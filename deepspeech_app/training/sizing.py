"""Deciding the settings that are left on auto. Nothing is timed, so the result is repeatable."""

import logging
import os
from dataclasses import replace

import numpy as np
import torch

from deepspeech_app.config.model import Head, PretrainedConfig, UnidirectionalConfig
from deepspeech_app.config.train import Precision, TrainConfig
from deepspeech_app.data.dataset import TrainingData
from deepspeech_app.data.prefetching import Workers
from deepspeech_app.data.spans import Seconds
from deepspeech_app.models.base import AcousticModel
from deepspeech_app.models.device import choose_precision
from deepspeech_app.models.processor import usable_cores
from deepspeech_app.training import memory
from deepspeech_app.training.ranks import Ranks

log = logging.getLogger(__name__)

# The hours of audio that a whole run sees, and the fewest and most epochs.
_PRETRAINED_LENGTH = {"cpu": 48, "accelerator": 400}, (4, 50)
_SCRATCH_LENGTH = {"cpu": 160, "accelerator": 2000}, (20, 50)
_DEMO_EPOCHS = 20
_STREAMING_DEMO_EPOCHS = 30  # it is slower to learn the padded and the telephone clips
_BATCH_SECONDS = {"cpu": (16, 60), "accelerator": (16, 240)}
_MIN_BATCH_SECONDS = 4.0  # on a GPU that is too small for the usual least
_STEPS_PER_EPOCH = 300
_MAX_WORKERS = 8  # more would mostly wait for the GIL


def with_model_for(config: TrainConfig, ranks: Ranks) -> TrainConfig:
    """Decide whether the encoder is trained, and what reads it, before the model is built."""
    model = config.model
    if not isinstance(model, PretrainedConfig):
        return config
    is_frozen = model.freeze_encoder
    head = Head.convolutional
    if is_frozen == "auto":
        is_frozen = not all(ranks.gather(_can_train_an_encoder(ranks.device)))
        if not (is_frozen or model.keep_output_layer):
            head = Head.linear
    if model.head is not Head.auto:
        head = model.head
    model = replace(model, freeze_encoder=is_frozen, head=head)
    return replace(config, model=replace(model, encoder_rate_scale=model.encoder_rate))


def _can_train_an_encoder(device: torch.device) -> bool:
    if (memory.gpu_bytes(device) or 0) < memory.ENCODER_TRAINING_BYTES:
        return False
    if memory.main_memory_bytes() >= memory.ENCODER_SAVING_BYTES:
        return True
    log.info(
        "The encoder stays frozen: this GPU could train it, but saving it needs %.0f GB of main "
        "memory. To try, add model.freeze_encoder=false model.head=linear.",
        memory.ENCODER_SAVING_BYTES / 1e9,
    )
    return False


def without_auto(
    config: TrainConfig, data: TrainingData, model: AcousticModel, ranks: Ranks
) -> TrainConfig:
    """Decide them for this data and device. A resumed run has none: it stored what was decided."""
    durations = data.train.durations
    epochs = config.training.epochs
    if epochs == "auto":
        epochs = auto_epochs(config, durations, ranks.device)
    training = replace(
        config.training,
        epochs=epochs,
        micro_batches=config.training.micro_batches or ranks.size,
        monitor=config.training.monitor or data.monitor,
        precision=precision_for(config, ranks),
    )
    config = replace(config, training=training)
    if config.data.batch_seconds != "auto":
        return config
    may_recompute = config.model.trains_encoder and training.activation_checkpointing is not False
    fitting = _seconds_that_fit(config, model, ranks, may_recompute)
    seconds = min(ranks.gather(auto_batch_seconds(durations, ranks.device, fitting)))
    return replace(config, data=replace(config.data, batch_seconds=seconds))


def precision_for(config: TrainConfig, ranks: Ranks) -> Precision:
    """The run's precision, once its model is decided. With GPUs of two kinds, both must have it."""
    own = choose_precision(config.training.precision, ranks.device, config.model.trains_encoder)
    return Precision.fp16 if Precision.fp16 in ranks.gather(own) else own


def needs_recomputing(
    config: TrainConfig, durations: Seconds, model: AcousticModel, ranks: Ranks
) -> bool:
    """Whether this GPU needs activation checkpointing. It changes no bit, so each launch asks."""
    clips = config.data.batch_size
    longest = float(durations.max())
    largest = clips * longest if clips else max(float(config.data.batch_seconds), longest)
    return largest > _seconds_that_fit(config, model, ranks, recomputes=False)


def _seconds_that_fit(
    config: TrainConfig, model: AcousticModel, ranks: Ranks, recomputes: bool
) -> float:
    if not (size := memory.gpu_bytes(ranks.device)):
        return np.inf
    training = config.training
    footprint = memory.Footprint.of(model, training.precision, training.shards(ranks.size))
    return footprint.seconds_that_fit(size, recomputes)


def _kind(device: torch.device) -> str:
    return "cpu" if device.type == "cpu" else "accelerator"


def auto_epochs(config: TrainConfig, durations: Seconds, device: torch.device) -> int:
    """The epochs that make a fixed amount of work, within limits."""
    if not config.data.train_manifests:
        is_streaming = isinstance(config.model, UnidirectionalConfig)
        return _STREAMING_DEMO_EPOCHS if is_streaming else _DEMO_EPOCHS
    is_pretrained = isinstance(config.model, PretrainedConfig)
    hours, limits = _PRETRAINED_LENGTH if is_pretrained else _SCRATCH_LENGTH
    epochs = round(hours[_kind(device)] * 3600 / durations.sum())
    return int(np.clip(epochs, *limits))


def auto_batch_seconds(durations: Seconds, device: torch.device, fitting: float) -> float:
    """A size that gives a few hundred steps an epoch, and three typical clips if they fit."""
    seconds = max(durations.sum() / _STEPS_PER_EPOCH, 3.3 * float(np.median(durations)))
    seconds = np.clip(seconds, *_BATCH_SECONDS[_kind(device)])
    return float(round(min(seconds, max(fitting, _MIN_BATCH_SECONDS))))


def auto_workers(device: torch.device) -> Workers:
    """Threads to load audio, which take no core that training could use."""
    cores = max(1, usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", "1")))
    if device.type != "cpu":  # one core launches the kernels
        return Workers(int(np.clip(cores - 1, 1, _MAX_WORKERS)))
    if cores > torch.get_num_threads():
        return Workers(1)
    return Workers(min(cores, _MAX_WORKERS), in_bursts=True)
