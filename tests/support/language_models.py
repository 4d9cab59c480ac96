"""Asking a language model for its scores."""

import numpy as np

from deepspeech_app.config.decoding import LmConfig
from deepspeech_app.decoding.beam import BeamSearch
from deepspeech_app.decoding.beam_kernel import child, ngram_score
from deepspeech_app.decoding.units import Splitter, Unit

ARPA = """Anything may stand here.
\\data\\
ngram 1=5
ngram 2=1

\\1-grams:
-2.0 <unk>
-99 <s> 0
-0.5 </s>
-0.4 A -0.3
-0.9 AB

\\2-grams:
-0.1 A AB
\\end\\
"""


def arpa_lines(sentences, order, min_count=1):
    """A model of lists of words."""
    counts = Splitter(Unit.word).count([list(map(" ".join, sentences))], order)
    return counts.arpa_lines(min_counts=[min_count])


def number_of(lm, word):
    """-1 if it is unknown."""
    node = 0
    for letter in word.casefold():
        node = child(lm.lexicon.folded, node, ord(letter))
    return int(lm.lexicon.folded_word[node]) if node > 0 else -1


def score_of(lm, words):
    """At the start of a sentence, which need not end."""
    context, total = lm.lexicon.start, 0.0
    for word in words:
        context, score = ngram_score(lm.ngrams, context, max(number_of(lm, word), 0))
        total += score
    return total


def written(lm, text):
    """The score that the search gives a whole sentence, from the language model alone."""
    config = LmConfig(lm_path="lm", alpha=1, beta=0, unknown_penalty=0)
    return BeamSearch(("", text), 0, config, lm)(np.array([[-99.0, 0]]))[0].score
