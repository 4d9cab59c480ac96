"""Messages for bad settings. They name the key, and suggest the nearest valid one."""

import difflib
import re
from types import UnionType
from typing import Any, get_args, get_origin

from hydra.errors import MissingConfigException, OverrideParseException
from omegaconf import MissingMandatoryValue
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException

from deepspeech_app.cli.parsing.commands import Command, Key, all_keys, presets
from deepspeech_app.cli.parsing.old_keys import advice_for_old_key
from deepspeech_app.errors import SettingError, missing_extra, nearest

_TYPE_NAMES = {
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    str: "text",
    list: "a list, as in [1,2]",
    dict: "a mapping, as in {a:1}",
}
_SHORT_NAMES = {"lr": "learning_rate", "wd": "weight_decay", "bs": "batch_size"}
_IN_SWEEPS_EXTRA = ("optuna", "joblib", "submitit_local", "submitit_slurm")


def unknown_key(command: Command, name: str) -> SettingError:
    """The error for a key that the command lacks, with the best advice that there is."""
    keys = all_keys(command)
    if owners := [key.option for key in keys if key.name == name and key.option]:
        return SettingError(f"{name} is a setting only with {' or '.join(owners)}.")
    names = [key.name for key in keys]
    advice = advice_for_old_key(command.name, name)
    if advice and name not in names:
        return SettingError(f"{name} is deepspeech.pytorch's key. Here, {advice}.")
    if command.groups:
        if name in presets():
            return SettingError(f"A preset needs a plus sign: +{name}={'|'.join(presets()[name])}.")
        names += [*command.groups, *(f"+{preset}" for preset in presets())]
    ending = name.split(".")[-1]
    ending = _SHORT_NAMES.get(ending, ending)

    def similarity(other: str) -> float:
        """People often get the last word nearly right, and its group wrong."""
        whole = difflib.SequenceMatcher(None, name, other).ratio()
        last = difflib.SequenceMatcher(None, ending, other.split(".")[-1]).ratio()
        return whole + 2 * last

    return SettingError(f"There is no setting {name}. Did you mean {max(names, key=similarity)}?")


def refuse_flags(command: Command, arguments: list[str]) -> None:
    """Refuse a setting typed as a flag, as in `--epochs 3`. No key has the name of a Hydra flag."""
    names = {key.name: key.name for key in all_keys(command)}
    names |= {name.rpartition(".")[2]: name for name in reversed(names)}
    for argument in arguments:
        flag = argument.partition("=")[0]
        word = flag.removeprefix("--").replace("-", "_")
        name = names.get(_SHORT_NAMES.get(word, word))
        if name and flag.startswith("--"):
            raise SettingError(f"There is no flag {flag}. Write {name}=VALUE.")


def explain(command: Command, error: Exception, overrides: dict[str, str]) -> SettingError:
    """Reword an error of Hydra's or OmegaConf's. `overrides` are the typed values, by key."""
    if isinstance(error, MissingConfigException) and error.options and error.missing_cfg_file:
        group, _, option = error.missing_cfg_file.rpartition("/")
        if group.startswith("hydra/") and option in _IN_SWEEPS_EXTRA:
            return missing_extra("sweeps", f"{group}={option}")
        return SettingError(
            f"There is no {group}={option}. Did you mean {nearest(option, error.options)}? "
            f"The choices are {', '.join(error.options)}."
        )
    if isinstance(error, OverrideParseException):
        return SettingError(
            f"Cannot read `{error.override}`. Settings are typed as key=value, "
            "with quotes round a value that has spaces."
        )
    if listed := re.match(r"Ambiguous value for argument '(.*)'", str(error)):
        return SettingError(
            f"{listed[1]} has a comma. Write a decimal with a dot and a list in [brackets], "
            "or add -m to run each value."
        )
    keys = {key.name: key for key in all_keys(command)}
    cause = _omegaconf_cause(error)
    named = re.search(r"(?:Could not override|Error merging override) '?\+*([\w./]+)", str(error))
    name = named[1] if named else re.sub(r"\[.*", "", str((cause and cause.full_key) or ""))
    if isinstance(cause, MissingMandatoryValue) and name in keys:
        return SettingError(f"{name} is required. {keys[name].help}")
    if name and (name not in keys or isinstance(cause, ConfigAttributeError | ConfigKeyError)):
        return unknown_key(command, name)
    if name in overrides and "${" not in overrides[name]:
        return _wrong_type(keys[name], overrides[name])
    reason = str(cause or error).strip().partition("\n")[0]
    return SettingError(f"{name}: {reason}" if name else reason)


def _omegaconf_cause(error: BaseException | None) -> OmegaConfBaseException | None:
    while error is not None and not isinstance(error, OmegaConfBaseException):
        error = error.__cause__ or error.__context__
    return error


def _wrong_type(key: Key, value: str) -> SettingError:
    if key.choices:
        return SettingError(
            f"{key.name}={value} is not one of {', '.join(key.choices)}. "
            f"Did you mean {nearest(value.lower(), key.choices)}?"
        )
    first = get_args(key.type)[0] if isinstance(key.type, UnionType) else key.type
    kind: Any = get_origin(first) or first
    expected = _TYPE_NAMES.get(kind, "of another type")
    if kind is list and key.default:
        expected = f"a list like {str(key.default).replace(' ', '')}"
    return SettingError(f"{key.name}={value} is not possible: it must be {expected}.")
