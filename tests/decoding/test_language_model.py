import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepspeech_app.decoding import language_model
from deepspeech_app.decoding.language_model import from_arpa_text, load_language_model
from deepspeech_app.decoding.units import Unit, estimate
from deepspeech_app.errors import UserError
from tests.support.language_models import ARPA, arpa_lines, number_of, score_of, written
from tests.support.reference_search import KenLmWords

LN10 = math.log(10)
SENTENCES = st.lists(st.lists(st.sampled_from("abc"), min_size=1, max_size=5), min_size=1)


@given(SENTENCES, st.integers(1, 4))
def test_a_built_model_sums_to_one_in_every_context(sentences, order):
    model = from_arpa_text("".join(arpa_lines(sentences, order)))
    vocabulary = {word for words in sentences for word in words} | {"new", "</s>"}
    words = [*sentences[0], "c", "new", "a"]
    for context in (words[:end] for end in range(len(words))):
        total = sum(math.exp(score_of(model, [*context, word])) for word in vocabulary)
        assert total == pytest.approx(math.exp(score_of(model, context)), rel=1e-4)


@given(st.integers(0, 999), st.integers(2, 5))
def test_a_pruned_model_scores_as_in_kenlm(seed, order):
    pytest.importorskip("flashlight.lib.text")
    rng = np.random.default_rng(seed)
    lines = list(arpa_lines(rng.choice(list("abcde"), (40, 6)).tolist(), order))
    grams = {line.split("\t")[1].strip(): line for line in lines if "\t" in line}
    for gram in sorted(grams, key=len, reverse=True):  # this loses suffixes, but no context
        is_context = any(other.startswith(f"{gram} ") for other in grams)
        if " " in gram and not is_context and rng.random() < 0.1:
            del grams[gram]
    levels = [[grams[g] for g in grams if g.count(" ") == n] for n in range(order)]
    counts = [f"ngram {n}={len(level)}\n" for n, level in enumerate(levels, 1)]
    sections = [f"\n\\{n}-grams:\n{''.join(level)}" for n, level in enumerate(levels, 1)]
    Path("lm.arpa").write_text("".join(["\\data\\\n", *counts, *sections, "\n\\end\\\n"]))
    ours = load_language_model("lm.arpa")
    theirs = KenLmWords("lm.arpa")
    words = rng.choice(list("abcdez"), 30).tolist()
    context = theirs.start()
    total = 0
    for word in words:
        context, score = theirs.score(context, word)
        total += score
    assert written(ours, " ".join(words)) == pytest.approx(total + theirs.finish(context))


def test_kenlms_binary_form_scores_as_its_arpa_file():
    """The file is `build_binary trie` of ARPA, without its preamble and with tabs."""
    pytest.importorskip("flashlight.lib.text")
    binary = load_language_model(str(Path(__file__).with_name("tiny.kenlm")))
    for text in ("a ab", "ab new a a", ""):
        assert written(binary, text) == pytest.approx(written(from_arpa_text(ARPA), text))


@pytest.mark.parametrize(
    ("name", "word"), [("an4/etc/an4.lm", "rubout"), ("lm/novel_3gram.arpa", "THE")]
)
def test_real_models_load_in_either_case(real_data, name, word):
    model = load_language_model(str(real_data / name))
    assert number_of(model, word) > 0
    assert -10 < score_of(model, [word]) < 0


def test_words_that_differ_only_by_case_keep_their_own_scores():
    model = from_arpa_text(
        ARPA.replace("-0.4 A ", "-0.4 Straße ").replace("A AB", "AB AB").replace("AB", "STRASSE")
    )
    assert written(model, "Straße") == pytest.approx((-0.4 - 0.3 - 0.5) * LN10)
    assert written(model, "STRASSE") == pytest.approx((-0.9 - 0.5) * LN10)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ("", "no .data. line"),
        (ARPA.replace(" <unk>", ""), "line 7 is not"),
        ("words", "no .data. line"),
        (ARPA[:70], ""),
        (ARPA[:-7], "cut short"),
        (ARPA.replace("2=1", "2=2"), "announces 2 2-grams, and holds 1"),
        (ARPA.replace("A AB", "A B"), "line 14 has a word"),
        (ARPA.replace("-0.9", "0.9"), "line 11"),
        (ARPA.replace("-0.9", "nan"), "line 11"),
        (
            ARPA.replace("2=1", "2=1\nngram 3=1").replace("\\end", "\\3-grams:\n-1 A A A\n\\end"),
            "'A A A' is in it",
        ),
        ("mmap lm nonsense <unk>\0", ""),
    ],
)
def test_a_bad_language_model_is_named(content, reason):
    Path("bad.arpa").write_text(content)
    with pytest.raises(UserError, match=rf"bad\.arpa.*{reason}"):
        load_language_model("bad.arpa")


