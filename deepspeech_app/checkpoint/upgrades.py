"""Converting what earlier format versions stored into the current one."""

from typing import Any

import numpy as np
import torch

from deepspeech_app.checkpoint.contents import Contents
from deepspeech_app.data.heard import Heard
from deepspeech_app.data.seeding import RandomStream, generator
from deepspeech_app.data.spans import ALL_CHANNELS, Indices, Spans
from deepspeech_app.data.splitting import Side


def upgrade(contents: Contents, version: int) -> Contents:
    """The contents of a file of this format version, as the current one would hold them."""
    if version < 2:
        contents = _from_version_1(contents)
    if version < 3:
        contents = _from_version_2(_with_text_edition(contents))
    return contents


def _from_version_1(contents: Contents) -> Contents:
    """It keyed the optimizer's state by position, and stored neither the task nor the recipes."""
    is_basecaller = contents["spect"]["features"] == "raw" and contents["labels"] == ["", *"ACGT"]
    task = contents.get("settings", {}).get("data.task", "basecall" if is_basecaller else "speech")
    upgraded: Contents = contents | {"task": task, "recipes": []}
    if "optimizer" in contents:
        names = [name for name in contents["state_dict"] if ".running_" not in name]
        upgraded["optimizer"] = {names[n]: state for n, state in contents["optimizer"].items()}
    return upgraded


def _with_text_edition(contents: Contents) -> Contents:
    """Version 2 had a key for the one rule in which its models differed from version 1's."""
    edition = 1 if contents["text"].get("plain_i") else 0
    upgraded = contents | {"text": contents["text"] | {"edition": edition}}
    if "settings" in contents:
        upgraded["settings"] = contents["settings"] | {"data.text.edition": edition}
    return upgraded


def _from_version_2(contents: Contents) -> Contents:
    """It stored no split, and had only the full language model, so that is built again."""
    if lm := contents.get("language_model"):
        contents = contents | {"language_model": lm | {"is_full": True}}
    if "data" not in contents:
        return contents
    if contents["task"] != "speech":
        return _with_sides_of_chunks(contents)
    settings = contents["settings"]
    texts, checksums, nanoseconds = contents["data"]["train"].numpy().T
    count = len(texts)
    sides = np.full(count, Side.TRAIN, np.int64)
    if settings["data.train_manifest"] and not _has_own_validation(settings):
        sides = _split_by_position(count, settings)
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


def _with_sides_of_chunks(contents: Contents) -> Contents:
    """A basecaller split its own data if it validated on the array that it trained on."""
    settings = contents["settings"]
    if _has_own_validation(settings):
        return contents
    count, _, _, checksum = contents["data"]["train"].tolist()
    if contents["data"]["val val"][-1] != checksum:  # it had a validation folder
        return contents
    count = min(count, settings["data.max_clips"] or count)
    sides = torch.tensor(_split_by_position(count, settings), dtype=torch.int8)
    return contents | {"data": contents["data"] | {"sides": sides}}


def _has_own_validation(settings: dict[str, Any]) -> bool:
    return bool(settings["data.val_manifest"] or settings["data.validate_on_train"])


def _split_by_position(rows: int, settings: dict[str, Any]) -> Indices:
    """The sides that format versions 1 and 2 drew again at each launch."""
    order = generator(settings["training.seed"], RandomStream.HOLD_OUT).permutation(rows)
    held = max(1, round(rows * settings["data.held_out_share"]))
    sides = np.full(rows, Side.TRAIN, np.int64)
    sides[order[:held]] = Side.VAL
    return sides
