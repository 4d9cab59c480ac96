import tempfile

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from deepspeech_app.config.decoding import DecoderType, LmConfig
from deepspeech_app.config.model import BidirectionalConfig
from deepspeech_app.corpora.subtitle_writers import subtitles
from deepspeech_app.ctc.greedy import greedy_decode
from deepspeech_app.decoding.decoder import IncrementalDecoder, build_decoder
from deepspeech_app.inference.long_audio import windowed
from deepspeech_app.text.alphabet import Alphabet
from tests.support import tones
from tests.support.media import speech_like
from tests.support.models import ALPHABET, random_recogniser


def frames_of(path, labels=4):
    return np.log(np.eye(labels, dtype=np.float32)[path] * 0.96 + 0.01)


@given(st.integers(0, 999), st.integers(1, 1500))
def test_no_label_is_lost_or_doubled_though_windows_place_them_differently(seed, length):
    rng = np.random.default_rng(seed)
    truth = np.zeros(length, np.float32)
    places = np.cumsum(rng.integers(4, 12, length))
    truth[places[places < length - 3]] = rng.integers(1, 4, (places < length - 3).sum())

    def run(windows):  # a network that is up to two frames late, by chance
        paths = [np.append(np.zeros(rng.integers(3)), w)[: len(w)].astype(int) for w in windows]
        return list(map(frames_of, paths))

    joined = np.concatenate(list(windowed(run, np.array_split(truth, 7), 1, 128, 0)))
    assert len(joined) == length
    assert [token.label for token in greedy_decode(joined, 0)] == truth[truth > 0].tolist()


@settings(max_examples=15)
@given(st.integers(0, 999), st.sampled_from([0.3, 0.8, 3.0]), st.integers(1, 40))
def test_joined_clips_keep_their_words_and_times_and_are_heard_once(seed, pause, blocks):
    texts, recogniser = tones.sentences(30, seed), tones.tone_recogniser()
    with tempfile.NamedTemporaryFile(suffix=".wav") as file:
        times = tones.record(file.name, texts, pause)
        signal = soundfile.read(file.name, dtype="float32")[0]
    transcript = recogniser.decoder.decode_pieces(recogniser.frames(np.array_split(signal, blocks)))
    if pause > 0.7:
        assert transcript.text == " ".join(texts)
    assert transcript.text.replace(" ", "") == "".join(texts).replace(" ", "")
    assert transcript.words[-1].end == pytest.approx(times[-1, 1], abs=0.05)
    assert recogniser.model.heard <= len(signal)


def test_speech_with_no_pause_runs_in_windows():
    [text], recogniser = tones.sentences(1, words=(200, 201)), tones.tone_recogniser()
    assert recogniser.transcribe(tones.say(text)).text == text


def test_a_long_silence_does_not_reach_the_network():
    signal = np.concatenate([tones.say("abc"), np.zeros(16_000 * 100), tones.say("def")])
    recogniser = tones.tone_recogniser()
    words = recogniser.transcribe(
        signal + np.random.default_rng(0).normal(0, 1e-3, len(signal))
    ).words
    assert [(word.text, word.start) for word in words] == [("abc", 0), ("def", 100.18)]
    assert recogniser.model.heard < 16_000 * 10


def test_an_empty_signal_has_no_words():
    assert len(random_recogniser(BidirectionalConfig).log_probs(np.zeros(0))) == 0


def test_a_long_recording_has_as_many_frames_as_if_run_whole():
    signal = speech_like(45.005, 16_000)
    assert len(random_recogniser(BidirectionalConfig).log_probs(signal)) == 1501


@pytest.mark.parametrize(
    "config", [LmConfig(), LmConfig(DecoderType.beam, beam_width=2, top_paths=2)]
)
def test_segments_and_chunks_do_not_show_in_the_transcript(config):
    frames = frames_of([1, 0, 0, 0, 0, 2, 2, 3, 0, 1, 3] * 400)
    decoder = build_decoder(ALPHABET, 0.5, config)
    decoding = IncrementalDecoder(decoder)
    for chunk in np.array_split(frames, 13):
        decoding.feed(chunk)
    transcript = decoding.finish()
    assert transcript == decoder.decode(frames)
    assert transcript.text.split() == ["ab", "a"] * 400
    assert len(transcript.alternatives) == config.top_paths - 1
    last = transcript.words[-2]
    assert (last.start, last.end, last.confidence) == (399 * 5.5, 399 * 5.5 + 3.5, 0.97)


@pytest.mark.parametrize("count", [5, 100])
def test_a_stream_parts_its_words_at_pauses_but_keeps_an_early_letter(count):
    utterance = [1, 0, 2, 3, 2] + [0] * 10 + [1, 0, 2] + [0] * 20
    decoding = IncrementalDecoder(build_decoder(ALPHABET, 0.1, LmConfig()))
    for chunk in np.array_split(frames_of(utterance * count), 7):
        decoding.feed(chunk)
    assert decoding.finish().text.split() == ["ab", "bab"] * count


def test_subtitles_break_at_pauses_and_keep_text_as_text():
    decoder = build_decoder(Alphabet(("", "<", "b", " ")), 0.1, LmConfig())
    transcript = decoder.decode(frames_of([0, 1, 2, 3, 2] + [0] * 36_000 + [3, 2]))
    assert subtitles([(0, transcript)], vtt=True) == (
        "WEBVTT\n\n00:00:00.100 --> 00:00:01.000\n&lt;b b\n\n01:00:00.600 --> 01:00:01.200\nb\n"
    )
    assert subtitles([(0, transcript)], vtt=False).startswith(
        "1\n00:00:00,100 --> 00:00:01,000\n\u2039b b\n\n2"
    )


def test_a_words_confidence_is_that_of_its_least_certain_label():
    frames = np.log(np.array([[0.1, 0.9, 1e-9, 1e-9], [0.4, 1e-9, 0.6, 1e-9]], np.float32))
    [word] = build_decoder(ALPHABET, 0.1, LmConfig()).decode(frames).words
    assert (word.text, word.confidence) == ("ab", 0.6)
