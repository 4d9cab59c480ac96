"""The one split: by speaker where it can be, near its shares, and steady as data is added."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepspeech_app.data.heard import describe_voices
from deepspeech_app.data.spans import Spans, overlaps
from deepspeech_app.data.splitting import Side, split

SHARES = {Side.VAL: 0.07, Side.TEST: 0.07}
CORPORA = st.lists(st.integers(1, 200), min_size=1, max_size=30).filter(lambda x: sum(x) > 40)


def clips(counts, named=True):
    """One second each, in a file of its own."""
    speakers = [f"s{who}" if named else "" for who, n in enumerate(counts) for _ in range(n)]
    size = len(speakers)
    return Spans(np.arange(size), np.full(size, -1), np.zeros(size), np.ones(size), speakers)


def sides_of(spans, seed=0, earlier=(), shares=SHARES, drafts=0):
    before = np.full(len(spans), Side.UNDECIDED, np.int64)
    before[: len(earlier)] = earlier
    return split(spans, shares, seed, before, np.arange(len(spans)) < drafts)


def speakers_on(side, spans, sides):
    return {spans.speakers[row] for row in np.flatnonzero(sides == side)}


@given(CORPORA, st.integers(0, 9))
def test_held_out_shares_are_near_their_settings(counts, seed):
    sides = sides_of(clips(counts), seed)
    for side in SHARES:
        assert 0.035 <= np.mean(sides == side) <= 0.21


@pytest.mark.parametrize("counts", [[170, 14, 14], [20] * 5, [10] * 40])
def test_whole_speakers_are_held_out_if_they_fit(counts):
    spans = clips(counts)
    for seed in range(5):
        sides = sides_of(spans, seed)
        sets = [speakers_on(side, spans, sides) for side in (Side.TRAIN, *SHARES)]
        assert all(sets)
        assert sum(map(len, sets)) == len(counts)


def test_without_speakers_a_recordings_segments_stay_together():
    audio, starts = np.repeat(np.arange(30), 10), np.tile(np.arange(10.0), 30)
    sides = sides_of(Spans(audio, np.full(300, -1), starts, np.ones(300), [""] * 300))
    assert [len(set(row)) for row in sides.reshape(30, 10)] == [1] * 30
    assert np.bincount(sides).tolist() == [260, 20, 20]


@given(CORPORA, st.integers(0, 9))
def test_the_order_of_the_rows_and_the_test_share_leave_the_validation_set_alone(counts, seed):
    spans = clips(counts)
    order = np.random.default_rng(seed).permutation(len(spans))
    alone = sides_of(spans.take(order), seed, shares={Side.VAL: 0.07})
    assert ((sides_of(spans, seed) == Side.VAL)[order] == (alone == Side.VAL)).all()


@given(CORPORA, st.lists(st.integers(1, 200), max_size=5), st.booleans())
def test_no_row_with_an_earlier_side_changes_it(counts, more, named):
    earlier = sides_of(clips(counts, named))
    sides = sides_of(clips(counts + more, named), earlier=earlier)
    assert (sides[: len(earlier)] == earlier).all()


def test_one_more_speaker_moves_few_rows_of_a_new_split():
    moved = [
        np.mean(sides_of(clips([10] * 41), seed)[:400] != sides_of(clips([10] * 40), seed))
        for seed in range(20)
    ]
    assert max(moved) <= 0.05
    assert np.median(moved) == 0


def test_a_held_out_speakers_new_rows_follow_her():
    spans = clips([10] * 14)
    earlier = sides_of(spans)
    again = spans.take(np.concatenate([np.arange(140), np.arange(0, 140, 10)]))
    again.audio[140:] += 1000
    assert (sides_of(again, earlier=earlier)[140:] == earlier[::10]).all()


@pytest.mark.parametrize("drafts", [10, 60, 97])
def test_a_models_own_rows_are_not_held_out(drafts):
    sides = sides_of(clips([10] * 10), drafts=drafts)
    assert (sides[:drafts] == Side.TRAIN).all()
    assert set(sides[drafts:]) == {Side.TRAIN, *SHARES}


def test_a_set_that_is_nearly_all_one_voice_is_named():
    assert "95% of the test speech is one voice (s0)" in describe_voices(clips([19, 1]), "test")[0]
    assert not describe_voices(clips([15, 5]), "test")
    assert not describe_voices(clips([20], named=False), "test")


ROWS = st.lists(
    st.tuples(st.integers(0, 2), st.integers(-1, 1), st.integers(0, 20), st.integers(1, 9)),
    min_size=1,
    max_size=12,
)


@given(ROWS, ROWS)
def test_overlaps_are_those_of_a_search_through_all_pairs(ours, theirs):
    def spans(rows):
        audio, channels, starts, seconds = np.array(rows).T
        return Spans(audio, channels, starts * 1.0, seconds * 1.0, [""] * len(rows))

    def share_a_second(a, b):
        is_same_track = a[0] == b[0] and (a[1] == b[1] or -1 in (a[1], b[1]))
        return is_same_track and {*range(a[2], a[2] + a[3])} & {*range(b[2], b[2] + b[3])}

    for row, found in zip(ours, overlaps(spans(ours), spans(theirs)), strict=True):
        partners = [n for n, other in enumerate(theirs) if share_a_second(row, other)]
        assert found in (partners or [-1])
