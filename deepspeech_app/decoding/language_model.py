"""An n-gram language model over words or characters, as tables for the compiled search."""

import gzip
import hashlib
import io
import logging
import os
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from bs4 import UnicodeDammit

from deepspeech_app.decoding import kenlm
from deepspeech_app.decoding.arpa import MIN_LOG_PROB, Ngrams, Scores, read_arpa
from deepspeech_app.decoding.kneser_ney import END, START
from deepspeech_app.decoding.trie import Indices, Trie, code_points, parents_of, spell
from deepspeech_app.decoding.units import PIECES, SPACE
from deepspeech_app.errors import UserError
from deepspeech_app.storage.cache import Cache
from deepspeech_app.storage.digests import open_file_digest
from deepspeech_app.text.alphabet import is_unspaced
from deepspeech_app.text.encoding import encodings

log = logging.getLogger(__name__)

_CACHED_FROM_BYTES = 1_000_000  # a smaller file is read in a fraction of a second
_CACHED_FROM_BYTES_IN_MEMORY = 80_000_000  # larger than any that a run makes and tries
_CACHE_VERSION = 4  # changes with the layout or the meaning of the tables
_CACHE = Cache("language_models", 10, "The language model will be read again next time: %s: %s.")
# How toolkits write the space in a model of characters. The first that a model has is its space.
_SPACES = (SPACE, "<sp>", "<spc>", "[space]", "|", "\u2581", "\u2423", "_", "#")
_NOT_ASCII = re.compile(rb"(?<!\S)[!-~]*+[\x80-\xff]\S*")  # a word with such a byte
_MARK = re.compile(r"<.+>|\[.+\]")


class Lexicon(NamedTuple):
    """From spellings to the numbers of words. A node at which no word ends has the word -1."""

    folded: Trie  # every word, in folded case
    folded_word: Indices
    exact: Trie  # only words that differ from another by their case alone
    exact_word: Indices
    best_unigram: Scores  # of the words below each node of `folded`
    unknown_unigram: float
    start: int  # the context at the start of a sentence
    end: int  # the word </s>
    space: int  # the word that stands for a space, in a model of characters, or -1
    by_character: bool
    by_piece: bool


Tables = tuple[Lexicon, Ngrams]


@dataclass(frozen=True)
class LanguageModel:
    """A model whose words match in any letter case. Its scores are natural logarithms."""

    lexicon: Lexicon
    ngrams: Ngrams
    fingerprint: str
    binary: kenlm.KenLm | None = None  # it scores in place of `ngrams`

    def words(self) -> list[str]:
        """Each word by its number. Its case is folded, unless only that tells it from another."""
        lexicon = self.lexicon
        folded = _spelled(lexicon.folded, lexicon.folded_word)
        known = folded | _spelled(lexicon.exact, lexicon.exact_word)
        return [known.get(number, "") for number in range(max(known) + 1)]

    def share_ending_in(self, letters: str) -> float:
        """The share of the words, roughly by probability, whose last letter is one of these."""
        last = self.lexicon.folded.symbol
        is_word = (self.lexicon.folded_word >= 0) & (last != ord(">"))  # and not a mark like <s>
        is_word &= self.lexicon.folded_word != self.lexicon.space
        weights = np.exp(self.lexicon.best_unigram[is_word], dtype=float)
        is_written = np.isin(last[is_word], code_points(letters.casefold()))
        return float(weights[is_written].sum() / weights.sum()) if len(weights) else 0.0


def is_mark(token: str) -> bool:
    """Whether a token stands for something other than its letters, as <s> and [UNK] do."""
    return bool(_MARK.fullmatch(token))


def from_arpa_text(text: str) -> LanguageModel:
    """Parse a model that is held in memory, as the one that a run stores is."""
    data = text.encode()
    fingerprint = hashlib.sha256(data).hexdigest()
    if len(data) < _CACHED_FROM_BYTES_IN_MEMORY:
        return LanguageModel(*_tables(io.BytesIO(data)), fingerprint)
    tables = _cached_tables("the language model", io.BytesIO(data), fingerprint)
    return LanguageModel(*tables, fingerprint)


def load_language_model(path: str) -> LanguageModel:
    """Read an ARPA file, gzipped or not, or KenLM's binary form."""
    try:
        with open(path, "rb") as file:
            head = file.read(len(kenlm.MAGIC))
            size = file.seek(0, os.SEEK_END)
            file.seek(0)
            fingerprint = str(open_file_digest(file))
            if head == kenlm.MAGIC:
                return _from_binary(path, fingerprint)
            lines = gzip.open(file) if head.startswith(b"\x1f\x8b") else file  # noqa: SIM115
            if size < _CACHED_FROM_BYTES:
                return LanguageModel(*_tables(lines), fingerprint)
            return LanguageModel(*_cached_tables(path, lines, fingerprint), fingerprint)
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"lm.lm_path: cannot read {path}: {error}.") from error
    except (RuntimeError, ValueError) as error:
        reason = str(error).strip().splitlines()[-1][:200]
        raise UserError(f"lm.lm_path: {path} is not an ARPA or KenLM model: {reason}") from error