def test_a_word_in_an_old_code_page_is_known_and_does_not_spoil_the_others():
    text = ARPA.replace("-0.4 A ", "-0.4 ŋa ").replace("-0.1 A ", "-0.1 ŋa ")
    Path("mixed.arpa").write_bytes(text.encode().replace(b"AB", b"caf\xe9"))
    model = load_language_model("mixed.arpa")
    assert score_of(model, ["ŋa", "café"]) == pytest.approx(-0.5 * LN10)


def test_a_large_file_is_parsed_again_only_if_it_or_its_cache_entry_changes(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", "cache")
    parsed = []
    read_arpa = language_model.read_arpa
    monkeypatch.setattr(language_model, "read_arpa", lambda f: parsed.append(f) or read_arpa(f))

    def load(text):
        Path("lm.arpa").write_text("preamble\n" * 200_000 + text)
        return written(load_language_model("lm.arpa"), "a ab") / LN10, len(parsed)

    assert load(ARPA) == load(ARPA) == (pytest.approx(-1.0), 1)
    [entry] = Path("cache").rglob("*.cached")
    number = np.float32(-0.4) * np.float32(LN10)
    entry.write_bytes(entry.read_bytes().replace(number.tobytes(), bytes(4)))
    assert load(ARPA) == load(ARPA) == (pytest.approx(-1.0), 2)
    assert load(ARPA.replace("-0.1", "-0.2")) == (pytest.approx(-1.1), 3)


def test_a_word_that_follows_only_one_other_gets_a_low_unigram():
    sentences = [["san", "francisco"]] * 9 + [[word, "town"] for word in ("a", "my", "old")]
    rows = [line.split() for line in arpa_lines(sentences, 2) if "\t" in line]
    unigrams = {row[1]: float(row[0]) for row in reversed(rows)}
    assert unigrams["town"] > unigrams["francisco"]


def test_unigram_probabilities_follow_chen_and_goodmans_discounts():
    # Four words occur once, two twice, one three times and one four times; so does </s>, once.
    words = [*"abc", *"ddee", *"fff", *"gggg"]
    rows = dict(line.split()[::-1] for line in arpa_lines([words], 1) if "\t" in line)
    # Y = 4 / (4 + 2 * 2), so the discounts are 0.5, 1.25 and 1, and 6.5 of 15 counts are freed.
    uniform = 6.5 / 15 / 9
    for word, kept in (("a", 0.5), ("d", 0.75), ("f", 2), ("g", 3), ("<unk>", 0)):
        assert 10 ** float(rows[word]) == pytest.approx(kept / 15 + uniform, rel=1e-4)


@pytest.mark.parametrize("space", ["|", "_", "\u2581", "<SPACE>", "<sp>"])
def test_a_model_by_character_may_write_its_space_in_other_ways(space):
    text = "".join(estimate(["ab a", "ba b a"], Unit.character))
    usual = from_arpa_text(text)
    other = from_arpa_text(text.replace("<space>", space))
    expected = score_of(usual, ["a", "b", "<space>", "b", "</s>"])
    assert written(other, "ab b") == pytest.approx(expected)
    assert other.share_ending_in("ab") == 1


def test_a_bar_among_whole_words_does_not_make_a_model_by_character():
    model = from_arpa_text("".join(arpa_lines([["ab", "|", "a"]], 2)))
    assert written(model, "ab a") == pytest.approx(score_of(model, ["ab", "a", "</s>"]))


@pytest.mark.parametrize("order", [1, 2, 3, 4])
def test_a_pruned_model_holds_only_phrases_that_were_said_twice_and_sums_to_one(order):
    rng = np.random.default_rng(order)
    sentences = [[f"w{n}" for n in rng.zipf(1.6, 5)] for _ in range(60)]
    rows = [line.rstrip().split("\t") for line in arpa_lines(sentences, order, min_count=2)]
    table = {tuple(row[1].split()): row for row in rows if len(row) > 1}
    said = " ".join(f"<s> {' '.join(words)} </s> |" for words in sentences).split()
    grams = [tuple(said[n : n + size]) for size in range(1, order + 1) for n in range(len(said))]
    kept = {g for g in grams if (len(g) == 1 or grams.count(g) > 1) and "|" not in g}
    assert table.keys() == kept | {("<unk>",)}

    def log_prob(gram):
        if gram in table:
            return float(table[gram][0])
        backoff = table.get(gram[:-1], [])[2:]
        return float(backoff[0] if backoff else 0) + log_prob(gram[1:])

    words = [gram for gram in table if len(gram) == 1]
    for context in [(), *(gram for gram in table if len(gram) < order)]:
        assert sum(10 ** log_prob(context + word) for word in words) == pytest.approx(1, abs=1e-4)
