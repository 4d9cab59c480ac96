"""Failures that a user can act on, such as a missing extra. They are shown without a traceback."""

import difflib
import importlib
import logging
import shlex
import sys
from collections import defaultdict
from collections.abc import Iterable
from typing import Any


class UserError(Exception):
    """The message says what is wrong, where, and what to do."""


class SettingError(UserError):
    """A setting is unknown, of the wrong type, or impossible."""


class AudioError(UserError):
    """A recording cannot be used."""


class UnavailableAudioError(AudioError):
    """A recording's bytes cannot be had just now, whatever they hold."""


class DamagedAudioError(AudioError):
    """A recording's bytes do not match their checksum."""


class UnreadableFileError(UserError):
    """A manifest or another text file cannot be opened."""


class DataOutageError(UserError):
    """Data that was readable is not now."""


class DamagedFileError(UserError):
    """A stored file's bytes are not the ones that were written."""


class StoreError(UserError):
    """The disk or the bucket refused a request, and retrying will not help."""


class StoreUnavailableError(StoreError):
    """The bucket did not reply in time. A later retry may succeed."""


class SupersededError(StoreError):
    """A newer launch has taken over the run."""


class PeerLostError(UserError):
    """Another rank died or hung."""


class DivergedError(UserError):
    """Training no longer produces finite numbers."""


def nearest(word: str, options: Iterable[str]) -> str:
    """The option to suggest for a misspelled word."""
    return difflib.get_close_matches(word, list(options), 1, 0)[0]


def counted(number: int, noun: str) -> str:
    """A number and its noun, as in "1 row" or "2 rows"."""
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def require(module: str, extra: str, purpose: str) -> Any:
    """Import a module that comes with an extra, or say what to install."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise missing_extra(extra, purpose) from error
    except ImportError as error:
        raise SettingError(f"{purpose} needs {module}, which does not load: {error}") from error


def missing_extra(extra: str, purpose: str) -> SettingError:
    """The error that gives the command to install an extra."""
    # pip finds the extra in what is installed, whether from a clone, a wheel or a git URL.
    command = shlex.join([sys.executable, "-m", "pip", "install", f"deepspeech-app[{extra}]"])
    return SettingError(f"{purpose} needs the `{extra}` extra. Install it with\n  {command}")


SHOWN_WARNINGS = 5

_repeats: defaultdict[tuple[logging.Logger, str], list[str]] = defaultdict(list)


def warn_first_few(log: logging.Logger, template: str, *values: object) -> None:
    """Warn of the first few rows that share a fault. `count_hidden_warnings` reports the rest."""
    _repeats[log, template].append(template % values)
    if len(_repeats[log, template]) <= SHOWN_WARNINGS:
        log.warning(template, *values)


def count_hidden_warnings() -> list[str]:
    """Say how many warnings were hidden, and start again. Gives all of them, shown or not."""
    for (log, _), messages in _repeats.items():
        if hidden := messages[SHOWN_WARNINGS:]:
            log.warning("... and %d more like this one: %s", len(hidden), hidden[-1])
    everything = [message for messages in _repeats.values() for message in messages]
    _repeats.clear()
    return everything
