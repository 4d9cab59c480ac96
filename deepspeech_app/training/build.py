"""Building a run from its settings and its starting point."""

import logging
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor

from deepspeech_app.callback import Callback
from deepspeech_app.checkpoint.contents import Contents, describe_model
from deepspeech_app.checkpoint.loading import load_checkpoint
from deepspeech_app.checkpoint.restoring import restore_model
from deepspeech_app.config.fields import flatten
from deepspeech_app.config.model import PretrainedConfig, SpectConfig
from deepspeech_app.config.train import PartConfig, Precision, TrainConfig, TrainingConfig
from deepspeech_app.data.dataset import TrainingData
from deepspeech_app.data.fingerprints import digest
from deepspeech_app.data.loader import Loader
from deepspeech_app.data.prefetching import Fault, FaultKind, attempt
from deepspeech_app.data.seeding import RandomStream, keyed_seed
from deepspeech_app.errors import (
    DataOutageError,
    SettingError,
    StoreUnavailableError,
    UnavailableAudioError,
    UnreadableFileError,
    UserError,
)
from deepspeech_app.models.base import AcousticModel
from deepspeech_app.models.device import seed_generators, set_deterministic
from deepspeech_app.models.pretrained.network import Pretrained, layers_to_try
from deepspeech_app.models.pretrained.published import Published
from deepspeech_app.models.registry import build_model
from deepspeech_app.tasks import TASKS
from deepspeech_app.tensors import is_sharded
from deepspeech_app.text.alphabet import Alphabet
from deepspeech_app.training.inheritance import inherit
from deepspeech_app.training.layers import choose_layers, wants_probe
from deepspeech_app.training.objective import build_objective
from deepspeech_app.training.optimizers import build_optimizer, build_scaler
from deepspeech_app.training.outages import DataWaiter
from deepspeech_app.training.ranks import Ranks
from deepspeech_app.training.run import Run
from deepspeech_app.training.settling import StartingPoint
from deepspeech_app.training.sharding import save_memory, shard_encoder
from deepspeech_app.training.sizing import (
    auto_workers,
    needs_recomputing,
    with_model_for,
    without_auto,
)
from deepspeech_app.training.state import TrainingState
from deepspeech_app.training.weights import freeze, initialise, load_part

log = logging.getLogger(__name__)

_DATA_PATHS = (
    "data.train_manifest",
    "data.val_manifest",
    "data.labels_path",
    "data.augmentation.noise_dir",
)


class _Loaded(NamedTuple):
    model: AcousticModel
    data: TrainingData
    to_probe: Published | None  # then `model` reads all the layers that a probe will try


def build_run(
    config: TrainConfig, start: StartingPoint | None, ranks: Ranks, callbacks: dict[str, Callback]
) -> Run:
    """Read the data, build the model and its state, and restore what `start` holds."""
    set_deterministic(ranks.device, config.training.deterministic)
    config = with_model_for(config, ranks)
    model, data, to_probe = _model_and_data(config, start, ranks)
    if to_probe:
        assert isinstance(model, Pretrained)
        config = _with_layers(config, choose_layers(model, data, config, ranks))
        spect = model.spect
        del model  # frees a whole encoder
        model = _new_model(config, spect, data.alphabet, ranks, origin=to_probe)
    config = without_auto(config, data, model, ranks)
    state = _build_state(config, start, model, data, ranks, callbacks)
    run = Run(
        config=config,
        state=state,
        loader=_build_loader(config, data, state, ranks),
        ranks=ranks,
        objective=build_objective(config.training, data.alphabet.blank, config.model.trains_twins),
        score=TASKS[config.data.task].score,
        model_with=partial(_copy_of, model, data.alphabet),
        callbacks=list(callbacks.values()),
    )
    if start and not start.is_resume and run.is_finished:
        raise SettingError(
            f"{start.address} has done {run.state.position.epoch} epochs already, so nothing is "
            "left to train. Raise training.epochs or max_steps, or add training.finetune=true."
        )
    return run


def _build_loader(
    config: TrainConfig, data: TrainingData, state: TrainingState, ranks: Ranks
) -> Loader:
    return Loader(
        data,
        replace(config.data, spect=state.model.spect),  # a published encoder has its own rate
        state.model,
        config.training.seed,
        micro_batches=config.training.micro_batches or ranks.size,
        rank=ranks.rank,
        ranks=ranks.size,
        device=ranks.device,
        settle=DataWaiter(config.data, ranks, state.results.notes, len(data.train.durations)),
        auto_workers=auto_workers(ranks.device),
    )


def _copy_of(model: AcousticModel, alphabet: Alphabet, weights: dict[str, Tensor]) -> AcousticModel:
    """An unsharded copy of the model, with this `changing_state`."""
    if any(map(is_sharded, model.parameters())):  # FSDP's modules cannot be copied
        described = describe_model(model, alphabet, "", 0)
        return restore_model(described | {"state_dict": dict(weights)}).to(model.device)
    copy = model.clone()
    copy.load_changing_state(weights)
    return copy


