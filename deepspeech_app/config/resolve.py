"""Settings that speak for one another: each pair is made to agree, or refused."""

from dataclasses import replace

from deepspeech_app.config.data import Task
from deepspeech_app.config.fields import Section, walk
from deepspeech_app.config.model import Features
from deepspeech_app.config.optim import DEFAULT_ANNEAL, AnnealConfig
from deepspeech_app.config.text import TextConfig, Tokens
from deepspeech_app.config.train import Monitor, OptLevel, Precision, TrainConfig
from deepspeech_app.errors import SettingError

# On the command line, the first key of a pair leaves the second without effect.
_RIVALS = [
    ("data.batch_size", "data.batch_seconds"),
    ("schedule.warmup_steps", "schedule.warmup"),
    ("data.val_manifest", "data.held_out_share"),
]
# The keys on the right have an effect only while the one on the left is on.
_SWITCHES = {
    "data.augmentation.speed_volume_perturb": ["speed_change", "gain_db"],
    "data.augmentation.spec_augment": [
        "band_masks",
        "band_mask_share",
        "time_masks_per_second",
        "time_mask_seconds",
    ],
    "data.augmentation.noise_dir": ["noise_prob", "noise_min", "noise_max"],
    "visualization.tensorboard": ["log_dir", "log_params"],
    "visualization.visdom": ["visdom_server"],
}


def resolve(config: TrainConfig, typed: frozenset[str]) -> TrainConfig:
    """The config as it will be used. `typed` holds the keys given on the command line."""
    if "data.batch_seconds" in typed and "data.batch_size" not in typed:
        config = replace(config, data=replace(config.data, batch_size=None))  # outranks a recipe
    if "schedule.warmup" in typed and "schedule.warmup_steps" not in typed:
        config = replace(config, schedule=replace(config.schedule, warmup_steps=0))
    _refuse_idle_keys(config, typed)
    _refuse_contradictions(config)
    return _resolve_precision(_resolve_anneal(config, typed))


def chosen_keys(config: TrainConfig, typed: frozenset[str]) -> frozenset[str]:
    """The keys that the user or a recipe set, as opposed to those left at their defaults."""
    defaults: dict[str, object] = {"model.kind": TrainConfig().model.kind}
    for name, section in vars(config).items():
        if isinstance(section, Section):
            for key, value, _ in walk(type(section)(), f"{name}."):
                defaults.setdefault(key, value)
    changed = {key for key, value, _ in walk(config) if value != defaults.get(key)}
    return typed | changed


def _refuse_idle_keys(config: TrainConfig, typed: frozenset[str]) -> None:
    values = {key: value for key, value, _ in walk(config)}
    for winner, loser in _RIVALS:
        if values[winner] and loser in typed:
            raise SettingError(f"{loser} has no effect beside {winner}. Give one of them.")
    for switch, names in _SWITCHES.items():
        for name in names:
            key = f"{switch.rpartition('.')[0]}.{name}"
            # A sweep that turns the switch on and off has to pass the other keys to both.
            if key in typed and values[key] and not values[switch] and switch not in typed:
                raise SettingError(f"{key} has no effect without {switch}.")


def _refuse_contradictions(config: TrainConfig) -> None:
    training, origin = config.training, config.checkpointing.continue_from
    if training.finetune and not origin:
        raise SettingError("training.finetune=true needs checkpointing.continue_from.")
    if training.load_parts and origin and not training.finetune:
        raise SettingError("training.load_parts starts a new run: add training.finetune=true.")
    if training.monitor_set not in (None, *config.data.val_manifests):
        known = ", ".join(config.data.val_manifests) or "none"
        raise SettingError(
            f"training.monitor_set={training.monitor_set} is not in data.val_manifest ({known})."
        )
    _refuse_what_the_task_lacks(config)
    text = config.data.text
    if not origin and text.lexicon_path and text.tokens is not Tokens.phoneme:
        raise SettingError("data.text.lexicon_path needs data.text.tokens=phoneme.")
    if not origin and text.vocabulary_size != TextConfig.vocabulary_size and text.tokens != "bpe":
        raise SettingError("data.text.vocabulary_size needs data.text.tokens=bpe.")
    if training.min_delta and not training.patience and config.schedule.kind != "plateau":
        raise SettingError("training.min_delta needs training.patience or schedule=plateau.")


def _refuse_what_the_task_lacks(config: TrainConfig) -> None:
    data, monitor = config.data, config.training.monitor
    is_basecall = data.task is Task.basecall
    if monitor not in (None, Monitor.loss) and (monitor is Monitor.accuracy) != is_basecall:
        raise SettingError(f"training.monitor={monitor} is not a score of data.task={data.task}.")
    if not is_basecall:
        return
    if len(data.train_manifests) != 1:
        raise SettingError("data.train_manifest must name one folder, with chunks.npy in it.")
    if data.spect.features is not Features.raw:
        raise SettingError("data.task=basecall needs data.spect.features=raw.")
    if data.labels_path or data.text != TextConfig() or data.augmentation.noise_dir:
        raise SettingError("data.labels_path, data.text and noise_dir are for speech only.")


def _resolve_anneal(config: TrainConfig, typed: frozenset[str]) -> TrainConfig:
    optim, schedule = config.optim, config.schedule
    if isinstance(schedule, AnnealConfig):
        divisor = optim.learning_anneal or DEFAULT_ANNEAL
        return replace(config, optim=replace(optim, learning_anneal=divisor))
    if optim.learning_anneal is None:
        return config
    chosen = {key for key in chosen_keys(config, typed) if key.startswith("schedule.")}
    shared = {"schedule.warmup", "schedule.warmup_steps"}
    if chosen - shared or schedule.kind != TrainConfig().schedule.kind:
        raise SettingError(
            f"optim.learning_anneal selects schedule=anneal, but schedule={schedule.kind} "
            "was chosen too. Give one of them."
        )
    names = [key.removeprefix("schedule.") for key in chosen]
    return replace(config, schedule=AnnealConfig(**{n: getattr(schedule, n) for n in names}))


def _resolve_precision(config: TrainConfig) -> TrainConfig:
    precision, level = config.training.precision, config.apex.opt_level
    if level is not None:
        wanted = Precision.fp32 if level is OptLevel.O0 else Precision.fp16
        if precision not in (Precision.auto, wanted):
            raise SettingError(
                f"apex.opt_level={level} means {wanted}, but training.precision={precision}. "
                "Give one of them."
            )
        precision = wanted
    if config.apex.fixed_scale not in (None, 1.0) and precision is not Precision.fp16:
        raise SettingError("apex.loss_scale has an effect only with training.precision=fp16.")
    return replace(config, training=replace(config.training, precision=precision))
