"""Choosing a language model's unit, order, mix and weights."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepspeech_app.config.decoding import LmConfig
from deepspeech_app.decoding import choosing
from deepspeech_app.decoding.choosing import (
    Design,
    Score,
    Texts,
    Tuned,
    TuningSet,
    arpa_of,
    designs_for,
    tune_design,
    winner,
)
from deepspeech_app.decoding.decoder import build_decoder
from deepspeech_app.decoding.language_model import from_arpa_text
from deepspeech_app.decoding.units import Splitter, Unit, estimate
from deepspeech_app.text.alphabet import Alphabet
from tests.support.language_models import score_of, written

WORDS = st.text("abc", min_size=1, max_size=6)
SENTENCES = st.lists(st.lists(WORDS, min_size=1, max_size=4).map(" ".join), min_size=1)
SYLLABLES = ["ka", "pu", "ti", "ru", "ni", "ma"]


def sentences(seed, count, words):
    rng = np.random.default_rng(seed)
    return [" ".join(rng.choice(words, rng.geometric(0.25))) for _ in range(count)]


def long_words(seed, count):
    """As in a language of many suffixes: few words come twice, and their syllables often."""
    rng = np.random.default_rng(seed)
    return ["".join(rng.choice(SYLLABLES, 6)) for _ in range(count)]


def mumbled(texts):
    """A tuning set in which one letter in six sounds a little more like another."""
    rng = np.random.default_rng(0)
    labels = ["", " ", *sorted(set("".join(texts)) - {" "})]
    frames = []
    for text in texts:
        probabilities = np.full((2 * len(text), len(labels)), 1e-4)
        probabilities[1::2, 0] = 1
        for row, letter in zip(probabilities[::2], text, strict=True):
            row[labels.index(letter)] = 0.45
            is_misheard = letter != " " and rng.random() < 1 / 6
            row[rng.integers(2, len(labels)) if is_misheard else labels.index(letter)] += 0.55
        frames.append(np.log(probabilities, dtype=np.float32))
    return TuningSet(build_decoder(Alphabet(tuple(labels)), 0.02, LmConfig()), frames, texts)


def scores_by_unit(texts, clips):
    designs = designs_for([Unit.word, Unit.character], texts, clips.texts)
    return {each.unit: tune_design(each, arpa_of(each, texts), clips).score for each in designs}


def test_words_win_where_they_recur_and_characters_where_they_do_not():
    rng = np.random.default_rng(1)
    few = ["".join(rng.choice(list("aikmnprtu"), 7)) for _ in range(40)]
    scores = scores_by_unit(Texts(sentences(0, 60, few)), mumbled(sentences(1, 10, few)))
    assert scores[Unit.word].wer == 0

    clips = mumbled(sentences(1, 10, long_words(1, 40)))
    scores = scores_by_unit(Texts(sentences(0, 60, long_words(0, 240))), clips)
    assert scores[Unit.character].wer < 0.5 * scores[Unit.word].wer


@pytest.mark.parametrize(("phrases", "order"), [(["a b", "c d"], 2), (["a b c", "d b e"], 3)])
def test_the_order_is_the_lowest_that_tells_the_next_word(phrases, order):
    own = sentences(0, 200, phrases)
    assert designs_for([Unit.word], Texts(own), sentences(1, 50, phrases))[0].order == order


def test_other_text_gets_a_share_by_how_like_the_validation_text_it_is():
    words = long_words(0, 60)
    own = sentences(0, 20, words)
    held_out = sentences(1, 30, words)
    shares = []
    for other in (sentences(2, 500, words), sentences(2, 500, long_words(9, 60))):
        alone, mixed = designs_for([Unit.word], Texts(own, other), held_out)
        assert alone.other_share == 0
        shares.append(mixed.other_share)
    assert shares[0] >= 0.8
    assert shares[1] <= 0.05


@given(SENTENCES, SENTENCES, st.integers(1, 3), st.sampled_from([0.1, 0.5, 0.9]))
def test_a_mix_sums_to_one_in_every_context(own, other, order, share):
    model = from_arpa_text(arpa_of(Design(Unit.word, order, share), Texts(own, other)))
    vocabulary = {*" ".join(own + other).split(), "new", "</s>"}
    words = f"{own[0]} {other[0]} new".split()
    for context in (words[:end] for end in range(len(words))):
        total = sum(math.exp(score_of(model, [*context, word])) for word in vocabulary)
        assert total == pytest.approx(math.exp(score_of(model, context)), rel=1e-4)


def test_a_mix_weighs_each_texts_own_probability():
    # Each text has 3 counts, and frees 0.5 of each for the 6 words, with </s> and <unk>.
    model = from_arpa_text(arpa_of(Design(Unit.word, 1, 0.2), Texts(["a b"], ["c d"])))
    said = 0.5 / 3 + 0.5 / 6
    unsaid = 0.5 / 6
    assert math.exp(score_of(model, ["a"])) == pytest.approx(0.8 * said + 0.2 * unsaid, rel=1e-4)
    assert math.exp(score_of(model, ["d"])) == pytest.approx(0.8 * unsaid + 0.2 * said, rel=1e-4)


def test_a_large_mix_loses_the_other_texts_rare_phrases_first(monkeypatch):
    monkeypatch.setattr(choosing, "_MAX_NGRAMS", 50)
    texts = Texts(["said once"], sentences(0, 100, long_words(0, 100)))
    arpa = arpa_of(Design(Unit.word, 2, 0.5), texts)
    assert "\tsaid once" in arpa
    assert int(arpa.partition("ngram 2=")[2].split()[0]) <= 50


@given(SENTENCES, st.lists(WORDS, min_size=1, max_size=3).map(" ".join))
def test_the_search_cuts_words_into_the_pieces_that_were_counted(texts, sentence):
    texts = [*texts, "a b c"]
    model = from_arpa_text("".join(estimate(texts, Unit.piece)))
    pieces = Splitter.learn(Unit.piece, texts)(sentence)
    assert "".join(pieces).replace("<space>", " ") == sentence
    assert written(model, sentence) == pytest.approx(score_of(model, [*pieces, "</s>"]), rel=1e-5)


@pytest.mark.parametrize(
    ("scores", "chosen"),
    [
        ([(90, 40), (89, 45), (95, 45)], 0),  # a word's gain is no match for five points of CER
        ([(90, 40), (95, 45), (91, 30)], 0),
        ([(90, 40), (95, 45), (80, 41)], 2),
        ([(90, 40), (95, 45), (89, 44)], 0),
    ],
)
def test_both_error_rates_choose_and_other_text_never_raises_the_wer(scores, chosen):
    designs = [Design(Unit.character, 6), Design(Unit.piece, 4), Design(Unit.piece, 4, 0.5)]
    tuned = [
        Tuned(each, "", None, Score(*rates)) for each, rates in zip(designs, scores, strict=True)
    ]
    assert winner(tuned) is tuned[chosen]
