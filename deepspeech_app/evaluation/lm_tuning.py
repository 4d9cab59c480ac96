"""Searching for a language model's weights, with the network's output computed once."""

from collections.abc import Callable
from dataclasses import replace
from itertools import product
from math import sqrt
from statistics import pstdev
from typing import NamedTuple

from deepspeech_app.config.decoding import LmConfig
from deepspeech_app.ctc.alignment import LogProbs
from deepspeech_app.ctc.metrics import ErrorCounts, count_errors, score_text
from deepspeech_app.inference.decoder import Decoder
from deepspeech_app.tracking.terminal import progress_bar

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


_GRID = {
    "alpha": (0.1, 0.2, 0.35, 0.5, 0.7, 1.0, 1.4, 2.0),
    "beta": (-2.0, -1.0, 0.0, 1.0, 2.0, 3.5, 5.0, 7.0, 10.0),
    "unknown_penalty": (0.0, 1.0, 2.5, 5.0, 8.0, 12.0),
}
_MAX_TRIALS = 24


def search_weights(
    decoder: Decoder, frames: list[LogProbs], texts: list[str], check: Callable[[], None]
) -> tuple[dict[str, float], float, float]:
    """Coordinate descent from the default weights. Returns the weights, their WER, and greedy's.

    It takes far fewer trials than a grid. `check` is called before each utterance.
    """

    def wer_with(config: LmConfig) -> float:
        trial, hypotheses = replace(decoder, config=config), []
        for log_probs in frames:
            check()
            hypotheses.append(trial.decode(log_probs).text)
        return score_text(zip(texts, hypotheses, strict=True))["wer"]

    best, tried = decoder.config.weights, {}
    with progress_bar("Tuning the language model") as show:
        tried[best] = wer_with(decoder.config)
        for name, direction in [*product(_GRID, (1, -1))] * 2:
            index = _GRID[name].index(getattr(best, name)) + direction
            while 0 <= index < len(_GRID[name]) and len(tried) < _MAX_TRIALS:
                weights = best._replace(**{name: _GRID[name][index]})
                if weights not in tried:
                    tried[weights] = wer_with(replace(decoder.config, **weights._asdict()))
                    show(len(tried) / _MAX_TRIALS)
                if tried[weights] >= tried[best]:
                    break
                best, index = weights, index + direction
    return best._asdict(), tried[best], wer_with(LmConfig())
