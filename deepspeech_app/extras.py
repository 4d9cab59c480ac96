"""Importing the optional libraries."""

import importlib
from typing import Any

from deepspeech_app.errors import SettingError


def require(module: str, extra: str, purpose: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise SettingError(
            f"{purpose} needs the `{extra}` extra. In the project's folder, run "
            f"`.venv/bin/pip install -e '.[{extra}]'` ({error})."
        ) from error
