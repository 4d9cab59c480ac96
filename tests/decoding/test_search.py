import gzip
import itertools
import math
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepspeech_app.config.decoding import DecoderType, LmConfig
from deepspeech_app.ctc.greedy import greedy_decode
from deepspeech_app.ctc.metrics import basecall_accuracy
from deepspeech_app.decoding.beam import BeamSearch
from deepspeech_app.decoding.hotwords import build_hotwords
from deepspeech_app.decoding.language_model import from_arpa_text, load_language_model
from deepspeech_app.decoding.units import Unit, estimate
from deepspeech_app.decoding.viterbi import align
from deepspeech_app.errors import SettingError
from tests.support.language_models import ARPA, arpa_lines, score_of, written
from tests.support.reference_search import KenLmWords, ReferenceSearch


def by_hand(words):
    """ARPA's log10 probability of a sentence."""
    alone = {"a": -0.4, "ab": -0.9, "</s>": -0.5}
    backoff = {"a": -0.3}
    return sum(
        -0.1 if (last, word) == ("a", "ab") else alone.get(word, -2.0) + backoff.get(last, 0)
        for last, word in itertools.pairwise(["<s>", *words, "</s>"])
    )


@pytest.fixture(scope="module")
def lm(tmp_path_factory):
    path = tmp_path_factory.mktemp("lm") / "lm.arpa.gz"
    path.write_bytes(gzip.compress(ARPA.encode()))
    return load_language_model(str(path))


def random_frames(seed, frames):
    return np.log(np.random.default_rng(seed).dirichlet([0.7] * 4, frames))


def paths_by_labels(log_probs, blank):
    found = defaultdict(list)
    for path in itertools.product(range(4), repeat=len(log_probs)):
        labels = tuple(label for label, _ in itertools.groupby(path) if label != blank)
        found[labels].append((sum(log_probs[t, label] for t, label in enumerate(path)), path))
    return found


@pytest.mark.parametrize(
    "pieces", [("", "a", "b", " "), (" a ", " ab ", "", " b "), (" a", "b", "a", "")]
)
@pytest.mark.parametrize("with_lm", [False, True])
@pytest.mark.parametrize("phrases", [[], ["ab", "a a"]])
@given(seed=st.integers(0, 999), frames=st.integers(1, 5))
def test_a_wide_beam_matches_exhaustive_search(lm, pieces, with_lm, phrases, seed, frames):
    log_probs = random_frames(seed, frames)
    blank = pieces.index("")
    expected = {}
    for labels, paths in paths_by_labels(log_probs, blank).items():
        words = "".join(pieces[label] for label in labels).split()
        score = np.logaddexp.reduce([score for score, _ in paths])
        unknown = sum(word not in ("a", "ab") for word in words)
        if with_lm:
            score += 0.7 * math.log(10) * by_hand(words) + 1.5 * len(words) - 2 * unknown
        pairs = [n for n, pair in enumerate(itertools.pairwise(words)) if pair == ("a", "a")]
        if phrases:
            score += 0.8 * 2 * (words.count("ab") + len(pairs))
        expected[tuple(words)] = max(score, expected.get(tuple(words), -math.inf))
    weights = {"lm_path": "lm", "alpha": 0.7, "beta": 1.5, "unknown_penalty": 2} if with_lm else {}
    config = LmConfig(DecoderType.beam, beam_width=999, top_paths=3, **weights)
    parts = lm if with_lm else None, build_hotwords(phrases, 0.8)
    found = BeamSearch(pieces, blank, config, *parts, math.inf, math.inf)(log_probs)
    assert [each.score for each in found] == pytest.approx(
        sorted(expected.values())[:-4:-1], abs=1e-5
    )
    best = "".join(pieces[label] for label in found[0].labels).split()
    assert expected[tuple(best)] == pytest.approx(found[0].score, abs=1e-5)


@given(st.integers(0, 999), st.integers(1, 5), st.data())
def test_alignment_finds_the_likeliest_path(seed, frames, data):
    log_probs = random_frames(seed, frames)
    labels, paths = data.draw(st.sampled_from(sorted(paths_by_labels(log_probs, 0).items())))
    path = [0] * frames
    for label, start, end, _ in align(log_probs, labels, 0):
        path[start:end] = [label] * (end - start)
    assert tuple(path) == max(paths)[1]
    greedy = greedy_decode(log_probs, 0)
    assert align(log_probs, [token.label for token in greedy], 0) == greedy


REFERENCE = "ACGTTGCAAGCTTCGATCCGATAGGCTAACGTCAGTACCT"


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (REFERENCE, 100),
        (REFERENCE[:20] + "C" + REFERENCE[21:], 100 * 39 / 40),
        (REFERENCE[:20] + "C" + REFERENCE[20:], 100 * 40 / 41),
        (REFERENCE[:20], 100),
        (REFERENCE[:19], 0),
        ("", 0),
    ],
)
def test_basecall_accuracy(call, expected):
    assert basecall_accuracy(REFERENCE, call) == pytest.approx(expected)


