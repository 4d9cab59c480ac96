import numpy as np
import pytest
import soundfile

from deepspeech_app.audio.augment import (
    augment,
    draw_masks,
    mix,
    pad_with_silence,
    through_telephone,
)
from deepspeech_app.audio.decode import read_audio
from deepspeech_app.audio.noises import find_noises
from deepspeech_app.audio.samples import as_samples
from deepspeech_app.clip import Clip
from deepspeech_app.config.data import AugmentationConfig
from deepspeech_app.errors import AudioError


def tone(hertz, rate=16_000, seconds=1):
    return (0.5 * np.sin(2 * np.pi * hertz * np.arange(rate * seconds) / rate)).astype(np.float32)


def augmented(samples, config, noises=(), seed=0, speed=1):
    return augment(samples, 16_000, speed, noises, config, np.random.default_rng(seed), pytest.fail)


@pytest.mark.parametrize(("rate", "gains"), [(8000, [1]), (44_100, [1.5, 0.5]), (48_000, [1] * 6)])
def test_any_rate_and_channel_count_gives_the_same_samples(rate, gains):
    soundfile.write("a.wav", np.outer(tone(440, rate), gains), rate)
    np.testing.assert_allclose(
        read_audio(Clip("a.wav"), 16_000)[300:-300], tone(440)[300:-300], atol=1e-3
    )


def test_a_segment_is_read_from_its_offset():
    ramp = np.linspace(0, 1, 16_000, dtype=np.float32)
    soundfile.write("a.wav", ramp, 16_000, subtype="FLOAT")
    np.testing.assert_array_equal(read_audio(Clip("a.wav", 0.25, 0.5), 16_000), ramp[4000:12_000])


def test_samples_that_are_not_numbers_are_refused_by_name():
    soundfile.write("a.wav", np.array([0, np.nan, 0]), 16_000, subtype="FLOAT")
    with pytest.raises(AudioError, match=r"a\.wav holds samples that are not finite"):
        read_audio(Clip("a.wav"), 16_000)


def test_a_faster_clip_is_shorter_and_higher():
    changed = augmented(tone(400), AugmentationConfig(), speed=1.25)
    assert len(changed) == 12_800
    assert np.abs(np.fft.rfft(changed)).argmax() * 16_000 / len(changed) == 500


def test_noise_shorter_than_the_clip_is_looped_at_the_level_asked_for():
    added = mix(tone(400), tone(1000)[:1600], 0.25) - tone(400)
    assert added[-1600:].std() == pytest.approx(0.25 * tone(400).std(), rel=1e-3)


def test_silent_noise_adds_nothing(tmp_path):
    soundfile.write("quiet.wav", np.zeros(100), 8000)
    config = AugmentationConfig(speed_volume_perturb=False, noise_prob=1, noise_min=0.5)
    changed = augmented(tone(400), config, find_noises(tmp_path))
    np.testing.assert_array_equal(changed, tone(400))


def test_masks_stay_within_their_limits():
    config = AugmentationConfig(
        band_masks=2, band_mask_share=0.1, time_masks_per_second=1, time_mask_seconds=0.1
    )
    drawn = [draw_masks(60, 300, 0.01, config, np.random.default_rng(n)) for n in range(200)]
    assert max(bands.sum() for bands, _ in drawn) == 12
    assert 20 < max(frames.sum() for _, frames in drawn) <= 30


def test_padding_is_silence_or_noise_far_below_the_clip():
    levels = []
    for seed in range(20):
        padded = pad_with_silence(tone(400), 3000, 5000, np.random.default_rng(seed))
        assert (len(padded), padded.dtype) == (24_000, np.float32)
        assert (padded[3000:19_000] - tone(400)).std() < 0.1 * tone(400).std()
        levels.append(padded[-5000:].std() / tone(400).std())
    assert min(levels) == 0 < 0.01 < max(levels) < 0.1


def test_a_telephone_keeps_low_tones_and_removes_high_ones():
    heard = through_telephone(tone(1000) + tone(5000), 16_000)
    np.testing.assert_allclose(heard[300:-300], tone(1000)[300:-300], atol=1e-3)


def test_gains_span_the_decibels_asked_for():
    config = AugmentationConfig(gain_db=6)
    peaks = [augmented(np.ones(4, np.float32), config, seed=seed)[0] for seed in range(200)]
    assert (min(peaks), max(peaks)) == pytest.approx((0.5, 2), rel=0.03)


def test_noise_prob_is_the_share_of_clips_that_get_noise():
    soundfile.write("noise.wav", tone(1000), 16_000)
    config = AugmentationConfig(speed_volume_perturb=False, noise_prob=0.2, noise_min=0.5)
    clip = tone(400)[:80]
    noises = find_noises(".")
    is_noisy = [(augmented(clip, config, noises, seed) != clip).any() for seed in range(300)]
    assert np.mean(is_noisy) == pytest.approx(0.2, abs=0.06)


@pytest.mark.parametrize(("dtype", "half"), [(np.int16, 2**14), (np.int32, 2**30)])
def test_integer_samples_are_scaled_by_their_own_range(dtype, half):
    assert as_samples(np.array([half, -half], dtype)).tolist() == [0.5, -0.5]
