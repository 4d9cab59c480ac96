"""Signs that two sets of transcripts follow different spellings, which no model can learn."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from deepspeech_app.errors import counted
from deepspeech_app.evaluation.comparison import readable

_LEAST_EXPECTED = 10  # times, so that chance is no explanation
_RATIO = 5
_LEAST_EXAMPLES = 3
_MOST_SHOWN = 10


def spelling_differences(train: Sequence[str], val: Sequence[str]) -> list[str]:
    """A line for each character or digraph that one set uses, and the other hardly."""
    sets = {"training": train, "validation": val}
    words = {name: Counter(word for text in sets[name] for word in text.split()) for name in sets}
    found = [
        *_overused("training", "validation", words),
        *_overused("validation", "training", words),
    ]
    return [line for _, line in sorted(found, reverse=True)[:_MOST_SHOWN]]


def _overused(name: str, other: str, words: dict[str, Counter[str]]) -> Iterator[tuple[int, str]]:
    characters = _lopsided(1, name, other, words)
    # Topics and names make pairs lopsided too, so a pair needs words that are spelled both ways.
    pairs = {
        pair: found
        for pair, found in _lopsided(2, name, other, words).items()
        if characters.keys().isdisjoint(pair)
    }
    if not (characters or pairs):
        return
    holders = _words_by_run(words[name])
    for letters, (count, line) in (characters | pairs).items():
        matches = _respelled(letters, holders[letters], words[other])
        examples = list(islice(matches, _LEAST_EXAMPLES))
        if letters in pairs and len(examples) < _LEAST_EXAMPLES:
            continue
        for word, respelled in examples[:1]:
            line += f" For example, {name} has {word} where {other} has {respelled}."
        yield count, f"{line} Is that another spelling? data.text.replace can merge two."


def _lopsided(
    size: int, name: str, other: str, words: dict[str, Counter[str]]
) -> dict[str, tuple[int, str]]:
    """The runs of so many letters that the other set hardly has, with a count and a sentence."""
    here = _runs(words[name], size)
    there = _runs(words[other], size)
    sizes = there.total() / max(here.total(), 1)
    found = {}
    for letters, count in here.items():
        expected = count * sizes
        if min(count, expected) >= _LEAST_EXPECTED and there[letters] * _RATIO <= expected:
            shown = "".join(map(readable, letters))
            line = (
                f'"{shown}" occurs {counted(count, "time")} in {name}, and '
                f"{there[letters]} in {other}, where {expected:.0f} would be alike."
            )
            found[letters] = count, line
    return found


def _runs(words: Counter[str], size: int) -> Counter[str]:
    counts: Counter[str] = Counter()
    for word, times in words.items():
        for letters in _runs_in(word, size):
            counts[letters] += times
    return counts


def _runs_in(word: str, size: int) -> list[str]:
    return [word[start : start + size] for start in range(len(word) - size + 1)]


def _words_by_run(words: Counter[str]) -> dict[str, list[str]]:
    """The words that hold each letter and each pair, with the commonest first."""
    holders = defaultdict(list)
    for word, _ in words.most_common():
        for letters in {*word, *_runs_in(word, 2)}:
            holders[letters].append(word)
    return holders


def _respelled(letters: str, here: Iterable[str], there: Counter[str]) -> Iterator[tuple[str, str]]:
    """The words that the other set has without a character or its accent, or half of a pair."""
    plainer = letters if len(letters) > 1 else (unicodedata.normalize("NFD", letters)[0], "")
    for word in here:
        others = (word.replace(letters, plain) for plain in plainer)
        if match := next((each for each in others if each != word and each in there), None):
            yield word, match
