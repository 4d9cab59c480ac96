"""What a language model counts: words, characters, or pieces of words."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum, auto

from deepspeech_app.decoding.kneser_ney import NgramCounts, count_ngrams

SPACE = "<space>"  # a model of characters has this token, and is known by it
PIECES = "<pieces>"  # and a model of pieces has both

_PIECE_COUNT = 300
_LONGEST_PIECE = 8


class Unit(StrEnum):
    """The tokens of a language model."""

    word = auto()
    character = auto()
    piece = auto()


_USUAL_ORDERS = {Unit.word: 3, Unit.character: 6, Unit.piece: 4}
_MARKS = {Unit.word: (), Unit.character: (SPACE,), Unit.piece: (SPACE, PIECES)}


@dataclass(frozen=True)
class Splitter:
    """Cuts normalised text into tokens."""

    unit: Unit
    pieces: frozenset[str] = frozenset()  # of two letters or more

    @classmethod
    def learn(cls, unit: Unit, texts: Sequence[str]) -> "Splitter":
        """A splitter for this text's language."""
        return cls(unit, _commonest_pieces(texts)) if unit is Unit.piece else cls(unit)

    def __call__(self, text: str) -> list[str]:
        """A piece grows for as long as it can, so the search can cut a word as it spells it."""
        if self.unit is Unit.word:
            return text.split()
        tokens: list[str] = []
        for letter in text.casefold() if self.unit is Unit.piece else text:
            if tokens and tokens[-1] + letter in self.pieces:
                tokens[-1] += letter
            else:
                tokens.append(letter)
        return [SPACE if token == " " else token for token in tokens]

    def count(
        self, texts: Sequence[Sequence[str]], order: int, held_out: Sequence[str] = ()
    ) -> NgramCounts:
        """Count each text's n-grams, and last those of any `held_out`, which adds no word."""
        split = [list(map(self, text)) for text in texts]
        vocabulary = {token for text in split for sentence in text for token in sentence}
        vocabulary |= {*_MARKS[self.unit], *self.pieces, *"".join(self.pieces)}
        if held_out:
            split.append(list(map(self, held_out)))
        return count_ngrams(split, order, vocabulary)


def estimate(texts: Sequence[str], unit: Unit, order: int | None = None) -> Iterator[str]:
    """The ARPA lines of a model of normalised texts."""
    counts = Splitter.learn(unit, texts).count([texts], order or _USUAL_ORDERS[unit])
    return counts.arpa_lines()


def _commonest_pieces(texts: Sequence[str]) -> frozenset[str]:
    """Each one's beginning is among them too, since it is at least as common, and shorter."""
    counts: Counter[str] = Counter()
    for word, times in Counter(word for text in texts for word in text.casefold().split()).items():
        for size in range(2, _LONGEST_PIECE + 1):
            for start in range(len(word) - size + 1):
                counts[word[start : start + size]] += times
    ranked = sorted(counts, key=lambda piece: (-counts[piece], len(piece), piece))
    return frozenset(piece for piece in ranked[:_PIECE_COUNT] if counts[piece] > 1)
