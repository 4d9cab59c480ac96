"""Searching for a language model's weights, with the network's output computed once."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from math import sqrt
from statistics import pstdev
from typing import NamedTuple

from deepspeech_app.ctc.alignment import LogProbs
from deepspeech_app.ctc.scoring import Errors, count_errors
from deepspeech_app.inference.decoder import Decoder

Place = tuple[int, int]  # in the grid of alphas by betas, with the lightest weights first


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
    """The chosen trial, and then the others by their WER."""
    trials, word_errors = {}, {}
    for (row, alpha), (column, beta) in product(
        enumerate(sorted(alphas)), enumerate(sorted(betas, key=abs))
    ):
        transcripts = decoder.decode_all(frames, replace(decoder.config, alpha=alpha, beta=beta))
        errors = list(map(count_errors, references, (each.text for each in transcripts)))
        rates = sum(errors, Errors()).rates()
        trials[row, column] = Trial(alpha, beta, rates["wer"], rates["cer"])
        word_errors[row, column] = [each.word_errors for each in errors]
    chosen = trials.pop(choose(word_errors))
    return [chosen, *sorted(trials.values(), key=lambda trial: trial.wer)]


def choose(errors: dict[Place, list[int]]) -> Place:
    """The lightest weights within one standard error of the best, from each utterance's errors.

    On a small set the very best is mostly luck, and does worse on new speakers.
    """
    best = min(errors.values(), key=sum)

    def is_as_good(place: Place) -> bool:
        more = [ours - least for ours, least in zip(errors[place], best, strict=True)]
        return sum(more) <= pstdev(more) * sqrt(len(more))

    return min(filter(is_as_good, errors), key=lambda place: (sum(place), sum(errors[place])))
