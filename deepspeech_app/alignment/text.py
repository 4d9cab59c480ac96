"""A recording and its plain text become timed rows, which keep the user's own spelling."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import groupby, pairwise

import numpy as np

from deepspeech_app.alignment.segmentation import (
    MAX_COST,
    WILDCARD,
    Evidence,
    Gap,
    Placement,
    collect_evidence,
    place_text,
)
from deepspeech_app.audio.levels import LevelMeter, Mask
from deepspeech_app.audio.samples import Samples
from deepspeech_app.clip import Clip
from deepspeech_app.corpora.timed_clip import TimedClip, timed_clip
from deepspeech_app.decoding.transcript import Span
from deepspeech_app.errors import UserError
from deepspeech_app.inference.recogniser import Recogniser
from deepspeech_app.inference.segments import (
    MARGIN_SECONDS,
    cut_at_pauses,
    fit_words,
    with_margins,
)
from deepspeech_app.text import unspoken
from deepspeech_app.text.alphabet import Alphabet
from deepspeech_app.text.spelling import ends_sentence, sound_labels, spell, word_ranges

# Too short to train on. It cannot be 0, which in a manifest means the rest of the file.
_NOT_FOUND_SECONDS = 0.01
_MAX_UNKNOWN_SHARE = 0.7
POOR_CONFIDENCE = 0.04  # unrelated text rarely scores more
_HOLE_SECONDS = 2.0  # between two words, where a row might hold other speech
_HOLE_COST = 25.0  # it does, if the text explains that time so badly
_DOUBT = 1.0  # nats added to each row, since a few letters can match by chance


@dataclass
class _Word:
    line: int
    start: int  # characters in its line; signs with no sound belong to the word before
    end: int
    text: str
    labels: slice
    span: Span | None = None  # if it was found


@dataclass(frozen=True)
class _Line:
    written: str
    spoken: str  # of the same length, with its comments and label blanked
    speaker: str | None


@dataclass(frozen=True)
class _Script:
    """A text, spelled with a model's labels."""

    lines: dict[int, _Line]  # by number, without the blank ones
    words: list[_Word]
    labels: list[int]
    gaps: list[Gap]


def align_clip(
    recogniser: Recogniser, clip: Clip, blocks: Iterable[Samples], max_seconds: float
) -> list[TimedClip]:
    """Find each line of a clip's text in its samples."""
    alphabet = recogniser.decoder.alphabet
    script = _read_script(clip.text, alphabet)
    if not script.labels:
        raise UserError("it holds no words that the model can spell")
    unknown_share = script.labels.count(WILDCARD) / len(script.labels)
    if unknown_share > _MAX_UNKNOWN_SHARE:
        raise UserError(
            f"the model's labels cover only {1 - unknown_share:.0%} of this text. Use a "
            "model for its script, or spell the text with the model's letters"
        )
    meter = recogniser.level_meter()
    frames = recogniser.frames(meter.measure(blocks))
    evidence = collect_evidence(frames, np.array(sound_labels(alphabet)))
    return _align_script(clip, script, evidence, meter, max_seconds)


def _read_lines(text: str) -> dict[int, _Line]:
    written = [line.strip() for line in text.split("\n")]
    speakers = unspoken.find_speakers(written)
    lines = {}
    for number, line in enumerate(written, 1):
        if line:
            rest, speaker = unspoken.blank_label(line, speakers)
            lines[number] = _Line(line, unspoken.blank_comments(rest), speaker)
    return lines


def _read_script(text: str, alphabet: Alphabet) -> _Script:
    script = _Script(_read_lines(text), [], [], [])
    spelled = cache(lambda word: spell(word, alphabet))
    for number, line in script.lines.items():
        gap = Gap.LINE
        spoken = line.spoken.replace(unspoken.BLANK, " ")
        words = {(a, b): spelled(spoken[a:b].strip()) for a, b in word_ranges(line.written)}
        has_known_label = any(label is not None for labels in words.values() for label in labels)
        if not has_known_label and not any(map(str.isalpha, spoken)):
            continue  # a page number would match any sound
        for (start, end), labels in words.items():
            word = line.written[start:end]
            first = len(script.labels)
            if labels:
                script.labels.extend(WILDCARD if label is None else label for label in labels)
                script.gaps.extend([gap] + [Gap.NONE] * (len(labels) - 1))
                start = 0 if gap is Gap.LINE else start
                script.words.append(
                    _Word(number, start, end, word, slice(first, len(script.labels)))
                )
            elif gap is Gap.LINE:
                continue
            script.words[-1].end = end
            gap = Gap.SENTENCE if ends_sentence(word) else Gap.WORD
    script.gaps.append(Gap.LINE)
    return script


