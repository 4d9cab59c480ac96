"""Recognising many recordings: batched by length, and returned in their own order."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from deepspeech_app.audio.decode import Samples
from deepspeech_app.ctc.alignment import LogProbs
from deepspeech_app.data.plan import Budget, by_length
from deepspeech_app.data.prefetch import prefetch
from deepspeech_app.errors import AudioError
from deepspeech_app.inference.recogniser import WHOLE_SECONDS, Recogniser
from deepspeech_app.inference.transcript import Transcript

_GROUP = 256  # recordings sorted together; memory does not grow past that
_BATCH_SECONDS = 120.0


@dataclass(frozen=True)
class Recording:
    name: str
    seconds: float
    read: Callable[[], Iterable[Samples]]  # in pieces, at the model's rate
    reference: str = ""


@dataclass(frozen=True)
class Outcome:
    recording: Recording
    transcript: Transcript | AudioError
    log_probs: LogProbs | None = None  # only if they were asked for


def recognise_all(
    recogniser: Recogniser,
    recordings: Iterable[Recording],
    batch_size: int,
    workers: int,
    keep_log_probs: bool = False,
) -> Iterator[Outcome]:
    remaining = iter(recordings)
    while group := list(islice(remaining, _GROUP)):
        short = [each for each in group if each.seconds < WHOLE_SECONDS]
        done: dict[int, Outcome] = {}
        for loaded in prefetch(_load, _batches(short, batch_size), workers):
            done |= {id(each.recording): each for each in _run(recogniser, loaded, keep_log_probs)}
        for recording in group:
            yield done.get(id(recording)) or _run_long(recogniser, recording, keep_log_probs)


def _batches(recordings: list[Recording], size: int) -> Iterator[list[Recording]]:
    for indices in by_length(
        np.array([each.seconds for each in recordings]), Budget(_BATCH_SECONDS)
    ):
        for start in range(0, len(indices), size):
            yield [recordings[index] for index in indices[start : start + size]]


def _load(batch: list[Recording]) -> list[tuple[Recording, Samples | AudioError]]:
    def read(recording: Recording) -> Samples | AudioError:
        try:
            return np.concatenate([np.zeros(0, np.float32), *recording.read()])
        except AudioError as error:
            return error

    return [(recording, read(recording)) for recording in batch]


def _run(
    recogniser: Recogniser, loaded: list[tuple[Recording, Samples | AudioError]], keep: bool
) -> Iterator[Outcome]:
    yield from (Outcome(each, error) for each, error in loaded if isinstance(error, AudioError))
    if good := [(each, signal) for each, signal in loaded if not isinstance(signal, AudioError)]:
        frames = recogniser.run([signal for _, signal in good])
        transcripts = recogniser.decoder.decode_all(frames)
        for (recording, _), transcript, log_probs in zip(good, transcripts, frames, strict=True):
            yield Outcome(recording, transcript, log_probs if keep else None)


def _run_long(recogniser: Recogniser, recording: Recording, keep: bool) -> Outcome:
    try:
        pieces = recogniser.frames(recording.read())
        if not keep:
            return Outcome(recording, recogniser.decode_frames(pieces))
        log_probs = np.concatenate(list(pieces))
        return Outcome(recording, recogniser.decoder.decode(log_probs), log_probs)
    except AudioError as error:
        return Outcome(recording, error)
