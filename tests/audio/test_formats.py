from pathlib import Path

import av
import numpy as np
import pytest
import soundfile

from deepspeech_app.audio.decode import audio_seconds, read_audio, stream_audio
from deepspeech_app.audio.examine import examine
from deepspeech_app.data import examining

TONE = (0.3 * np.sin(2 * np.pi * 440 * np.arange(4 * 48_000) / 48_000)).astype(np.float32)
FORMATS = {
    **{f"{kind}.wav": ("WAV", kind) for kind in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "DOUBLE")},
    "a.flac": ("FLAC", None),
    "a.mp3": ("MP3", None),
    "a.ogg": ("OGG", "VORBIS"),
    "a.opus": ("OGG", "OPUS"),
    "a.sph": ("NIST", None),
}


def write(name):
    samples = TONE + np.random.default_rng(0).normal(0, 0.02, len(TONE)).astype(np.float32)
    if name in FORMATS:
        return soundfile.write(name, samples, 48_000, FORMATS[name][1], format=FORMATS[name][0])
    with av.open(name, "w") as container:
        stream = container.add_stream("aac" if "m4a" in name else "libopus", 48_000, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
        frame.sample_rate = 48_000
        container.mux([*stream.encode(frame), *stream.encode()])


@pytest.mark.parametrize("name", [*FORMATS, "a.m4a", "a.webm"])
def test_each_format_is_read_whole_in_part_and_in_pieces(name):
    write(name)
    assert audio_seconds(name) == pytest.approx(4, abs=0.05)
    assert examine(name).problem is None
    part = read_audio(name, 16_000, 1.0, 1.0)
    assert len(part) == 16_000
    assert np.abs(np.fft.rfft(part)).argmax() == 440
    streamed = np.concatenate(list(stream_audio(name, 16_000)))
    np.testing.assert_allclose(streamed, read_audio(name, 16_000), atol=1e-5)


@pytest.mark.parametrize("name", FORMATS)
def test_a_file_cut_short_is_found(name):
    write(name)
    data = Path(name).read_bytes()
    Path(name).write_bytes(data[: len(data) * 7 // 10])
    assert "cut short" in examine(name).problem


def test_a_wav_written_to_a_pipe_is_not_cut_short():
    write("PCM_16.wav")
    data = Path("PCM_16.wav").read_bytes()
    Path("piped.wav").write_bytes(data[:40] + b"\xff\xff\xff\xff" + data[44:])
    assert examine("piped.wav") == (4, None)


def test_a_file_is_examined_again_only_once_it_changes(monkeypatch):
    examined = []
    monkeypatch.setattr(examining, "examine", lambda path: examined.append(path) or examine(path))
    for samples in (TONE, None, TONE[:48_000]):
        if samples is not None:
            soundfile.write("a.wav", samples, 48_000)
        found = examining.examine_all(["a.wav"], deep=True)
    assert (len(examined), found["a.wav"].seconds) == (2, 1)
