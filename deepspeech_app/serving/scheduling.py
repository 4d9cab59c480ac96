"""Sharing one network between requests.

Short clips that wait together run as one batch. Long recordings take turns on their own thread, a
piece at a time, so they never hold up a short clip or each other.
"""

import asyncio
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import torch

from deepspeech_app.audio.samples import Samples
from deepspeech_app.ctc.greedy import LogProbs
from deepspeech_app.decoding.decoder import Decoder, IncrementalDecoder
from deepspeech_app.decoding.transcript import Transcript
from deepspeech_app.inference.recogniser import Recogniser
from deepspeech_app.models.base import AcousticModel

Result = TypeVar("Result")

SHORT_SECONDS = 15.0
_BATCH_SECONDS = 60.0  # with its padding
_MAX_PADDING = 0.25  # of a batch
_SMALL_NETWORK = 5e6  # parameters


class _Clip(NamedTuple):
    signal: Samples
    frames: Future[LogProbs]


def choose_batch(lengths: list[int], budget: float) -> list[int]:
    """Choose the oldest clip, so that none waits for ever, and those nearest to it in length."""
    batch = [0]
    for index in sorted(range(1, len(lengths)), key=lambda index: abs(lengths[index] - lengths[0])):
        tried = [lengths[each] for each in (*batch, index)]
        padded = max(tried) * len(tried)
        if padded <= budget and sum(tried) >= (1 - _MAX_PADDING) * padded:
            batch.append(index)
    return batch


def _share_out_threads(model: AcousticModel) -> int:
    """Share out torch's threads, and return how many batches may run at once.

    A small network's operations are too short to split between threads. Each gets its own batch.
    """
    threads = torch.get_num_threads()
    size = sum(parameter.numel() for parameter in model.parameters())
    if model.device.type != "cpu" or size > _SMALL_NETWORK:
        return 1
    torch.set_num_threads(1)
    return threads


class Scheduler:
    """Runs the network and the search on threads, so that the server goes on answering."""

    def __init__(self, recogniser: Recogniser, search_threads: int) -> None:
        self._recogniser = recogniser
        self._short = ThreadPoolExecutor(_share_out_threads(recogniser.model))
        self._long = ThreadPoolExecutor(1)
        self._search = ThreadPoolExecutor(search_threads)
        self._waiting: list[_Clip] = []
        self._lock = threading.Lock()

    async def transcribe_short(self, signal: Samples, decoder: Decoder) -> Transcript:
        """Transcribe a clip in a batch with others that are waiting."""
        clip = _Clip(signal, Future())
        with self._lock:
            self._waiting.append(clip)
        self._short.submit(self._run_batch)
        frames = await asyncio.wrap_future(clip.frames)
        if not decoder.config.uses_beam:  # quicker than a change of thread
            return decoder.decode(frames)
        return await asyncio.wrap_future(self._search.submit(decoder.decode, frames))

    async def transcribe_long(self, blocks: Iterator[Samples], decoder: Decoder) -> Transcript:
        """Transcribe a recording piece by piece. If it is cancelled, it stops after one."""
        pieces = self._recogniser.frames(blocks)
        incremental = IncrementalDecoder(decoder)
        submit = self._long.submit
        while (piece := await asyncio.wrap_future(submit(lambda: next(pieces, None)))) is not None:
            await asyncio.wrap_future(submit(incremental.feed, piece))
        return await asyncio.wrap_future(submit(incremental.finish))

    async def between_batches(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Call a function on the threads of the short clips."""
        return await asyncio.wrap_future(self._short.submit(function, *arguments))

    def _run_batch(self) -> None:
        """Run one batch. It is called once for each clip, so it often finds nothing left."""
        with self._lock:
            waiting = self._waiting
            if not waiting:
                return
            budget = _BATCH_SECONDS * self._recogniser.sample_rate
            chosen = choose_batch([len(clip.signal) for clip in waiting], budget)
            self._waiting = [clip for index, clip in enumerate(waiting) if index not in chosen]
        batch = [waiting[i] for i in chosen if waiting[i].frames.set_running_or_notify_cancel()]
        try:
            results = self._recogniser.run([clip.signal for clip in batch]) if batch else []
        except Exception as error:
            for clip in batch:
                clip.frames.set_exception(error)
        else:
            for clip, frames in zip(batch, results, strict=True):
                clip.frames.set_result(frames)
