"""Searching for a language model's weights, with the network's output computed once."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from statistics import fmean
from typing import NamedTuple

from deepspeech_app.ctc.alignment import LogProbs
from deepspeech_app.ctc.scoring import score_text
from deepspeech_app.inference.decoder import Decoder


class Trial(NamedTuple):
    alpha: float
    beta: float
    wer: float
    cer: float


def tune(
    decoder: Decoder,
    frames: Sequence[LogProbs],
    references: Sequence[str],
    alphas: Sequence[float],
    betas: Sequence[float],
) -> list[Trial]:
    """Best first. Small sets give many ties; those go to the trial with the better neighbours."""
    grid = {}
    for (row, alpha), (column, beta) in product(
        enumerate(sorted(alphas)), enumerate(sorted(betas))
    ):
        transcripts = decoder.decode_all(frames, replace(decoder.config, alpha=alpha, beta=beta))
        scores = score_text(zip(references, (each.text for each in transcripts), strict=True))
        grid[row, column] = Trial(alpha, beta, scores["wer"], scores["cer"])

    def rank(place: tuple[int, int]) -> tuple[float, float, float]:
        around = product(*(range(index - 1, index + 2) for index in place))
        return grid[place].wer, fmean(grid[p].wer for p in around if p in grid), grid[place].cer

    return [grid[place] for place in sorted(grid, key=rank)]
