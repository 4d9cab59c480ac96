"""The table of commands, and the keys that each one takes."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Any, get_args

from deepspeech_app.config import commands, inference
from deepspeech_app.config.fields import GROUPS, Section
from deepspeech_app.config.train import TrainConfig


@dataclass(frozen=True)
class Command:
    """A command. Its code is `run` in the module of its name, which is imported only when used."""

    name: str
    schema: type[Section]
    example: str
    own_summary: str | None = None

    @property
    def summary(self) -> str:
        """What it does, which by default is its schema's docstring."""
        return self.own_summary or str(self.schema.__doc__)

    @property
    def config_name(self) -> str:
        """The name that Hydra knows its config by. `doctor` shares that of `train`."""
        return "train" if self.schema is TrainConfig else self.name

    @property
    def groups(self) -> dict[str, dict[str, type[Section]]]:
        """The options of each choice, such as `optim`. The default comes first."""
        groups = {}
        if self.schema is TrainConfig:
            for field in dataclasses.fields(TrainConfig):
                default: Any = field.default_factory
                if field.name in GROUPS:
                    groups[field.name] = {default.kind: default} | GROUPS[field.name]
        return groups


_MODEL = "model.model_path=runs/an4"
_ALL = [
    Command("train", TrainConfig, "optim=adam model=bidirectional data.train_manifest=train.jsonl"),
    Command("prepare", commands.PrepareConfig, "corpus=an4 target=data/an4"),
    Command("check", commands.CheckConfig, "manifest=train.csv"),
    Command("pack", commands.PackConfig, "manifest=train.jsonl target=gs://my-bucket/train"),
    Command("evaluate", inference.EvaluateConfig, f"{_MODEL} test_manifest=data/an4/test.jsonl"),
    Command("transcribe", inference.TranscribeConfig, f"{_MODEL} audio_path=clip.wav"),
    Command("align", inference.AlignConfig, f"{_MODEL} audio_path=talk.wav text_path=talk.txt"),
    Command(
        "correct", inference.CorrectConfig, f"{_MODEL} manifest=drafts.jsonl output=done.jsonl"
    ),
    Command("build-lm", commands.BuildLmConfig, "manifest=train.jsonl output=lm.arpa"),
    Command("tune-lm", inference.TuneLmConfig, f"{_MODEL} val_manifest=val.csv lm.lm_path=lm.arpa"),
    Command("serve", inference.ServeConfig, _MODEL),
    Command("export", inference.ExportConfig, f"{_MODEL} output=an4.onnx"),
    Command("runs", commands.RunsConfig, "folder=runs format=csv"),
    Command(
        "doctor",
        TrainConfig,
        "+experiment=few_hours",
        "Try training on this machine, and report how it went.",
    ),
]
COMMANDS = {command.name: command for command in _ALL}


_PACKAGE = Path(__file__).resolve().parents[2]
# Inside the package in a wheel, and beside it in a checkout.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"


@dataclass(frozen=True)
class Key:
    """One setting of a command, by its dotted name."""

    name: str
    type: Any
    default: Any
    help: str
    option: str | None  # as in "optim=adam"

    @property
    def types(self) -> tuple[Any, ...]:
        """Its type, or each of them if it may be null."""
        is_optional = type(None) in get_args(self.type)
        return get_args(self.type) if is_optional else (self.type,)

    @property
    def choices(self) -> list[str]:
        """The names of its values, if it is an enum."""
        enums = [kind for kind in self.types if isinstance(kind, type) and issubclass(kind, Enum)]
        return [member.name for kind in enums for member in kind]


def all_keys(command: Command) -> list[Key]:
    """A command's keys. One that several options have is listed for each of them."""
    return list(_keys(command, command.schema, "", None))


def _keys(command: Command, cls: type[Section], prefix: str, option: str | None) -> Iterator[Key]:
    groups = command.groups
    for field in dataclasses.fields(cls):
        name = prefix + field.name
        if name in groups:
            for kind, section in groups[name].items():
                yield from _keys(command, section, f"{name}.", f"{name}={kind}")
        elif isinstance(field.type, type) and issubclass(field.type, Section):
            yield from _keys(command, field.type, f"{name}.", option)
        else:
            factory = field.default_factory
            default = field.default if factory is dataclasses.MISSING else factory()
            yield Key(name, field.type, default, field.metadata["help"], option)


def presets() -> dict[str, list[str]]:
    """The YAML files that `train` takes as +folder=name."""
    folders = ("experiment", "debug", "search")
    return {name: sorted(path.stem for path in (CONF / name).glob("*.yaml")) for name in folders}
