import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepspeech_app.config.decoding import DecoderType, LmConfig
from deepspeech_app.config.model import BidirectionalConfig
from deepspeech_app.ctc.alignment import greedy_decode
from deepspeech_app.inference.decoder import IncrementalDecoder, build_decoder
from deepspeech_app.inference.long_audio import SecondPass, windowed
from deepspeech_app.inference.transcript import subtitles
from deepspeech_app.text.alphabet import Alphabet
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


def second_pass(path, pieces):
    """The first pass gives `path`. The second gives no spaces, and takes each "a" for a "b"."""
    look = SecondPass(
        lambda clips: [frames_of(np.array([0, 2, 2, 0])[clips[0].astype(int)])],
        ALPHABET,
        frame_samples=1,
        pause_frames=8,
        max_frames=30,
    )
    blocks = np.array_split(np.array(path, np.float32), pieces)
    frames = np.concatenate(
        list(look(lambda audio: (frames_of(b.astype(int)) for b in audio), blocks))
    )
    assert len(frames) == len(path)
    return build_decoder(ALPHABET, 0.1, LmConfig()).decode(frames).text


@given(st.lists(st.tuples(st.integers(1, 5), st.integers(0, 9)), min_size=1), st.integers(1, 9))
def test_each_utterance_is_heard_again_and_stays_a_word_of_its_own(words, pieces):
    path = []
    for letters, space_at in words:
        path += [1, 0] * letters + [0] * space_at + [3] + [0] * (9 - space_at)
    assert second_pass(path, pieces).split() == ["b" * letters for letters, _ in words]


@pytest.mark.parametrize("pieces", [1, 40])
def test_speech_with_no_pause_keeps_its_first_pass(pieces):
    assert second_pass([1, 0] * 100 + [3] + [0] * 10 + [1, 0], pieces) == "a" * 100 + " b"


def test_a_long_recording_has_as_many_frames_as_if_run_whole():
    signal = np.random.default_rng(0).normal(0, 0.1, 16_000 * 45 + 77)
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


def test_subtitles_break_at_pauses_and_keep_text_as_text():
    decoder = build_decoder(Alphabet(("", "<", "b", " ")), 0.1, LmConfig())
    transcript = decoder.decode(frames_of([0, 1, 2, 3, 2] + [0] * 36_000 + [3, 2]))
    assert subtitles(transcript, vtt=True) == (
        "WEBVTT\n\n00:00:00.100 --> 00:00:01.000\n&lt;b b\n\n01:00:00.600 --> 01:00:01.200\nb\n"
    )
    assert subtitles(transcript, vtt=False).startswith(
        "1\n00:00:00,100 --> 00:00:01,000\n\u2039b b\n\n2"
    )


def test_a_words_confidence_is_that_of_its_least_certain_label():
    frames = np.log(np.array([[0.1, 0.9, 1e-9, 1e-9], [0.4, 1e-9, 0.6, 1e-9]], np.float32))
    [word] = build_decoder(ALPHABET, 0.1, LmConfig()).decode(frames).words
    assert (word.text, word.confidence) == ("ab", 0.6)
