"""Whole nanopore reads from POD5 files, normalised and in pieces of bounded size."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deepspeech_app.audio.samples import Samples
from deepspeech_app.clip import Clip, Part
from deepspeech_app.errors import AudioError, require

_LEVELS = np.arange(-(1 << 15), 1 << 15)  # of the 16-bit converter
_MAD_TO_DEVIATION = 1.4826  # for a normal distribution
_POD5_ERRORS = (OSError, RuntimeError, ValueError)


def reads_in(path: str) -> Iterator[tuple[Clip, int]]:
    """Each read of a file, with its sample rate."""
    try:
        for number, batch in enumerate(_open(path).read_batches()):
            for row, record in enumerate(batch.reads()):
                rate = int(record.run_info.sample_rate)
                part = Part(str(record.read_id), (number, row))
                yield Clip(path, duration=int(record.num_samples) / max(rate, 1), part=part), rate
    except _POD5_ERRORS as error:
        raise AudioError(f"{path} cannot be read as POD5 ({str(error)[:200]})") from error


def read_signal(path: str, part: Part) -> Iterator[Samples]:
    """One read's normalised signal, in pieces."""
    batch, row = part.place
    try:
        yield from _normalised(_batch(path, batch).get_read(row))
    except _POD5_ERRORS as error:
        raise AudioError(f"{path}: the read {part.name} is damaged ({str(error)[:200]})") from error


def _open(path: str) -> Any:
    return require("pod5", "basecall", "A POD5 file").Reader(path)


@lru_cache(maxsize=16)  # reads are fetched in nearly the order in which they are stored
def _batch(path: str, number: int) -> Any:
    return _open(path).get_batch(number)


def _pieces(record: Any) -> Iterator[NDArray[np.int16]]:
    return map(record.signal_for_chunk, range(len(record.signal_rows)))


def _normalised(record: Any) -> Iterator[Samples]:
    """Scale a read by its median and absolute deviation, which cancel the calibration to pA.

    A first pass counts the levels, so that the whole read is never held.
    """
    counts = np.zeros(len(_LEVELS), np.int64)
    for piece in _pieces(record):
        counts += np.bincount(piece.astype(np.int64) - _LEVELS[0], minlength=len(_LEVELS))
    if not counts.any():
        return
    levels = _LEVELS[counts > 0]
    counts = counts[counts > 0]
    median = _median(levels, counts)
    deviation = _MAD_TO_DEVIATION * _median(np.abs(levels - median), counts) or 1.0
    for piece in _pieces(record):
        yield ((piece - median) / deviation).astype(np.float32)


def _median(values: NDArray[Any], counts: NDArray[np.int64]) -> float:
    """The median of values that each occur so many times."""
    order = np.argsort(values)
    total = int(counts.sum())
    middle = np.searchsorted(counts[order].cumsum(), [(total + 1) // 2, total // 2 + 1])
    return float(values[order][middle].mean())
