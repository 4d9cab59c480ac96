"""Before step 1: sizing the run, estimating its duration, and filling the encoder's cache."""

import logging
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from itertools import islice, takewhile

import numpy as np
import torch

from deepspeech_app.config.model import PretrainedConfig, UnidirectionalConfig
from deepspeech_app.config.train import TrainConfig
from deepspeech_app.data.loader import Step, refuse_faults
from deepspeech_app.data.plan import Position
from deepspeech_app.data.prefetching import Workers
from deepspeech_app.data.spans import Seconds
from deepspeech_app.errors import UserError
from deepspeech_app.models.base import AcousticModel
from deepspeech_app.models.batch_norm import BatchStatistics
from deepspeech_app.models.processor import usable_cores
from deepspeech_app.terminal import progress_bar
from deepspeech_app.training.state import Run
from deepspeech_app.training.step import forward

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


def _kind(device: torch.device) -> str:
    return "cpu" if device.type == "cpu" else "accelerator"


def auto_epochs(config: TrainConfig, durations: Seconds, device: torch.device) -> int:
    """A fixed amount of work, within limits. It is not timed, so the result is repeatable."""
    if not config.data.train_manifests:
        is_streaming = isinstance(config.model, UnidirectionalConfig)
        return _STREAMING_DEMO_EPOCHS if is_streaming else _DEMO_EPOCHS
    is_pretrained = isinstance(config.model, PretrainedConfig)
    hours, limits = _PRETRAINED_LENGTH if is_pretrained else _SCRATCH_LENGTH
    return int(np.clip(round(hours[_kind(device)] * 3600 / durations.sum()), *limits))


def auto_batch_seconds(
    durations: Seconds, device: torch.device, model: AcousticModel, shards: int = 1
) -> float:
    """A few hundred steps per epoch, with at least three typical clips in a batch, if they fit."""
    seconds = max(durations.sum() / _STEPS_PER_EPOCH, 3.3 * float(np.median(durations)))
    seconds = np.clip(seconds, *_BATCH_SECONDS[_kind(device)])
    if device.type == "cuda":
        memory = torch.cuda.get_device_properties(device).total_memory
        seconds = min(seconds, _seconds_that_fit(model, memory, shards))
    return float(round(seconds))


def _seconds_that_fit(model: AcousticModel, memory: float, shards: int) -> float:
    """A cautious estimate, from the model's size and a GPU's bytes of memory."""
    total = sum(p.numel() for p in model.parameters())
    trained = sum(p.numel() for p in model.parameters() if p.requires_grad)
    # CUDA's context; a 16-bit copy; the weights, their gradients and the optimizer's moments.
    free = memory - 1e9 - 2 * total - (4 * total + 14 * trained) / shards
    return max(free / (10e6 + 0.5 * trained), _MIN_BATCH_SECONDS)  # activations, for each second


def auto_workers(device: torch.device) -> Workers:
    cores = max(1, usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", "1")))
    if device.type != "cpu":  # one core launches the kernels
        return Workers(int(np.clip(cores - 1, 1, _MAX_WORKERS)))
    if cores > torch.get_num_threads():
        return Workers(1)
    return Workers(min(cores, _MAX_WORKERS), in_bursts=True)


def log_time_estimate(run: Run) -> None:
    """Time a few batches. The gradients and BatchNorm's statistics are thrown away."""
    model, encoding, training, audio = run.state.model, 0.0, 0.0, 0.0
    # Other batches at each launch, since those that an earlier one timed are in the cache now.
    epoch = max(1, model.audio_variants) * (1 + secrets.randbelow(1000))
    loader = replace(run.loader, settle=refuse_faults)  # only rank 0 is here, so it cannot wait
    with closing(loader.steps(Position(epoch=epoch))) as steps, suppress(UserError):
        for number, step in enumerate(islice(steps, 5)):
            for batch in step.batches.values():
                batch_norm, start = BatchStatistics(model), time.perf_counter()
                model.precompute(batch.to(model).signals, batch.lengths)
                encoded = time.perf_counter()
                loss = next(iter(run.objective.values()))(*forward(run, model, batch))
                torch.autograd.backward(loss)
                batch_norm.take()
                loss.item()  # waits for the GPU
                if number:  # the first batch pays for warming up
                    encoding += encoded - start
                    training += time.perf_counter() - encoded
                    audio += step.audio_seconds / len(step.batches)
    model.zero_grad()
    if not audio:
        return
    epochs, passes = float(run.training.epochs), run.data.train.durations.sum() / audio / 60
    if run.training.max_steps:
        epochs = min(epochs, run.training.max_steps / step.steps_in_epoch)
    validation = sum(dataset.durations.sum() for dataset in run.data.validation.values())
    passes *= 1 + validation / run.data.train.durations.sum() / 2
    # A fifth more, for the optimizer, loading and saving.
    to_encode, to_train = encoding * min(model.audio_variants, epochs), 1.2 * training * epochs
    message = f"This should take about {max(1, round(passes * (to_encode + to_train)))} min"
    if passes * to_encode >= 1:
        message += f", of which {passes * to_encode:.0f} fill the encoder's cache"
    log.info("%s.", message)


def fill_cache(run: Run) -> None:
    """Training would fill it too, but its progress would then say little. Raises Preempted."""
    model, epochs = run.state.model, min(run.state.model.audio_variants, int(run.training.epochs))
    if not epochs:
        return
    total, done = epochs * run.data.train.durations.sum(), 0.0
    title = "Filling the encoder's cache"
    with closing(run.loader.steps(Position())) as steps, progress_bar(title) as show:
        planned: Iterator[Step] = takewhile(lambda step: step.position.epoch < epochs, steps)
        for step in islice(planned, run.training.max_steps):
            batches = (batch.to(model) for batch in step.batches.values())
            has_room = all(model.precompute(batch.signals, batch.lengths) for batch in batches)
            run.ranks.stop_if_signalled()
            if not all(run.ranks.gather(has_room)):
                return
            done += sum(run.data.train.durations[rows].sum() for rows in step.micro_batches)
            show(done / total)
