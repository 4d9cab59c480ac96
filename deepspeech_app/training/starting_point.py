"""Where a launch starts: from the run's own checkpoint, from `continue_from`, or from nothing."""

import logging
from dataclasses import dataclass
from pathlib import Path

import yaml

from deepspeech_app.checkpoint.contents import Contents
from deepspeech_app.checkpoint.loading import load_checkpoint
from deepspeech_app.checkpoint.run_folder import CONFIG, CheckpointSeries, RunFolder
from deepspeech_app.checkpoint.sharing import public_name
from deepspeech_app.config import identity
from deepspeech_app.config.fields import Role, flatten, flatten_plain, from_flat
from deepspeech_app.config.optim import AdamConfig
from deepspeech_app.config.resolve import Request
from deepspeech_app.config.train import AUTO, TrainConfig
from deepspeech_app.errors import SettingError, UserError
from deepspeech_app.storage.local import FileStore

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StartingPoint:
    address: str
    contents: Contents
    is_resume: bool  # the checkpoint is this run's own


def find_starting_point(folder: RunFolder, request: Request) -> StartingPoint | None:
    config = request.config
    if found := folder.newest_checkpoint():
        name, contents = found
        if changed := identity.conflicts(request, contents["settings"], contents["recipes"]):
            raise UserError(
                f"{folder.store.address} holds a run with other settings ({'; '.join(changed)}). "
                f"Use another {folder.key}."
            )
        return StartingPoint(f"{folder.store.address}/{name}", contents, is_resume=True)
    if address := config.checkpointing.continue_from:
        contents = load_checkpoint(address, newest=not config.training.finetune)
        return StartingPoint(address, contents, is_resume=False)
    if config.checkpointing.save_folder is None and not folder.is_remote:
        _mention_similar_runs(folder.local, config)
    return None


def launch_config(request: Request, start: StartingPoint | None) -> TrainConfig:
    """The command's settings, completed from the checkpoint that the launch starts from."""
    if start is None:
        return request.config
    if not start.is_resume:
        return _continued_config(request, start)
    config = identity.resumed_config(request, start.contents["settings"], start.contents["recipes"])
    asked = flatten(request.config)
    kept = [
        f"{key.removesuffix('.kind')}: {value} (not {asked[key]})"
        for key, value in flatten(config).items()
        if value != asked.get(key, value) and (key, asked[key]) not in AUTO.items()
    ]
    if kept:
        log.info("Keys that you did not type keep this run's values. %s.", "; ".join(kept))
    return config


def _continued_config(request: Request, start: StartingPoint) -> TrainConfig:
    """`continue_from` supplies the network. Only fine-tuning may override parts of it."""
    asked, chosen, contents = flatten(request.config), request.chosen, start.contents
    sections = {"model": contents["model"], "data": {k: contents[k] for k in ("spect", "text")}}
    network = {k: v for k, v in flatten_plain(sections).items() if identity.is_network_key(k)}
    # Network keys that are newer than the checkpoint stay out, so `from_flat` turns them off.
    settings = {k: v for k, v in asked.items() if not identity.is_network_key(k)} | network
    overrides = {k: asked[k] for k in asked if k in chosen and identity.is_network_key(k)}
    encoder = overrides.get("model.encoder")
    if encoder and public_name(encoder) == network.get("model.encoder"):  # a shared model's
        network["model.encoder"] = settings["model.encoder"] = encoder
    if request.config.training.finetune:
        if overrides.get("model.encoder") not in (None, network.get("model.encoder")):
            raise SettingError(
                f"{start.address} has another model.encoder, so its weights do not fit."
            )
        if overrides.get("model.kind", network["model.kind"]) != network["model.kind"]:
            network.pop("model.normalization", None)  # each kind of network has its own default
            settings = asked | network
        settings |= overrides
    elif clashes := identity.differences(network, request.config, Role.WEIGHTS, keys=overrides):
        raise SettingError(
            f"{start.address} holds another network ({'; '.join(clashes)}). "
            "Leave those settings out, or add training.finetune=true."
        )
    else:
        for key in ("training.micro_batches", "training.monitor"):
            settings[key] = asked[key] or contents.get("settings", {}).get(key)
        # AdamW's moments would be of no use to the default optimizer.
        if contents.get("settings", {}).get("optim.kind") == "adam" and "optim.kind" not in chosen:
            adam = flatten(TrainConfig(optim=AdamConfig()))
            settings |= {
                k: v for k, v in adam.items() if k.startswith("optim.") and k not in chosen
            }
    config: TrainConfig = from_flat(TrainConfig, settings)
    return config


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
