import zlib
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile

from deepspeech_app.audio import inspection
from deepspeech_app.audio.decode import audio_seconds, decode_blocks, read_audio, stream_audio
from deepspeech_app.audio.inspection import inspect_audio
from deepspeech_app.clip import Clip, Member
from deepspeech_app.errors import AudioError
from deepspeech_app.storage.store import open_store, put_bytes
from tests.support.media import encode, speech_like
from tests.support.proxy import BUCKET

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
    assert inspect_audio(name).problem is None
    part = read_audio(Clip(name, 1.0, 1.0), 16_000)
    assert len(part) == 16_000
    assert np.abs(np.fft.rfft(part)).argmax() == 440
    streamed = np.concatenate(list(stream_audio(Clip(name), 16_000)))
    np.testing.assert_allclose(streamed, read_audio(Clip(name), 16_000), atol=1e-5)


@pytest.mark.parametrize("name", FORMATS)
def test_a_file_cut_short_is_found(name):
    write(name)
    data = Path(name).read_bytes()
    Path(name).write_bytes(data[: len(data) * 7 // 10])
    assert "cut short" in inspect_audio(name).problem


def complaints(name):
    """What a whole decode says of a file, in warnings or in its error."""
    said = []
    try:
        list(decode_blocks(Clip(name), said.append))
    except AudioError as error:
        said.append(str(error))
    return " ".join(said)


@pytest.mark.parametrize(
    "suffix",
    [
        "wav",
        "flac",
        "ogg",
        "mp3",
        "aiff",
        "au",
        "caf",
        "w64",
        "rf64",
        "m4a",
        "mov",
        "mkv",
        "webm",
        "avi",
    ],
)
def test_decoding_says_that_a_file_is_cut_short_in_any_container(suffix):
    codecs = {"m4a": "aac", "mov": "pcm_s16le", "mkv": "aac", "webm": "libopus", "avi": "mp3"}
    name, sound = f"a.{suffix}", speech_like(6, 16_000)
    if suffix in codecs:
        encode(name, sound, codecs[suffix], 16_000, movflags="faststart")
    else:
        soundfile.write(name, sound, 16_000)
    assert not complaints(name)
    data = Path(name).read_bytes()
    Path(name).write_bytes(data[: len(data) * 7 // 10])
    assert "cut short" in complaints(name)


def test_a_wav_with_only_its_header_is_cut_short():
    write("PCM_16.wav")
    Path("a.wav").write_bytes(Path("PCM_16.wav").read_bytes()[:44])
    assert complaints("a.wav") == "is cut short, after 0.00 s"


def test_a_live_webm_and_an_mp4_with_a_trailer_are_not_cut_short():
    encode("live.webm", TONE, "libopus", 48_000, live="1")
    write("a.m4a")
    Path("a.m4a").write_bytes(Path("a.m4a").read_bytes() + b"made by a phone")
    assert not complaints("live.webm")
    assert not complaints("a.m4a")


def test_a_wav_written_to_a_pipe_is_not_cut_short():
    write("PCM_16.wav")
    data = Path("PCM_16.wav").read_bytes()
    Path("piped.wav").write_bytes(data[:40] + b"\xff\xff\xff\xff" + data[44:])
    assert inspect_audio("piped.wav")[:2] == (4, None)


def test_a_file_is_examined_again_only_once_it_changes(monkeypatch):
    examined = []
    monkeypatch.setattr(
        inspection, "inspect_audio", lambda path: examined.append(path) or inspect_audio(path)
    )
    for samples in (TONE, None, TONE[:48_000]):
        if samples is not None:
            soundfile.write("a.wav", samples, 48_000)
        found = inspection.inspect_files(["a.wav"], inspection.Depth.SAMPLES)
    assert (len(examined), found["a.wav"].seconds) == (2, 1)


@pytest.mark.parametrize("name", ["PCM_16.wav", "a.flac", "a.opus", "a.m4a"])
@pytest.mark.parametrize("is_remote", [False, True])
def test_a_stored_segment_or_a_shards_member_equals_that_of_the_loose_file(
    name, is_remote, request
):
    write(name)
    data = Path(name).read_bytes()
    folder = f"gs://{BUCKET}/{request.getfixturevalue('cloud').folder}" if is_remote else "."
    put_bytes(open_store(folder), "shard", b"before" + data + b"after")
    put_bytes(open_store(folder), "whole", data)
    expected = read_audio(Clip(name, 1.0, 0.5), 16_000)
    np.testing.assert_array_equal(read_audio(Clip(f"{folder}/whole", 1.0, 0.5), 16_000), expected)
    member = Member(f"{folder}/shard", 6, len(data), zlib.crc32(data))
    packed = Clip("gone.wav", 1.0, 0.5, channel=3, member=member)  # a member is cut already
    np.testing.assert_array_equal(read_audio(packed, 16_000), read_audio(Clip(name), 16_000))
    message = "shard is damaged in bytes" if is_remote else "shard ends before byte"
    with pytest.raises(AudioError, match=message):
        read_audio(packed._replace(member=member._replace(start=20)), 16_000)


def test_a_duration_without_an_offset_limits_nothing():
    soundfile.write("a.wav", TONE, 48_000, "FLOAT")
    np.testing.assert_array_equal(read_audio(Clip("a.wav", duration=0.1), 48_000), TONE)


def test_a_source_picks_one_channel():
    soundfile.write("a.wav", np.stack([TONE, TONE / 2], axis=1), 48_000, "FLOAT")
    np.testing.assert_array_equal(read_audio(Clip("a.wav", channel=1), 48_000), TONE / 2)
    with pytest.raises(AudioError, match=r"a\.wav has no channel 2"):
        read_audio(Clip("a.wav", channel=2), 48_000)


def test_a_tag_that_is_not_utf_8_does_not_matter():
    soundfile.write("plain.wav", np.random.default_rng(0).normal(0, 0.1, 16_000), 16_000)
    with av.open("plain.wav") as source, av.open("tagged.mka", "w", "matroska") as target:
        target.metadata["title"] = "caf#"
        stream = target.add_stream_from_template(source.streams.audio[0])
        for packet in source.demux():
            if packet.size:
                packet.stream = stream
                target.mux(packet)
    Path("tagged.mka").write_bytes(Path("tagged.mka").read_bytes().replace(b"caf#", b"caf\xe9"))
    tagged, plain = (read_audio(Clip(name), 16_000) for name in ("tagged.mka", "plain.wav"))
    np.testing.assert_array_equal(tagged, plain)
