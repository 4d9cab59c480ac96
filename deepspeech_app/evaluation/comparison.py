"""Comparing a reference with a hypothesis as a reader would, in any script."""

import re
import unicodedata
from dataclasses import dataclass
from functools import cache
from itertools import groupby

from rapidfuzz.distance import Indel

from deepspeech_app.evaluation.analysis import Column, align
from deepspeech_app.text.alphabet import is_unspaced

_DOTTED_CIRCLE = "\u25cc"
_MAX_SEARCHED_RUN = 100  # the search takes quadratic time


@dataclass(frozen=True)
class Comparison:
    """Two texts in columns, by word and by letter."""

    words: list[Column]  # in a script without spaces, each letter stands for a word
    letters: list[Column]
    by_character: bool  # whether any of the text is in such a script


def compare(reference: str, hypothesis: str) -> Comparison:
    """Line up two texts, so that an error faces the token that is most like it."""
    ref = _letters(" ".join(reference.split()))
    hyp = _letters(" ".join(hypothesis.split()))
    words = align_similar(_join_words(ref), _join_words(hyp))
    return Comparison(words, align_similar(ref, hyp), any(map(_is_unspaced, ref + hyp)))


def split_at_differences(ref: str, hyp: str) -> tuple[list[str], list[str]]:
    """Two words in pieces, of which every second one differs. Unrelated words stay whole."""
    columns = align(_letters(ref), _letters(hyp))
    same = [column for column in columns if not _differs(column)]
    if 3 * len(same) < len(columns):
        return [readable(ref)], [readable(hyp)]
    refs = [""] if _differs(columns[0]) else []
    hyps = refs.copy()
    for differs, run in groupby(columns, _differs):
        for pieces, letters in zip((refs, hyps), zip(*run, strict=True), strict=True):
            pieces.append("".join(map(readable, letters) if differs else letters))
    return refs, hyps


def readable(text: str) -> str:
    """Give a leading mark a circle to sit on, and an invisible character its code point."""
    if len(text) == 1 and not text.isprintable():
        return f"U+{ord(text):04X}"
    return _DOTTED_CIRCLE + text if text and _is_mark(text[0]) else text


def align_similar(ref: list[str], hyp: list[str]) -> list[Column]:
    """Pair tokens. Of the many ways with the fewest errors, it pairs like with like."""
    columns: list[Column] = []
    for _, group in groupby(align(ref, hyp), _differs):
        run = list(group)
        refs = [a for a, _ in run if a]
        hyps = [b for _, b in run if b]
        if len(refs) == len(hyps) or len(run) > _MAX_SEARCHED_RUN:
            columns += run
        else:
            columns += zip(_place_gaps(refs, hyps), _place_gaps(hyps, refs), strict=True)
    return columns


def _place_gaps(tokens: list[str], others: list[str]) -> list[str]:
    """Pad the shorter list so that its tokens face the most similar of the others."""
    if len(tokens) >= len(others):
        return tokens
    # best[n] is the similarity and the places of the tokens so far, with at most n gaps.
    best: list[tuple[float, list[int]]] = [(0, [])] * (len(others) - len(tokens) + 1)
    for index, token in enumerate(tokens):
        options = [
            (total + _similarity(token, others[place]), [*places, place])
            for place, (total, places) in enumerate(best, index)
        ]
        best = options[:1]
        for option in options[1:]:
            best.append(option if option[0] > best[-1][0] else best[-1])
    placed = dict(zip(best[-1][1], tokens, strict=True))
    return [placed.get(place, "") for place in range(len(others))]


def _similarity(a: str, b: str) -> float:
    """Decomposed, a letter is similar to the same letter with another accent."""
    return Indel.normalized_similarity(*(unicodedata.normalize("NFD", each) for each in (a, b)))


def _differs(column: Column) -> bool:
    return column[0] != column[1]


def _letters(text: str) -> list[str]:
    """A letter includes its combining marks."""
    letters: list[str] = []
    for character in text:
        if _is_mark(character) and letters and letters[-1] != " ":
            letters[-1] += character
        else:
            letters.append(character)
    return letters


def _join_words(letters: list[str]) -> list[str]:
    """Spaces beside unspaced letters are kept, or a wrong one would be an error with no mark."""
    words: list[str] = []
    for unspaced, group in groupby(letters, _is_unspaced):
        if unspaced:
            words += group
        else:
            words += re.findall("^ | $|[^ ]+", "".join(group))  # words, and a space at either end
    return words


def _is_mark(character: str) -> bool:
    return unicodedata.category(character).startswith("M")


@cache
def _is_unspaced(letter: str) -> bool:
    return is_unspaced([letter[0]])
