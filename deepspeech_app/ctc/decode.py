"""From per-frame scores to label sequences."""

import itertools

from torch import Tensor


def greedy_decode(scores: Tensor, lengths: Tensor, blank: int) -> list[list[int]]:
    """Each frame's best label in [batch, frames, labels], with repeats merged and no blanks."""
    paths = scores.argmax(-1).tolist()
    return [
        [label for label, _ in itertools.groupby(path[:length]) if label != blank]
        for path, length in zip(paths, lengths.tolist(), strict=True)
    ]
