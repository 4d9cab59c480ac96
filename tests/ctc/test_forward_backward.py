import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from deepspeech_app.ctc.device_loss import device_ctc_loss
from deepspeech_app.ctc.forward_backward import scaled_ctc_loss
from deepspeech_app.ctc.loss import LONG_TARGET, ctc_loss, frames_needed


def by_torch(log_probs, lengths, targets, target_lengths, blank):
    arguments = log_probs.transpose(0, 1), targets, lengths, target_lengths
    return functional.ctc_loss(*arguments, blank, "sum", zero_infinity=True)


def draw(seed, sizes, spare_frames, sharpness, blank=0):
    rng = torch.Generator().manual_seed(seed)
    rows = [(torch.randint(1, 4, [size], generator=rng) + blank) % 4 for size in sizes]
    lengths = torch.tensor([max(1, frames_needed(row.tolist()) + spare_frames) for row in rows])
    logits = sharpness * torch.randn(len(rows), lengths.max(), 4, generator=rng).double()
    return logits.requires_grad_(), (lengths, torch.cat(rows), torch.tensor(sizes), blank)


def assert_matches_torch(function, logits, rest):
    losses = [each(logits.log_softmax(-1), *rest) for each in (function, by_torch)]
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(*(torch.autograd.grad(loss, logits) for loss in losses))


@given(
    st.integers(0, 999),
    st.lists(st.integers(0, 40), min_size=1, max_size=4),
    st.integers(0, 30),
    st.sampled_from([0, 3]),
)
def test_the_loss_and_its_gradient_match_torchs(seed, sizes, spare_frames, blank):
    assert_matches_torch(scaled_ctc_loss, *draw(seed, sizes, spare_frames, 2, blank))


@given(st.integers(0, 999), st.integers(-1, 200), st.floats(1, 300))
def test_the_loss_is_right_however_confident_and_wrong_the_model(seed, spare_frames, sharpness):
    assert_matches_torch(ctc_loss, *draw(seed, [3 * LONG_TARGET, 5], spare_frames, sharpness))


@pytest.mark.parametrize(("spare_frames", "sharpness"), [(-1, 1), (9, 500), (9, torch.nan)])
def test_it_declines_what_is_impossible_or_out_of_range(spare_frames, sharpness):
    logits, rest = draw(0, [40], spare_frames, sharpness)
    assert scaled_ctc_loss(logits.log_softmax(-1), *rest) is None


@given(
    st.integers(0, 999),
    st.lists(st.integers(0, 12), min_size=1, max_size=4),
    st.integers(-2, 20),
    st.floats(1, 300),
    st.sampled_from([0, 3]),
)
def test_the_accelerators_loss_matches_torchs(seed, sizes, spare_frames, sharpness, blank):
    assert_matches_torch(device_ctc_loss, *draw(seed, sizes, spare_frames, sharpness, blank))


def test_the_accelerators_loss_is_as_exact_as_torchs_in_fp32():
    logits, rest = draw(0, [300, 40], 400, 3)

    def error(function):
        single = logits.detach().float().requires_grad_()
        [found] = torch.autograd.grad(function(single.log_softmax(-1), *rest), single)
        [exact] = torch.autograd.grad(by_torch(logits.log_softmax(-1), *rest), logits)
        return (found - exact).abs().max()

    assert error(device_ctc_loss) <= 2 * error(by_torch)


def test_the_accelerators_loss_passes_on_a_nan():
    logits, rest = draw(0, [5], 3, torch.nan)
    assert device_ctc_loss(logits.log_softmax(-1), *rest).isnan()