def _align_script(
    source: Clip, script: _Script, evidence: Evidence, meter: LevelMeter, max_seconds: float
) -> list[TimedClip]:
    """A row for each line, in order. A line that is long, or has holes, gives several."""
    labels = np.array(script.labels, np.int64)
    step = meter.frame_samples / meter.rate
    placement = place_text(evidence, labels, np.array(script.gaps), step)
    scorer = _Scorer(placement, labels != WILDCARD)
    found = [word for word in script.words if (placement.starts[word.labels] >= 0).any()]
    spans = []
    for word in found:
        start, end = scorer.frames([word])
        spans.append(Span(word.text, step * start, step * end, scorer([word])))
    for word, span in zip(found, fit_words(spans, meter), strict=True):
        word.span = span
    by_line = {line: list(words) for line, words in groupby(script.words, lambda word: word.line)}
    parts = [
        (number, words)
        for number in script.lines
        for words in _rows_of_line(by_line.get(number, []), scorer, max_seconds)
    ]
    places = _places([words for _, words in parts], scorer, meter.seconds)
    rows = []
    for (number, words), place in zip(parts, places, strict=True):
        line = script.lines[number]
        speech, written = _texts(line, words)
        # The journal keeps this, so it takes nothing from a manifest that may be edited.
        clip = Clip(source.path, source.offset, speaker=line.speaker, line=number)
        rows.append(timed_clip(clip, replace(place, text=speech), _spans(words), written))
    return rows


def _texts(line: _Line, words: list[_Word]) -> tuple[str, str | None]:
    """The part of a line that holds these words: as spoken, and as written if that differs.

    With no words, it is all of the line.
    """
    part = slice(words[0].start, words[-1].end) if words else slice(None)
    written = line.written[part]
    if line.spoken[part] == written:
        return written, None
    return unspoken.close_blanks(line.spoken[part]), written


def _spans(words: Sequence[_Word]) -> list[Span]:
    return [word.span for word in words if word.span]


def _rows_of_line(words: list[_Word], scorer: "_Scorer", max_seconds: float) -> list[list[_Word]]:
    cuts = [n for n, pair in enumerate(pairwise(words), 1) if _is_break(*pair, scorer)]
    parts = [words[start:stop] for start, stop in pairwise([0, *cuts, len(words)])]
    is_matched = any(_spans(part) and scorer(part) > POOR_CONFIDENCE for part in parts)
    if not (is_matched or _seconds(words) > max_seconds):
        return [words]
    rows = []
    for part in parts:
        is_long = _seconds(part) > max_seconds - 2 * MARGIN_SECONDS
        pieces = cut_at_pauses(_spans(part), max_seconds / 2) if is_long else [slice(None)]
        rows += [part[piece] for piece in pieces]
    return rows


def _is_break(first: _Word, second: _Word, scorer: "_Scorer") -> bool:
    """Whether one of the words was never spoken, or other speech lies between them."""
    if not (first.span and second.span):
        return first.span is not second.span
    if second.span.start - first.span.end < _HOLE_SECONDS:
        return False
    between = slice(scorer.frames([first])[1], scorer.frames([second])[0])
    return bool(scorer.placement.costs[between].sum() > _HOLE_COST)


def _seconds(words: Sequence[_Word]) -> float:
    return spans[-1].end - spans[0].start if (spans := _spans(words)) else 0.0


def _places(rows: list[list[_Word]], scorer: "_Scorer", seconds: float) -> Iterator[Span]:
    """Each row's times and confidence. One that was not found stands where the one before ends."""
    found = []
    for words in rows:
        if spans := _spans(words):
            found.append(Span("", spans[0].start, spans[-1].end, scorer(words)))
    widened = iter(with_margins(found, seconds))
    time = 0.0
    for words in rows:
        if _spans(words):
            place = next(widened)
            time = place.end
            yield place
        else:
            start = max(min(time, seconds - 2 * _NOT_FOUND_SECONDS), 0)
            yield Span("", start, start + _NOT_FOUND_SECONDS, 0.0)


@dataclass(frozen=True)
class _Scorer:
    placement: Placement
    is_known: Mask

    def frames(self, words: Sequence[_Word]) -> tuple[int, int]:
        labels = slice(words[0].labels.start, words[-1].labels.stop)
        starts = self.placement.starts[labels]
        return int(starts[starts >= 0][0]), int(self.placement.ends[labels].max())

    def __call__(self, words: Sequence[_Word]) -> float:
        """The words' likelihood beside the model's own choice, as a geometric mean by label."""
        labels = slice(words[0].labels.start, words[-1].labels.stop)
        cost = self.placement.costs[slice(*self.frames(words))].sum() + _DOUBT
        cost += MAX_COST * (self.placement.starts[labels] < 0).sum()
        return math.exp(-cost / (self.is_known[labels].sum() + 1))
