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
from deepspeech_app.ctc.alignment import align, greedy_decode
from deepspeech_app.ctc.beam import BeamSearch
from deepspeech_app.ctc.kneser_ney import arpa_lines
from deepspeech_app.ctc.language_model import LanguageModel
from deepspeech_app.ctc.metrics import basecall_accuracy
from deepspeech_app.errors import UserError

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


def by_hand(words):
    """ARPA's log10 probability of a sentence."""
    alone = {"a": -0.4, "ab": -0.9, "</s>": -0.5}
    return sum(
        -0.1 if (last, word) == ("a", "ab") else alone.get(word, -2.0) - 0.3 * (last == "a")
        for last, word in itertools.pairwise(["<s>", *words, "</s>"])
    )


@pytest.fixture(scope="module")
def lm(tmp_path_factory):
    path = tmp_path_factory.mktemp("lm") / "lm.arpa.gz"
    path.write_bytes(gzip.compress(ARPA.encode()))
    return LanguageModel(str(path))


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
@given(seed=st.integers(0, 999), frames=st.integers(1, 5))
def test_a_wide_beam_matches_exhaustive_search(lm, pieces, with_lm, seed, frames):
    log_probs, blank, expected = random_frames(seed, frames), pieces.index(""), {}
    for labels, paths in paths_by_labels(log_probs, blank).items():
        words = "".join(pieces[label] for label in labels).split()
        score = np.logaddexp.reduce([score for score, _ in paths])
        unknown = sum(word not in ("a", "ab") for word in words)
        score += with_lm * (0.7 * math.log(10) * by_hand(words) + 1.5 * len(words) - 2 * unknown)
        expected[tuple(words)] = max(score, expected.get(tuple(words), -math.inf))
    weights = {"lm_path": "lm", "alpha": 0.7, "beta": 1.5, "unknown_penalty": 2} if with_lm else {}
    config = LmConfig(DecoderType.beam, beam_width=999, top_paths=3, **weights)
    found = BeamSearch(pieces, blank, config, lm if with_lm else None, math.inf, math.inf)(
        log_probs
    )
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


@given(
    st.lists(st.lists(st.sampled_from("abc"), min_size=1, max_size=5), min_size=1),
    st.integers(1, 4),
)
def test_a_built_model_sums_to_one_in_every_context(sentences, order):
    Path("built.arpa").write_text("".join(arpa_lines(sentences, order)))
    model = LanguageModel("built.arpa")
    context, vocabulary = model.start(), {word for words in sentences for word in words}
    for word in [*sentences[0], "c", "new", "a"]:
        scores = [model.score(context, other)[1] for other in [*vocabulary, "new"]]
        assert sum(map(math.exp, [*scores, model.finish(context)])) == pytest.approx(1, abs=1e-4)
        context = model.score(context, word)[0]


def test_a_word_that_follows_only_one_other_gets_a_low_unigram():
    sentences = [["san", "francisco"]] * 9 + [[word, "town"] for word in ("a", "my", "old")]
    rows = [line.split() for line in arpa_lines(sentences, 2) if "\t" in line]
    unigrams = {row[1]: float(row[0]) for row in reversed(rows)}
    assert unigrams["town"] > unigrams["francisco"]


@pytest.mark.parametrize(
    ("name", "word"), [("an4/etc/an4.lm", "rubout"), ("lm/novel_3gram.arpa", "THE")]
)
def test_real_models_load_in_either_case(real_data, name, word):
    model = LanguageModel(str(real_data / name))
    assert model.knows(word)
    assert -10 < model.score(model.start(), word)[1] < 0


@pytest.mark.parametrize("content", ["", "words", ARPA[:70], "mmap lm nonsense <unk>\0"])
def test_a_bad_language_model_is_named(content):
    Path("bad.arpa").write_text(content)
    with pytest.raises(UserError, match=r"bad\.arpa"):
        LanguageModel("bad.arpa")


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


def test_a_word_in_an_old_code_page_is_known_and_does_not_spoil_the_others():
    text = ARPA.replace("-0.4 A ", "-0.4 ŋa ").replace("-0.1 A ", "-0.1 ŋa ")
    Path("mixed.arpa").write_bytes(text.encode().replace(b"AB", b"caf\xe9"))
    model = LanguageModel("mixed.arpa")
    context, first = model.score(model.start(), "ŋa")
    assert (first, model.score(context, "café")[1]) == pytest.approx(
        (-0.4 * math.log(10), -0.1 * math.log(10))
    )


def test_unigram_probabilities_follow_chen_and_goodmans_discounts():
    # Four words occur once, two twice, one three times and one four times; so does </s>, once.
    words = [*"abc", *"ddee", *"fff", *"gggg"]
    rows = dict(line.split()[::-1] for line in arpa_lines([words], 1) if "\t" in line)
    # Y = 4 / (4 + 2 * 2), so the discounts are 0.5, 1.25 and 1, and 6.5 of 15 counts are freed.
    uniform = 6.5 / 15 / 9
    for word, kept in (("a", 0.5), ("d", 0.75), ("f", 2), ("g", 3), ("<unk>", 0)):
        assert 10 ** float(rows[word]) == pytest.approx(kept / 15 + uniform, rel=1e-4)


def test_cutoff_top_n_limits_the_labels_tried_at_each_frame():
    config = LmConfig(DecoderType.beam, top_paths=4, cutoff_top_n=2)
    found = BeamSearch(("", "a", "b", "c"), 0, config)(np.log([[0.1, 0.4, 0.3, 0.2]]))
    assert [each.labels for each in found] == [[1], [2]]
