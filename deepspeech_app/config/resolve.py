"""Resolving a command's settings: aliases are applied, and contradictions are refused."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from deepspeech_app.config.data import DataConfig, TaskName
from deepspeech_app.config.fields import flatten
from deepspeech_app.config.model import Features, Head, PretrainedConfig, SpectConfig
from deepspeech_app.config.optim import DEFAULT_ANNEAL, AnnealConfig
from deepspeech_app.config.request import Request, changed_keys
from deepspeech_app.config.text import Punctuation, TextConfig, Tokens
from deepspeech_app.config.train import Monitor, OptLevel, Precision, Sharding, TrainConfig
from deepspeech_app.errors import SettingError

# On the command line, the first key of a pair leaves the second without effect.
_ALTERNATIVES = [
    ("data.batch_size", "data.batch_seconds"),
    ("training.minutes", "training.epochs"),
    ("training.minutes", "training.max_steps"),
    ("schedule.warmup_steps", "schedule.warmup"),
    ("data.val_manifest", "data.held_out_share"),
    ("data.validate_on_train", "data.held_out_share"),
    ("data.validate_on_train", "data.val_manifest"),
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
_DASHBOARDS = [f"visualization.{name}" for name in ("tensorboard", "visdom", "mlflow", "wandb")]

# Giving the key on the left decides the one on the right too.
_IMPLIED = {
    "data.batch_seconds": "data.batch_size",
    "schedule.warmup": "schedule.warmup_steps",
    "optim.learning_anneal": "schedule.kind",
    "apex.opt_level": "training.precision",
    "training.lm_text": "training.build_lm",
    "training.device": "training.no_cuda",
    "training.no_cuda": "training.device",
}
# The keys of `model=pretrained` that only some of its forms have a use for.
_OF_A_FROZEN_ENCODER = ("variants", "cache_dir", "cache_gb")
_OF_THE_HEAD = ("hidden_size", "hidden_layers", "dropout", "pitch", "time_stretch")
_TASK_SCORES = {TaskName.speech: [Monitor.wer, Monitor.cer], TaskName.basecall: [Monitor.accuracy]}


def resolve(
    config: TrainConfig, typed: frozenset[str], recipes: Mapping[str, Collection[str]]
) -> Request:
    """Check a command's settings against each other. `recipes` has the keys that each one sets."""
    if "data.batch_seconds" in typed and "data.batch_size" not in typed:
        config = replace(config, data=replace(config.data, batch_size=None))  # overrides a recipe
    if "schedule.warmup" in typed and "schedule.warmup_steps" not in typed:
        config = replace(config, schedule=replace(config.schedule, warmup_steps=0))
    if config.training.lm_files and "training.build_lm" not in typed:
        config = replace(config, training=replace(config.training, build_lm=True))
    if isinstance(config.model, PretrainedConfig) and not config.checkpointing.continue_from:
        config = replace(config, model=_resolve_pretrained(config.model, typed))
    _refuse_unused_keys(config, typed)
    _refuse_contradictions(config, typed)
    config = _resolve_speech_only(config, typed)
    config = _resolve_anneal(config, typed)
    config = _resolve_precision(config)
    recipe_keys = {name: _with_implied(keys) for name, keys in recipes.items()}
    return Request(config, _with_implied(typed), recipe_keys)


def _resolve_pretrained(model: PretrainedConfig, typed: frozenset[str]) -> PretrainedConfig:
    """A typed key that only the frozen form has a use for chooses that form."""
    keys = {f"model.{name}" for name in (*_OF_A_FROZEN_ENCODER, *_OF_THE_HEAD)}
    if model.freeze_encoder == "auto" and keys & typed:
        return replace(model, freeze_encoder=True)
    return model


def _with_implied(keys: Collection[str]) -> frozenset[str]:
    return frozenset(keys).union(_IMPLIED[key] for key in keys if key in _IMPLIED)


def _refuse_unused_keys(config: TrainConfig, typed: frozenset[str]) -> None:
    values = flatten(config)
    for first, second in _ALTERNATIVES:
        if first == "data.validate_on_train" and first not in typed:
            continue  # +debug=overfit sets it, and goes on top of any command
        if values[first] and second in typed and values[second] is not None:
            raise SettingError(f"{second} has no effect together with {first}. Give one of them.")
    for switch, names in _SWITCHES.items():
        for name in names:
            key = f"{switch.rpartition('.')[0]}.{name}"
            # A sweep that turns the switch on and off has to pass the other keys to both.
            if key in typed and values[key] and not values[switch] and switch not in typed:
                raise SettingError(f"{key} has no effect without {switch}.")
    has_dashboard = any(values[switch] or switch in typed for switch in _DASHBOARDS)
    if "visualization.id" in typed and values["visualization.id"] and not has_dashboard:
        raise SettingError(f"visualization.id has no effect without {' or '.join(_DASHBOARDS)}.")


