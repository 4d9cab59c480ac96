"""Searching for a language model's weights, with the network's output computed once."""

import logging
from dataclasses import replace
from itertools import count, product
from math import sqrt
from statistics import pstdev
from typing import NamedTuple

from deepspeech_app.ctc.greedy import LogProbs
from deepspeech_app.ctc.metrics import ErrorCounts, count_errors
from deepspeech_app.decoding.decoder import Decoder
from deepspeech_app.terminal import progress_bar

log = logging.getLogger(__name__)

Weights = tuple[float, float]  # alpha and beta
GridPoint = tuple[int, int]  # indices of alpha and beta; smaller weights come first

_TITLE = "Tuning the language model"
_MAX_WIDENINGS = 8


class Trial(NamedTuple):
    """A pair of weights, and the error rates that it gave."""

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
    widen: bool,
) -> list[Trial]:
    """Try a grid of weights. Gives the chosen trial, and then the others by their WER.

    With `widen`, the grid grows for as long as the best point is at its edge.
    """
    grid = {"alpha": sorted(set(alphas)), "beta": sorted(set(betas))}
    errors: dict[Weights, list[ErrorCounts]] = {}
    title = _TITLE
    for widenings in count():
        pairs = product(grid["alpha"], grid["beta"])
        untried = [weights for weights in pairs if weights not in errors]
        errors |= _try_all(decoder, frames, texts, untried, title)
        by_size = sorted(grid["beta"], key=abs)
        points = {(grid["alpha"].index(a), by_size.index(b)): (a, b) for a, b in errors}
        word_errors = {p: [each.word_errors for each in errors[w]] for p, w in points.items()}
        best = points[min(sorted(points), key=lambda point: sum(word_errors[point]))]
        added = _past_edges(grid, best)
        if not added:
            break
        if not widen or widenings == _MAX_WIDENINGS:
            log.warning("The lowest WER is at the edge of the values of %s.", " and ".join(added))
            break
        grid |= {name: sorted([*grid[name], value]) for name, value in added.items()}
        new = " and ".join(f"{name}={value:g}" for name, value in added.items())
        title = f"The best is at the edge, so trying {new}"
    rates = {weights: sum(counts, ErrorCounts()).rates() for weights, counts in errors.items()}
    trials = {weights: Trial(*weights, r["wer"], r["cer"]) for weights, r in rates.items()}
    chosen = trials.pop(points[choose(word_errors)])
    return [chosen, *sorted(trials.values(), key=lambda trial: trial.wer)]


def _past_edges(grid: dict[str, list[float]], best: Weights) -> dict[str, float]:
    further = {name: past_edge(name, grid[name], at) for name, at in zip(grid, best, strict=True)}
    return {name: value for name, value in further.items() if value is not None}


def past_edge(name: str, values: list[float], best: float) -> float | None:
    """The next value to try, if `best` ends the sorted `values`. A single value stays fixed."""
    if len(values) < 2 or values[0] < best < values[-1]:
        return None
    if best == values[-1]:
        return round(best + 1.5 * (best - values[-2]), 3)
    lower = round(best - 1.5 * (values[1] - best), 3)
    if name == "beta":
        return lower
    return max(lower, 0.0) if best else None  # alpha is never negative


def _try_all(
    decoder: Decoder, frames: list[LogProbs], texts: list[str], grid: list[Weights], title: str
) -> dict[Weights, list[ErrorCounts]]:
    errors = {}
    decoded = count(1)
    with progress_bar(title) as show:
        for alpha, beta in grid:
            trial = replace(decoder, config=replace(decoder.config, alpha=alpha, beta=beta))
            found = trial.decode_all(frames, lambda: show(next(decoded) / len(grid) / len(frames)))
            errors[alpha, beta] = list(map(count_errors, texts, (each.text for each in found)))
    return errors


def choose(errors: dict[GridPoint, list[int]]) -> GridPoint:
    """The smallest weights whose errors are within one standard error of the best.

    On a small set, the very best point is mostly luck and does worse on new speakers.
    """
    best = min(errors.values(), key=sum)

    def is_as_good(point: GridPoint) -> bool:
        extra = [count - fewest for count, fewest in zip(errors[point], best, strict=True)]
        return sum(extra) <= pstdev(extra) * sqrt(len(extra))

    return min(filter(is_as_good, errors), key=lambda point: (sum(point), sum(errors[point])))
