"""Settling where a launch starts, and with which settings, before anything is built.

It starts from the run's own checkpoint, from `continue_from`, or from nothing. This is the last
place that knows what was typed. All that follows is given one config.
"""

import logging
from dataclasses import dataclass
from pathlib import Path

import yaml

from deepspeech_app.checkpoint.contents import Contents
from deepspeech_app.checkpoint.loading import load_checkpoint
from deepspeech_app.checkpoint.run_folder import CONFIG, RunFolder
from deepspeech_app.checkpoint.series import CheckpointSeries
from deepspeech_app.checkpoint.sharing import public_name
from deepspeech_app.config import identity
from deepspeech_app.config.data import DataConfig
from deepspeech_app.config.fields import (
    Role,
    Settings,
    flatten,
    flatten_plain,
    from_flat,
    iter_settings,
)
from deepspeech_app.config.identity import is_auto, is_network_key
from deepspeech_app.config.model import ModelConfig, SpectConfig
from deepspeech_app.config.optim import AdamConfig
from deepspeech_app.config.request import Request
from deepspeech_app.config.text import TextConfig
from deepspeech_app.config.train import TrainConfig
from deepspeech_app.errors import SettingError, UserError
from deepspeech_app.storage.local import FileStore

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StartingPoint:
    """The checkpoint that a launch starts from."""

    address: str
    contents: Contents
    is_resume: bool  # the checkpoint is this run's own


def find_starting_point(folder: RunFolder, request: Request) -> StartingPoint | None:
    """Read that checkpoint, if there is one. A run with other settings is refused."""
    config = request.config
    if found := folder.newest_checkpoint():
        name, contents = found
        changed = identity.conflicts(request, contents["settings"], contents["recipes"])
        if not changed:
            return StartingPoint(f"{folder.store.address}/{name}", contents, is_resume=True)
        # A bucket is not claimed yet, so another launch may still need its frozen file.
        if contents["position"]["step"] or folder.is_remote:
            raise UserError(
                f"{folder.store.address} holds a run with other settings ({'; '.join(changed)}). "
                f"Use another {folder.key}."
            )
        folder.discard_checkpoints()  # that run took no step, so nothing is lost
    if address := config.checkpointing.continue_from:
        contents = load_checkpoint(address, newest=not config.training.finetune)
        return StartingPoint(address, contents, is_resume=False)
    if config.checkpointing.save_folder is None and not folder.is_remote:
        _mention_similar_runs(folder.local, config)
    return None


def settle_config(request: Request, start: StartingPoint | None) -> TrainConfig:
    """The command's settings, completed from the checkpoint that the launch starts from."""
    if start is None:
        return request.config
    if not start.is_resume:
        return _continued_config(request, start)
    config = identity.resumed_config(request, start.contents["settings"], start.contents["recipes"])
    _mention_kept_values(flatten(request.config), config)
    return config


def _mention_kept_values(asked: Settings, config: TrainConfig) -> None:
    if config.training.minutes:  # the run chose its own steps, as it was asked to
        asked = asked | {"training.max_steps": config.training.max_steps}
    kept = [
        f"{key.removesuffix('.kind')}: {value} (not {asked[key]})"
        for key, value in flatten(config).items()
        if value != asked.get(key, value) and not is_auto(key, asked[key])
    ]
    if kept:
        log.info("Keys that you did not type keep this run's values. %s.", "; ".join(kept))


def _continued_config(request: Request, start: StartingPoint) -> TrainConfig:
    """`continue_from` supplies the network. Only fine-tuning may override parts of it."""
    asked = flatten(request.config)
    network = _stored_network(start.contents)
    chosen = filter(is_network_key, request.chosen & asked.keys())
    overrides = {key: asked[key] for key in chosen if not is_auto(key, asked[key])}
    encoder = overrides.get("model.encoder")
    if encoder and public_name(encoder) == network.get("model.encoder"):
        network["model.encoder"] = encoder  # a shared model has only the end of its path
    if request.config.training.finetune:
        _check_finetuning(network, overrides, start.address)
        if overrides.get("model.kind", network["model.kind"]) != network["model.kind"]:
            network.pop("model.normalization", None)  # each kind of network has its own default
        settings = asked | network | overrides
    elif clashes := identity.differences(network, request.config, Role.WEIGHTS, keys=overrides):
        raise SettingError(
            f"{start.address} holds another network ({'; '.join(clashes)}). "
            "Leave those settings out, or add training.finetune=true."
        )
    else:
        settings = asked | network | _carried_over(request, start.contents.get("settings", {}))
    config: TrainConfig = from_flat(TrainConfig, settings)
    return config


def _stored_network(contents: Contents) -> Settings:
    """The settings that a model's file holds, with the `older` value of those that it lacks."""
    model = from_flat(ModelConfig, contents["model"])
    spect = from_flat(SpectConfig, contents["spect"])
    text = from_flat(TextConfig, contents["text"])
    stored = flatten(TrainConfig(model=model, data=DataConfig(spect=spect, text=text)))
    return {key: value for key, value in stored.items() if is_network_key(key)}


def _check_finetuning(network: Settings, overrides: Settings, address: str) -> None:
    if overrides.get("model.encoder") not in (None, network.get("model.encoder")):
        raise SettingError(f"{address} has another model.encoder, so its weights do not fit.")


def _carried_over(request: Request, stored: Settings) -> Settings:
    """What a run that goes on from another's optimizer and position takes from its settings."""
    asked = flatten(request.config)
    keys = ("training.micro_batches", "training.monitor")
    carried = {key: asked[key] or stored.get(key) for key in keys}
    # AdamW's moments would be of no use to the default optimizer.
    chosen = request.chosen
    if stored.get("optim.kind") == "adam" and "optim.kind" not in chosen:
        for key, value, _ in iter_settings(AdamConfig(), "optim."):
            if key not in chosen:
                carried[key] = value
    return carried


def _mention_similar_runs(folder: Path, config: TrainConfig) -> None:
    """Someone who only asks for more epochs, or has moved the data, may not want a new run."""
    for path in sorted(folder.parent.glob(f"*/{CONFIG}")):
        try:
            stored = flatten_plain(yaml.safe_load(path.read_bytes()))
        except (OSError, AttributeError, yaml.YAMLError):
            continue
        before = stored.get("data.train_manifest")
        has_moved = isinstance(before, str) and not Path(before).exists()
        has_other_data = before != config.data.train_manifest and not has_moved
        if has_other_data or identity.differences(stored, config, Role.WEIGHTS):
            continue
        changed = identity.differences(stored, config, Role.LENGTH, Role.LOCATION)
        if changed and CheckpointSeries(FileStore(path.parent)).names():
            log.info("This is a new run. %s differs only in %s.", path.parent, "; ".join(changed))
            log.info("To resume that one instead, add checkpointing.save_folder=%s", path.parent)
