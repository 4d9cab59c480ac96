"""Captions that scroll or grow show a word in several cues. This keeps it in the first."""

import re
from dataclasses import replace
from enum import Enum, auto
from itertools import pairwise

from rapidfuzz import fuzz

from deepspeech_app.corpora.cues import Cue
from deepspeech_app.text.spelling import word_ranges

_FLASH_SECONDS = 0.05  # nobody says a line in so short a time
_TOUCH_SECONDS = 0.25  # after a longer gap, the screen was cleared
_MIN_SLID_WORDS = 3  # fewer words end one cue and begin the next by chance
_MIN_EDITED_CHARACTERS = 12  # a shorter line may be one quick word
_MIN_LIKENESS = 65  # percent
_SCREEN_CHARACTERS = 500  # bounds the search in a cue that no screen could hold


class _Step(Enum):
    """How a cue follows from the one before."""

    NEW = auto()
    FLASH = auto()  # old text, for an instant
    SCROLL = auto()  # old lines, above new ones
    GROW = auto()  # the last line has more words
    SLIDE = auto()  # a line loses words at its start, and gains some at its end
    RESTYLE = auto()  # the same text, with another word highlighted
    HOLD = auto()  # old text alone


def without_repeats(cues: list[Cue]) -> list[Cue]:
    """The cues, each with only the text that is spoken during it.

    People repeat themselves too, so repeated text goes only where the captions clearly roll.
    """
    found = [_step(before, cue) for before, cue in pairwise(cues)]
    steps = [step for step, _ in found]
    signs = sum(step not in (_Step.NEW, _Step.HOLD) for step in steps)
    all_roll = signs >= 2 and signs > steps.count(_Step.NEW)
    kept = cues[:1]
    for number, (cue, (step, length)) in enumerate(zip(cues[1:], found, strict=True)):
        new = cue.text[length:]
        if step is _Step.NEW or not (all_roll or _rolls_here(steps, number)):
            kept.append(cue)
        elif step in (_Step.SCROLL, _Step.SLIDE):
            kept.append(replace(cue, text=new))
        else:
            kept[-1] = replace(kept[-1], text=kept[-1].text + new, end=max(cue.end, kept[-1].end))
    return _until_the_next(kept) if all_roll or _lines_stay(kept) else kept


def _rolls_here(steps: list[_Step], number: int) -> bool:
    """Whether a cue is in a stretch that rolls, though the rest of its file does not."""
    if steps[number] is not _Step.SCROLL:
        return steps[number] is _Step.FLASH
    near = steps[max(number - 1, 0) : number + 2]
    return near.count(_Step.SCROLL) > 1 or _Step.FLASH in near


def _step(before: Cue, cue: Cue) -> tuple[_Step, int]:
    """How a cue follows another, and how many of its first characters are old."""
    if before.voice and cue.voice and before.voice != cue.voice:
        return _Step.NEW, 0
    touches = abs(cue.start - before.end) <= _TOUCH_SECONDS
    old = _old_lines(before.text, cue.text)
    if not old and touches and (_is_flash(before) or _is_flash(cue)):
        old = _edited_line(before.text, cue.text)
    is_all_old = len(cue.text) in old
    if is_all_old and _is_flash(cue):
        return _Step.FLASH, len(cue.text)
    if scrolled := [length for length in old if cue.text.startswith("\n", length)]:
        return _Step.SCROLL, max(scrolled)
    if not touches:
        return _Step.NEW, 0
    if is_all_old:
        is_restyled = cue.text == before.text and cue.marked_up != before.marked_up
        return _Step.RESTYLE if is_restyled else _Step.HOLD, len(cue.text)
    if old:
        return _Step.GROW, max(old)
    length = _slid_words(before.text, cue.text)
    return _Step.SLIDE if length else _Step.NEW, length


def _is_flash(cue: Cue) -> bool:
    return cue.end - cue.start <= _FLASH_SECONDS


def _edited_line(before: str, text: str) -> list[int]:
    """The length of the top line, if it is `before`'s last one and only one copy was corrected."""
    top = text.partition("\n")[0]
    if not _MIN_EDITED_CHARACTERS <= len(top) <= _SCREEN_CHARACTERS:
        return []
    likeness = fuzz.ratio(top.casefold(), before.rpartition("\n")[2].casefold())
    return [len(top)] if likeness >= _MIN_LIKENESS else []


def _old_lines(before: str, text: str) -> list[int]:
    """The length of each run of `before`'s last lines that `text` starts with."""
    starts = [match.start() for match in re.finditer(r"^.", before, re.MULTILINE)]
    # An empty top row may stay, but one that is new shows that the screen was cleared.
    return _shared(before, [0, *starts], text) if before else []


def _slid_words(before: str, text: str) -> int:
    starts = [start for start, _ in word_ranges(before)]
    lengths = _shared(before, starts[: 1 - _MIN_SLID_WORDS], text)
    return max((length for length in lengths if length < len(text)), default=0)


def _shared(before: str, starts: list[int], text: str) -> list[int]:
    """The lengths of those ends of `before` that `text` starts with, in whole words."""
    flat = text.replace("\n", " ")  # a line may be wrapped anew
    tails = (before[start:] for start in starts if len(before) - start <= _SCREEN_CHARACTERS)
    lengths = [len(tail) for tail in tails if flat.startswith(tail.replace("\n", " "))]
    ends = {end for _, end in word_ranges(text)} if lengths else set()
    return [length for length in lengths if length in ends]


def _lines_stay(cues: list[Cue]) -> bool:
    """Whether each line has a cue of its own, which stays while the next line is spoken."""
    pushed_off = [
        first
        for first, second, third in zip(cues, cues[1:], cues[2:], strict=False)
        if _is_overtaken(first, second) and abs(third.start - first.end) <= _FLASH_SECONDS
    ]
    return len(pushed_off) >= max(2, len(cues) / 3)


def _is_overtaken(before: Cue, cue: Cue) -> bool:
    return before.voice == cue.voice and before.start < cue.start < before.end <= cue.end


def _until_the_next(cues: list[Cue]) -> list[Cue]:
    shortened = [
        replace(before, end=cue.start) if _is_overtaken(before, cue) else before
        for before, cue in pairwise(cues)
    ]
    return shortened + cues[-1:]