def _model_and_data(config: TrainConfig, start: StartingPoint | None, ranks: Ranks) -> _Loaded:
    """Read them on every rank, and wait for data that may come back."""
    outages = _errors_to_wait_out(config, start)

    def load(_: None, faults: list[Fault]) -> _Loaded | UserError:
        try:
            return _read_model_and_data(config, start, ranks)
        except UserError as error:
            if isinstance(error, outages):
                faults.append(Fault(FaultKind.UNAVAILABLE, f"{str(error).rstrip('.')}."))
            return error

    waiter = DataWaiter(replace(config.data, skip_unreadable=False), ranks)
    loaded = waiter(attempt(load, None))
    return _agreed(loaded, ranks)


def _errors_to_wait_out(
    config: TrainConfig, start: StartingPoint | None
) -> tuple[type[UserError], ...]:
    outages = (DataOutageError, StoreUnavailableError, UnavailableAudioError)
    if not (start and start.is_resume):
        return outages
    now = flatten(config)
    # A path that has changed is more likely mistyped than out of reach.
    if any(now[key] != start.contents["settings"].get(key) for key in _DATA_PATHS):
        return (StoreUnavailableError,)
    return (*outages, UnreadableFileError)


def _agreed(loaded: _Loaded | UserError, ranks: Ranks) -> _Loaded:
    """Each rank reads from its own disk, so the ranks compare their data, and fail together."""
    if isinstance(loaded, UserError):
        ranks.gather(loaded)
        raise loaded
    results: list[object] = ranks.gather(digest(loaded.data.fingerprints))
    for rank, result in enumerate(results):
        if isinstance(result, UserError):
            raise UserError(f"On rank {rank}: {result}")
        if result != results[0]:
            raise UserError(f"Rank {rank} finds other data than rank 0 under the same paths.")
    return loaded


def _read_model_and_data(config: TrainConfig, start: StartingPoint | None, ranks: Ranks) -> _Loaded:
    seed = config.training.seed
    given = inherit(config, start)
    alphabet, screen = TASKS[config.data.task].read_data(given.data, seed, given.inherited)
    # A checkpoint's architecture comes with no origin, and keeps its layers.
    to_probe = given.model_arguments.get("origin") if wants_probe(config.model) else None
    if to_probe:
        config = _with_layers(config, layers_to_try(to_probe))
    model = _new_model(config, given.data.spect, alphabet, ranks, **given.model_arguments)
    return _Loaded(model, screen(model.output_frames), to_probe)


def _new_model(
    config: TrainConfig, spect: SpectConfig, alphabet: Alphabet, ranks: Ranks, **arguments: Any
) -> AcousticModel:
    seed_generators(ranks.device, keyed_seed(config.training.seed, RandomStream.WEIGHTS))
    return build_model(config.model, spect, len(alphabet), **arguments)


def _with_layers(config: TrainConfig, layers: list[int]) -> TrainConfig:
    assert isinstance(config.model, PretrainedConfig)
    return replace(config, model=replace(config.model, encoder_layers=layers))


def _build_state(
    config: TrainConfig,
    start: StartingPoint | None,
    model: AcousticModel,
    data: TrainingData,
    ranks: Ranks,
    callbacks: dict[str, Callback],
) -> TrainingState:
    training = config.training
    device = ranks.device
    continues = start is not None and (start.is_resume or not training.finetune)
    if not continues:
        _set_initial_weights(model, data.alphabet, training, start, ranks)
    freeze(model, training.freeze)
    model.start_training()
    average = model.clone().requires_grad_(False) if training.ema_decay else None
    is_tight = needs_recomputing(config, data.train.durations, model, ranks)
    save_memory(model, training, ranks, is_tight)
    if average:
        shard_encoder(average, training, ranks)
        average.to(device)
    optimizer = build_optimizer(config.optim, model.to(device))
    scaler = build_scaler(device, training.precision is Precision.fp16, config.apex.fixed_scale)
    state = TrainingState(model, optimizer, scaler, average, callbacks)
    if start and continues:
        state.restore(start.contents if start.is_resume else _reusable_parts(start, config, data))
    return state


def _set_initial_weights(
    model: AcousticModel,
    alphabet: Alphabet,
    config: TrainingConfig,
    start: StartingPoint | None,
    ranks: Ranks,
) -> None:
    initialise(model, config.init)
    if start:  # to fine-tune
        load_part(model, alphabet, PartConfig(start.address), start.contents)
    for part in config.load_parts:
        contents = ranks.from_main(partial(load_checkpoint, part.path))
        load_part(model, alphabet, part, contents)


def _reusable_parts(start: StartingPoint, config: TrainConfig, data: TrainingData) -> Contents:
    """The parts of another run's checkpoint that mean the same under this run's settings."""
    contents = dict(start.contents)
    stored = contents.get("settings", {})
    if stored.get("optim.kind") != config.optim.kind:
        contents.pop("optimizer", None)
        log.warning("%s has no %s state, so that starts afresh.", start.address, config.optim.kind)
    elif stored.get("training.freeze", []) != config.training.freeze:
        del contents["optimizer"]
        log.warning("Other weights are frozen than before, so the optimizer starts afresh.")
    if "results" in contents:
        contents["results"] = contents["results"] | {"skipped_in_a_row": 0, "tracking_id": None}
        monitored = stored["training.monitor"], stored["training.monitor_set"]
        is_same_score = monitored == (config.training.monitor, config.training.monitor_set)
        if not is_same_score or digest(contents["data"]) != digest(data.fingerprints):
            contents["results"] |= {"best": [], "average": None, "scores": [], "validated_step": 0}
    return contents
