"""The command that started a run, from which the commands that it suggests are made."""

import re
import shlex
import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path

from deepspeech_app.config.fields import Role, iter_settings
from deepspeech_app.config.request import changed_keys
from deepspeech_app.config.train import AUTO, TrainConfig

_OF_ONE_LAUNCH = re.compile(r"checkpointing(?!\.continue_from)|hydra|callbacks")


@dataclass(frozen=True)
class CommandLine:
    """What the user typed."""

    program: str = "deepspeech-app"
    overrides: list[str] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)

    def to_plain(self) -> dict[str, list[str]]:
        return {"overrides": self.overrides, "flags": self.flags}

    def after(self, stored: dict[str, list[str]]) -> "CommandLine":
        """This command with what the run's earlier ones gave, since a short one leaves that out."""
        given = {_key(word) for word in self.overrides}
        earlier = [word for word in stored["overrides"] if _key(word) not in given]
        earlier = [word for word in earlier if not re.match(_OF_ONE_LAUNCH, _key(word))]
        return CommandLine(self.program, earlier + self.overrides, self.flags or stored["flags"])

    def train(self, *added: str, without: tuple[str, ...] = ()) -> str:
        """This command, with some keys replaced and those that start with `without` left out."""
        dropped = (*without, *(word.lstrip("+").partition("=")[0] + "=" for word in added))
        kept = [word for word in self.overrides if not word.lstrip("+").startswith(dropped)]
        kept = [re.sub(r"='([^'\\]*)'$", r"=\1", word) for word in kept]  # Hydra's quotes
        return f"{self.program} train {shlex.join([*kept, *added, *self.flags])}"


def _key(word: str) -> str:
    return word.lstrip("+~").partition("=")[0]


def spelled_out(config: TrainConfig) -> CommandLine:
    """A command for these settings, for a run from before commands were stored."""
    keys = changed_keys(config) - AUTO.keys() | {"optim.kind", "schedule.kind"}
    keys.discard("data.text.edition")  # a new run takes the newest
    data = config.data
    if data.val_manifest or data.validate_on_train or not data.train_manifest:
        keys.discard("data.held_out_share")  # nothing is split, so it would be refused
    if data.validate_on_train:
        keys.discard("data.val_manifest")
    words = [
        f"{key.removesuffix('.kind')}={'null' if value is None else typed(value)}"
        for key, value, role in iter_settings(config)
        if key in keys and role is not Role.FREE
    ]
    return CommandLine(overrides=words)


def typed(value: object) -> str:
    """A value as it is given on the command line."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{name}:{path!r}" for name, path in value.items()) + "}"
    if isinstance(value, list) and all(
        re.fullmatch(r"[\w./-]+\.\w+|\d+", str(item), re.ASCII) for item in value
    ):
        return f"[{','.join(map(str, value))}]"
    return str(value).replace("', '", "','")


def own_program() -> str:
    """The command that runs this installation."""
    script = Path(sys.executable).with_name("deepspeech-app")
    if shutil.which(script.name) == str(script):
        return script.name
    path = script if script.exists() else Path(sys.executable)
    shown = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
    return shlex.quote(str(shown)) + ("" if script.exists() else " -m deepspeech_app")
