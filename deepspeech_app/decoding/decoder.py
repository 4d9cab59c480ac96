"""Turning log-probabilities into transcripts, with greedy decoding or beam search."""

import heapq
import logging
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np

from deepspeech_app.config.decoding import DecoderType, LmConfig, as_list
from deepspeech_app.ctc.greedy import LogProbs, Token, greedy_decode
from deepspeech_app.decoding.frames import certain_frames
from deepspeech_app.decoding.hotwords import Hotwords, build_hotwords
from deepspeech_app.decoding.language_model import (
    LanguageModel,
    from_arpa_text,
    load_language_model,
)
from deepspeech_app.decoding.phrases import configured_phrases, spelled
from deepspeech_app.decoding.transcript import Transcript
from deepspeech_app.errors import UserError
from deepspeech_app.text.alphabet import Alphabet

log = logging.getLogger(__name__)

SEGMENT_FRAMES = 2000  # searched at once: a minute or so, which bounds memory
_JOINED_SECONDS = 15.0  # a longer recording is likely to hold several utterances
_PAUSE_SECONDS = 0.7
_OWN_MODEL = "the model's own"  # in place of a path


class _Path(NamedTuple):
    score: float
    tokens: list[Token]


@dataclass(frozen=True)
class Decoder:
    """Decodes one model's output, with fixed settings. Threads may share it."""

    alphabet: Alphabet
    frame_seconds: float
    config: LmConfig
    lm: LanguageModel | None = None
    phrases: tuple[str, ...] = ()
    hotwords: Hotwords | None = None  # built from `phrases`

    def with_hotwords(self, phrases: str | Iterable[str] | None) -> "Decoder":
        """The same decoder, with these hotwords beside its own."""
        added = spelled((("hotwords", each) for each in as_list(phrases)), self.alphabet)
        if not added:
            return self
        if self.config.decoder_type is DecoderType.greedy:
            raise UserError("Hotwords need a beam search, and lm.decoder_type is greedy.")
        config = replace(self.config, decoder_type=DecoderType.beam)
        merged = self.phrases + added
        hotwords = build_hotwords(merged, config.hotword_weight)
        return replace(self, config=config, phrases=merged, hotwords=hotwords)

    def greedy(self) -> "Decoder":
        """A decoder for the same model, with no search."""
        return Decoder(self.alphabet, self.frame_seconds, LmConfig())

    def decode(self, log_probs: LogProbs) -> Transcript:
        """Decode one recording's [frames, labels]."""
        return self.decode_pieces([log_probs])

    def decode_pieces(self, pieces: Iterable[LogProbs]) -> Transcript:
        """Decode one recording whose frames come in pieces."""
        incremental = IncrementalDecoder(self)
        for piece in pieces:
            incremental.feed(piece)
        return incremental.finish()

    def decode_all(
        self, batch: Sequence[LogProbs], done: Callable[[], None] = lambda: None
    ) -> list[Transcript]:
        """Decode recordings side by side. `done` is called after each search, and may raise."""
        if not self.config.uses_beam:
            return list(map(self.decode, batch))
        pool = ThreadPoolExecutor(self.config.lm_workers)
        transcripts = []
        try:
            for transcript in pool.map(self.decode, batch):
                transcripts.append(transcript)
                done()
        finally:
            pool.shutdown(cancel_futures=True)
        return transcripts

    def restore(self, plain: dict[str, Any]) -> Transcript:
        """Rebuild a transcript from the result of `Transcript.to_plain`."""
        tokens = [Token(*each) for each in plain["tokens"]]
        others = tuple(map(self.restore, plain["others"]))
        pieces = self.alphabet.pieces
        return Transcript(plain["text"], plain["score"], tokens, pieces, self.frame_seconds, others)


def build_decoder(
    alphabet: Alphabet, frame_seconds: float, config: LmConfig, own: dict[str, Any] | None = None
) -> Decoder:
    """Load what `config` names. Unless it says otherwise, use `own`, the run's language model."""
    lm = None
    if own and not config.lm_path and config.decoder_type is not DecoderType.greedy:
        tuned = {k: v for k, v in own["weights"].items() if getattr(config, k) is None}
        config = replace(config, lm_path=_OWN_MODEL, **tuned)
        lm = from_arpa_text(own["arpa"])
    config.refuse_unused()
    phrases = spelled(configured_phrases(config), alphabet)
    if config.lm_path and not lm:
        lm = load_language_model(os.path.expanduser(config.lm_path))
        if lm.share_ending_in("".join(alphabet.pieces)) < 0.5:
            log.warning("Most words of %s have letters that this model lacks.", config.lm_path)
    hotwords = build_hotwords(phrases, config.hotword_weight) if phrases else None
    return Decoder(alphabet, frame_seconds, config, lm, phrases, hotwords)


