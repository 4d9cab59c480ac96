"""Transcribing many recordings in batches of similar length. Results keep the input's order."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np

from deepspeech_app.audio.samples import Samples
from deepspeech_app.ctc.greedy import LogProbs
from deepspeech_app.data.plan import BatchBudget, sorted_batches
from deepspeech_app.data.prefetching import prefetch
from deepspeech_app.decoding.transcript import Transcript
from deepspeech_app.errors import AudioError
from deepspeech_app.inference.recogniser import MAX_UNSPLIT_SECONDS, Recogniser
from deepspeech_app.tasks.task import Recording
from deepspeech_app.terminal import progress_bar

_SORT_GROUP = 256  # recordings sorted together, which bounds memory
_BATCH_SECONDS = 120.0


@dataclass(frozen=True)
class Recognition:
    recording: Recording
    transcript: Transcript | AudioError
    log_probs: LogProbs | None = None  # only if they were asked for


Finished = Callable[[Recognition], None]


def recognise_all(
    recogniser: Recogniser,
    inputs: Iterable[Recording],
    size: int,
    workers: int,
    keep: bool,
    finished: Finished = lambda result: None,
) -> Iterator[Recognition]:
    """`size` is the largest batch. With `keep`, the results have their log-probabilities.

    `finished` gets each result as its batch ends, which may be long before its turn.
    """
    remaining = iter(inputs)
    while group := list(islice(remaining, _SORT_GROUP)):
        short = [each for each in group if each.seconds < MAX_UNSPLIT_SECONDS]
        done: dict[int, Recognition] = {}
        for loaded in prefetch(_load, _batches(short, size), workers):
            for each in _run(recogniser, loaded, keep):
                finished(done.setdefault(id(each.recording), each))
        for recording in group:
            if (result := done.get(id(recording))) is None:
                finished(result := _run_long(recogniser, recording, keep))
            yield result


@contextmanager
def recognising(
    recogniser: Recogniser, recordings: list[Recording], size: int, workers: int, keep: bool
) -> Iterator[Iterator[Recognition]]:
    """`recognise_all`, with a progress bar."""
    with reading_progress("Transcribing", recordings, recogniser.sample_rate) as tracked:
        yield recognise_all(recogniser, map(tracked, recordings), size, workers, keep)


@contextmanager
def reading_progress(
    title: str, recordings: list[Recording], rate: int
) -> Iterator[Callable[[Recording], Recording]]:
    """Yield a function that makes a recording advance the bar as it is read, block by block."""
    total, done = rate * sum(each.seconds for each in recordings), 0
    with progress_bar(title) as show:

        def read(recording: Recording) -> Iterator[Samples]:
            nonlocal done
            for block in recording.read():
                yield block
                if done := done + len(block):
                    show(min(done / max(total, 1), 1))

        yield lambda recording: replace(recording, read=partial(read, recording))


def _batches(recordings: list[Recording], size: int) -> Iterator[list[Recording]]:
    durations = np.array([each.seconds for each in recordings])
    for indices in sorted_batches(durations, BatchBudget(_BATCH_SECONDS)):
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
) -> Iterator[Recognition]:
    yield from (Recognition(each, error) for each, error in loaded if isinstance(error, AudioError))
    if good := [(each, signal) for each, signal in loaded if not isinstance(signal, AudioError)]:
        frames = recogniser.run([signal for _, signal in good])
        transcripts = recogniser.decoder.decode_all(frames)
        for (recording, _), transcript, log_probs in zip(good, transcripts, frames, strict=True):
            yield Recognition(recording, transcript, log_probs if keep else None)


def _run_long(recogniser: Recogniser, recording: Recording, keep: bool) -> Recognition:
    try:
        pieces = recogniser.frames(recording.read())
        if not keep:
            return Recognition(recording, recogniser.decoder.decode_pieces(pieces))
        log_probs = np.concatenate(list(pieces))
        return Recognition(recording, recogniser.decoder.decode(log_probs), log_probs)
    except AudioError as error:
        return Recognition(recording, error)
