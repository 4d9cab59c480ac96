import copy
import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from deepspeech_app.config.model import (
    BidirectionalConfig,
    Features,
    Normalization,
    RnnType,
    SpectConfig,
    UnidirectionalConfig,
)
from deepspeech_app.models.batch_norm import BatchStatistics, MaskedBatchNorm
from deepspeech_app.models.deepspeech.network import DeepSpeech, convolve
from deepspeech_app.models.features import Masks, Spectrogram, mel_filters
from deepspeech_app.models.padding import Padding

KINDS = list(itertools.product([BidirectionalConfig, UnidirectionalConfig], RnnType))
LENGTHS = torch.tensor([5000, 8000, 161, 6399])


def network(cls=BidirectionalConfig, cell=RnnType.lstm, **options):
    torch.manual_seed(0)
    config = cls(rnn_type=cell, hidden_size=12, hidden_layers=2, dropout=0.0, **options)
    return DeepSpeech(config, SpectConfig(), 5).double()


def take_statistics(model):
    return torch.cat(BatchStatistics(model).take())


def waves(samples=8000):
    return torch.randn(4, samples, dtype=torch.float64)  # the padding is noise too


@pytest.mark.parametrize(("cls", "cell"), KINDS)
def test_a_clip_gives_the_same_output_alone_and_in_a_padded_batch(cls, cell):
    model, batch = network(cls, cell).eval(), waves()
    output = model(batch, LENGTHS)
    logits, frames = output.logits, output.lengths
    for row, length in enumerate(LENGTHS):
        alone = model(batch[row : row + 1, :length], length[None]).logits
        assert alone.shape[1] == frames[row] == math.ceil((length // 160 + 1) / 3)
        torch.testing.assert_close(logits[row, : frames[row]], alone[0])


@pytest.mark.parametrize(("cls", "cell"), KINDS)
def test_more_padding_changes_neither_gradients_nor_statistics(cls, cell):
    model, batch = network(cls, cell, layer_norm=cell is RnnType.lstm), waves(12_000)
    outcomes = []
    for samples in (8000, 12_000):
        output = model(batch[:, :samples], LENGTHS)
        logits, frames = output.logits, output.lengths
        loss = sum(row[:count].sin().sum() for row, count in zip(logits, frames, strict=True))
        outcomes.append([torch.autograd.grad(loss, [*model.parameters()]), take_statistics(model)])
    torch.testing.assert_close(*outcomes)


@pytest.mark.parametrize("normalization", Normalization)
@pytest.mark.parametrize("samples", [0, 1, 100, 4000])
@pytest.mark.parametrize("training", [True, False])
def test_silence_and_clips_shorter_than_a_window_stay_finite(normalization, samples, training):
    model = network(normalization=normalization).float().train(training)
    logits = model(torch.zeros(1, max(samples, 1)), torch.tensor([samples])).logits
    logits.sum().backward()
    assert logits.isfinite().all()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    assert take_statistics(model).isfinite().all()


def test_the_unidirectional_default_hears_only_a_little_of_the_future():
    model, batch = network(UnidirectionalConfig, lookahead_context=3).eval(), waves(16_000)
    lengths = torch.full([4], 16_000)
    changed = batch.clone()
    changed[:, 12_000:] *= 9
    before, after = model(batch, lengths).logits, model(changed, lengths).logits
    torch.testing.assert_close(before[:, :15], after[:, :15])
    assert not torch.allclose(before[:, 25:], after[:, 25:])


@pytest.mark.parametrize(("rate", "window"), [(16_000, "hamming"), (22_050, "hann")])
def test_linear_features_match_torch_stft(rate, window):
    spect, wave = SpectConfig(rate, window=window, features=Features.linear), torch.randn(5280)
    size, hop = spect.window_samples, spect.hop_samples
    shape = getattr(torch, f"{window}_window")(size)
    expected = torch.stft(wave, size, hop, window=shape, return_complex=True).abs().log1p().T
    actual, _ = Spectrogram(spect, Normalization.utterance)(wave[None], torch.tensor([5280]))
    expected = (expected - expected.mean()) / expected.std()
    torch.testing.assert_close(actual[0], expected, atol=1e-4, rtol=0)


def test_no_mel_band_is_empty_and_they_rise_in_pitch():
    filters = mel_filters(SpectConfig(mel_bands=128))
    assert (filters.sum(0) > 0.9).all()
    assert (np.diff(filters.argmax(0)) >= 0).all()


def test_masks_hide_exactly_their_bands_and_frames():
    features = Spectrogram(SpectConfig(mel_bands=8), Normalization.per_band)
    wave, length = torch.randn(1, 800), torch.tensor([800])
    masks = Masks(torch.arange(8)[None] == 2, torch.arange(6)[None] == 4)
    expected = features(wave, length)[0].clone()
    expected[:, :, 2] = expected[:, 4] = 0
    torch.testing.assert_close(features(wave, length, masks)[0], expected)


def test_running_statistics_move_once_as_if_the_micro_batches_were_one():
    ours, theirs = MaskedBatchNorm(3), nn.BatchNorm1d(3)
    untouched, rows, real = copy.deepcopy(ours.state_dict()), [], []
    for lengths in ([5, 2], [3, 4]):
        x = torch.randn(2, 5, 3) + lengths[0]
        padding = Padding(torch.tensor(lengths), 5, x.device)
        output = ours(x, padding)
        torch.testing.assert_close(output[padding.real], nn.BatchNorm1d(3)(x[padding.real]))
        rows.append(take_statistics(ours))
        real.append(x[padding.real])
    torch.testing.assert_close(ours.state_dict(), untouched)
    BatchStatistics(ours).apply(torch.stack(rows))
    theirs(torch.cat(real))
    torch.testing.assert_close(ours.running_mean, theirs.running_mean)
    torch.testing.assert_close(ours.running_var, theirs.running_var)


@pytest.mark.parametrize("hiss", [0, 1e-4])
def test_normalising_by_speech_ignores_silence_around_a_clip_and_its_gain(hiss):
    torch.manual_seed(0)
    clip = functional.pad(torch.randn(16_000) * torch.hann_window(16_000), (320, 320))
    padded = 0.5 * functional.pad(clip, (16_000, 16_000))
    padded += hiss * torch.randn_like(padded)

    def change(normalization):
        features = Spectrogram(SpectConfig(), normalization)
        alone, inside = (features(x[None], torch.tensor([len(x)]))[0][0] for x in (clip, padded))
        return (inside[120:180] - alone[20:80]).abs().mean()

    assert change(Normalization.speech) < 0.01 < 0.5 < change(Normalization.utterance)


@given(st.integers(1, 20), st.sampled_from([1, 3, 7, 13]), st.integers(1, 4))
def test_a_raw_signals_convolution_matches_a_plain_one(frames, kernel, stride):
    torch.manual_seed(0)
    x, weight, bias = torch.randn(2, frames, 3), torch.randn(4, 3, kernel), torch.randn(4)
    plain = torch.conv1d(x.mT.double(), weight.double(), bias.double(), stride, kernel // 2)
    fast = convolve(x[:, :, None], weight[..., None], bias, (stride, 1))
    torch.testing.assert_close(fast[:, :, 0], plain.mT.float())


@given(st.integers(1, 20), st.integers(1, 30), st.sampled_from([(2, 2), (1, 2), (3, 1)]))
def test_a_wide_kernel_trains_on_what_it_gives_in_inference(frames, bands, stride):
    torch.manual_seed(0)
    x, weight, bias = torch.randn(2, frames, bands, 3), torch.randn(4, 3, 11, 21), torch.randn(4)
    with torch.no_grad():
        expected = convolve(x, weight, bias, stride)
    torch.testing.assert_close(convolve(x, weight, bias, stride), expected, atol=1e-4, rtol=1e-4)
