"""Write docs/reference.md from the config classes: python -m scripts.make_reference"""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from deepspeech_app.cli.parsing.commands import COMMANDS, Command, presets
from deepspeech_app.cli.parsing.help import KeyHelp, key_help

PAGE = Path(__file__).parents[1] / "docs/reference.md"
_INTRODUCTION = """# Reference of commands and keys

This page is generated from the config by `python -m scripts.make_reference`. `deepspeech-app COMMAND --help` prints the same.

Type a key as `key=value`, a list as `key=[a,b]`, and nothing as `key=null`. Quote an argument that has brackets or spaces. A recipe changes some of these defaults, and `--cfg job` prints the result.
"""  # noqa: E501


def _row(key: KeyHelp) -> str:
    default = "required" if key.default is None else f"`{key.default or repr('')}`"
    text = " ".join(key.paragraphs).replace("|", r"\|").replace("_", r"\_").replace("~", r"\~")
    return f"| `{key.name}` | {default} | {text} |"


def _section(command: Command, described: dict[tuple[KeyHelp, ...], str]) -> Iterator[str]:
    """`described` holds the groups of keys that an earlier command has."""
    yield f"## `{command.name}`\n\n{command.summary}\n"
    yield f"```text\ndeepspeech-app {command.name} {command.example}\n```\n"
    if command.config_name != command.name:
        yield f"It takes the keys of [`{command.config_name}`](#{command.config_name}).\n"
        return
    if command.groups:
        yield "| Choice | Options |\n|---|---|"
        for name, (default, *others) in command.groups.items():
            yield f"| `{name}` | `{default}` (default), {', '.join(f'`{x}`' for x in others)} |"
        for name, files in presets().items():
            yield f"| `+{name}` | {', '.join(f'`{file}`' for file in files)} |"
        yield ""
    keys = sorted(key_help(command), key=lambda key: key.section)
    for section, found in groupby(keys, lambda key: key.section):
        first = described.setdefault(group := tuple(found), command.name)
        if first != command.name and len(group) > 3:
            yield f"The `{section}` keys are those of [`{first}`](#{first}).\n"
            continue
        if section and command.groups:
            yield f"### `{section}`\n"
        yield "\n".join(["| Key | Default | Meaning |", "|---|---|---|", *map(_row, group), ""])


def reference() -> str:
    described: dict[tuple[KeyHelp, ...], str] = {}
    parts = [part for command in COMMANDS.values() for part in _section(command, described)]
    return "\n".join([_INTRODUCTION, *parts])


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