class IncrementalDecoder:
    """Decodes one recording as its frames arrive. The result does not depend on their chunking."""

    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        self._alphabet = decoder.alphabet
        self._pending: LogProbs = np.zeros((0, len(decoder.alphabet)), np.float32)
        self._frames_done = 0
        self._paths = [_Path(0.0, [])]
        self._text = ""  # the text of the best path

    def feed(self, log_probs: LogProbs) -> None:
        """Take more frames, and decode each segment that they complete."""
        self._pending = np.concatenate([self._pending, log_probs])
        while len(self._pending) > SEGMENT_FRAMES:
            self._part_words_at_pauses(self._pending[:SEGMENT_FRAMES])
            self._decode_segment(self._longest_pause())

    def text_so_far(self) -> str:
        """The best text up to now. It is greedy for the last frames, so it may still change."""
        tokens = greedy_decode(self._pending, self._alphabet.blank)
        return " ".join((self._text + self._to_text(tokens)).split())

    def finish(self) -> Transcript:
        """Decode the frames that are left, and give the whole transcript."""
        if (self._frames_done + len(self._pending)) * self._decoder.frame_seconds > _JOINED_SECONDS:
            self._part_words_at_pauses(self._pending)
        self._decode_segment(len(self._pending))
        best, *others = map(self._to_transcript, self._paths)
        return replace(best, alternatives=tuple(others))

    def _to_transcript(self, path: _Path) -> Transcript:
        text = self._alphabet.decode(token.label for token in path.tokens)
        seconds = self._decoder.frame_seconds
        return Transcript(text, path.score, path.tokens, self._alphabet.pieces, seconds)

    def _to_text(self, tokens: list[Token]) -> str:
        return "".join(self._alphabet.pieces[token.label] for token in tokens)

    def _part_words_at_pauses(self, frames: LogProbs) -> None:
        """Put a space in each long pause, where a model of single utterances writes none.

        One letter is never parted from its word, since CTC may emit it far from its sound.
        """
        space = self._alphabet.word_separator
        if space is None:
            return
        tokens = greedy_decode(frames, self._alphabet.blank)
        for before, a, b, after in zip(*(tokens[n:] for n in range(4)), strict=False):
            is_pause = (b.start - a.end) * self._decoder.frame_seconds >= _PAUSE_SECONDS
            if is_pause and space not in (before.label, a.label, b.label, after.label):
                frames[(a.end + b.start) // 2] = certain_frames(space, 1, len(self._alphabet))

    def _longest_pause(self) -> int:
        """Where to end a segment: in its second half, and between words if possible."""
        half = SEGMENT_FRAMES // 2
        pieces = self._alphabet.pieces
        tokens = greedy_decode(self._pending[half:SEGMENT_FRAMES], self._alphabet.blank)
        gaps = []
        for a, b in pairwise(tokens):
            is_between_words = " " in pieces[a.label][-1] + pieces[b.label][0]
            gaps.append((is_between_words, b.start - a.end, (a.end + b.start) // 2))
        if gaps:
            return half + max(gaps)[2]
        return half + (tokens[0].end if tokens else half // 2)

    def _search(self, log_probs: LogProbs) -> list[_Path]:
        """The best paths through one segment, best first."""
        decoder = self._decoder
        blank = self._alphabet.blank
        if not decoder.config.uses_beam:
            return [_Path(float(log_probs.max(axis=1).sum()), greedy_decode(log_probs, blank))]
        # Imported here because numba takes time and memory that greedy decoding does not need.
        from deepspeech_app.decoding.beam import BeamSearch
        from deepspeech_app.decoding.viterbi import align

        pieces = self._alphabet.pieces
        found = BeamSearch(pieces, blank, decoder.config, decoder.lm, decoder.hotwords)(log_probs)
        return [_Path(score, align(log_probs, labels, blank)) for labels, score in found]

    def _decode_segment(self, frames: int) -> None:
        """Search the first pending frames, and keep the best of all ways to go on with them."""
        found = self._search(self._pending[:frames])
        self._pending = self._pending[frames:]
        pairs = product(self._paths, found)
        best = heapq.nlargest(
            self._decoder.config.top_paths, pairs, lambda pair: pair[0].score + pair[1].score
        )
        self._paths = [
            _Path(old.score + new.score, old.tokens + _shifted(new.tokens, self._frames_done))
            for old, new in best
        ]
        self._frames_done += frames
        self._text += self._to_text(found[0].tokens)


def _shifted(tokens: list[Token], frames: int) -> list[Token]:
    return [
        Token(label, start + frames, end + frames, confidence)
        for label, start, end, confidence in tokens
    ]
