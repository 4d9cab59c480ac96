"""Building a run from its settings and its starting point."""

import logging
from dataclasses import replace
from functools import partial

from deepspeech_app.callback import Callback
from deepspeech_app.checkpoint.contents import Contents
from deepspeech_app.checkpoint.loading import load_checkpoint
from deepspeech_app.config.fields import flatten
from deepspeech_app.config.train import PartConfig, Precision, TrainConfig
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
from deepspeech_app.models.device import choose_precision, seed_generators, set_deterministic
from deepspeech_app.models.registry import build_model
from deepspeech_app.tasks import TASKS
from deepspeech_app.training.inheritance import inherit
from deepspeech_app.training.objective import build_objective
from deepspeech_app.training.optimizers import build_optimizer, build_scaler
from deepspeech_app.training.outages import DataWaiter
from deepspeech_app.training.preparation import auto_batch_seconds, auto_epochs, auto_workers
from deepspeech_app.training.ranks import Ranks
from deepspeech_app.training.schedules import learning_rate
from deepspeech_app.training.sharding import save_memory, shard_encoder
from deepspeech_app.training.starting_point import StartingPoint
from deepspeech_app.training.state import Run, TrainingState
from deepspeech_app.training.weights import freeze, initialise, load_part

log = logging.getLogger(__name__)

_DATA_PATHS = (
    "data.train_manifest",
    "data.val_manifest",
    "data.labels_path",
    "data.augmentation.noise_dir",
)


def build_run(
    config: TrainConfig, start: StartingPoint | None, ranks: Ranks, callbacks: dict[str, Callback]
) -> tuple[Run, TrainConfig]:
    """Return the run, and its final settings, in which nothing is left on auto."""
    model, data = _model_and_data(config, start, ranks)
    count, durations = config.training.micro_batches or ranks.size, data.train.durations
    epochs, seconds = config.training.epochs, config.data.batch_seconds
    if seconds == "auto":
        shards = config.training.shards(ranks.size)
        seconds = min(ranks.gather(auto_batch_seconds(durations, ranks.device, model, shards)))
        config = replace(config, data=replace(config.data, batch_seconds=seconds))
    training = replace(
        config.training,
        micro_batches=count,
        epochs=auto_epochs(config, durations, ranks.device) if epochs == "auto" else epochs,
        monitor=config.training.monitor or data.monitor,
        precision=choose_precision(config.training.precision, ranks.device),
    )
    config, task = replace(config, training=training), TASKS[config.data.task]
    set_deterministic(ranks.device, training.deterministic)
    workers = auto_workers(ranks.device)
    state = _build_state(config, start, model, data, ranks, callbacks)
    waiter = DataWaiter(config.data, ranks, state.results.notes, len(durations))
    share = count, ranks.rank, ranks.size
    loading = replace(config.data, spect=model.spect)  # a published encoder has its own rate
    run = Run(
        state=state,
        loader=Loader(data, loading, model, training.seed, *share, ranks.device, waiter, workers),
        ranks=ranks,
        objective=build_objective(training, data.alphabet.blank),
        score=task.score,
        learning_rate=partial(learning_rate, config.schedule, config.optim, training),
        training=training,
        optim=config.optim,
        fixed_loss_scale=config.apex.fixed_scale,
        log_every=config.visualization.log_every,
    )
    if start and not start.is_resume and run.is_finished:
        raise SettingError(
            f"{start.address} has done {run.state.position.epoch} epochs already, so nothing is "
            "left to train. Raise training.epochs or max_steps, or add training.finetune=true."
        )
    return run, config


def _model_and_data(
    config: TrainConfig, start: StartingPoint | None, ranks: Ranks
) -> tuple[AcousticModel, TrainingData]:
    """Each rank reads from its own disk, so the ranks compare their data."""
    outages: tuple[type[UserError], ...] = (
        DataOutageError,
        StoreUnavailableError,
        UnavailableAudioError,
    )
    if start and start.is_resume:
        # A path that has changed is more likely mistyped than out of reach.
        now, then = flatten(config), start.contents["settings"]
        has_moved = any(now[key] != then.get(key) for key in _DATA_PATHS)
        outages = (StoreUnavailableError,) if has_moved else (*outages, UnreadableFileError)

    def load(_: None, faults: list[Fault]) -> tuple[AcousticModel, TrainingData] | UserError:
        try:
            return _read_model_and_data(config, start, ranks)
        except UserError as error:
            if isinstance(error, outages):
                faults.append(Fault(FaultKind.UNAVAILABLE, f"{str(error).rstrip('.')}."))
            return error

    waiter = DataWaiter(replace(config.data, skip_unreadable=False), ranks)
    loaded = waiter(attempt(load, None))
    results = ranks.gather(
        loaded if isinstance(loaded, UserError) else digest(loaded[1].fingerprints)
    )
    if isinstance(loaded, UserError):
        raise loaded
    for rank, result in enumerate(results):
        if isinstance(result, UserError):
            raise UserError(f"On rank {rank}: {result}")
        if result != results[0]:
            raise UserError(f"Rank {rank} finds other data than rank 0 under the same paths.")
    return loaded


def _read_model_and_data(
    config: TrainConfig, start: StartingPoint | None, ranks: Ranks
) -> tuple[AcousticModel, TrainingData]:
    seed = config.training.seed
    given = inherit(config, start)
    alphabet, screen = TASKS[config.data.task].read_data(given.data, seed, given.inherited)
    seed_generators(ranks.device, keyed_seed(seed, RandomStream.WEIGHTS))
    model = build_model(config.model, given.data.spect, len(alphabet), **given.model_arguments)
    return model, screen(model.output_frames)


def _build_state(
    config: TrainConfig,
    start: StartingPoint | None,
    model: AcousticModel,
    data: TrainingData,
    ranks: Ranks,
    callbacks: dict[str, Callback],
) -> TrainingState:
    training, device = config.training, ranks.device
    continues = start is not None and (start.is_resume or not training.finetune)
    if not continues:
        initialise(model, training.init)
        if start:
            load_part(model, data.alphabet, PartConfig(start.address), start.contents)
        for part in training.load_parts:
            contents = ranks.from_main(partial(load_checkpoint, part.path))
            load_part(model, data.alphabet, part, contents)
    freeze(model, training.freeze)
    model.start_training()
    average = model.clone().requires_grad_(False) if training.ema_decay else None
    save_memory(model, training, ranks)
    if average:
        shard_encoder(average, training, ranks)
        average.to(device)
    optimizer = build_optimizer(config.optim, model.to(device))
    scaler = build_scaler(device, training.precision is Precision.fp16, config.apex.fixed_scale)
    state = TrainingState(model, optimizer, scaler, average, callbacks)
    if start and continues:
        state.restore(start.contents if start.is_resume else _reusable_parts(start, config, data))
    return state


def _reusable_parts(start: StartingPoint, config: TrainConfig, data: TrainingData) -> Contents:
    """The parts of another run's checkpoint that mean the same under this run's settings."""
    contents, stored = dict(start.contents), start.contents.get("settings", {})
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
