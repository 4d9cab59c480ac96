"""Searching for a language model's weights, with the network's output computed once."""

from dataclasses import replace
from itertools import product
from math import sqrt
from statistics import pstdev
from typing import NamedTuple

from deepspeech_app.ctc.alignment import LogProbs
from deepspeech_app.ctc.metrics import ErrorCounts, count_errors
from deepspeech_app.inference.decoder import Decoder

GridPoint = tuple[int, int]  # indices of alpha and beta; smaller weights come first


class Trial(NamedTuple):
    alpha: float
    beta: float
    wer: float
    cer: float


def tune(
    decoder: Decoder,
    frames: list[LogProbs],
    texts: list[str],
    alphas: list[float],
    betas: list[float],
) -> list[Trial]:
    """The chosen trial, and then the others by their WER."""
    trials, word_errors = {}, {}
    for (row, alpha), (column, beta) in product(
        enumerate(sorted(alphas)), enumerate(sorted(betas, key=abs))
    ):
        transcripts = decoder.decode_all(frames, replace(decoder.config, alpha=alpha, beta=beta))
        errors = list(map(count_errors, texts, (each.text for each in transcripts)))
        rates = sum(errors, ErrorCounts()).rates()
        trials[row, column] = Trial(alpha, beta, rates["wer"], rates["cer"])
        word_errors[row, column] = [each.word_errors for each in errors]
    chosen = trials.pop(choose(word_errors))
    return [chosen, *sorted(trials.values(), key=lambda trial: trial.wer)]


def choose(errors: dict[GridPoint, list[int]]) -> GridPoint:
    """The smallest weights whose errors are within one standard error of the best.

    On a small set, the very best point is mostly luck and does worse on new speakers.
    """
    best = min(errors.values(), key=sum)

    def is_as_good(point: GridPoint) -> bool:
        extra = [count - fewest for count, fewest in zip(errors[point], best, strict=True)]
        return sum(extra) <= pstdev(extra) * sqrt(len(extra))

    return min(filter(is_as_good, errors), key=lambda point: (sum(point), sum(errors[point])))
