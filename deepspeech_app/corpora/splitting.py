"""Giving each row of a corpus its split: the corpus's own, the one that it had, or a new one."""

import logging
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np

from deepspeech_app.corpora.utterance import Utterance
from deepspeech_app.data.heard import Heard, describe_overlap, describe_voices
from deepspeech_app.data.spans import ALL_CHANNELS, Indices, Spans, replaced_drafts
from deepspeech_app.data.splitting import SIDE_NAMES, Side, split
from deepspeech_app.data.utterances import AudioCheck, load_utterances
from deepspeech_app.errors import UserError, warn_first_few

log = logging.getLogger(__name__)


def without_repeats(utterances: list[Utterance]) -> list[Utterance]:
    """Leave out a model's rows that were corrected, and training rows that are also held out."""
    is_draft = np.array([each.is_draft for each in utterances])
    is_replaced = replaced_drafts(_spans(utterances), is_draft)
    if is_replaced.any():
        log.info("A model's own rows that are left out for a corrected one: %d.", is_replaced.sum())
    utterances = list(compress(utterances, ~is_replaced))
    is_train = np.array([each.split == "train" for each in utterances])
    rows = _spans(utterances).keys() + _text_checksums(each.text for each in utterances)
    is_leak = is_train & np.isin(rows, rows[~is_train])
    if is_leak.any():
        log.info("Training rows that are left out, as they are held out too: %d.", is_leak.sum())
    return list(compress(utterances, ~is_leak))


def warn_of_conflicts(utterances: list[Utterance]) -> None:
    """Nothing tells which of two people's transcripts of the same speech is the corrected one."""
    written = [each for each in utterances if not each.is_draft]
    texts: dict[int, str] = {}
    for key, each in zip(_spans(written).keys().tolist(), written, strict=True):
        if (other := texts.setdefault(key, each.text)).split() != each.text.split():
            template = "%s has two transcripts, %.40r and %.40r. Both are kept: delete one."
            warn_first_few(log, template, each.path, other, each.text)


def add_missing_splits(
    utterances: list[Utterance], shares: Mapping[str, float], seed: int, earlier: Heard | None
) -> list[Utterance]:
    """Keep the corpus's own splits, and hold out those that it lacks."""
    if not any(each.split == "train" for each in utterances):
        log.info("The source has no training part, so all of it is split again.")
        utterances = [replace(each, split="train") for each in utterances]
    present = {each.split for each in utterances}
    missing = {SIDE_NAMES[n]: share for n, share in shares.items() if share and n not in present}
    pool = [each for each in utterances if each.split == "train"]
    before = _earlier_sides(pool, earlier)
    is_draft = np.array([each.is_draft for each in pool], bool)
    if missing and is_draft.all():
        log.warning("Nothing is held out, since all rows are a model's own. Correct some first.")
    sides = iter(split(_spans(pool), missing, seed, before, is_draft).tolist())
    return [
        replace(each, split=Side(next(sides)).name.lower()) if each.split == "train" else each
        for each in utterances
    ]


def read_earlier_split(manifests: Iterable[Path]) -> Heard | None:
    """The rows of the manifests that a target holds already."""
    earlier = None
    for path in manifests:
        with suppress(UserError):  # it may be missing, empty, or no manifest
            table = load_utterances([str(path)], AudioCheck.HEADERS)
            sides = np.full(len(table), SIDE_NAMES[path.stem], np.int64)
            found = Heard(table.spans(), _text_checksums(table.texts), sides)
            earlier = earlier.joined(found) if earlier else found
    return earlier


def describe_split(utterances: list[Utterance], earlier: Heard | None) -> list[str]:
    """Warnings about what the scores on the held-out sets will mean."""
    parts = {
        name: _spans([each for each in utterances if each.split == name])
        for name in ("train", "val", "test")
    }
    lines = []
    for name, what in (("val", "validation"), ("test", "test")):
        lines += describe_overlap(parts[name], parts["train"], what)
        lines += describe_voices(parts[name], what)
    if not parts["train"].voices() and len(parts["train"]) < len(utterances):
        lines.append("No speakers are named, so the scores may flatter the model on new voices.")
    before = _earlier_sides(utterances, earlier)
    now = np.array([SIDE_NAMES[each.split] for each in utterances])
    if moved := np.count_nonzero((before != Side.UNDECIDED) & (before != now)):
        lines.append(f"Rows that have changed sides: {moved}. Score no earlier model on them.")
    return lines


def _earlier_sides(utterances: list[Utterance], earlier: Heard | None) -> Indices:
    if not earlier:
        return np.full(len(utterances), Side.UNDECIDED, np.int64)
    return earlier.sides_of(_spans(utterances), _text_checksums(each.text for each in utterances))


def _text_checksums(texts: Iterable[str]) -> Indices:
    return np.array([zlib.crc32(ascii(text.split()).encode()) for text in texts], np.int64)


def _spans(utterances: list[Utterance]) -> Spans:
    channels = [ALL_CHANNELS if each.channel is None else each.channel for each in utterances]
    return Spans(
        np.array([each.digest for each in utterances], np.int64),
        np.array(channels, np.int64),
        np.array([each.offset or 0.0 for each in utterances]),
        np.array([each.duration or 0.0 for each in utterances]),
        [each.speaker or "" for each in utterances],
    )
