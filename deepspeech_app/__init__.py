"""A DeepSpeech2 trainer that can be stopped at any moment."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from deepspeech_app.api import evaluate, train
from deepspeech_app.callback import Callback
from deepspeech_app.config.decoding import LmConfig
from deepspeech_app.config.fields import flatten, from_flat
from deepspeech_app.errors import UserError, nearest
from deepspeech_app.spinning import limit_spinning

if TYPE_CHECKING:
    from deepspeech_app.inference.recogniser import Recogniser

__all__ = ["Callback", "UserError", "evaluate", "load", "train"]

limit_spinning()  # before anything loads torch
# cuDNN's recurrent kernels are repeatable only with this, which is read when they first run.
os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")


def load(
    path: str | os.PathLike[str],
    device: str | None = None,
    *,
    language: str | None = None,
    **lm: Any,
) -> Recogniser:
    """Open a checkpoint, a run folder (its best model) or its address for transcription.

    `path` may also be hf://NAME, a published CTC model, and `language` one of its languages.
    Other keywords are the commands' `lm.*` keys, as in `load(path, lm_path="lm.arpa", alpha=1)`.
    """
    # Imported here so that `import deepspeech_app` does not wait for torch.
    from deepspeech_app.inference.recogniser import load_recogniser

    defaults = flatten(LmConfig())
    for name in lm.keys() - defaults.keys():
        meant = nearest(name, [*defaults, "device", "language"])
        raise UserError(f"load has no keyword {name}. Did you mean {meant}?")
    for name, value in lm.items():
        if isinstance(value, str) and isinstance(defaults[name], int | float):
            raise UserError(f"{name}={value!r} is not possible: it must be a number.")
    config = from_flat(LmConfig, defaults | lm)
    return load_recogniser(os.fspath(path), device, config, language=language)