def _refuse_contradictions(config: TrainConfig, typed: frozenset[str]) -> None:
    training = config.training
    origin = config.checkpointing.continue_from
    if training.finetune and not origin:
        raise SettingError("training.finetune=true needs checkpointing.continue_from.")
    if training.load_parts and origin and not training.finetune:
        raise SettingError("training.load_parts starts a new run: add training.finetune=true.")
    if training.monitor_set not in (None, *config.data.val_manifests):
        known = ", ".join(config.data.val_manifests) or "none"
        raise SettingError(
            f"training.monitor_set={training.monitor_set} is not in data.val_manifest ({known})."
        )
    task = config.data.task
    if training.monitor not in (None, Monitor.loss, *_TASK_SCORES[task]):
        raise SettingError(
            f"training.monitor={training.monitor} is not a score of data.task={task}."
        )
    if task is TaskName.basecall:
        _check_basecalling(config.data)
    if isinstance(config.model, PretrainedConfig):
        _check_pretrained(config.model, config, typed)
    if not origin:  # which would supply the other rules
        _check_text(config.data.text)
    if training.sharding is Sharding.fsdp and config.visualization.log_params:
        raise SettingError("visualization.log_params needs whole weights: drop training.sharding.")
    if training.lm_files and not training.build_lm:
        raise SettingError("training.lm_text has no effect with training.build_lm=false.")
    if training.min_delta and not training.patience and config.schedule.kind != "plateau":
        raise SettingError("training.min_delta needs training.patience or schedule=plateau.")


def _check_text(text: TextConfig) -> None:
    if text.lexicon_path and text.tokens is not Tokens.phoneme:
        raise SettingError("data.text.lexicon_path needs data.text.tokens=phoneme.")
    if text.letters and text.punctuation is Punctuation.keep:
        raise SettingError("data.text.letters needs data.text.punctuation=remove.")
    if text.vocabulary_size != TextConfig.vocabulary_size and text.tokens is not Tokens.bpe:
        raise SettingError("data.text.vocabulary_size needs data.text.tokens=bpe.")


def _check_pretrained(model: PretrainedConfig, config: TrainConfig, typed: frozenset[str]) -> None:
    if config.data.spect != SpectConfig():
        raise SettingError("data.spect has no effect with model=pretrained, which hears 16 kHz.")
    if config.training.init != "torch":
        raise SettingError("training.init would overwrite the weights of model=pretrained.")
    if model.keep_output_layer and (
        config.data.labels_path or config.data.text.tokens != "character"
    ):
        raise SettingError("model.keep_output_layer=true uses the published character labels.")

    def refuse_typed(switch: str, *names: str) -> None:
        for name in names:
            if f"model.{name}" in typed:
                model.refuse(name, f"it has no effect with model.{switch}={getattr(model, switch)}")

    # A sweep over freeze_encoder has to pass the other keys to both of its values.
    if "model.freeze_encoder" not in typed:
        if model.freeze_encoder:
            refuse_typed("freeze_encoder", "encoder_rate_scale")
        else:
            refuse_typed("freeze_encoder", *_OF_A_FROZEN_ENCODER)
    if model.keep_output_layer:
        refuse_typed("keep_output_layer", "head", *_OF_THE_HEAD)
    if model.head is Head.linear:
        refuse_typed("head", *_OF_THE_HEAD)


def _resolve_speech_only(config: TrainConfig, typed: frozenset[str]) -> TrainConfig:
    """Other tasks go without the augmentations that are made for speech."""
    if config.data.task is TaskName.speech:
        return config
    off: dict[str, Any] = dict.fromkeys(("pad_prob", "join_prob", "telephone_prob"), 0.0)
    of_the_lm = "training.build_lm", "training.lm_text"
    for key in typed & {*of_the_lm, *(f"data.augmentation.{name}" for name in off)}:
        if flatten(config)[key]:
            raise SettingError(f"{key} is for speech only.")
    augmentation = replace(config.data.augmentation, **off)
    return replace(config, data=replace(config.data, augmentation=augmentation))


def _check_basecalling(data: DataConfig) -> None:
    if len(data.train_manifests) != 1:
        raise SettingError("data.train_manifest must name one folder, with chunks.npy in it.")
    if data.spect.features is not Features.raw:
        raise SettingError("data.task=basecall needs data.spect.features=raw.")
    if data.labels_path or data.text != TextConfig() or data.augmentation.noise_dir:
        raise SettingError("data.labels_path, data.text and noise_dir are for speech only.")


def _resolve_anneal(config: TrainConfig, typed: frozenset[str]) -> TrainConfig:
    """`optim.learning_anneal` and `schedule=anneal` each bring the other."""
    optim = config.optim
    schedule = config.schedule
    if isinstance(schedule, AnnealConfig):
        divisor = optim.learning_anneal or DEFAULT_ANNEAL
        return replace(config, optim=replace(optim, learning_anneal=divisor))
    if optim.learning_anneal is None:
        return config
    chosen = {key for key in typed | changed_keys(config) if key.startswith("schedule.")}
    shared = {"schedule.warmup", "schedule.warmup_steps"}
    if chosen - shared or schedule.kind != TrainConfig().schedule.kind:
        raise SettingError(
            f"optim.learning_anneal selects schedule=anneal, but schedule={schedule.kind} "
            "was chosen too. Give one of them."
        )
    names = [key.removeprefix("schedule.") for key in chosen]
    return replace(config, schedule=AnnealConfig(**{n: getattr(schedule, n) for n in names}))


def _resolve_precision(config: TrainConfig) -> TrainConfig:
    """`apex.opt_level` stands for a precision."""
    precision = config.training.precision
    level = config.apex.opt_level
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
