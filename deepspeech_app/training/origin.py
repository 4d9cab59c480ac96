"""Where a launch starts: from the run's own checkpoint, from `continue_from`, or from nothing."""

import logging
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import yaml

from deepspeech_app.checkpoint.locate import read_address
from deepspeech_app.checkpoint.model import Contents, stored_alphabet, stored_network
from deepspeech_app.checkpoint.names import CONFIG
from deepspeech_app.checkpoint.run_folder import RunFolder
from deepspeech_app.checkpoint.series import Series
from deepspeech_app.checkpoint.store import FileStore
from deepspeech_app.config.fields import Role, Section
from deepspeech_app.config.identity import differences, flatten, flatten_plain, is_network_key
from deepspeech_app.config.train import Monitor, TrainConfig
from deepspeech_app.errors import SettingError, UserError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Origin:
    address: str
    contents: Contents
    is_own: bool  # a checkpoint of this very run


def find_origin(folder: RunFolder, config: TrainConfig, chosen: frozenset[str]) -> Origin | None:
    if found := folder.newest_checkpoint():
        name, contents = found
        if changed := differences(contents["settings"], config, chosen, Role.WEIGHTS):
            key = "gcs_save_folder" if folder.is_remote else "save_folder"
            raise UserError(
                f"{folder.store.address} holds a run with other settings ({'; '.join(changed)}). "
                f"Use another checkpointing.{key}."
            )
        return Origin(f"{folder.store.address}/{name}", contents, is_own=True)
    if address := config.checkpointing.continue_from:
        contents = read_address(address, newest=not config.training.finetune)
        return Origin(address, contents, is_own=False)
    if config.checkpointing.save_folder is None and not folder.is_remote:
        _point_to_near_twins(folder.local, config, chosen)
    return None


def adopt_settings(
    config: TrainConfig, chosen: frozenset[str], origin: Origin | None, ranks: int
) -> TrainConfig:
    """The config with what the checkpoint decides: the network, the features, and a defaulted K."""
    starts_anew = origin is None or (config.training.finetune and not origin.is_own)
    stored = origin.contents.get("settings", {}) if origin and not starts_anew else {}
    count = config.training.micro_batches or stored.get("training.micro_batches") or ranks
    monitor = config.training.monitor or Monitor.__members__.get(stored.get("training.monitor", ""))
    config = replace(
        config, training=replace(config.training, micro_batches=count, monitor=monitor)
    )
    if origin is None:
        return config
    model, spect = stored_network(origin.contents)
    text = replace(
        stored_alphabet(origin.contents).config, lexicon_path=config.data.text.lexicon_path
    )
    if starts_anew:
        model = _overlay(model, config.model, chosen)
        spect = _overlay(spect, config.data.spect, chosen)
        text = _overlay(text, config.data.text, chosen)
    adopted = replace(config, model=model, data=replace(config.data, spect=spect, text=text))
    here, there = flatten(config), flatten(adopted)
    clashes = [
        f"{key.removesuffix('.kind')}: {there.get(key)} there, {here[key]} here"
        for key in here
        if key in chosen and is_network_key(key) and here[key] != there.get(key)
    ]
    if clashes:
        raise SettingError(
            f"{origin.address} holds another network ({'; '.join(clashes)}). "
            "Leave those settings out, or add training.finetune=true."
        )
    return adopted


def _overlay(stored: Section, given: Section, chosen: frozenset[str]) -> Any:
    """The stored settings, with the chosen ones on top."""
    switches = stored.kind != given.kind and f"{given.prefix}.kind" in chosen
    cls = type(given if switches else stored)
    values = {f.name: vars(stored).get(f.name) for f in fields(cls) if f.name in vars(stored)}
    if switches:
        values.pop("normalization")  # each kind of network has its own default
    return cls(**values | {k: v for k, v in vars(given).items() if f"{given.prefix}.{k}" in chosen})


def _point_to_near_twins(folder: Path, config: TrainConfig, chosen: frozenset[str]) -> None:
    """Someone who only asks for more epochs, or has moved the data, may not want a new run."""
    for path in sorted(folder.parent.glob(f"*/{CONFIG}")):
        try:
            stored = flatten_plain(yaml.safe_load(path.read_text()))
        except (OSError, ValueError, AttributeError, yaml.YAMLError):
            continue
        if differences(stored, config, chosen, Role.WEIGHTS):
            continue
        before = stored.get("data.train_manifest")
        has_moved = isinstance(before, str) and not Path(before).exists()
        if before != config.data.train_manifest and not has_moved:
            continue  # other data
        changed = differences(stored, config, chosen, Role.LENGTH, Role.LOCATION)
        if changed and Series(FileStore(path.parent)).names():
            log.info(
                "This is a new run. %s differs only in %s. To go on with that one instead, "
                "add checkpointing.save_folder=%s",
                *(path.parent, "; ".join(changed), path.parent),
            )
