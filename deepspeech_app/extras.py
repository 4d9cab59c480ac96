"""Importing the optional libraries."""

import importlib
import shlex
import sys
from typing import Any

from deepspeech_app.errors import SettingError


def require(module: str, extra: str, purpose: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise missing_extra(extra, purpose) from error
    except ImportError as error:
        raise SettingError(f"{purpose} needs {module}, which does not load: {error}") from error


def missing_extra(extra: str, purpose: str) -> SettingError:
    # pip finds the extra in what is installed, whether from a clone, a wheel or a git URL.
    command = shlex.join([sys.executable, "-m", "pip", "install", f"deepspeech-app[{extra}]"])
    return SettingError(f"{purpose} needs the `{extra}` extra. Install it with\n  {command}")
