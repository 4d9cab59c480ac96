"""Loading a checkpoint from what a user typed: a file or a run folder, on disk or in a bucket."""

import logging
import os
from pathlib import Path

import yaml

from deepspeech_app.checkpoint.contents import Contents, describe_model
from deepspeech_app.checkpoint.run_folder import CONFIG, PRIVATE
from deepspeech_app.checkpoint.series import CheckpointSeries, read_from
from deepspeech_app.checkpoint.sharing import with_private_part
from deepspeech_app.config.checkpointing import BEST_MODEL_NAME
from deepspeech_app.config.model import PretrainedConfig, SpectConfig
from deepspeech_app.errors import SettingError, UserError
from deepspeech_app.models.pretrained.labels import published_labels
from deepspeech_app.models.pretrained.published import open_published
from deepspeech_app.models.registry import build_model
from deepspeech_app.storage.store import Store, get_bytes, open_store

log = logging.getLogger(__name__)


def load_model_file(
    address: str, language: str | None = None, full_lm: bool | None = None
) -> Contents:
    """A checkpoint, or with hf://NAME a published CTC model as it is, in one of its languages."""
    if address.startswith("hf://"):
        return _load_published(address.removeprefix("hf://"), language)
    if language:
        raise SettingError(
            f"model.language={language} is not possible: only a published model, given as "
            f"hf://NAME, has languages to choose from, and {address} is not one."
        )
    return load_checkpoint(address, full_lm=full_lm)


def _load_published(name: str, language: str | None) -> Contents:
    origin = open_published(name, language)
    alphabet = published_labels(origin).alphabet
    config = PretrainedConfig(name, keep_output_layer=True, language=language)
    model = build_model(config, SpectConfig(), len(alphabet), origin=origin)
    return describe_model(model, alphabet, "speech", 20.0) | {"state_dict": model.state_dict()}


def model_files(address: str) -> list[Path]:
    """The local files that loading this model may read."""
    path = Path(address).expanduser()
    return [path, *path.glob("*.pth"), path / CONFIG, path / PRIVATE]


def load_checkpoint(address: str, newest: bool = False, full_lm: bool | None = None) -> Contents:
    """A folder stands for its best model, or with `newest` for its newest checkpoint.

    By default, a folder gives the run's full language model, and a file the one that it holds.
    """
    parent, name = os.path.split(address)
    if name.endswith(".onnx"):
        raise UserError(f"{address} is for onnxruntime. Give the checkpoint that it was made from.")
    if name == PRIVATE:
        raise UserError(f"{address} is only a part of a model. Give its folder.")
    if name and not parent.endswith(":") and not os.path.isdir(address):
        try:
            store = open_store(parent)
            return with_private_part(read_from(store, name), store, use_full_lm=bool(full_lm))
        except (FileNotFoundError, NotADirectoryError):
            pass  # in a bucket, the address may still be a folder
    store = open_store(address)
    names = store.list()
    has_model = any(name.endswith(".pth") for name in names)
    if not has_model and (inner := sorted(Path(address).glob(f"*/{CONFIG}"))):
        raise UserError(f"{address} holds runs. Name one, such as {inner[0].parent}.")
    if not names:
        raise UserError(f"There is no model at {address}.")
    best = _best_model_name(store) if CONFIG in names else BEST_MODEL_NAME
    if (newest or best not in names) and (found := CheckpointSeries(store).newest()):
        if not newest:
            log.warning("%s has no validated model yet. Using %s.", address, found[0])
        return found[1]
    if "model.onnx" in names and not has_model:
        raise UserError(f"{address} is for sherpa-onnx. Give the run that it was made from.")
    if best not in names:
        raise UserError(f"{address} holds neither {best} nor a checkpoint. Name the model's file.")
    return with_private_part(read_from(store, best), store, use_full_lm=full_lm is not False)


def _best_model_name(store: Store) -> str:
    try:
        config = yaml.safe_load(get_bytes(store, CONFIG))
        return str(config["checkpointing"]["best_val_model_name"])
    except (yaml.YAMLError, KeyError, TypeError):
        return BEST_MODEL_NAME
