"""Putting a run together from its settings and its origin."""

import copy
import hashlib
import logging
from dataclasses import replace
from functools import partial

import torch

from deepspeech_app.callback import Callback
from deepspeech_app.checkpoint.locate import read_address
from deepspeech_app.checkpoint.model import Contents, stored_alphabet
from deepspeech_app.config.data import Task
from deepspeech_app.config.train import PartConfig, Precision, TrainConfig
from deepspeech_app.data.basecall import load_chunks
from deepspeech_app.data.keys import Stream, torch_seed
from deepspeech_app.data.loader import Loader
from deepspeech_app.data.speech import load_speech
from deepspeech_app.data.training_data import TrainingData
from deepspeech_app.errors import SettingError, UserError
from deepspeech_app.model.device import choose_precision, set_deterministic
from deepspeech_app.model.network import DeepSpeech
from deepspeech_app.training.optimizers import make_optimizer, make_scaler
from deepspeech_app.training.origin import Origin
from deepspeech_app.training.ranks import Ranks
from deepspeech_app.training.run import Run
from deepspeech_app.training.state import TrainingState
from deepspeech_app.training.weights import freeze, initialise, load_part

log = logging.getLogger(__name__)

_TASKS = {Task.speech: load_speech, Task.basecall: load_chunks}


def build_run(
    config: TrainConfig,
    origin: Origin | None,
    ranks: Ranks,
    callbacks: dict[str, Callback] | None = None,
) -> Run:
    data = _load_data(config, origin, ranks)
    training = replace(config.training, monitor=config.training.monitor or data.monitor)
    config, device = replace(config, training=training), ranks.device
    precision = choose_precision(training.precision, device)
    set_deterministic(device, training.deterministic)
    state = _build_state(config, origin, data, ranks, precision, callbacks or {})
    loader = Loader(
        data,
        config.data,
        training.seed,
        training.micro_batches or ranks.size,
        ranks.rank,
        ranks.size,
        pin=device.type == "cuda",
    )
    run = Run(config, state, data, loader, ranks, precision)
    if origin and not origin.is_own and run.is_finished:
        raise SettingError(
            f"{origin.address} has done {state.position.epoch} epochs already, so nothing is left "
            "to train. Raise training.epochs or max_steps, or add training.finetune=true."
        )
    return run


def _build_state(
    config: TrainConfig,
    origin: Origin | None,
    data: TrainingData,
    ranks: Ranks,
    precision: Precision,
    callbacks: dict[str, Callback],
) -> TrainingState:
    training, device = config.training, ranks.device
    torch.default_generator.manual_seed(torch_seed(training.seed, Stream.WEIGHTS))
    model = DeepSpeech(config.model, config.data.spect, len(data.alphabet))
    goes_on = origin is not None and (origin.is_own or not training.finetune)
    if not goes_on:
        initialise(model, training.init)
        _load_parts(model, config, origin, data, ranks)
    freeze(model, training.freeze)
    average = copy.deepcopy(model).requires_grad_(False).to(device) if training.ema_decay else None
    state = TrainingState(
        model.to(device),
        make_optimizer(config.optim, model),
        make_scaler(device, precision is Precision.fp16, config.apex.fixed_scale),
        average,
        callbacks,
    )
    if origin and goes_on:
        state.restore(
            origin.contents if origin.is_own else _what_carries_over(origin, config, data)
        )
    return state


def _load_data(config: TrainConfig, origin: Origin | None, ranks: Ranks) -> TrainingData:
    """Each rank reads from its own disk, so they compare what they found."""
    alphabet = stored_alphabet(origin.contents) if origin else None
    stored = origin.contents["data"] if origin and origin.is_own else None
    try:
        data = _TASKS[config.data.task](config, alphabet, stored)
    except UserError as error:
        ranks.gather(error)
        raise
    digests = ranks.gather(_digest(data.fingerprints))
    for rank, digest in enumerate(digests):
        if isinstance(digest, UserError):
            raise UserError(f"On rank {rank}: {digest}")
        if digest != digests[0]:
            raise UserError(f"Rank {rank} finds other data than rank 0 under the same paths.")
    return data


def _load_parts(
    model: DeepSpeech, config: TrainConfig, origin: Origin | None, data: TrainingData, ranks: Ranks
) -> None:
    if origin:
        load_part(model, data.alphabet, PartConfig(origin.address), origin.contents)
    for part in config.training.load_parts:
        load_part(model, data.alphabet, part, ranks.from_main(partial(read_address, part.path)))


def _digest(fingerprints: dict[str, torch.Tensor]) -> str:
    digest = hashlib.sha256()
    for fingerprint in fingerprints.values():
        digest.update(fingerprint.numpy().tobytes())
    return digest.hexdigest()


def _what_carries_over(origin: Origin, config: TrainConfig, data: TrainingData) -> Contents:
    """Of another run's checkpoint: all that still means the same under this run's settings."""
    contents = dict(origin.contents)
    if contents.get("settings", {}).get("optim.kind") != config.optim.kind:
        contents.pop("optimizer", None)
        log.warning("%s has no %s state, so that starts afresh.", origin.address, config.optim.kind)
    elif contents["settings"].get("training.freeze", []) != config.training.freeze:
        del contents["optimizer"]
        log.warning("Other weights are frozen than before, so the optimizer starts afresh.")
    if "results" in contents:
        contents["results"] = contents["results"] | {"skipped_in_a_row": 0}
        measure = [contents["settings"][f"training.{key}"] for key in ("monitor", "monitor_set")]
        is_same_measure = measure == [config.training.monitor, config.training.monitor_set]
        if not is_same_measure or _digest(contents["data"]) != _digest(data.fingerprints):
            contents["results"] |= {"best": [], "average": None, "scores": [], "validated_step": 0}
    return contents
