"""The head that reads an encoder: its normalisation, and the twins that it trains on."""

import pytest
import torch

from deepspeech_app.config.model import Head, PretrainedConfig
from deepspeech_app.ctc.loss import consistency_loss
from deepspeech_app.models.batch_norm import ClipNorm
from deepspeech_app.models.padding import Padding
from deepspeech_app.models.pretrained.head import HeadNetwork, Keep, _overlay

CPU = torch.device("cpu")


def padding_of(*lengths):
    return Padding(torch.tensor(lengths), max(lengths), CPU)


def features(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0))


def test_a_clip_is_standardised_in_training_as_it_is_afterwards_whatever_is_beside_it():
    x = features(2, 400, 3) + torch.tensor([5.0, -2.0])[:, None, None]
    norm = ClipNorm(3)
    together = norm.train()(x, padding_of(300, 400))
    alone = norm.eval()(x[:1, :300], padding_of(300))
    torch.testing.assert_close(together[:1, :300], alone)


def test_a_long_clip_loses_its_offset_and_a_short_one_keeps_most_of_it():
    norm = ClipNorm(1).eval()
    means = [norm(1 + features(1, n, 1) / 10, padding_of(n)).mean() for n in (5, 50_000)]
    assert means[0] > 0.8
    assert means[1] == pytest.approx(0, abs=0.05)


def test_a_twin_has_its_clips_masks_mirrored_within_the_clips_length():
    frames = torch.tensor([[0, 1, 1, 1], [0, 1, 1, 1]]).bool()[..., None]
    channels = torch.tensor([[[0, 1, 1]], [[1, 1, 1]]]).bool()
    keep = Keep(channels, frames).with_twins(padding_of(4, 3))
    assert keep.frames[1, ..., 0].tolist() == [[1, 1, 1, 0], [1, 1, 0, 1]]
    assert keep.channels[1, 0, 0].tolist() == [1, 1, 0]
    assert torch.equal(keep.frames[0], frames)


@pytest.mark.parametrize(
    ("dropout", "overlay", "are_alike"), [(0.0, 0.0, True), (0.2, 0.0, False), (0.0, 0.3, False)]
)
def test_twins_follow_their_clips_at_the_same_tempo(dropout, overlay, are_alike, monkeypatch):
    monkeypatch.setattr("deepspeech_app.models.pretrained.head._LOUDEST_OVERLAY", overlay)
    config = PretrainedConfig(head=Head.convolutional, hidden_size=8, dropout=dropout, pitch=False)
    padding = padding_of(40, 25)
    head = HeadNetwork(config, 6)
    states, stretched = head(features(2, 40, 6), None, padding, Keep().with_twins(padding))
    assert torch.equal(stretched.lengths[:2], stretched.lengths[2:])
    assert torch.allclose(states[-1][:2], states[-1][2:], atol=1e-5) == are_alike


def test_an_overlay_is_made_of_real_frames_and_keeps_the_variance():
    torch.manual_seed(0)
    x = features(8, 300, 20).repeat(2, 1, 1, 1)
    x[:, 1:, 200:] = torch.nan
    mixed = _overlay(x, padding_of(300, *[200] * 7))[:, :, :200]
    assert float(mixed.var()) == pytest.approx(1, abs=0.02)
    assert 0.1 < float((mixed - x[:, :, :200]).std()) < 0.3


def test_the_consistency_loss_is_the_mean_of_both_divergences_over_real_frames():
    first = torch.tensor([[[0.5, 0.5], [0.9, 0.1]]]).log()
    second = torch.tensor([[[0.8, 0.2], [0.1, 0.9]]]).log()
    loss = consistency_loss(first, second, torch.tensor([1]))
    assert float(loss) == pytest.approx((0.22314 + 0.19274) / 2, abs=1e-4)
