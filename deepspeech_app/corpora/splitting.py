"""Holding part of a corpus out of training, for the splits that it lacks."""

import logging
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from deepspeech_app.config.commands import PrepareConfig
from deepspeech_app.corpora.utterance import Utterance
from deepspeech_app.data.seeding import RandomStream, generator

log = logging.getLogger(__name__)

_MIN_SPEAKERS = 3  # to split by
_NEAR = 2.0  # a split is near its share if it is within this factor of it

Group = Callable[[Utterance], str]


def add_missing_splits(utterances: list[Utterance], config: PrepareConfig) -> list[Utterance]:
    """Keep the corpus's own splits. For missing ones, hold whole speakers out if they fit."""
    present = {utterance.split for utterance in utterances}
    if "train" not in present:
        log.info("The source has no training part, so all of it is split again.")
        utterances, present = [replace(each, split="train") for each in utterances], {"train"}
    shares = {"val": config.val_share, "test": config.test_share}
    shares = {split: share for split, share in shares.items() if share and split not in present}
    pool = [each for each in utterances if each.split == "train"]
    group: Group = _by_speaker
    held, is_near = _hold_out(pool, group, shares, config.seed)
    is_few = len({each.speaker for each in pool} - {None}) < _MIN_SPEAKERS
    if shares and (is_few or not is_near):
        log.warning(
            "%s, so single rows are held out. The scores will flatter the model on new voices.",
            "There are too few known speakers to hold any out"
            if is_few
            else "Whole speakers cannot come near val_share and test_share",
        )
        group = _by_file
        held, _ = _hold_out(pool, group, shares, config.seed)
    return [
        replace(each, split=held.get(group(each), "train")) if each.split == "train" else each
        for each in utterances
    ]


def _by_file(utterance: Utterance) -> str:
    return f"{utterance.path} {utterance.offset}"


def _by_speaker(utterance: Utterance) -> str:
    return utterance.speaker or _by_file(utterance)


def _hold_out(
    pool: list[Utterance], group: Group, shares: dict[str, float], seed: int
) -> tuple[dict[str, str], bool]:
    """The split of each group that is held out, and whether all splits are near their shares."""
    seconds: defaultdict[str, float] = defaultdict(float)
    for utterance in pool:
        seconds[group(utterance)] += utterance.duration or 0
    names, total = sorted(seconds), sum(seconds.values())
    order = [names[n] for n in generator(seed, RandomStream.HOLD_OUT).permutation(len(names))]
    held, is_near = dict[str, str](), True
    for split, share in shares.items():
        wanted = share * total
        # A count of groups comes first, which keeps the splits that earlier releases made.
        chosen = order[: min(max(1, round(len(names) * share)), len(order) - 1)]
        if chosen and abs(sum(seconds[name] for name in chosen) - wanted) > wanted / 4:
            chosen = _nearest(order, seconds, wanted)
        is_near &= wanted / _NEAR <= sum(seconds[name] for name in chosen) <= wanted * _NEAR
        held |= dict.fromkeys(chosen, split)
        order = [name for name in order if name not in held]
    return held, is_near


def _nearest(order: list[str], seconds: dict[str, float], wanted: float) -> list[str]:
    """Each group that does not overshoot, but always one, and never all."""
    chosen: list[str] = []
    total = 0.0
    for name in order:
        is_nearer = total + seconds[name] / 2 < wanted
        if is_nearer and total + seconds[name] <= 1.25 * wanted and len(chosen) < len(order) - 1:
            chosen.append(name)
            total += seconds[name]
    single = min(order, key=lambda name: abs(seconds[name] - wanted))
    return chosen if chosen and abs(total - wanted) <= abs(seconds[single] - wanted) else [single]
