"""Turning log-probabilities into transcripts, with greedy decoding or beam search.

Nothing here imports torch, so the worker processes start quickly.
"""

import heapq
import multiprocessing
import os
import signal
import tempfile
import threading
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from deepspeech_app.config.decoding import DecoderType, LmConfig
from deepspeech_app.ctc.alignment import LogProbs, Token, align, certain_frames, greedy_decode
from deepspeech_app.ctc.beam import BeamSearch
from deepspeech_app.ctc.language_model import LanguageModel
from deepspeech_app.inference.transcript import Transcript
from deepspeech_app.text.alphabet import Alphabet

SEGMENT_FRAMES = 2000  # searched at once: a minute or so, which bounds memory
_JOINED_SECONDS = 15.0  # a longer recording is likely to hold several utterances
_PAUSE_SECONDS = 0.7


class _Path(NamedTuple):
    score: float
    tokens: list[Token]


@dataclass(frozen=True)
class Decoder:
    alphabet: Alphabet
    frame_seconds: float
    config: LmConfig
    lm: LanguageModel | None = None
    lm_file: Any = None  # a temporary copy of the model's own language model, for the workers

    def decode(self, log_probs: LogProbs) -> Transcript:
        incremental = IncrementalDecoder(self)
        incremental.feed(log_probs)
        return incremental.finish()

    def decode_all(
        self, batch: Sequence[LogProbs], config: LmConfig | None = None
    ) -> list[Transcript]:
        """`config` may give other weights for the same language model."""
        config = config or self.config
        if config.uses_beam and config.lm_workers > 1 and len(batch) > 1:
            return list(self._pool.map(partial(_decode_in_worker, config), batch))
        return list(map(replace(self, config=config).decode, batch))

    def restore(self, plain: dict[str, Any]) -> Transcript:
        tokens, others = [Token(*each) for each in plain["tokens"]], plain["others"]
        arguments = plain["text"], plain["score"], tokens, self.alphabet.pieces, self.frame_seconds
        return Transcript(*arguments, tuple(map(self.restore, others)))

    @cached_property
    def _pool(self) -> ProcessPoolExecutor:
        """Processes, because the search holds the GIL. Each loads its own language model."""
        arguments = self.alphabet, self.frame_seconds, self.config
        context = multiprocessing.get_context("spawn")
        return ProcessPoolExecutor(self.config.lm_workers, context, _start_worker, arguments)

    def close(self) -> None:
        if pool := vars(self).pop("_pool", None):
            pool.shutdown(cancel_futures=True)

    def search(self, log_probs: LogProbs) -> list[_Path]:
        blank = self.alphabet.blank
        if not self.config.uses_beam:
            return [_Path(float(log_probs.max(axis=1).sum()), greedy_decode(log_probs, blank))]
        found = BeamSearch(self.alphabet.pieces, blank, self.config, self.lm)(log_probs)
        return [_Path(score, align(log_probs, labels, blank)) for labels, score in found]


def build_decoder(
    alphabet: Alphabet, frame_seconds: float, config: LmConfig, own: dict[str, Any] | None = None
) -> Decoder:
    """`own` is the language model that a run stored. It is used unless `config` says otherwise."""
    file = None
    if own and not config.lm_path and config.decoder_type is not DecoderType.greedy:
        file = tempfile.NamedTemporaryFile(suffix=".arpa")  # noqa: SIM115 (the decoder keeps it)
        file.write(own["arpa"].encode())
        file.flush()
        tuned = {k: v for k, v in own["weights"].items() if getattr(config, k) is None}
        config = replace(config, lm_path=file.name, **tuned)
    config.refuse_unused()
    lm = LanguageModel(config.lm_path) if config.lm_path else None
    return Decoder(alphabet, frame_seconds, config, lm, file)


_in_worker: list[Decoder] = []


def _start_worker(alphabet: Alphabet, frame_seconds: float, config: LmConfig) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends its workers
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    _in_worker.append(build_decoder(alphabet, frame_seconds, config))


