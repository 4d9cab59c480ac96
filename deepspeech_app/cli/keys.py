"""Every key that a command takes, in every option of its groups."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Any, get_args

from deepspeech_app.cli.commands import Command
from deepspeech_app.config.fields import Section

_PACKAGE = Path(__file__).resolve().parents[1]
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
    for field in dataclasses.fields(cls):
        name = prefix + field.name
        if name in command.groups:
            for kind, section in command.groups[name].items():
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
