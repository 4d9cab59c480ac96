"""Signs that two sets of transcripts follow different spellings, which no model can learn."""

import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence

from deepspeech_app.errors import counted
from deepspeech_app.evaluation.comparison import readable

_LEAST_EXPECTED = 10  # times, so that chance is no explanation
_RATIO = 5
_MOST_SHOWN = 10


def spelling_differences(train: Sequence[str], val: Sequence[str]) -> list[str]:
    """A line for each character that one set of normalised texts uses, and the other hardly."""
    sets = {"training": train, "validation": val}
    words = {name: Counter(word for text in sets[name] for word in text.split()) for name in sets}
    found = [
        *_overused("training", "validation", words),
        *_overused("validation", "training", words),
    ]
    return [line for _, line in sorted(found, reverse=True)[:_MOST_SHOWN]]


def _overused(name: str, other: str, words: dict[str, Counter[str]]) -> Iterator[tuple[int, str]]:
    here = _characters(words[name])
    there = _characters(words[other])
    for character, count in here.items():
        expected = count * there.total() / here.total()
        if min(count, expected) < _LEAST_EXPECTED or there[character] * _RATIO > expected:
            continue
        line = (
            f'"{readable(character)}" occurs {counted(count, "time")} in {name}, and '
            f"{there[character]} in {other}, where {expected:.0f} would be alike."
        )
        if pair := _example(character, words[name], words[other]):
            line += f" For example, {name} has {pair[0]} where {other} has {pair[1]}."
        yield count, f"{line} Is that another spelling? data.text.replace can merge two."


def _characters(words: Counter[str]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for word, times in words.items():
        for character in word:
            counts[character] += times
    return counts


def _example(character: str, here: Counter[str], there: Counter[str]) -> tuple[str, str] | None:
    """The commonest word with the character that the other set has without it, or its accent."""
    bare = unicodedata.normalize("NFD", character)[0]
    for word, _ in here.most_common():
        others = (word.replace(character, plain) for plain in (bare, ""))
        if match := next((each for each in others if each != word and each in there), None):
            return word, match
    return None
