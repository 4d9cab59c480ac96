"""Timed rows of a recording: cutting its words at pauses, and fitting their edges to the sound."""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from deepspeech_app.audio.levels import LevelMeter, Mask, is_steady
from deepspeech_app.clip import Clip
from deepspeech_app.corpora.timed_clip import TimedClip, timed_clip
from deepspeech_app.decoding.transcript import Span, Transcript, joined
from deepspeech_app.text.spelling import ends_sentence, word_ranges

_PAUSE_SECONDS = 0.6  # between two words; such a pause always starts a new row
_SENTENCE_BONUS = 0.3  # seconds that the end of a sentence adds to its pause
_SHORT_ROW_SECONDS = 2.0
_REACH_SECONDS = 0.25  # a word's sound may run this far past its first or last label
MARGIN_SECONDS = 0.1  # around a row, so that no soft sound is cut off


def cut_transcript(
    source: Clip, transcript: Transcript, meter: LevelMeter, max_seconds: float
) -> list[TimedClip]:
    """Cut a clip into rows at its transcript's pauses. One that is short enough stays whole."""
    if is_steady(meter.levels()):  # a model finds words in any noise
        return []
    ranges = list(word_ranges(transcript.text))
    words = fit_words([joined(transcript.characters[a:b]) for a, b in ranges], meter)
    is_short = meter.seconds <= max_seconds
    parts = [slice(0, len(words))] if is_short and words else cut_at_pauses(words, max_seconds)
    spans = []
    for part in parts:
        text = slice(ranges[part][0][0], ranges[part][-1][1])
        confidence = statistics.fmean(each.confidence for each in transcript.characters[text])
        start = words[part][0].start
        end = words[part][-1].end
        spans.append(Span(transcript.text[text], start, end, confidence))
    if is_short:
        spans = [replace(span, start=0.0, end=_floor(meter.seconds)) for span in spans]
    else:
        spans = with_margins(spans, meter.seconds)
    # The journal keeps these rows, so they take nothing from a manifest that may be edited.
    draft = Clip(source.path, source.offset, is_draft=True)
    return [timed_clip(draft, span, words[part]) for span, part in zip(spans, parts, strict=True)]


def fit_words(words: Sequence[Span], meter: LevelMeter) -> list[Span]:
    """Give each word its whole sound. CTC marks only single frames, somewhere near it."""
    is_loud = meter.loud_frames()
    step = meter.frame_samples / meter.rate
    reach = round(_REACH_SECONDS / step)
    fitted = []
    for word, (earliest, latest) in zip(words, _rooms(words, meter.seconds), strict=False):
        start = round(word.start / step)
        end = round(word.end / step)
        inside = start + np.flatnonzero(is_loud[start:end])
        if len(inside):
            start = inside[0]
            end = inside[-1] + 1
        start -= _leading(is_loud[max(start - reach, 0) : start][::-1])
        end += _leading(is_loud[end : end + reach])
        last = float(min(end * step, latest, _floor(meter.seconds)))
        first = float(max(start * step, earliest))
        fitted.append(replace(word, start=min(first, last), end=last))
    return fitted


def _rooms(spans: Sequence[Span], seconds: float) -> Iterator[tuple[float, float]]:
    """The times that each span may grow to. Neighbours share a gap, so they never overlap."""
    middles = [(a.end + b.start) / 2 for a, b in pairwise(spans)]
    return pairwise([0.0, *middles, _floor(seconds)])


def _leading(is_loud: Mask) -> int:
    return int(np.argmin(np.append(is_loud, False)))


def _floor(seconds: float) -> float:
    return math.floor(seconds * 1000) / 1000


def cut_at_pauses(words: Sequence[Span], max_seconds: float) -> list[slice]:
    """Cut words into rows that fit in `max_seconds` with their margins, or hold one word."""
    if not words:
        return []
    starts, ends = np.array([(word.start, word.end) for word in words]).T
    pauses = starts[1:] - ends[:-1]
    bonuses = [_SENTENCE_BONUS if ends_sentence(word.text) else 0 for word in words[:-1]]
    merits = pauses + 0.01 + bonuses
    cuts = [0, *(np.flatnonzero(pauses >= _PAUSE_SECONDS) + 1).tolist(), len(words)]
    waiting = list(pairwise(cuts))[::-1]
    parts = []
    while waiting:
        first, stop = waiting.pop()
        if stop - first == 1 or ends[stop - 1] - starts[first] <= max_seconds - 2 * MARGIN_SECONDS:
            parts.append(slice(first, stop))
            continue
        # A cut counts for less if it leaves a short row. Of equals, the middle one wins.
        before = ends[first : stop - 1] - starts[first]
        shorter = np.minimum(before, ends[stop - 1] - starts[first + 1 : stop])
        weighed = merits[first : stop - 1] * np.minimum(shorter / _SHORT_ROW_SECONDS, 1)
        cut = first + 1 + int((weighed + 1e-6 * shorter).argmax())
        waiting += [(cut, stop), (first, cut)]
    return parts


def with_margins(spans: Sequence[Span], seconds: float) -> list[Span]:
    """Widen each span a little, within a recording of this length."""
    return [
        replace(
            each,
            start=max(each.start - MARGIN_SECONDS, earliest),
            end=min(each.end + MARGIN_SECONDS, latest),
        )
        for each, (earliest, latest) in zip(spans, _rooms(spans, seconds), strict=False)
    ]
