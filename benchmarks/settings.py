"""Training settings for a benchmark, written as on the command line."""

import hydra

from deepspeech_app.cli.commands import COMMANDS
from deepspeech_app.cli.hydra_app import register, to_dataclass
from deepspeech_app.cli.keys import CONF
from deepspeech_app.config.resolve import resolve
from deepspeech_app.config.train import TrainConfig


def compose(*overrides: str) -> TrainConfig:
    register(COMMANDS["train"])
    with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
        config = hydra.compose("train", list(overrides))
    return resolve(to_dataclass(COMMANDS["train"], config), frozenset())
