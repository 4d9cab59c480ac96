"""Whole nanopore reads from POD5 files, normalised and in pieces of bounded size."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deepspeech_app.audio.samples import Samples
from deepspeech_app.errors import AudioError, require

_LEVELS = np.arange(-(1 << 15), 1 << 15)  # of the 16-bit converter
_MAD_TO_DEVIATION = 1.4826  # for a normal distribution

Read = tuple[str, int, int, Callable[[], Iterator[Samples]]]  # its id, samples, rate and signal


def reads_in(path: str) -> Iterator[Read]:
    pod5 = require("pod5", "basecall", "A POD5 file")
    try:
        # It stays open for as long as a read refers to it, since signals are fetched later.
        for record in pod5.Reader(path).reads():
            name = str(record.read_id)
            signal = partial(_normalised, record, f"{path}: the read {name}")
            yield name, int(record.num_samples), int(record.run_info.sample_rate), signal
    except (OSError, RuntimeError, ValueError) as error:
        raise AudioError(f"{path} cannot be read as POD5 ({str(error)[:200]})") from error


def _pieces(record: Any, name: str) -> Iterator[NDArray[np.int16]]:
    try:
        yield from map(record.signal_for_chunk, range(len(record.signal_rows)))
    except (OSError, RuntimeError, ValueError) as error:
        raise AudioError(f"{name} is damaged ({str(error)[:200]})") from error


def _normalised(record: Any, name: str) -> Iterator[Samples]:
    """By the median and its absolute deviation, which also cancel the calibration to pA.

    A first pass counts the levels, so that the whole read is never held.
    """
    counts = np.zeros(len(_LEVELS), np.int64)
    for piece in _pieces(record, name):
        counts += np.bincount(piece.astype(np.int64) - _LEVELS[0], minlength=len(_LEVELS))
    if not counts.any():
        return
    levels, counts = _LEVELS[counts > 0], counts[counts > 0]
    median = _median(levels, counts)
    deviation = _MAD_TO_DEVIATION * _median(np.abs(levels - median), counts) or 1.0
    for piece in _pieces(record, name):
        yield ((piece - median) / deviation).astype(np.float32)


def _median(values: NDArray[Any], counts: NDArray[np.int64]) -> float:
    order, total = np.argsort(values), int(counts.sum())
    middle = np.searchsorted(counts[order].cumsum(), [(total + 1) // 2, total // 2 + 1])
    return float(values[order][middle].mean())
