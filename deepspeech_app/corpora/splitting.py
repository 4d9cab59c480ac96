"""Giving each row of a corpus its split: the corpus's own, the one that it had, or a new one."""

import logging
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import compress
from pathlib import Path

import numpy as np

from deepspeech_app.clip import Clip
from deepspeech_app.data.clips import AudioCheck, load_clips
from deepspeech_app.data.heard import Heard, describe_overlap, describe_voices
from deepspeech_app.data.spans import Indices, replaced_drafts, spans_of
from deepspeech_app.data.splitting import SIDE_NAMES, Side, split
from deepspeech_app.errors import UserError, warn_first_few

log = logging.getLogger(__name__)


def without_repeats(clips: list[Clip]) -> list[Clip]:
    """Leave out a model's rows that were corrected, and training rows that are also held out."""
    is_draft = np.array([each.is_draft for each in clips])
    is_replaced = replaced_drafts(spans_of(clips), is_draft)
    if is_replaced.any():
        log.info("A model's own rows that are left out for a corrected one: %d.", is_replaced.sum())
    clips = list(compress(clips, ~is_replaced))
    is_train = np.array([each.split == "train" for each in clips])
    rows = spans_of(clips).keys() + _text_checksums(each.text for each in clips)
    is_leak = is_train & np.isin(rows, rows[~is_train])
    if is_leak.any():
        log.info("Training rows that are left out, as they are held out too: %d.", is_leak.sum())
    return list(compress(clips, ~is_leak))


def warn_of_conflicts(clips: list[Clip]) -> None:
    """Warn of speech that has two people's transcripts, since nothing tells which is corrected."""
    written = [each for each in clips if not each.is_draft]
    texts: dict[int, str] = {}
    for key, each in zip(spans_of(written).keys().tolist(), written, strict=True):
        if (other := texts.setdefault(key, each.text)).split() != each.text.split():
            template = "%s has two transcripts, %.40r and %.40r. Both are kept: delete one."
            warn_first_few(log, template, each.path, other, each.text)


def add_missing_splits(
    clips: list[Clip], shares: Mapping[str, float], seed: int, earlier: Heard | None
) -> list[Clip]:
    """Keep the corpus's own splits, and hold out those that it lacks."""
    if not any(each.split == "train" for each in clips):
        log.info("The source has no training part, so all of it is split again.")
        clips = [each._replace(split="train") for each in clips]
    present = {each.split for each in clips}
    missing = {SIDE_NAMES[n]: share for n, share in shares.items() if share and n not in present}
    pool = [each for each in clips if each.split == "train"]
    before = _earlier_sides(pool, earlier)
    is_draft = np.array([each.is_draft for each in pool], bool)
    if missing and is_draft.all():
        log.warning("Nothing is held out, since all rows are a model's own. Correct some first.")
    sides = iter(split(spans_of(pool), missing, seed, before, is_draft).tolist())
    return [
        each._replace(split=Side(next(sides)).name.lower()) if each.split == "train" else each
        for each in clips
    ]


def read_earlier_split(manifests: Iterable[Path]) -> Heard | None:
    """The rows of the manifests that a target holds already."""
    earlier = None
    for path in manifests:
        with suppress(UserError):  # it may be missing, empty, or no manifest
            table = load_clips([str(path)], AudioCheck.HEADERS)
            sides = np.full(len(table), SIDE_NAMES[path.stem], np.int64)
            found = Heard(table.spans(), _text_checksums(table.texts), sides)
            earlier = earlier.joined(found) if earlier else found
    return earlier


def describe_split(clips: list[Clip], earlier: Heard | None) -> list[str]:
    """Warnings about what the scores on the held-out sets will mean."""
    parts = {
        name: spans_of([each for each in clips if each.split == name])
        for name in ("train", "val", "test")
    }
    lines = []
    for name, what in (("val", "validation"), ("test", "test")):
        lines += describe_overlap(parts[name], parts["train"], what)
        lines += describe_voices(parts[name], what)
    if not parts["train"].voices() and len(parts["train"]) < len(clips):
        lines.append("No speakers are named, so the scores may flatter the model on new voices.")
    before = _earlier_sides(clips, earlier)
    now = np.array([SIDE_NAMES[each.split] for each in clips])
    if moved := np.count_nonzero((before != Side.UNDECIDED) & (before != now)):
        lines.append(f"Rows that have changed sides: {moved}. Score no earlier model on them.")
    return lines


def _earlier_sides(clips: list[Clip], earlier: Heard | None) -> Indices:
    if not earlier:
        return np.full(len(clips), Side.UNDECIDED, np.int64)
    return earlier.sides_of(spans_of(clips), _text_checksums(each.text for each in clips))


def _text_checksums(texts: Iterable[str]) -> Indices:
    return np.array([zlib.crc32(ascii(text.split()).encode()) for text in texts], np.int64)
