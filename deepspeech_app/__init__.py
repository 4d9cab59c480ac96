"""A DeepSpeech2 trainer that can be stopped at any moment."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from deepspeech_app.callback import Callback
from deepspeech_app.config.decoding import LmConfig
from deepspeech_app.config.fields import from_plain
from deepspeech_app.errors import UserError

if TYPE_CHECKING:
    from deepspeech_app.inference.recogniser import Recogniser

__all__ = ["Callback", "UserError", "load"]


def load(path: str | os.PathLike[str], device: str | None = None, **lm: Any) -> Recogniser:
    """Open a checkpoint, a run folder (its best model) or a gs:// address for transcription.

    The keywords are the commands' `lm.*` keys, as in `load(path, lm_path="lm.arpa", alpha=0.8)`.
    """
    # Imported here so that `import deepspeech_app` does not wait for torch.
    from deepspeech_app.inference.recogniser import load_recogniser

    return load_recogniser(os.fspath(path), device, from_plain(LmConfig, lm))
