import itertools
import math

import jiwer
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from deepspeech_app.ctc.greedy import greedy_decode
from deepspeech_app.ctc.loss import ctc_loss, frames_needed, log_probabilities, smoothing_loss
from deepspeech_app.ctc.metrics import ErrorCounts, count_errors

sentences = st.lists(st.sampled_from(["a", "an", "ban", "nab"]), min_size=1, max_size=6).map(
    " ".join
)


@given(st.lists(st.tuples(sentences, sentences), min_size=1, max_size=5))
def test_rates_agree_with_jiwer(pairs):
    rates = sum((count_errors(*pair) for pair in pairs), ErrorCounts()).rates()
    references, hypotheses = map(list, zip(*pairs, strict=True))
    assert rates["wer"] == pytest.approx(100 * jiwer.wer(references, hypotheses))
    assert rates["cer"] == pytest.approx(100 * jiwer.cer(references, hypotheses))


def test_insertions_against_an_empty_reference_count():
    assert (count_errors("", "a b") + count_errors("a b c d", "a b c d")).rates()["wer"] == 50
    assert count_errors("", "").rates() == {"wer": 0, "cer": 0, "empty": 100}


@given(st.lists(st.integers(0, 3), max_size=12), st.integers(0, 3))
def test_greedy_decoding_merges_repeats_then_drops_blanks(path, blank):
    expected = [b for a, b in itertools.pairwise([None, *path]) if b not in (a, blank)]
    assert [token.label for token in greedy_decode(torch.eye(4)[path].numpy(), blank)] == expected


def test_the_loss_is_float32_and_sums_over_alignments():
    log_probs = log_probabilities(torch.zeros(1, 2, 2, dtype=torch.bfloat16))
    loss = ctc_loss(log_probs, torch.tensor([2]), torch.tensor([1]), torch.tensor([1]), 0)
    assert loss.dtype == torch.float32
    assert loss.item() == pytest.approx(-math.log(3 / 4))  # a_, _a and aa


def test_repeated_letters_need_a_blank_between_them():
    assert frames_needed("hello") == 6


def test_label_smoothing_weighs_the_blank_and_ignores_padding():
    log_probs = -torch.tensor([[[1.0, 2, 4], [3, 2, 2], [99, 99, 99]]])
    loss = smoothing_loss(log_probs, torch.tensor([2]), torch.tensor([5]), 1, (0.4, 0.1))
    assert loss.item() == pytest.approx(5 * (0.4 * (2 + 2) + 0.05 * (1 + 4 + 3 + 2)) / (2 * 3))
