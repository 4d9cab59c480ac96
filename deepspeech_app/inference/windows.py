"""Running a network that needs whole clips over a recording of any length."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice

import numpy as np

from deepspeech_app.audio.decode import Samples
from deepspeech_app.ctc.alignment import LogProbs

_WINDOWS_IN_A_BATCH = 8


def windowed(
    run: Callable[[Sequence[Samples]], list[LogProbs]],
    blocks: Iterable[Samples],
    frame_samples: int,
    window_frames: int,
    blank: int,
) -> Iterator[LogProbs]:
    """Each frame once, in order. Windows overlap by half, and are joined where they agree."""
    hop = window_frames // 2
    windows = _windows(blocks, 2 * hop * frame_samples, hop * frame_samples)
    previous, given = None, 0  # the last window's frames, and how many of them are out
    while batch := list(islice(windows, _WINDOWS_IN_A_BATCH)):
        for current in run(batch):
            if previous is not None:
                join = _join_at(previous[hop : 2 * hop], current[:hop], blank)
                yield previous[given : hop + join]
                given = join
            previous = current
    if previous is not None:
        yield previous[given:]


def _windows(blocks: Iterable[Samples], size: int, hop: int) -> Iterator[Samples]:
    buffer: Samples = np.zeros(0, np.float32)
    for block in blocks:
        buffer = np.concatenate([buffer, block])
        while len(buffer) > size:
            yield buffer[:size]
            buffer = buffer[hop:]
    yield buffer


def _join_at(left: LogProbs, right: LogProbs, blank: int) -> int:
    """Where to pass from one view of the same frames to the other.

    CTC may place a label a little earlier in one window than in the other, so a join between the
    two places would lose it or double it. The safest frame is near the middle, with equal numbers
    of labels around it in both views.
    """
    size = len(left)
    first, last = size // 4, size - size // 4  # a window's edges lack context
    paths = [view[first:last].argmax(axis=1) for view in (left, right)]
    onsets = [(np.diff(path, prepend=blank) != 0) & (path != blank) for path in paths]
    lead = np.cumsum(onsets[0].astype(int) - onsets[1])  # labels that the left view is ahead by
    values, counts = np.unique(lead, return_counts=True)
    is_level = lead == values[counts.argmax()]
    is_quiet = (paths[0] == blank) & (paths[1] == blank)
    calm = np.convolve(is_quiet, np.ones(9))[4:-4]
    off_centre = np.abs(np.linspace(-1, 1, len(lead)))
    return first + int((100 * is_level + 20 * is_quiet + calm - off_centre).argmax())