def _exit_with_parent() -> None:
    """A killed parent cannot shut its workers down."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _decode_in_worker(config: LmConfig, log_probs: LogProbs) -> Transcript:
    return replace(_in_worker[0], config=config).decode(log_probs)


class IncrementalDecoder:
    """Decodes one recording as its frames arrive. The result does not depend on their chunking."""

    def __init__(self, decoder: Decoder) -> None:
        self._decoder, self._alphabet = decoder, decoder.alphabet
        self._pending: LogProbs = np.zeros((0, len(decoder.alphabet)), np.float32)
        self._frames_done = 0
        self._paths = [_Path(0.0, [])]
        self._text = ""  # the text of the best path

    def feed(self, log_probs: LogProbs) -> None:
        self._pending = np.concatenate([self._pending, log_probs])
        while len(self._pending) > SEGMENT_FRAMES:
            self._part_words_at_pauses(self._pending[:SEGMENT_FRAMES])
            self._decode_segment(self._longest_pause())

    def text_so_far(self) -> str:
        """Greedy for the last frames, so it may still change."""
        tokens = greedy_decode(self._pending, self._alphabet.blank)
        return " ".join((self._text + self._to_text(tokens)).split())

    def finish(self) -> Transcript:
        if (self._frames_done + len(self._pending)) * self._decoder.frame_seconds > _JOINED_SECONDS:
            self._part_words_at_pauses(self._pending)
        self._decode_segment(len(self._pending))
        pieces, seconds = self._alphabet.pieces, self._decoder.frame_seconds
        best, *others = (
            Transcript(" ".join(self._to_text(tokens).split()), score, tokens, pieces, seconds)
            for score, tokens in self._paths
        )
        return replace(best, alternatives=tuple(others))

    def _to_text(self, tokens: list[Token]) -> str:
        return "".join(self._alphabet.pieces[token.label] for token in tokens)

    def _part_words_at_pauses(self, frames: LogProbs) -> None:
        """A model that was trained on single utterances writes no space between two of them.

        One letter is never parted from its word, since CTC may emit it far from its sound.
        """
        if (space := self._alphabet.word_separator) is None:
            return
        tokens = greedy_decode(frames, self._alphabet.blank)
        for before, a, b, after in zip(*(tokens[n:] for n in range(4)), strict=False):
            is_pause = (b.start - a.end) * self._decoder.frame_seconds >= _PAUSE_SECONDS
            if is_pause and space not in (before.label, a.label, b.label, after.label):
                frames[(a.end + b.start) // 2] = certain_frames(space, 1, len(self._alphabet))

    def _longest_pause(self) -> int:
        """Where to end a segment: in its second half, and between words if possible."""
        half, pieces = SEGMENT_FRAMES // 2, self._alphabet.pieces
        tokens = greedy_decode(self._pending[half:SEGMENT_FRAMES], self._alphabet.blank)
        gaps = []
        for a, b in pairwise(tokens):
            is_between_words = " " in pieces[a.label][-1] + pieces[b.label][0]
            gaps.append((is_between_words, b.start - a.end, (a.end + b.start) // 2))
        return half + (max(gaps)[2] if gaps else tokens[0].end if tokens else half // 2)

    def _decode_segment(self, frames: int) -> None:
        segment, self._pending = self._pending[:frames], self._pending[frames:]
        shift, found = self._frames_done, self._decoder.search(segment)
        pairs = ((old, new) for old in self._paths for new in found)
        best = heapq.nlargest(
            self._decoder.config.top_paths, pairs, lambda p: p[0].score + p[1].score
        )
        self._paths = [
            _Path(old.score + new.score, old.tokens + _shifted(new.tokens, shift))
            for old, new in best
        ]
        self._frames_done += frames
        self._text += self._to_text(found[0].tokens)


def _shifted(tokens: list[Token], frames: int) -> list[Token]:
    return [
        Token(label, start + frames, end + frames, confidence)
        for label, start, end, confidence in tokens
    ]