def _from_binary(path: str, fingerprint: str) -> LanguageModel:
    binary = kenlm.KenLm(path)
    lexicon = _lexicon(binary.words, binary.unigrams(), has_contexts=False)
    return LanguageModel(lexicon, NO_MODEL.ngrams, fingerprint, binary)


def _tables(lines: Iterable[bytes]) -> Tables:
    words, ngrams = read_arpa(lines)
    unigrams = ngrams.log_prob[1 : len(words) + 1]
    return _lexicon(words, unigrams, has_contexts=len(ngrams.backoff) > 1), ngrams


def _lexicon(encoded: list[bytes], unigrams: Scores, has_contexts: bool) -> Lexicon:
    """Spell out a vocabulary. Without `has_contexts`, a sentence starts in context 0."""
    words = list(map(_decode, encoded))
    unigrams = unigrams.clip(min=MIN_LOG_PROB)
    folded = [word.casefold() for word in words]
    counts = Counter(folded)
    variants = [number for number, word in enumerate(folded) if counts[word] > 1]
    trie, numbers = _numbered(folded, range(len(words)))
    exact, exact_numbers = _numbered([words[number] for number in variants], variants)
    marks = {word: n for n, word in enumerate(words) if word in (START, END)}
    plain = [word for word in words if not is_mark(word)]
    has_only_letters = all(len(word) == 1 for word in plain)
    by_piece = PIECES in counts
    has_space = has_only_letters or by_piece
    spaces = [folded.index(space) for space in _SPACES if has_space and space in counts]
    return Lexicon(
        folded=trie,
        folded_word=numbers,
        exact=exact,
        exact_word=exact_numbers,
        best_unigram=_best_below(trie, numbers, unigrams),
        unknown_unigram=float(unigrams[0]),
        start=marks[START] + 1 if has_contexts and START in marks else 0,
        end=marks.get(END, 0),
        space=spaces[0] if spaces else -1,
        by_character=has_only_letters and (bool(spaces) or is_unspaced(plain)),
        by_piece=by_piece,
    )


def _best_below(trie: Trie, numbers: Indices, unigrams: Scores) -> Scores:
    """For each node, the best score of the words below it. Each word's climbs to the root."""
    best = np.full(len(numbers), -np.inf, np.float32)
    parents = parents_of(trie)
    nodes: Any = np.flatnonzero(numbers >= 0)
    scores = unigrams[numbers[nodes]]
    while len(nodes):
        np.maximum.at(best, nodes, scores)
        scores = scores[nodes > 0]
        nodes = parents[nodes[nodes > 0]]
    return best


def _numbered(words: list[str], numbers: Iterable[int]) -> tuple[Trie, Indices]:
    trie, ends = spell(words)
    by_node = np.full(len(trie.symbol), -1, np.int32)
    np.maximum.at(by_node, ends, np.fromiter(numbers, np.int32))
    return trie, by_node


def _spelled(trie: Trie, numbers: Indices) -> dict[int, str]:
    """The inverse of `_numbered`."""
    texts = [""]
    for parent, letter in zip(parents_of(trie)[1:].tolist(), trie.symbol[1:].tolist(), strict=True):
        texts.append(texts[parent] + chr(letter))
    return {
        number: text for number, text in zip(numbers.tolist(), texts, strict=True) if number >= 0
    }


def as_text(arpa: bytes) -> str:
    """An ARPA file's text, with each word as a search reads it."""
    return _NOT_ASCII.sub(lambda word: _decode(word[0]).encode(), arpa).decode()


def _decode(word: bytes) -> str:
    """Decode one word by itself, so that a bad one cannot change how the others are read."""
    if word.isascii():
        return word.decode()
    return str(UnicodeDammit(word, user_encodings=encodings()).unicode_markup)


def _cached_tables(path: str, lines: Iterable[bytes], digest: str) -> Tables:
    def parse() -> list[Any]:
        log.info("Reading %s. The next time will be quicker.", path)
        return list(_leaves(_tables(lines)))

    key = f"{_CACHE_VERSION} {digest} {encodings()}".encode()
    leaves = iter(_CACHE.arrays(key, parse))
    return _filled(NO_MODEL.lexicon, leaves), _filled(NO_MODEL.ngrams, leaves)


def _leaves(tables: Any) -> Iterator[Any]:
    """The arrays and numbers in nested tuples, each as an array."""
    if not isinstance(tables, tuple):
        yield np.asarray(tables)
        return
    for item in tables:
        yield from _leaves(item)


def _filled(template: Any, leaves: Iterator[Any]) -> Any:
    """The inverse of `_leaves`."""
    if isinstance(template, tuple):
        return type(template)(*(_filled(item, leaves) for item in template))
    leaf = next(leaves)
    return leaf if leaf.ndim else leaf.item()


NO_MODEL = from_arpa_text("\\data\\\nngram 1=0\n\\1-grams:\n\\end\\")
