"""Transcribing many clips in batches of similar length. Results keep the input's order."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from deepspeech_app.audio.samples import Samples
from deepspeech_app.clip import Clip
from deepspeech_app.ctc.greedy import LogProbs
from deepspeech_app.data.plan import BatchBudget, sorted_batches
from deepspeech_app.data.prefetching import prefetch
from deepspeech_app.decoding.transcript import Transcript
from deepspeech_app.errors import AudioError
from deepspeech_app.inference.recogniser import MAX_UNSPLIT_SECONDS, Recogniser
from deepspeech_app.terminal import progress_bar

_SORT_GROUP = 256  # clips sorted together, which bounds memory
_BATCH_SECONDS = 120.0


class Recognition(NamedTuple):
    """What a model made of a clip."""

    clip: Clip
    transcript: Transcript | AudioError
    log_probs: LogProbs | None = None  # only if they were asked for


Read = Callable[[Clip], Iterable[Samples]]  # in blocks, at the model's rate
Finished = Callable[[Recognition], None]
_Loaded = list[tuple[Clip, Samples | AudioError]]


def recognise_all(
    recogniser: Recogniser,
    clips: Iterable[Clip],
    read: Read,
    size: int,
    workers: int,
    keep: bool,
    finished: Finished = lambda result: None,
) -> Iterator[Recognition]:
    """Recognise each clip, in batches of at most `size`. `keep` keeps the log-probabilities.

    `finished` gets each result as its batch ends, which may be long before its turn.
    """
    remaining = iter(clips)
    while group := list(islice(remaining, _SORT_GROUP)):
        short = [clip for clip in group if clip.seconds < MAX_UNSPLIT_SECONDS]
        done: dict[int, Recognition] = {}
        for loaded in prefetch(partial(_load, read), _batches(short, size), workers):
            for result in _run(recogniser, loaded, keep):
                done[id(result.clip)] = result
                finished(result)
        for clip in group:
            if id(clip) in done:
                yield done[id(clip)]
            else:
                result = _run_long(recogniser, clip, read, keep)
                finished(result)
                yield result


def recognise_test_set(
    recogniser: Recogniser, clips: list[Clip], size: int, workers: int, keep: bool
) -> Generator[tuple[Clip, str, LogProbs | None], None, None]:
    """Give each clip with its text, below a progress bar. One that cannot be read is fatal."""

    def read_whole(clip: Clip) -> list[Samples]:
        return [recogniser.read_test_clip(clip)]

    with reading_progress("Transcribing", clips, read_whole, recogniser.sample_rate) as read:
        for clip, heard, log_probs in recognise_all(recogniser, clips, read, size, workers, keep):
            assert isinstance(heard, Transcript)
            yield clip, heard.text, log_probs


@contextmanager
def reading_progress(title: str, clips: list[Clip], read: Read, rate: int) -> Iterator[Read]:
    """Yield a function like `read`, which also advances a bar with each block."""
    total = max(rate * sum(clip.seconds for clip in clips), 1)
    done = 0
    with progress_bar(title) as show:

        def read_and_show(clip: Clip) -> Iterator[Samples]:
            nonlocal done
            for block in read(clip):
                yield block
                done += len(block)
                if done:
                    show(min(done / total, 1))

        yield read_and_show


def _batches(clips: list[Clip], size: int) -> Iterator[list[Clip]]:
    durations = np.array([clip.seconds for clip in clips])
    for indices in sorted_batches(durations, BatchBudget(_BATCH_SECONDS)):
        for start in range(0, len(indices), size):
            yield [clips[index] for index in indices[start : start + size]]


def _load(read: Read, batch: list[Clip]) -> _Loaded:
    loaded: _Loaded = []
    for clip in batch:
        try:
            loaded.append((clip, np.concatenate([np.zeros(0, np.float32), *read(clip)])))
        except AudioError as error:
            loaded.append((clip, error))
    return loaded


def _run(recogniser: Recogniser, loaded: _Loaded, keep: bool) -> Iterator[Recognition]:
    yield from (Recognition(clip, error) for clip, error in loaded if isinstance(error, AudioError))
    if good := [(clip, signal) for clip, signal in loaded if not isinstance(signal, AudioError)]:
        frames = recogniser.run([signal for _, signal in good])
        transcripts = recogniser.decoder.decode_all(frames)
        for (clip, _), transcript, log_probs in zip(good, transcripts, frames, strict=True):
            yield Recognition(clip, transcript, log_probs if keep else None)


def _run_long(recogniser: Recogniser, clip: Clip, read: Read, keep: bool) -> Recognition:
    try:
        pieces = recogniser.frames(read(clip))
        if not keep:
            return Recognition(clip, recogniser.decoder.decode_pieces(pieces))
        log_probs = np.concatenate(list(pieces))
        return Recognition(clip, recogniser.decoder.decode(log_probs), log_probs)
    except AudioError as error:
        return Recognition(clip, error)
