"""Converting what earlier format versions stored into the current one."""

import numpy as np
import torch

from deepspeech_app.checkpoint.contents import Contents
from deepspeech_app.data.heard import Heard
from deepspeech_app.data.spans import ALL_CHANNELS, Spans
from deepspeech_app.data.splitting import Side, split_by_position


def upgrade(contents: Contents, version: int) -> Contents:
    for convert in (_from_version_1, _from_version_2)[version - 1 :]:
        contents = convert(contents)
    return contents


def _from_version_1(contents: Contents) -> Contents:
    """It keyed the optimizer's state by position, and stored neither the task nor the recipes."""
    is_basecaller = contents["spect"]["features"] == "raw" and contents["labels"] == ["", *"ACGT"]
    task = contents.get("settings", {}).get("data.task", "basecall" if is_basecaller else "speech")
    upgraded = contents | {"task": task, "recipes": None}
    if "optimizer" in contents:
        names = [name for name in contents["state_dict"] if ".running_" not in name]
        upgraded["optimizer"] = {names[n]: state for n, state in contents["optimizer"].items()}
    return upgraded


def _from_version_2(contents: Contents) -> Contents:
    """It stored no split, and had only the full language model, so that is built again."""
    if "data" not in contents or contents["task"] != "speech":
        return contents
    settings = contents["settings"]
    texts, checksums, nanoseconds = contents["data"]["train"].numpy().T
    count = len(texts)
    sides = np.full(count, Side.TRAIN, np.int64)
    has_own_validation = settings["data.val_manifest"] or settings["data.validate_on_train"]
    if settings["data.train_manifest"] and not has_own_validation:
        sides = split_by_position(count, settings["data.held_out_share"], settings["training.seed"])
    channels = np.full(count, ALL_CHANNELS)
    spans = Spans(checksums, channels, np.zeros(count), nanoseconds / 1e9, [""] * count)
    used = np.flatnonzero(nanoseconds)
    results = contents["results"]
    if results.get("language_model"):  # the short resume command stored false
        settings = settings | {"training.build_lm": True}
    return contents | {
        "settings": settings,
        "data": contents["data"] | {"sides": torch.tensor(sides, dtype=torch.int8)},
        "heard": Heard(spans.take(used), texts[used], sides[used]).to_plain(),
        "results": results | {"language_model": None},
    }
