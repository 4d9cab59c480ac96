"""Composing a command's config with Hydra, and handing it on as plain dataclasses."""

import argparse
import dataclasses
import importlib
import logging
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import MISSING, DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from deepspeech_app.cli.parsing.commands import COMMANDS, CONF, Command
from deepspeech_app.cli.parsing.error_messages import explain, refuse_flags, unknown_key
from deepspeech_app.cli.parsing.overrides import by_key, quote_text
from deepspeech_app.cli.parsing.requests import training_request
from deepspeech_app.config.fields import Section
from deepspeech_app.config.request import Request
from deepspeech_app.config.text import ReadsText
from deepspeech_app.errors import UserError, count_hidden_warnings
from deepspeech_app.terminal import configure_logging, main_rank_level
from deepspeech_app.text.encoding import use_code_page
from deepspeech_app.training import signals

log = logging.getLogger(__name__)

_MAX_SLURM_TIMEOUTS = 1000  # six weeks, at the launcher's default limit of an hour


@dataclass(frozen=True)
class Job:
    """How a command was called. A sweep has one for each combination of values."""

    overrides: list[str]
    in_sweep: bool
    config_name: str


class _JobError(BaseException):
    """Carries an error past Hydra, which would otherwise print its own line above the message."""


def _register(command: Command) -> None:
    """Tell Hydra a command's schema, and the options of its choices."""
    store = ConfigStore.instance()
    open_groups: dict[str, Any] = dict.fromkeys(command.groups, MISSING)
    config_name = command.config_name
    schema = command.schema(**open_groups) if open_groups else command.schema
    store.store(f"{config_name}_schema", schema)
    if not (CONF / f"{config_name}.yaml").exists():
        store.store(config_name, {"defaults": [f"{config_name}_schema", "quiet", "_self_"]})
    for group, options in command.groups.items():
        for name, option in options.items():
            store.store(name, option, group=group)


def _requeue_slurm_jobs_by_default() -> None:
    """Replace the submitit launcher's default, which fails a job at its first time limit.

    This changes the launcher's schema, so a value that is typed or in a recipe still wins.
    """
    Plugins.instance()  # finding the plugins stores their schemas, and would overwrite ours
    store = ConfigStore.instance()
    group = "hydra/launcher"
    if "submitit_slurm.yaml" in store.list(group):  # it comes with the sweeps extra
        schema = store.load(f"{group}/submitit_slurm.yaml")
        schema.node.max_num_timeout = _MAX_SLURM_TIMEOUTS
        store.store("submitit_slurm", schema.node, group=group, provider=schema.provider)


def _to_dataclass(command: Command, config: DictConfig) -> Any:
    _refuse_unknown_keys(command, config, command.schema, "")
    return OmegaConf.to_object(config)


def compose_request(overrides: list[str]) -> Request:
    """`train`'s settings for these overrides, without running it."""
    with _composed(COMMANDS["train"], overrides) as (config, quoted):
        return training_request(config, quoted)


def compose_settings(command: str, overrides: list[str]) -> Any:
    """Any command's settings for these overrides, without running it."""
    with _composed(COMMANDS[command], overrides) as (config, _):
        return config


@contextmanager
def _composed(command: Command, overrides: list[str]) -> Iterator[tuple[Any, list[str]]]:
    """Yield the settings and the quoted overrides, while Hydra is initialised."""
    _register(command)
    quoted = quote_text(command, overrides)
    theirs = GlobalHydra.instance().hydra  # the caller may be a Hydra app too
    GlobalHydra.instance().clear()
    try:
        with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
            yield _to_dataclass(command, hydra.compose(command.config_name, quoted)), quoted
    except (HydraException, OmegaConfBaseException) as error:
        raise explain(command, error, by_key(overrides)) from None
    finally:
        GlobalHydra.instance().hydra = theirs


def _refuse_unknown_keys(command: Command, node: DictConfig, cls: Any, prefix: str) -> None:
    """Refuse the keys that Hydra accepted only because they had a plus sign."""
    fields = {field.name: field.type for field in dataclasses.fields(cls)}
    for name in map(str, node.keys()):
        if name not in fields:
            # Name the whole key that was typed, and not only its first unknown word.
            while isinstance(child := OmegaConf.select(node, name), DictConfig) and child:
                name += f".{next(iter(child))!s}"
            raise unknown_key(command, prefix + name)
        kind = fields[name]
        if isinstance(kind, type) and issubclass(kind, Section):
            section = OmegaConf.get_type(node, name)
            _refuse_unknown_keys(command, node[name], section, f"{prefix}{name}.")


def run_with_hydra(command: Command, arguments: list[str]) -> None:
    """Run a command, or a sweep of it, as a Hydra app."""
    refuse_flags(command, arguments)
    _register(command)
    _requeue_slurm_jobs_by_default()
    name = command.name
    launcher = os.getpid()

    def job(config: DictConfig) -> Any:  # launchers pickle this, so it holds only plain values
        if os.getpid() == launcher:
            return _run_job(name, config)
        return _run_job_in_worker(name, config)

    sys.argv[1:] = quote_text(command, arguments)
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises errors instead of printing them
    configure_logging("hydra_plugins", main_rank_level())
    with ExitStack() as stack:
        if main_rank_level() > logging.INFO:  # only rank 0 writes a sweep's own files
            scratch = stack.enter_context(tempfile.TemporaryDirectory())
            last = max((n for n, word in enumerate(sys.argv) if "=" in word), default=0)
            sys.argv.insert(last + 1, f"hydra.sweep.dir='{scratch}'")
        try:
            # From Python 3.14, argparse checks each help text, and one of Hydra's is not a string.
            with patch.object(argparse.ArgumentParser, "_check_help", create=True):
                hydra.main(str(CONF), command.config_name, version_base="1.3")(job)()
        except (HydraException, OmegaConfBaseException) as error:
            raise explain(command, error, by_key(arguments)) from error
        except _JobError as wrapped:
            [cause] = wrapped.args
            if isinstance(cause, OmegaConfBaseException):
                cause = explain(command, cause, by_key(arguments))
            raise cause from None


def _run_job(name: str, config: DictConfig) -> Any:
    command = COMMANDS[name]
    hydra_config = HydraConfig.get()
    in_sweep = hydra_config.mode is RunMode.MULTIRUN
    job = Job(list(hydra_config.overrides.task), in_sweep, str(hydra_config.job.config_name))
    configure_logging(level=main_rank_level())
    if job.in_sweep:
        log.info("\nJob %d: %s", hydra_config.job.num + 1, " ".join(job.overrides))
    try:
        settings = _to_dataclass(command, config)
        use_code_page(settings.encoding if isinstance(settings, ReadsText) else None)
        module = importlib.import_module(f"deepspeech_app.cli.{name.replace('-', '_')}")
        try:
            return module.run(settings, job)
        finally:
            count_hidden_warnings()
    except (UserError, OSError, OmegaConfBaseException) as error:
        if not job.in_sweep:
            raise _JobError(error) from None
        log.error("%s", error)  # Hydra would say nothing until the last job ends
        if int(os.environ.get("WORLD_SIZE", "1")) > 1:
            sys.exit(1)  # the other ranks may still be in this job
        raise


def _run_job_in_worker(name: str, config: DictConfig) -> Any:
    signals.listen_as_worker()
    try:
        return _run_job(name, config)
    except signals.Preempted as stop:
        signals.requeue_if_asked()
        raise signals.JobPreemptedError(stop.number) from None
