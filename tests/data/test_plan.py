import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from deepspeech_app.data.plan import BatchBudget, plan

lengths = st.lists(st.floats(0.05, 40), min_size=1, max_size=80).map(np.array)
budgets = st.builds(
    BatchBudget, st.floats(0.5, 90), st.none() | st.integers(1, 9), st.integers(1, 4)
)
MANY = np.random.default_rng(0).uniform(1, 6, 1000)


def as_lists(steps):
    return [[batch.tolist() for batch in step] for step in steps]


@given(lengths, st.integers(0, 99), st.integers(0, 3), budgets, st.booleans())
def test_an_epoch_holds_each_clip_once_within_the_budget(durations, seed, epoch, budget, sortagrad):
    steps = plan(durations, seed, epoch, budget, sortagrad)
    batches = [batch for step in steps for batch in step]
    assert sorted(np.concatenate(batches)) == list(range(len(durations)))
    assert sum(len(step) != budget.micro_batches for step in steps) <= 1
    for batch in batches:
        if budget.utterances:
            assert 1 <= len(batch) <= budget.utterances
        else:
            assert len(batch) == 1 or len(batch) * durations[batch].max() <= budget.seconds
    assert as_lists(steps) == as_lists(plan(durations, seed, epoch, budget, sortagrad))


def test_a_few_long_clips_do_not_pad_the_many_short_ones():
    durations = np.array([2.0] * 100 + [30.0] * 3)
    sizes = sorted(len(batch) for [batch] in plan(durations, 0, 1, BatchBudget(40)))
    assert sizes == [1, 1, 1, 20, 20, 20, 20, 20]


def test_batches_change_between_epochs_and_pad_little():
    first, second = ({frozenset(b) for [b] in plan(MANY, 0, e, BatchBudget(30))} for e in (1, 2))
    assert len(first & second) < len(first) / 5
    assert sum(len(batch) * MANY[list(batch)].max() for batch in first) < 1.04 * MANY.sum()


def test_the_first_epoch_starts_with_the_longest_clips_or_with_sortagrad_the_shortest():
    assert MANY[plan(MANY, 0, 0, BatchBudget(30))[0][0]].min() > 5.8
    means = [MANY[batch].mean() for [batch] in plan(MANY, 0, 0, BatchBudget(300), sortagrad=True)]
    assert means == sorted(means)


@given(lengths, st.integers(1, 9), st.integers(1, 4))
def test_with_a_batch_size_the_first_step_is_full_of_the_longest_clips(durations, size, count):
    first = np.concatenate(plan(durations, 0, 0, BatchBudget(16, size, count))[0])
    assert len(first) == min(size * count, len(durations))
    assert durations[first].min() >= 0.97 * np.delete(durations, first).max(initial=0)
