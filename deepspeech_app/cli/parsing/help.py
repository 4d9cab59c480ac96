"""The text of --help, which is written from the settings. The reference page shares it."""

import json
import textwrap
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from deepspeech_app.cli.parsing.commands import COMMANDS, Command, Key, all_keys, presets
from deepspeech_app.config.fields import REQUIRED


class KeyHelp(NamedTuple):
    """What the help says of one key."""

    name: str
    default: str | None  # as it would be typed; None if the key is required
    paragraphs: tuple[str, ...]

    @property
    def section(self) -> str:
        """The key without its last word."""
        return self.name.rpartition(".")[0]


def program_help() -> str:
    """The list of commands."""
    rows = [f"  {command.name:<12}{command.summary}" for command in COMMANDS.values()]
    usage = "Usage: deepspeech-app COMMAND [key=value ...]"
    return "\n".join([usage, "", *rows, "", "COMMAND --help explains each key."])


def command_help(command: Command) -> str:
    """A command's example, choices and keys."""
    lines = [f"{command.summary}\n\nExample: deepspeech-app {command.name} {command.example}"]
    if command.groups:
        lines += ["", "Choices (the first is the default):"]
        lines += [f"  {name}={'|'.join(options)}" for name, options in command.groups.items()]
        lines += ["", "Presets:"]
        lines += [f"  +{name}={'|'.join(files)}" for name, files in presets().items()]
    for _, keys in groupby(key_help(command), lambda key: key.section):
        lines.append("")
        for key in keys:
            default = " (required)" if key.default is None else f"={key.default}"
            lines.append(f"  {key.name}{default}")
            lines += (textwrap.indent(textwrap.fill(each, 94), " " * 6) for each in key.paragraphs)
    lines += ["", "Hydra's flags work too: -m sweeps, --cfg job prints the config, --hydra-help."]
    return "\n".join(lines)


def key_help(command: Command) -> Iterator[KeyHelp]:
    """Explain each of a command's keys. One that several options have is explained once."""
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
    differences: dict[str, list[str]] = {}  # the options that differ from the first, by how they do
    for key in variants[1:]:
        sentences = []
        if key.default != first.default:
            sentences.append(f"default {_typed(key)}.")
        if key.help != first.help:
            sentences.append(key.help)
        if sentences:
            differences.setdefault(" ".join(sentences), []).append(str(key.option))
    others = [f"With {', '.join(options)}: {how}" for how, options in differences.items()]
    default = None if first.default == REQUIRED else _typed(first)
    return KeyHelp(first.name, default, (text, *others))


def _typed(key: Key) -> str:
    """The default, as it would be typed."""
    return json.dumps(key.default, separators=(",", ":")).strip('"')
