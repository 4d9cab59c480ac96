"""Reading an ARPA file into arrays. Its faults raise ValueError, with the line if there is one."""

import math
import re
from array import array
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from deepspeech_app.decoding.trie import Indices, Trie, from_edges

Scores = NDArray[np.float32]

NATS = math.log(10)
MIN_LOG_PROB = -20 * NATS  # also that of unknown words, where the file has no <unk>
UNKNOWN_WORDS = (b"<unk>", b"<UNK>")

_ROUNDING = 1e-3  # other toolkits round a log-probability of 0 up
_COUNT = re.compile(rb"ngram\s+(\d+)\s*=\s*(\d+)")


class Ngrams(NamedTuple):
    """A trie over words, whose nodes are the n-grams. Word w's unigram is node w + 1."""

    trie: Trie
    log_prob: Scores
    backoff: Scores  # only of those below the highest order, which alone can be a context
    suffix: Indices  # the longest n-gram that each one ends with


class _Section(NamedTuple):
    words: Indices  # [n-grams, order]
    log_prob: Scores
    backoff: Scores


def read_arpa(file: Iterable[bytes]) -> tuple[list[bytes], Ngrams]:
    """The vocabulary, with <unk> first, and the n-grams. Any white space separates fields."""
    lines = enumerate(file, 1)
    numbers = dict.fromkeys(UNKNOWN_WORDS, 0)
    counts = _read_counts(lines)
    unigrams = _read_section(lines, 1, counts[0], numbers)
    words = [UNKNOWN_WORDS[0], *list(numbers)[len(UNKNOWN_WORDS) :]]
    size = len(words)
    edges = np.arange(-1, size)
    suffix = np.zeros(size + 1, np.int32)
    log_prob = np.full(size + 1, MIN_LOG_PROB, np.float32)
    backoff = np.zeros(size + 1, np.float32)
    log_prob[unigrams.words[:, 0] + 1] = unigrams.log_prob
    backoff[unigrams.words[:, 0] + 1] = unigrams.backoff
    for order, count in enumerate(counts[1:], 2):
        section = _read_section(lines, order, count, numbers)
        level, rows = np.unique(_edges_of(section.words, edges, words), return_index=True)
        log_prob = np.concatenate([log_prob, section.log_prob[rows]])
        if order < len(counts):
            backoff = np.concatenate([backoff, section.backoff[rows]])
        del section, rows  # the highest order is most of a model's memory
        suffix = np.concatenate([suffix, _suffixes(level, edges, suffix, size)])
        edges = np.concatenate([edges, level])
    if len(counts) == 1:  # only the root is a context
        backoff = backoff[:1]
    return words, Ngrams(from_edges(edges, size, len(backoff)), log_prob, backoff, suffix)


def _read_counts(lines: Iterator[tuple[int, bytes]]) -> list[int]:
    """The number of n-grams of each order. It ends after the heading of the unigrams."""
    if not any(line.strip().removeprefix(b"\xef\xbb\xbf") == b"\\data\\" for _, line in lines):
        raise ValueError("it has no \\data\\ line")
    counts: list[int] = []
    for number, line in lines:
        if line.strip() == b"\\1-grams:" and counts:
            return counts
        match = _COUNT.fullmatch(line.strip())
        if match and int(match[1]) == len(counts) + 1:
            counts.append(int(match[2]))
        elif line.strip():
            raise ValueError(f"line {number} should be `ngram {len(counts) + 1}=COUNT`")
    raise ValueError("it ends before its 1-grams")


def _read_section(
    lines: Iterator[tuple[int, bytes]], order: int, count: int, numbers: dict[bytes, int]
) -> _Section:
    """The n-grams up to the next heading, which is read too. Unigrams add to `numbers`."""
    words = array("i")
    log_probs = array("f")
    backoffs = array("f")
    number_of = numbers.__getitem__
    for number, line in lines:
        fields = line.split()
        if not fields:
            continue
        if fields[0].startswith(b"\\"):
            break
        try:
            score = float(fields[0])
            if len(fields) - order not in (1, 2) or not score < _ROUNDING:  # so NaN fails too
                raise ValueError
            if order == 1:
                numbers.setdefault(fields[1], len(numbers) - 1)
            words.extend(map(number_of, fields[1 : order + 1]))
            log_probs.append(score)
            backoffs.append(float(fields[-1]) if len(fields) == order + 2 else 0.0)
        except ValueError:
            raise ValueError(f"line {number} is not a log-probability and a {order}-gram") from None
        except KeyError:
            raise ValueError(f"line {number} has a word that is not among the 1-grams") from None
    else:
        raise ValueError("it is cut short, before its \\end\\ line")
    if len(log_probs) != count:
        raise ValueError(f"it announces {count} {order}-grams, and holds {len(log_probs)}")
    return _Section(
        np.asarray(words).reshape(-1, order),
        np.asarray(log_probs).clip(MIN_LOG_PROB / NATS, 0) * np.float32(NATS),
        np.asarray(backoffs) * np.float32(NATS),
    )


def _find(edges: NDArray[np.int64], wanted: NDArray[np.int64]) -> NDArray[np.int64]:
    """The nodes with these edges, or -1."""
    places = np.searchsorted(edges, wanted)
    places[edges.take(places, mode="clip") != wanted] = -1
    return places


def _edges_of(grams: Indices, edges: NDArray[np.int64], words: list[bytes]) -> NDArray[np.int64]:
    contexts = grams[:, 0].astype(np.int64) + 1
    for column in grams.T[1:-1]:
        contexts = _find(edges, contexts * len(words) + column)
        if contexts.min(initial=0) < 0:
            gram = b" ".join(words[word] for word in grams[contexts.argmin()])
            raise ValueError(f"{gram.decode(errors='replace')!r} is in it, and its context is not")
    return contexts * len(words) + grams[:, -1]


def _suffixes(
    level: NDArray[np.int64], edges: NDArray[np.int64], suffix: Indices, size: int
) -> Indices:
    """The longest suffix of each new n-gram that is in the model, which pruning may shorten."""
    found = np.zeros(len(level), np.int32)
    contexts = suffix[level // size]
    rows = np.arange(len(level), dtype=np.int32)
    while len(rows):
        found[rows] = _find(edges, contexts * np.int64(size) + level[rows] % size)
        is_missing = found[rows] < 0
        rows = rows[is_missing]
        contexts = suffix[contexts[is_missing]]
    return found
