"""A DeepSpeech2 trainer that can be stopped at any moment."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from deepspeech_app.callback import Callback
from deepspeech_app.errors import UserError

if TYPE_CHECKING:
    from deepspeech_app.inference.recogniser import Recogniser

__all__ = ["Callback", "UserError", "load"]


def load(path: str | os.PathLike[str], device: str | None = None) -> Recogniser:
    """Open a checkpoint, a run folder (its best model) or a gs:// address for transcription."""
    # Imported here so that `import deepspeech_app` does not wait for torch.
    from deepspeech_app.inference.recogniser import load_recogniser

    return load_recogniser(os.fspath(path), device)
