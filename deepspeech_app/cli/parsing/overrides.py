"""The command line's key=value arguments, before Hydra sees them."""

import numbers
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from deepspeech_app.cli.parsing.commands import Command, all_keys
from deepspeech_app.errors import SettingError

_OVERRIDE = re.compile(r"\+{0,2}([\w./]+)=(.*)", re.DOTALL)
_QUOTED = r"""(?:'[^']*'|"[^"]*")"""
_ITEM = re.compile(rf"(\s*{_QUOTED}\s*|[^,]+)(?:,|$)")
_PAIR = re.compile(rf"(\s*{_QUOTED}\s*|[^,:]+):(\s*{_QUOTED}\s*|[^,]*)(?:,|$)")


def by_key(arguments: Iterable[str]) -> dict[str, str]:
    """The typed values by their keys, without any plus signs."""
    return {match[1]: match[2] for match in map(_OVERRIDE.fullmatch, arguments) if match}


def as_overrides(settings: Mapping[str, Any]) -> list[str]:
    """Python's values, as they would be typed."""
    if not isinstance(settings, Mapping):
        raise SettingError('The settings must be a dict, as in {"training.epochs": 3}.')
    overrides = []
    for key, value in settings.items():
        if key.endswith("replace") and isinstance(value, Mapping):
            value = list(value.items())  # the grammar cannot quote a key
        is_text = isinstance(value, str | os.PathLike)
        overrides.append(f"{key}={os.fspath(value) if is_text else _typed(value)}")
    return overrides


def _typed(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{_typed(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_typed, value))}]"
    if isinstance(value, str | os.PathLike):
        text = os.fspath(value)
        return QuotedString(text, Quote.double if "'" in text else Quote.single).with_quotes()
    if not (value is None or isinstance(value, numbers.Number)):
        raise SettingError(f"A setting cannot be a {type(value).__name__}. Give a path or a value.")
    return "null" if value is None else str(value).lower()


def quote_text(command: Command, arguments: list[str]) -> list[str]:
    """Quote text values, because Hydra's grammar rejects `=`, brackets and accents in paths.

    This also expands `~`, which shells leave alone after a dotted key.
    """
    types = {key.name: key.types for key in all_keys(command)}
    in_sweep = bool({"-m", "--multirun", "hydra.mode=MULTIRUN"} & set(arguments))
    return [_quote_argument(argument, types, in_sweep) for argument in arguments]


def _quote_argument(argument: str, types: dict[str, tuple[Any, ...]], in_sweep: bool) -> str:
    match = _OVERRIDE.fullmatch(argument)
    if not match:
        return argument
    key, value = match.groups()
    head = argument[: match.start(2)]
    kinds = types.get(key, ())
    if Any in kinds and value[:1] + value[-1:] in ("[]", "{}"):
        # A sweep's lists or mappings are parted by the commas between them.
        values = re.split(r"(?<=[\]}]),(?=[\[{])", value) if in_sweep else [value]
        is_table = key.endswith("replace") and value.startswith("{")
        if is_table or key == "lm.hotwords" or not _parse(argument):
            values = [_quote_items(each, is_table) for each in values]
        if values[0].startswith("{") and not head.startswith("+"):
            head = f"++{head}"  # the user chooses a mapping's keys, so they are not in the schema
        return head + ",".join(values)
    if (str in kinds or Any in kinds) and _is_bare_text(argument, in_sweep):
        values = value.split(",") if in_sweep else [value]
        return head + ",".join(map(_quote_path, values))
    return argument


def _quote(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _quote_path(text: str) -> str:
    return _quote(os.path.expanduser(text))


def _quote_items(value: str, as_pairs: bool) -> str:
    """Quote a list's or a mapping's items. A key cannot be quoted, so a table becomes pairs."""

    def quoted(text: str) -> str:
        text = text.strip()
        if re.fullmatch(_QUOTED, text):
            return text
        return _quote(text) if as_pairs else _quote_path(text)

    if value.startswith("["):
        return f"[{','.join(quoted(item) for item in _ITEM.findall(value[1:-1]))}]"
    pairs = _PAIR.findall(value[1:-1])
    if _PAIR.sub("", value[1:-1]).strip():
        raise SettingError(f"Cannot read {value}. Write {{key:value,key:value}}.")
    if as_pairs:
        return "[" + ",".join(f"[{quoted(old)},{quoted(new)}]" for old, new in pairs) + "]"
    return "{" + ",".join(f"{key}:{quoted(item)}" for key, item in pairs) + "}"


def _parse(argument: str) -> Override | None:
    try:
        return OverridesParser.create().parse_override(argument)
    except HydraException:
        return None


def _is_bare_text(argument: str, in_sweep: bool) -> bool:
    if not (override := _parse(argument)):
        return True
    if override.is_sweep_override():
        return not in_sweep
    value = argument.partition("=")[2]
    return override.value() is not None and not value.startswith(("'", '"'))
