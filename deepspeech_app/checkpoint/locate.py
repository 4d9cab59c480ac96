"""From what a user typed (a file, a run folder, a gs:// address) to a checkpoint's contents."""

import os
from pathlib import Path

import yaml

from deepspeech_app.checkpoint.model import Contents
from deepspeech_app.checkpoint.names import CONFIG
from deepspeech_app.checkpoint.series import Series, read_from
from deepspeech_app.checkpoint.store import Store, get_text, open_store
from deepspeech_app.config.checkpointing import BEST_MODEL_NAME
from deepspeech_app.errors import UserError


def read_address(address: str, newest: bool = False) -> Contents:
    """A folder stands for its best model, or with `newest` for its newest checkpoint."""
    parent, name = os.path.split(address)
    if name.endswith(".onnx"):
        raise UserError(f"{address} is for onnxruntime. Give the checkpoint that it was made from.")
    if name and parent != "gs:" and not os.path.isdir(address):
        try:
            return read_from(open_store(parent), name)
        except (FileNotFoundError, NotADirectoryError):
            pass  # in a bucket, only this tells a folder from a file
    store = open_store(address)
    names = store.list()
    has_model = any(name.endswith(".pth") for name in names)
    if not has_model and (inner := sorted(Path(address).glob(f"*/{CONFIG}"))):
        raise UserError(f"{address} holds runs. Name one, such as {inner[0].parent}.")
    if not names:
        raise UserError(f"There is no model at {address}.")
    best = _best_model_name(store) if CONFIG in names else BEST_MODEL_NAME
    if (newest or best not in names) and (found := Series(store).newest()):
        return found[1]
    if best not in names:
        raise UserError(f"{address} holds neither {best} nor a checkpoint. Name the model's file.")
    return read_from(store, best)


def _best_model_name(store: Store) -> str:
    try:
        config = yaml.safe_load(get_text(store, CONFIG))
        return str(config["checkpointing"]["best_val_model_name"])
    except (yaml.YAMLError, KeyError, TypeError):
        return BEST_MODEL_NAME
