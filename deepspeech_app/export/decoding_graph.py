"""A language model as a graph that a CTC model's frames are decoded through.

It is made in two steps. First each n-gram becomes a path that spells its last token in labels, with
the score that our own search gives it. Then CTC's blanks and repeats are added to those paths.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from math import inf
from operator import itemgetter

import numpy as np

from deepspeech_app.config.decoding import LmWeights
from deepspeech_app.config.text import Tokens
from deepspeech_app.decoding.arpa import MIN_LOG_PROB
from deepspeech_app.decoding.beam_kernel import ngram_score
from deepspeech_app.decoding.language_model import LanguageModel, is_mark
from deepspeech_app.export.fst import EPSILON, Arc, Fst
from deepspeech_app.text.alphabet import Alphabet

Spelling = tuple[str, ...]  # labels, in folded case
Ending = tuple[Spelling, float, int]  # a token's spelling, its cost, and the state that it leads to

MAX_LETTERS = 10_000_000  # in the last tokens of all n-grams; a graph of more takes gigabytes
_MAX_COPIED_ARCS = 100  # or a script with thousands of letters would need their square


def why_no_graph(lm: LanguageModel, alphabet: Alphabet) -> str | None:
    """The reason that this pair cannot be made into a graph, if there is one."""
    if not _counts_words(lm) and alphabet.config.tokens is not Tokens.character:
        return "the network writes several letters at once, so it needs a language model of words"
    lengths = np.array([len(word) for word in lm.words()])
    if lengths[lm.ngrams.trie.symbol[1:]].sum() > MAX_LETTERS:
        return f"the language model's n-grams spell over {MAX_LETTERS:,} letters. Prune it"
    return None


def build_graph(
    lm: LanguageModel,
    alphabet: Alphabet,
    weights: LmWeights,
    columns: Sequence[int],
    scale: float = 1.0,
) -> Fst:
    """The graph for a network with this alphabet.

    `columns` has the label of each of the network's outputs, blank first. `scale` multiplies costs.
    """
    paths = _LabelPaths(lm, alphabet, weights, columns)
    return _with_blanks(paths, scale)


def _counts_words(lm: LanguageModel) -> bool:
    return not (lm.lexicon.by_character or lm.lexicon.by_piece)


class _LabelPaths:
    """An automaton over labels. Its first states are the model's contexts, by their numbers."""

    def __init__(
        self,
        lm: LanguageModel,
        alphabet: Alphabet,
        weights: LmWeights,
        columns: Sequence[int],
    ) -> None:
        self._lm = lm
        self._alphabet = alphabet
        self._weights = weights
        self._columns_of: dict[str, list[int]] = defaultdict(list)
        for column, label in enumerate(columns[1:], 1):
            self._columns_of[alphabet.labels[label].casefold()].append(column)
        self._folded = Alphabet(tuple(self._columns_of))
        self._spaces = self._columns_of.get(" ", []) if _counts_words(lm) else []
        self._spellings = [self._spell(word) for word in lm.words()]
        if lm.lexicon.space >= 0 and " " in self._columns_of:
            self._spellings[lm.lexicon.space] = (" ",)

        contexts = range(len(lm.ngrams.backoff))
        self.start = lm.lexicon.start
        self.arcs: list[Sequence[Arc]] = [() for _ in contexts]
        self.final_costs = [self._cost_of_ending(context) for context in contexts]
        self._known: dict[tuple[tuple[Arc, ...], float], int] = {}
        for context in contexts:
            self.arcs[context] = list(self._arcs_of_context(context))

    def _spell(self, token: str) -> Spelling:
        """Nothing, if it is a mark such as <s>, or the network cannot write it."""
        alphabet = self._alphabet
        if alphabet.config.tokens is Tokens.bpe:
            spelling = tuple(map(str.casefold, alphabet.split(alphabet.normalise(token))))
        elif alphabet.config.tokens is Tokens.character:
            spelling = tuple(self._folded.split(token.casefold()))
        else:
            spelling = (token.casefold(),)
        is_written = all(label in self._columns_of for label in spelling)
        return spelling if is_written and not is_mark(token) else ()

    def _cost_of_ending(self, context: int) -> float:
        _, log_prob = ngram_score(self._lm.ngrams, context, self._lm.lexicon.end)
        return -self._weights.alpha * max(log_prob, MIN_LOG_PROB)

    def _arcs_of_context(self, context: int) -> Iterator[Arc]:
        ngrams = self._lm.ngrams
        alpha, beta, _ = self._weights
        endings = []
        for gram in range(*ngrams.trie.first_child[context : context + 2]):
            if spelling := self._spellings[ngrams.trie.symbol[gram]]:
                following = gram if gram < len(ngrams.backoff) else int(ngrams.suffix[gram])
                cost = -alpha * float(ngrams.log_prob[gram]) - beta
                endings.append((spelling, cost, self._after_word(following)))
        yield from self._branch(sorted(endings), 0, 0.0)
        if context:
            yield Arc(EPSILON, -alpha * float(ngrams.backoff[context]), int(ngrams.suffix[context]))
        else:
            yield from self._unknown_tokens()
        for space in self._spaces:  # a second space ends no word
            yield Arc(space, 0.0, context)

    def _branch(self, endings: list[Ending], depth: int, paid: float) -> Iterator[Arc]:
        """Arcs for the labels at `depth` of sorted spellings, which agree up to there.

        An arc costs what the cheapest token beyond it does, so that the search prunes early.
        """
        for label, group in groupby(endings, key=lambda ending: ending[0][depth]):
            longer = []
            for ending in group:
                spelling, cost, target = ending
                if len(spelling) == depth + 1:
                    yield from self._reading(label, cost - paid, target)
                else:
                    longer.append(ending)
            if longer:
                least = min(map(itemgetter(1), longer))
                target = self._state(tuple(self._branch(longer, depth + 1, least)))
                yield from self._reading(label, least - paid, target)

    def _reading(self, label: str, cost: float, target: int) -> list[Arc]:
        return [Arc(column, cost, target) for column in self._columns_of[label]]

    def _after_word(self, context: int) -> int:
        """The state after a token's last label. A word still needs its space, except at the end."""
        if not self._spaces:
            return context
        arcs = tuple(Arc(space, 0.0, context) for space in self._spaces)
        return self._state(arcs, self.final_costs[context])

    def _unknown_tokens(self) -> Iterator[Arc]:
        """Paths by which the network can write what the language model lacks."""
        alpha, beta, penalty = self._weights
        context, log_prob = ngram_score(self._lm.ngrams, 0, 0)
        cost = -alpha * max(log_prob, MIN_LOG_PROB) - beta + penalty
        target = self._after_word(context)
        labels = [label for label in self._columns_of if label != " "]
        if " " in self._columns_of and not self._spaces and self._lm.lexicon.space < 0:
            yield from self._reading(" ", 0.0, 0)
        if _counts_words(self._lm) and (inner := self._inside_words(labels)):
            spelling = len(self.arcs)
            more = [arc for label in inner for arc in self._reading(label, 0.0, spelling)]
            target = self._state((*more, Arc(EPSILON, 0.0, target)))
        for label in labels:
            yield from self._reading(label, cost, target)

    def _inside_words(self, labels: list[str]) -> list[str]:
        """Those that go on with a word, and do not begin one."""
        alphabet = self._alphabet
        pieces = dict(zip(map(str.casefold, alphabet.labels), alphabet.pieces, strict=True))
        return [label for label in labels if not pieces[label].startswith(" ")]

    def _state(self, arcs: tuple[Arc, ...], final_cost: float = inf) -> int:
        """The state with these arcs. Words that end alike share the rest of their paths."""
        number = self._known.setdefault((arcs, final_cost), len(self.arcs))
        if number == len(self.arcs):
            self.arcs.append(arcs)
            self.final_costs.append(final_cost)
        return number


def _with_blanks(paths: _LabelPaths, scale: float) -> Fst:
    """Each state is paired with the last frame's label, which may repeat and writes nothing new."""
    blank = 0
    pairs = [(paths.start, blank)]
    numbers = {pairs[0]: 0}

    def arc_to(label: int, cost: float, pair: tuple[int, int]) -> Arc:
        if pair not in numbers:
            numbers[pair] = len(pairs)
            pairs.append(pair)
        return Arc(label, scale * cost, numbers[pair])

    fst = Fst()
    for state, last in pairs:  # the list grows meanwhile
        arcs = [arc_to(last, 0, (state, last))]
        if last != blank and len(paths.arcs[state]) > _MAX_COPIED_ARCS:
            arcs.append(arc_to(EPSILON, 0, (state, blank)))  # so a double letter may lack its blank
        else:
            if last != blank:
                arcs.append(arc_to(blank, 0, (state, blank)))
            for label, cost, target in paths.arcs[state]:
                if label != last:
                    arcs.append(arc_to(label, cost, (target, last if label == EPSILON else label)))
        fst.add_state(arcs, scale * paths.final_costs[state])
    return fst
