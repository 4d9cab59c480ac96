import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from deepspeech_app.alignment import segmentation
from deepspeech_app.alignment.anchors import find_anchors
from deepspeech_app.alignment.segmentation import Gap, collect_evidence, place_text
from deepspeech_app.evaluation.confidence import text_confidence

LABELS = 25  # the blank is 0


def evidence_of(spoken, rng, errors=0.1):
    """Each line's frames hold a label and then two blanks. Some labels are heard wrongly."""
    path = [0] * 10
    times = []
    for line in spoken:
        times.append(len(path))
        heard = np.where(rng.random(len(line)) < errors, rng.integers(LABELS, size=len(line)), line)
        path += [frame for label in heard for frame in (label, 0, 0)] + [0] * 30
    log_probs = np.log(np.eye(LABELS, dtype=np.float32)[path] + 1e-4)
    return collect_evidence(np.array_split(log_probs, 3), np.arange(LABELS) > 0), times


def first_frames(evidence, lines):
    """Of each line, or -1 if none of it was placed. Words have five labels."""
    gaps = [
        Gap.NONE if place % 5 else Gap.WORD if place else Gap.LINE
        for line in lines
        for place in range(len(line))
    ]
    placed = place_text(evidence, np.concatenate(lines), np.array([*gaps, Gap.LINE]), 0.02)
    assert (np.diff(placed.starts[placed.starts >= 0]) > 0).all()
    parts = np.split(placed.starts, np.cumsum([len(line) for line in lines])[:-1])
    return [min(part[part >= 0], default=-1) for part in parts]


def random_lines(rng, count):
    return [rng.integers(1, LABELS, 5 * rng.integers(4, 9)) for _ in range(count)]


@settings(max_examples=20)
@given(st.integers(0, 9999), st.lists(st.sampled_from("ttttus"), min_size=1, max_size=30))
def test_true_lines_are_placed_among_unwritten_speech_and_unspoken_text(seed, kinds):
    rng = np.random.default_rng(seed)
    lines = dict(enumerate(zip([*kinds, "t"], random_lines(rng, len(kinds) + 1), strict=True)))
    spoken = [number for number, (kind, _) in lines.items() if kind != "u"]
    written = [number for number, (kind, _) in lines.items() if kind != "s"]
    evidence, times = evidence_of([lines[number][1] for number in spoken], rng)
    found = first_frames(evidence, [lines[number][1] for number in written])
    for number, frame in zip(written, found, strict=True):
        if lines[number][0] == "t":
            assert abs(frame - times[spoken.index(number)]) <= 6


def test_a_long_stretch_of_each_that_does_not_match_is_passed_in_bounded_memory(monkeypatch):
    rng = np.random.default_rng(0)
    sizes = []
    run = segmentation._Search.run
    before, unwritten, unspoken, after = (random_lines(rng, n) for n in (12, 60, 90, 12))
    monkeypatch.setattr(segmentation, "_MAX_CELLS", 1_000_000)

    def counted(search, times, places, first):
        sizes.append(len(times) * len(places))
        return run(search, times, places, first)

    monkeypatch.setattr(segmentation._Search, "run", counted)
    evidence, times = evidence_of(before + unwritten + after, rng)
    found = first_frames(evidence, before + unspoken + after)
    np.testing.assert_allclose(found[:12] + found[-12:], times[:12] + times[-12:], atol=6)
    assert 500_000 < max(sizes) <= 1_000_000


def test_a_text_with_no_anchors_is_followed_in_steps(monkeypatch):
    monkeypatch.setattr(segmentation, "_MAX_CELLS", 500_000)
    monkeypatch.setattr(segmentation, "find_anchors", lambda heard, written: [])
    lines = random_lines(rng := np.random.default_rng(0), 60)
    evidence, times = evidence_of(lines, rng)
    np.testing.assert_allclose(first_frames(evidence, lines), times, atol=6)


def test_a_line_that_was_never_spoken_is_skipped():
    rng = np.random.default_rng(0)
    first, second, third = random_lines(rng, 3)
    evidence, times = evidence_of([first, third], rng, errors=0)
    assert first_frames(evidence, [first, second, third]) == [times[0], -1, times[1]]


def test_three_times_the_audio_is_three_times_the_search(monkeypatch):
    cells = []
    within_budget = segmentation._within_budget

    def counted(*arguments):
        frames, places = within_budget(*arguments)
        cells[-1] += frames * len(places)
        return frames, places

    monkeypatch.setattr(segmentation, "_within_budget", counted)
    for count in (40, 120):
        cells.append(0)
        lines = random_lines(rng := np.random.default_rng(0), count)
        first_frames(evidence_of(lines, rng)[0], lines)
    assert 2.5 < cells[1] / cells[0] < 3.6


@given(st.integers(0, 9999))
@settings(max_examples=15)
def test_anchors_keep_their_order_in_a_text_with_a_refrain(seed):
    rng = np.random.default_rng(seed)
    refrain = rng.integers(LABELS, size=150)
    text = np.concatenate([p for _ in range(3) for p in (rng.integers(LABELS, size=200), refrain)])
    heard = np.where(rng.random(len(text)) < 0.25, rng.integers(LABELS, size=len(text)), text)
    anchors = find_anchors(heard, text)
    assert len(anchors) > 10
    assert max(abs(at - place) for at, place in anchors) < 64


def test_unrelated_text_has_next_to_no_anchors():
    heard, text = np.random.default_rng(0).integers(LABELS, size=(2, 6400))
    assert len(find_anchors(heard, text)) <= 2  # of 100 windows


@given(st.integers(0, 999), st.lists(st.integers(1, 3), max_size=5))
def test_a_texts_confidence_agrees_with_torchs_ctc_loss(seed, labels):
    log_probs = torch.randn(12, 4, generator=torch.manual_seed(seed)).mul(3).log_softmax(1)
    own = [label for label in log_probs.argmax(1).unique_consecutive().tolist() if label]
    losses = [
        torch.ctc_loss(log_probs[:, None], torch.tensor([each], dtype=int), [12], [len(each)], 0, 2)
        for each in (labels, own)
    ]
    expected = torch.exp(-(losses[0] - losses[1]).clamp(min=0) / max(len(labels), len(own), 1))
    assert text_confidence(log_probs.numpy(), labels, 0) == pytest.approx(float(expected), abs=1e-4)
