"""The command line's key=value arguments, before Hydra sees them."""

import os
import re
from collections.abc import Iterable
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from deepspeech_app.cli.parsing.commands import Command, all_keys

_OVERRIDE = re.compile(r"\+{0,2}([\w./]+)=(.*)", re.DOTALL)


def by_key(arguments: Iterable[str]) -> dict[str, str]:
    return {match[1]: match[2] for match in map(_OVERRIDE.fullmatch, arguments) if match}


def is_sweep(arguments: list[str]) -> bool:
    return bool({"-m", "--multirun", "hydra.mode=MULTIRUN"} & set(arguments))


def quote_text(command: Command, arguments: list[str]) -> list[str]:
    """Quote text values, because Hydra's grammar rejects `=`, brackets and accents in paths.

    This also expands `~`, which shells leave alone after a dotted key.
    """
    types = {key.name: key.types for key in all_keys(command)}
    quoted = []
    for argument in arguments:
        match = _OVERRIDE.fullmatch(argument)
        kinds = types.get(match[1], ()) if match else ()
        is_text = str in kinds or (Any in kinds and not argument.endswith(("]", "}")))
        if match and is_text and _is_bare_text(argument, is_sweep(arguments)):
            parts = match[2].split(",") if is_sweep(arguments) else [match[2]]
            values = [
                QuotedString(os.path.expanduser(part), Quote.single).with_quotes() for part in parts
            ]
            argument = argument[: match.start(2)] + ",".join(values)
        if match and Any in kinds and match[2].startswith("{") and not argument.startswith("+"):
            argument = f"++{argument}"  # the user chooses the keys of this mapping
        quoted.append(argument)
    return quoted


def _is_bare_text(argument: str, in_sweep: bool) -> bool:
    try:
        override = OverridesParser.create().parse_override(argument)
    except HydraException:
        return True
    if override.is_sweep_override():
        return not in_sweep
    value = argument.partition("=")[2]
    return override.value() is not None and not value.startswith(("'", '"'))
