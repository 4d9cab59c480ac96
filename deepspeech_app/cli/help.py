"""--help, written from the settings' own declarations."""

import json
import textwrap
from itertools import groupby

from deepspeech_app.cli.commands import COMMANDS, Command
from deepspeech_app.cli.keys import Key, all_keys, presets
from deepspeech_app.config.fields import REQUIRED


def program_help() -> str:
    rows = [f"  {command.name:<12}{command.summary}" for command in COMMANDS.values()]
    usage = "Usage: deepspeech-app COMMAND [key=value ...]"
    return "\n".join([usage, "", *rows, "", "COMMAND --help explains each key."])


def command_help(command: Command) -> str:
    lines = [command.summary, "", f"Example: deepspeech-app {command.name} {command.example}"]
    if command.groups:
        lines += ["", "Choices (the first is the default):"]
        lines += [f"  {name}={'|'.join(options)}" for name, options in command.groups.items()]
        lines += ["", "Presets:"]
        lines += [f"  +{name}={'|'.join(files)}" for name, files in presets().items()]
    variants: dict[str, list[Key]] = {}
    for key in all_keys(command):
        variants.setdefault(key.name, []).append(key)
    for _, names in groupby(variants, key=lambda name: name.rpartition(".")[0]):
        lines.append("")
        for name in names:
            options = command.groups.get(name.partition(".")[0], {})
            lines += _explain(variants[name], is_shared=len(variants[name]) >= len(options))
    lines += ["", "Hydra's flags work too: -m sweeps, --cfg job prints the config, --hydra-help."]
    return "\n".join(lines)


def _explain(variants: list[Key], is_shared: bool) -> list[str]:
    first = variants[0]
    text = first.help
    if first.choices:
        text += f" One of: {', '.join(first.choices)}."
    if not is_shared:
        text += f" Only with {' or '.join(str(key.option) for key in variants)}."
    others: dict[str, list[str]] = {}
    for key in variants[1:]:
        if (key.default, key.help) != (first.default, first.help):
            remark = f"default {_typed(key)}." + f" {key.help}" * (key.help != first.help)
            others.setdefault(remark, []).append(str(key.option))
    paragraphs = [text, *(f"With {', '.join(options)}: {it}" for it, options in others.items())]
    heading = f"  {first.name}" + (
        " (required)" if first.default == REQUIRED else f"={_typed(first)}"
    )
    return [heading, *(textwrap.indent(textwrap.fill(each, 94), " " * 6) for each in paragraphs)]


def _typed(key: Key) -> str:
    """The default, as it would be typed."""
    return json.dumps(key.default, separators=(",", ":")).strip('"')