def test_cutoff_top_n_limits_the_labels_tried_at_each_frame():
    config = LmConfig(DecoderType.beam, top_paths=4, cutoff_top_n=2)
    found = BeamSearch(("", "a", "b", "c"), 0, config)(np.log([[0.1, 0.4, 0.3, 0.2]]))
    assert [each.labels for each in found] == [[1], [2]]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"cutoff_prob": 0.1}, [[1]]),
        ({"cutoff_prob": 0.69}, [[1], [2]]),
        ({"cutoff_prob": 0.71}, [[1], [2], [3]]),
        ({"cutoff_prob": 0.95, "cutoff_top_n": 2}, [[1], [2]]),
        ({}, [[1], [2], [3], []]),
    ],
)
def test_cutoff_prob_keeps_the_likeliest_labels_until_they_reach_it(options, expected):
    config = LmConfig(DecoderType.beam, top_paths=4, **options)
    found = BeamSearch(("", "a", "b", "c"), 0, config)(np.log([[0.1, 0.4, 0.3, 0.2]]))
    assert [each.labels for each in found] == expected


def test_cutoff_prob_is_refused_without_a_beam():
    with pytest.raises(SettingError, match=r"lm.cutoff_prob.*lm.decoder_type=beam"):
        LmConfig(cutoff_prob=0.9).refuse_unused()


LETTERS = ("", " ", "a", "b", "c")


@given(st.integers(0, 999), st.integers(1, 12), st.integers(1, 60))
def test_a_narrow_beam_keeps_what_the_reference_keeps(seed, width, frames):
    log_probs = np.log(np.random.default_rng(seed).dirichlet([0.5] * 5, frames), dtype=np.float32)
    config = LmConfig(DecoderType.beam, beam_width=width, top_paths=width)
    found, expected = (
        search(LETTERS, 0, config, label_margin=4, beam_margin=math.inf)(log_probs)
        for search in (BeamSearch, ReferenceSearch)
    )
    assert [labels for labels, _ in found] == [labels for labels, _ in expected]
    assert [score for _, score in found] == pytest.approx([score for _, score in expected])


def test_looking_ahead_finds_better_hypotheses_than_the_reference_at_the_same_beam():
    pytest.importorskip("flashlight.lib.text")
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice(list("abc"), rng.integers(2, 6))) for _ in range(30)]
    Path("lm.arpa").write_text("".join(arpa_lines(rng.choice(words, (99, 5)).tolist(), 3)))
    config = LmConfig(lm_path="lm.arpa", beam_width=8)
    ours = BeamSearch(LETTERS, 0, config, load_language_model("lm.arpa"))
    reference = ReferenceSearch(LETTERS, 0, config, KenLmWords("lm.arpa"))
    clips = np.log(rng.dirichlet([0.4] * 5, (30, 40)))
    assert np.mean([ours(clip)[0].score - reference(clip)[0][1] for clip in clips]) > 0


def test_frames_that_are_not_numbers_and_no_frames_give_a_hypothesis():
    search = BeamSearch(LETTERS, 0, LmConfig(DecoderType.beam))
    assert search(np.zeros((0, 5))) == [([], 0)]
    assert search(np.full((3, 5), np.nan))[0].labels == []


def doubtful(pieces, *frames):
    """Each frame gives its first letter 0.6, and its second 0.4."""
    probabilities = np.full((2 * len(frames), len(pieces)), 1e-9)
    probabilities[1::2, 0] = 1
    for row, letters in zip(probabilities[::2], frames, strict=True):
        row[pieces.index(letters[0])] += 0.6
        row[pieces.index(letters[-1])] += 0.4
    return np.log(probabilities)


def best_text(pieces, frames, lm=None, phrases=(), **weights):
    config = LmConfig(DecoderType.beam, beam_width=4, **weights)
    search = BeamSearch(pieces, 0, config, lm, build_hotwords(phrases, 1))
    return "".join(pieces[label] for label in search(doubtful(pieces, *frames))[0].labels)


@pytest.mark.parametrize(
    ("phrases", "expected"),
    [
        ([], "aa aaa"),
        (["AB"], "ab aaa"),
        (["aab"], "aa aab"),
        (["b"], "aa aaa"),  # not inside a word
        (["abc"], "aa aaa"),  # its credit is taken back
        (["ab aab"], "ab aab"),
        (["ab aac", "aab"], "aa aab"),
    ],
)
def test_a_hotword_wins_only_as_whole_words(phrases, expected):
    assert best_text(LETTERS, ["a", "ab", " ", "a", "a", "ab"], phrases=phrases) == expected


def test_a_hotword_that_the_language_model_lacks_escapes_a_closed_vocabulary():
    lm = from_arpa_text("".join(estimate(["aa"], Unit.word)))
    frames = ["a", "ab"]
    assert best_text(LETTERS, frames, lm, unknown_penalty=999) == "aa"
    assert best_text(LETTERS, frames, lm, ["ab"], unknown_penalty=999) == "ab"


def test_a_script_without_spaces_gets_hotwords_and_a_language_model_by_character():
    pieces = ("", *"我在再北背京")
    frames = ["我", "再在", "背北", "京"]
    assert best_text(pieces, frames) == "我再背京"
    assert best_text(pieces, frames, phrases=["北京"]) == "我再北京"
    lm = from_arpa_text("".join(estimate(["他在北京", "我在家", "再见", "背包"], Unit.character)))
    assert best_text(pieces, frames, lm) == "我在北京"


def test_a_model_by_character_scores_each_letter_and_space():
    lm = from_arpa_text("".join(estimate(["ab a", "ba"], Unit.character)))
    assert written(lm, " ab  b") == pytest.approx(score_of(lm, ["a", "b", "<space>", "b", "</s>"]))
