import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from deepspeech_app.config.model import BidirectionalConfig, RnnType, UnidirectionalConfig
from deepspeech_app.errors import UserError
from tests.support.models import random_recogniser

SIGNAL = np.random.default_rng(0).normal(0, 0.1, 80_000) * np.sin(np.arange(80_000) / 3000)
SIGNAL = SIGNAL.astype(np.float32)
OTHER = {"rnn_type": RnnType.gru, "lookahead_context": 1, "layer_norm": False}
OTHER |= {"conv_kernels": [[3, 11], [3, 1]], "conv_strides": [[2, 2], [2, 2]]}


@pytest.mark.parametrize("options", [{}, OTHER])
@settings(max_examples=25)
@given(st.sampled_from([0, 1, 480, 5000, 79_999]), st.lists(st.integers(0, 80_000), max_size=30))
def test_any_chunking_gives_the_offline_output(options, length, cuts):
    recogniser = random_recogniser(UnidirectionalConfig, **options)
    stream = recogniser.model.frame_stream()
    chunks = np.split(SIGNAL[:length], sorted(cuts))
    streamed = np.concatenate([*map(stream.feed, chunks), stream.feed(SIGNAL[:0], last=True)])
    np.testing.assert_allclose(streamed, recogniser.run([SIGNAL[:length]])[0], atol=1e-4, rtol=0)


def test_frames_come_out_after_the_stated_delay():
    stream = random_recogniser(UnidirectionalConfig).model.frame_stream()
    delay = round(stream.delay_seconds * 16_000)
    assert [len(stream.feed(part)) for part in (SIGNAL[: delay - 1], SIGNAL[:1])] == [0, 1]


def test_bytes_at_another_rate_give_partial_text_and_then_the_offline_transcript():
    recogniser = random_recogniser(UnidirectionalConfig)
    pcm = (SIGNAL * 32767).astype("<i2")
    rows = recogniser.model.output.weight.data
    rows[0] = rows[1:].mean(0)  # so that the blank never wins
    soundfile.write("a.wav", pcm, 22_050)
    stream = recogniser.stream(22_050)
    data = pcm.tobytes()
    partials = [stream.feed(data[start : start + 7001]) for start in range(0, len(data), 7001)]
    text = stream.finish().text
    assert text == recogniser.transcribe("a.wav").text
    assert partials[-1]
    assert all(text.startswith(partial) for partial in partials)


def test_a_long_recording_goes_through_the_stream_with_the_same_result():
    recogniser = random_recogniser(UnidirectionalConfig)
    long = np.tile(SIGNAL, 17)
    np.testing.assert_allclose(recogniser.log_probs(long), recogniser.run([long])[0], atol=1e-4)


@pytest.mark.parametrize(
    ("cls", "options", "reason"),
    [
        (BidirectionalConfig, {}, "bidirectional"),
        (UnidirectionalConfig, {"normalization": "utterance"}, "whole utterance"),
    ],
)
def test_a_model_that_cannot_stream_says_why(cls, options, reason):
    with pytest.raises(UserError, match=reason):
        random_recogniser(cls, **options).stream()
