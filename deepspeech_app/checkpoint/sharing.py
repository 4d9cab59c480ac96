"""Parting a model that is fit to share from what only its owner should have.

The owner's part is the full language model, from which transcripts can be read back, the list of
the clips and speakers that the run has heard, and the paths in its settings.
"""

import logging
import os
from pathlib import PurePath
from typing import Any

from deepspeech_app.checkpoint.contents import Contents
from deepspeech_app.checkpoint.run_folder import PRIVATE
from deepspeech_app.checkpoint.series import read_from
from deepspeech_app.errors import DamagedFileError
from deepspeech_app.storage.store import Store

log = logging.getLogger(__name__)


def without_paths(description: Contents) -> Contents:
    """A model, with nothing of the machine that trained it."""
    model = dict(description["model"])
    if "encoder" in model:
        model |= {"encoder": public_name(model["encoder"]), "cache_dir": None}
    return description | {"model": model, "text": description["text"] | {"lexicon_path": None}}


def public_name(encoder: str) -> str:
    """A name on the hub as it is, and of a folder only its last part."""
    path = PurePath(encoder)
    is_on_hub = len(path.parts) == 2 and encoder[0].isalnum() and not os.path.isdir(encoder)
    return encoder if is_on_hub else path.name


def private_part(contents: Contents, heard: Any, language_model: Any) -> Contents:
    """What only the owner of a model should have. `contents` still has its paths."""
    return {
        "belongs_to": _identity(contents),
        "model": contents["model"],
        "heard": heard,
        "language_model": language_model,
    }


def with_private_part(model: Contents, store: Store, use_full_lm: bool) -> Contents:
    """The model, with its owner's part if that lies beside it."""
    if "heard" in model or "metrics" not in model:  # a checkpoint, or not one of our runs' models
        return model
    try:
        private = read_from(store, PRIVATE)
    except FileNotFoundError:
        return model
    except DamagedFileError as error:
        log.warning("%s Repeat the run's command to write it again.", error)
        return model
    if private["belongs_to"] != _identity(model):
        return model
    model = model | {"model": private["model"], "heard": private["heard"]}
    if use_full_lm and private["language_model"]:
        model["language_model"] = private["language_model"] | {"is_full": True}
    return model


def _identity(model: Contents) -> str:
    return repr([model["position"], model["metrics"]])
