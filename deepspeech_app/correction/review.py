"""What a model has to say about one row: its words' times, its doubts, and the words it heard."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from deepspeech_app.clip import Clip
from deepspeech_app.ctc.greedy import LogProbs
from deepspeech_app.decoding.transcript import Transcript
from deepspeech_app.evaluation.comparison import align_similar, split_at_differences
from deepspeech_app.evaluation.suspicion import Word, fit_text
from deepspeech_app.inference.recogniser import Recogniser
from deepspeech_app.text.alphabet import Alphabet
from deepspeech_app.text.spelling import word_ranges


class _Heard(NamedTuple):
    characters: slice  # of the model's text
    start: float
    end: float


class _Pair(NamedTuple):
    """Words of the text, and those that the model has in their place. Either may be none."""

    written: list[Word]
    heard: list[_Heard]


def frames_of(recogniser: Recogniser, clip: Clip) -> LogProbs:
    """The network's outputs for a row."""
    return np.concatenate(list(recogniser.frames([recogniser.read_test_clip(clip)])))


def review(recogniser: Recogniser, clip: Clip) -> list[dict[str, Any]]:
    """A mark for each word of the row, and for each that the model would add.

    Their `before` and `text`, in turn, spell the row's text. Times count from the row's start.
    """
    decoder = recogniser.decoder
    alphabet = decoder.alphabet

    def as_the_model_writes(text: str) -> str:
        return alphabet.decode(alphabet.encode(alphabet.normalise(text)))

    frames = frames_of(recogniser, clip)
    words = fit_text(frames, clip.text, alphabet, clip.is_draft).words
    if clip.text.strip() and not words:
        return []
    transcript = decoder.decode(frames)
    marks = []
    done = 0
    spelled = [as_the_model_writes(clip.text[word.characters]) for word in words]
    for written, heard in _pairs(list(words), spelled, transcript):
        first = written[0].characters.start if written else done
        last = written[-1].characters.stop if written else done
        text = clip.text[first:last]
        other = (
            transcript.text[heard[0].characters.start : heard[-1].characters.stop] if heard else ""
        )
        times = [time for each in heard for time in (each.start, each.end)]
        for word in written:
            times += [
                frame * decoder.frame_seconds for frame in (word.frames.start, word.frames.stop)
            ]
        mark = {
            "before": clip.text[done:first],
            "text": text,
            "start": min(times),
            "end": max(times),
        }
        mark["isDoubtful"] = any(word.is_doubtful for word in written)
        if other == as_the_model_writes(text):
            marks.append(mark | {"column": text, "heard": None})
        else:
            column = [*split_at_differences(_as_shown(text, alphabet), other), text]
            marks.append(mark | {"column": column, "heard": other})
        done = last
    return marks


def _as_shown(text: str, alphabet: Alphabet) -> str:
    """It keeps the letters that the model lacks, or the user's word would look damaged."""
    normalised = alphabet.normalise(text)
    marks = alphabet.lacking_punctuation(normalised)
    return "".join(each for each in normalised if each not in marks)


def _pairs(words: list[Word], spelled: list[str], transcript: Transcript) -> Iterator[_Pair]:
    """Line the two texts up. Where a word was split or joined, the parts go together."""
    heard = [
        _Heard(slice(a, b), transcript.characters[a].start, transcript.characters[b - 1].end)
        for a, b in word_ranges(transcript.text)
    ]
    columns = align_similar(spelled, [transcript.text[each.characters] for each in heard])
    remaining_words = iter(words)
    remaining_heard = iter(heard)

    def take(run: list[tuple[str, str]]) -> _Pair:
        written = [next(remaining_words) for ours, _ in run if ours]
        return _Pair(written, [next(remaining_heard) for _, theirs in run if theirs])

    for _, group in groupby(columns, lambda column: column[0] == column[1]):
        run = list(group)
        if len(run) == 2 and sum(map(all, run)) == 1:
            yield take(run)
        else:
            yield from (take([column]) for column in run)
