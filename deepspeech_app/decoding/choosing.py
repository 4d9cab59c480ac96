"""Letting validation speech choose a language model: its unit, its order, its texts and weights.

The perplexity of the validation text, which is cheap, chooses each unit's order and mix. The errors
of the search then choose the weights, and between the models.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np

from deepspeech_app.config.decoding import LmConfig, LmWeights
from deepspeech_app.ctc.greedy import LogProbs
from deepspeech_app.ctc.metrics import score_text
from deepspeech_app.decoding.decoder import Decoder, build_decoder
from deepspeech_app.decoding.units import Splitter, Unit

_ORDERS = {Unit.word: range(2, 5), Unit.character: range(3, 11), Unit.piece: range(2, 7)}
_ORDER_TOLERANCE = 0.005  # of the cross-entropy; a lower order that is this near is smaller
_SHARES = (0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.97)
_MAX_NGRAMS = 1_500_000  # a model of that size loads in a few seconds
_MAX_SPELLED_LETTERS = 3_000_000  # of the other text, since each adds an n-gram of every order
_GRID = {
    "alpha": (0.1, 0.2, 0.35, 0.5, 0.7, 1.0, 1.4, 2.0),
    "beta": (-2.0, -1.0, 0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.5, 7.0, 10.0),
    "unknown_penalty": (0.0, 1.0, 2.5, 5.0, 8.0, 12.0),
}
_MAX_TRIALS = 20  # of one model's weights


class Texts(NamedTuple):
    """Normalised sentences."""

    own: Sequence[str]  # the training transcripts
    other: Sequence[str] = ()


class Design(NamedTuple):
    """What a model is estimated from, and how."""

    unit: Unit
    order: int
    other_share: float = 0.0  # the other text's weight in the mix


class Score(NamedTuple):
    """Error rates, in percent. The lower tuple is the better."""

    wer: float
    cer: float


class Tuned(NamedTuple):
    """A model, with the weights that suit it."""

    design: Design
    arpa: str
    weights: LmWeights
    score: Score


@dataclass(frozen=True)
class TuningSet:
    """A network's output for some clips, and their normalised texts."""

    greedy: Decoder
    frames: list[LogProbs]
    texts: list[str]
    check: Callable[[], None] = lambda: None  # called after each clip's search, and may raise

    def score(self, decoder: Decoder) -> Score:
        """Decode the clips, and count the errors."""
        found = decoder.decode_all(self.frames, self.check)
        rates = score_text(zip(self.texts, (each.text for each in found), strict=True))
        return Score(rates["wer"], rates["cer"])


def designs_for(units: Sequence[Unit], texts: Texts, held_out: Sequence[str]) -> list[Design]:
    """For each unit, the best model of the transcripts alone, and the best mix with other text."""
    designs = []
    for unit in units:
        designs.append(_likeliest(unit, Texts(texts.own), held_out))
        if texts.other:
            designs.append(_likeliest(unit, texts, held_out))
    return designs


def _likeliest(unit: Unit, texts: Texts, held_out: Sequence[str]) -> Design:
    sources = _sources(unit, texts)
    counts = Splitter.learn(unit, texts.own).count(sources, max(_ORDERS[unit]), held_out)
    costs = {}
    for order in _ORDERS[unit]:
        models = [counts.probabilities(text, order) for text in range(len(sources))]
        own, repeats = counts.along(len(sources), models[0])
        other, _ = counts.along(len(sources), models[-1])
        for share in _SHARES if texts.other else [0.0]:
            costs[Design(unit, order, share)] = -repeats @ np.log(own + share * (other - own))
    limit = min(costs.values()) * (1 + _ORDER_TOLERANCE)
    near = [design for design, cost in costs.items() if cost <= limit]
    return min(near, key=lambda design: (design.order, costs[design]))


def _sources(unit: Unit, texts: Texts) -> list[Sequence[str]]:
    if not texts.other:
        return [texts.own]
    stride = 1 if unit is Unit.word else 1 + sum(map(len, texts.other)) // _MAX_SPELLED_LETTERS
    return [texts.own, texts.other[::stride]]


def arpa_of(design: Design, texts: Texts, min_count: int = 1) -> str:
    """Estimate a model. Past single tokens, it lists only what occurs `min_count` times."""
    sources = _sources(design.unit, texts if design.other_share else Texts(texts.own))
    counts = Splitter.learn(design.unit, texts.own).count(sources, design.order)
    min_counts = [min_count] * len(sources)
    # Rare n-grams go until it is small enough, and the other text's go first.
    while sum(map(len, counts.listed(min_counts)[1:])) > _MAX_NGRAMS:
        min_counts[-1] += 1
        min_counts[0] = max(min_counts[0], min_counts[-1] // 4)
    weights = [1 - design.other_share, design.other_share][: len(sources)]
    return "".join(counts.arpa_lines(weights, min_counts))


def tune_design(
    design: Design, arpa: str, clips: TuningSet, start: LmWeights | None = None
) -> Tuned:
    """Find a model's weights."""
    greedy = clips.greedy
    own = {"arpa": arpa, "weights": start._asdict() if start else {}}
    decoder = build_decoder(greedy.alphabet, greedy.frame_seconds, LmConfig(), own)
    return Tuned(design, arpa, *search_weights(decoder, clips, design.unit is Unit.word))


def winner(tuned: Sequence[Tuned]) -> Tuned:
    """The model with the least sum of the two error rates. Other text never raises the WER."""

    def errors(each: Tuned) -> float:
        return sum(each.score)

    own = min((each for each in tuned if not each.design.other_share), key=errors)
    no_worse = [each for each in tuned if each.score.wer <= own.score.wer]
    return min([own, *no_worse], key=errors)


def search_weights(
    decoder: Decoder, clips: TuningSet, has_unknowns: bool = True
) -> tuple[LmWeights, Score]:
    """Descend from the decoder's weights, one at a time. It takes far fewer trials than a grid.

    It lowers the sum of the two error rates, which is smoother than the WER of a few clips.
    """
    names = [name for name in _GRID if has_unknowns or name != "unknown_penalty"]
    best = decoder.config.weights
    tried = {best: clips.score(decoder)}
    for _sweep, name, direction in product(range(3), names, (1, -1)):
        index = _GRID[name].index(getattr(best, name)) + direction
        while 0 <= index < len(_GRID[name]) and len(tried) < _MAX_TRIALS:
            weights = best._replace(**{name: _GRID[name][index]})
            if weights not in tried:
                config = replace(decoder.config, **weights._asdict())
                tried[weights] = clips.score(replace(decoder, config=config))
            if sum(tried[weights]) >= sum(tried[best]):
                break
            best = weights
            index += direction
    return best, tried[best]
