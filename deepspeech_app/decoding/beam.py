"""CTC prefix beam search, with an optional language model and hotwords.

A hypothesis scores  ln P(labels | audio) + alpha ln P(words) + beta words - penalty unknown words,
plus the hotwords' reward. The first term sums over every alignment that the beam has kept.
The search releases the GIL, so threads can run it side by side.
"""

import ctypes
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from deepspeech_app.config.decoding import LmConfig
from deepspeech_app.ctc.greedy import LogProbs
from deepspeech_app.decoding import beam_kernel as kernel
from deepspeech_app.decoding.frames import for_kernel
from deepspeech_app.decoding.hotwords import NO_HOTWORDS, Hotwords
from deepspeech_app.decoding.language_model import NO_MODEL, LanguageModel
from deepspeech_app.decoding.trie import Indices, code_points

_LOOKUPS = 4096  # results of the language model that one search remembers


class Hypothesis(NamedTuple):
    """A sequence of labels that the search found."""

    labels: list[int]
    score: float


@dataclass(frozen=True)
class BeamSearch:
    """The search for one model's labels. It is called with one segment's frames."""

    pieces: tuple[str, ...]  # the text of each label; words are separated by spaces
    blank: int
    config: LmConfig
    lm: LanguageModel | None = None
    hotwords: Hotwords | None = None
    # Labels and hypotheses this many nats below the best are pruned, even if the beam has room.
    label_margin: float = 10.0
    beam_margin: float = 20.0

    def __call__(self, log_probs: LogProbs) -> list[Hypothesis]:
        """The best `top_paths` different texts, best first."""
        callback = self.lm.binary.callback() if self.lm and self.lm.binary else None
        scorer = self._scorer(callback)
        work = self._workspace(scorer, len(log_probs))
        # An integer among them would make numba compile the search again.
        pruning = map(float, (self.label_margin, self.config.cutoff_prob, self.beam_margin))
        size = kernel.search(scorer, work, for_kernel(log_probs), self.blank, *pruning)
        beam = work.beam[:size]
        texts: dict[str, Hypothesis] = {}
        for entry in beam[np.argsort(-beam["score"], kind="stable")]:
            labels = _labels_of(entry["prefix"], work.prefixes)
            words = "".join(self.pieces[label] for label in labels).split()
            texts.setdefault(" ".join(words), Hypothesis(labels, float(entry["score"])))
            if len(texts) == self.config.top_paths:
                break
        return list(texts.values())

    def _scorer(self, callback: Any) -> kernel.Scorer:
        lm = self.lm or NO_MODEL
        hotwords = self.hotwords or NO_HOTWORDS
        starts, folded, exact, has_space = _letters(self.pieces)
        # Within a word, the look-ahead only falls. The end of a word can gain any amount.
        gain = np.diff(starts) * hotwords.weight
        gain[has_space | lm.lexicon.by_character | lm.lexicon.by_piece] = np.inf
        lookups = np.empty(_LOOKUPS, kernel.LOOKUP)
        lookups["key"] = -1
        pieces = kernel.Pieces(starts, folded, exact, gain)
        address = ctypes.cast(callback, ctypes.c_void_p).value or 0
        has_lm = self.lm is not None
        weights = map(float, self.config.weights)
        return kernel.Scorer(
            pieces, hotwords, lm.lexicon, lm.ngrams, address, lookups, has_lm, *weights
        )

    def _workspace(self, scorer: kernel.Scorer, frames: int) -> kernel.Workspace:
        width = self.config.beam_width
        labels = min(self.config.cutoff_top_n, len(self.pieces))
        prefixes = np.empty(frames * width + 1, kernel.PREFIX)  # only what is used takes memory
        prefixes[0] = 0
        root = prefixes[0]
        root["label"] = self.blank
        root["first_child"] = -1
        root["after_space"] = True
        root["context"] = scorer.lexicon.start
        root["phrase"] = scorer.hotwords.start
        beam = np.zeros(width, kernel.ENTRY)
        beam["label"] = -np.inf
        return kernel.Workspace(
            prefixes,
            beam,
            following=np.empty(width, kernel.ENTRY),
            extensions=np.empty(width + 1, kernel.PREFIX),
            heap=np.empty(width, np.int32),
            candidates=np.empty(labels, np.int32),
            rank=np.empty(len(self.pieces), np.int32),
            merged=np.full((width, labels), -1, np.int32),
        )


def _labels_of(prefix: int, prefixes: kernel.Records) -> list[int]:
    parents = prefixes["parent"]
    last_labels = prefixes["label"]
    labels = []
    while prefix:
        labels.append(last_labels.item(prefix))
        prefix = parents.item(prefix)
    return labels[::-1]


@lru_cache(4)
def _letters(pieces: tuple[str, ...]) -> tuple[Indices, Indices, Indices, NDArray[np.bool_]]:
    """The first three fields of `kernel.Pieces`, and whether each piece has a space."""
    exact = "".join(letter.rjust(len(letter.casefold()), "\0") for letter in "".join(pieces))
    starts = np.cumsum([0, *(len(piece.casefold()) for piece in pieces)], dtype=np.int32)
    has_space = np.array([" " in piece for piece in pieces])
    return starts, code_points("".join(pieces).casefold()), code_points(exact), has_space
