"""Composing a command's config with Hydra, and handing it on as plain dataclasses."""

import dataclasses
import importlib
import os
import sys
from dataclasses import dataclass
from typing import Any

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import MISSING, DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from deepspeech_app.cli.commands import COMMANDS, Command
from deepspeech_app.cli.keys import CONF
from deepspeech_app.cli.mistakes import explain, unknown_key
from deepspeech_app.cli.overrides import by_key, quote_text
from deepspeech_app.config.fields import Section


@dataclass(frozen=True)
class Job:
    """What a command may want to know of how it was called."""

    overrides: dict[str, str]
    in_sweep: bool


def register(command: Command) -> None:
    store = ConfigStore.instance()
    open_groups: dict[str, Any] = dict.fromkeys(command.groups, MISSING)
    store.store(f"{command.name}_schema", command.schema(**open_groups))
    if not (CONF / f"{command.name}.yaml").exists():
        store.store(command.name, {"defaults": [f"{command.name}_schema", "quiet", "_self_"]})
    for group, options in command.groups.items():
        for name, option in options.items():
            store.store(name, option, group=group)


def to_dataclass(command: Command, config: DictConfig) -> Any:
    _refuse_unknown_keys(command, config, command.schema, "")
    return OmegaConf.to_object(config)


def _refuse_unknown_keys(command: Command, node: DictConfig, cls: Any, prefix: str) -> None:
    """A plus sign makes Hydra accept any key."""
    fields = {field.name: field.type for field in dataclasses.fields(cls)}
    for name in map(str, node.keys()):
        if name not in fields:
            while isinstance(child := OmegaConf.select(node, name), DictConfig) and child:
                name += f".{next(iter(child))!s}"
            raise unknown_key(command, prefix + name)
        kind = fields[name]
        if isinstance(kind, type) and issubclass(kind, Section):
            section = OmegaConf.get_type(node, name)
            _refuse_unknown_keys(command, node[name], section, f"{prefix}{name}.")


def run_with_hydra(command: Command, arguments: list[str]) -> None:
    register(command)
    name = command.name

    def job(config: DictConfig) -> Any:
        return _run_job(name, config)  # by name, since launchers pickle this function

    sys.argv[1:] = quote_text(command, arguments)
    os.environ["HYDRA_FULL_ERROR"] = "1"  # errors come to us, instead of being printed
    try:
        hydra.main(str(CONF), name, version_base="1.3")(job)()
    except (HydraException, OmegaConfBaseException) as error:
        raise explain(command, error, by_key(arguments)) from error


def _run_job(name: str, config: DictConfig) -> Any:
    command, hydra_config = COMMANDS[name], HydraConfig.get()
    job = Job(by_key(hydra_config.overrides.task), hydra_config.mode is RunMode.MULTIRUN)
    settings = to_dataclass(command, config)
    return importlib.import_module(command.module).run(settings, job)
