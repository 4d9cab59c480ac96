"""The table of commands, the keys that each one takes, and --help, which is written from them."""

import dataclasses
import json
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, get_args

from deepspeech_app.config import commands
from deepspeech_app.config.fields import GROUPS, REQUIRED, Section
from deepspeech_app.config.train import TrainConfig


@dataclass(frozen=True)
class Command:
    """Its code is `run` in the module of the same name, which is imported only when used."""

    name: str
    schema: type[Section]
    example: str
    own_summary: str | None = None  # by default, the schema's docstring

    @property
    def summary(self) -> str:
        return self.own_summary or str(self.schema.__doc__)

    @property
    def config_name(self) -> str:
        return "train" if self.schema is TrainConfig else self.name

    @property
    def module(self) -> str:
        return f"deepspeech_app.cli.{self.name.replace('-', '_')}"

    @property
    def groups(self) -> dict[str, dict[str, type[Section]]]:
        """The default option comes first."""
        names = ("optim", "model", "schedule", "checkpointing")
        fields: Any = dataclasses.fields(TrainConfig) if self.schema is TrainConfig else ()
        defaults = {field.name: field.default_factory for field in fields if field.name in names}
        return {name: {cls.kind: cls} | GROUPS[name] for name, cls in defaults.items()}


_MODEL = "model.model_path=runs/an4"
_ALL = [
    Command("train", TrainConfig, "optim=adam model=bidirectional data.train_manifest=train.jsonl"),
    Command("prepare", commands.PrepareConfig, "corpus=an4 target=data/an4"),
    Command("check", commands.CheckConfig, "manifest=train.csv"),
    Command("pack", commands.PackConfig, "manifest=train.jsonl target=gs://my-bucket/train"),
    Command("evaluate", commands.EvaluateConfig, f"{_MODEL} test_manifest=data/an4/test.jsonl"),
    Command("transcribe", commands.TranscribeConfig, f"{_MODEL} audio_path=clip.wav"),
    Command("align", commands.AlignConfig, f"{_MODEL} audio_path=talk.wav text_path=talk.txt"),
    Command("build-lm", commands.BuildLmConfig, "manifest=train.jsonl output=lm.arpa"),
    Command("tune-lm", commands.TuneLmConfig, f"{_MODEL} val_manifest=val.csv lm.lm_path=lm.arpa"),
    Command("serve", commands.ServeConfig, _MODEL),
    Command("export", commands.ExportConfig, f"{_MODEL} output=an4.onnx"),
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
    name: str
    type: Any
    default: Any
    help: str
    option: str | None  # as in "optim=adam"

    @property
    def types(self) -> tuple[Any, ...]:
        is_optional = type(None) in get_args(self.type)
        return get_args(self.type) if is_optional else (self.type,)

    @property
    def choices(self) -> list[str]:
        enums = [kind for kind in self.types if isinstance(kind, type) and issubclass(kind, Enum)]
        return [member.name for kind in enums for member in kind]


def all_keys(command: Command) -> list[Key]:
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
    found = {name: sorted(path.stem for path in (CONF / name).glob("*.yaml")) for name in folders}
    return {name: files for name, files in found.items() if files}


def program_help() -> str:
    rows = [f"  {command.name:<12}{command.summary}" for command in COMMANDS.values()]
    usage = "Usage: deepspeech-app COMMAND [key=value ...]"
    return "\n".join([usage, "", *rows, "", "COMMAND --help explains each key."])


def command_help(command: Command) -> str:
    lines = [f"{command.summary}\n\nExample: deepspeech-app {command.name} {command.example}"]
    if command.groups:
        lines += ["", "Choices (the first is the default):"]
        lines += [f"  {name}={'|'.join(options)}" for name, options in command.groups.items()]
        lines += ["", "Presets:"]
        lines += [f"  +{name}={'|'.join(files)}" for name, files in presets().items()]
    for _, keys in groupby(key_help(command), lambda key: key.section):
        lines.append("")
        for key in keys:
            lines.append(
                f"  {key.name}{' (required)' if key.default is None else f'={key.default}'}"
            )
            lines += (textwrap.indent(textwrap.fill(each, 94), " " * 6) for each in key.paragraphs)
    lines += ["", "Hydra's flags work too: -m sweeps, --cfg job prints the config, --hydra-help."]
    return "\n".join(lines)


class KeyHelp(NamedTuple):
    name: str
    default: str | None  # as it would be typed; None if the key is required
    paragraphs: tuple[str, ...]

    @property
    def section(self) -> str:
        return self.name.rpartition(".")[0]


def key_help(command: Command) -> Iterator[KeyHelp]:
    """A key that several options have is explained once."""
    variants: dict[str, list[Key]] = {}
    for key in all_keys(command):
        variants.setdefault(key.name, []).append(key)
    for name, keys in variants.items():
        options = command.groups.get(name.partition(".")[0], {})
        yield _explain(keys, is_shared=len(keys) >= len(options))


def _explain(variants: list[Key], is_shared: bool) -> KeyHelp:
    first = variants[0]
    text = first.help
    if first.choices:
        text += f" One of: {', '.join(first.choices)}."
    if not is_shared:
        text += f" Only with {' or '.join(str(key.option) for key in variants)}."
    others: dict[str, list[str]] = {}
    for key in variants[1:]:
        if (key.default, key.help) != (first.default, first.help):
            sentence = f"default {_typed(key)}. " * (key.default != first.default)
            sentence = (sentence + key.help * (key.help != first.help)).strip()
            others.setdefault(sentence, []).append(str(key.option))
    paragraphs = text, *(f"With {', '.join(options)}: {it}" for it, options in others.items())
    return KeyHelp(first.name, None if first.default == REQUIRED else _typed(first), paragraphs)


def _typed(key: Key) -> str:
    """The default, as it would be typed."""
    return json.dumps(key.default, separators=(",", ":")).strip('"')
