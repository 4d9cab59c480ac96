import logging
import shutil
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from deepspeech_app.audio import decode, ffmpeg
from deepspeech_app.audio.decode import audio_seconds, decode_blocks, read_audio, stream_audio
from deepspeech_app.audio.inspection import inspect_audio
from deepspeech_app.audio.source import find_audio
from deepspeech_app.clip import Clip
from deepspeech_app.errors import AudioError
from tests.support.media import encode, speech_like

RATE, SECONDS = 16_000, 32
SOUND = speech_like(SECONDS, RATE)
BY_SNDFILE = {
    "a.wav": {},
    "a.flac": {},
    "a.ogg": {},
    "a.opus": {"format": "OGG", "subtype": "OPUS"},
    "a.mp3": {},
    "gsm.wav": {"subtype": "GSM610"},
    "g721.wav": {"subtype": "G721_32"},
    "adpcm.wav": {"subtype": "IMA_ADPCM"},
}
BY_FFMPEG = {
    "a.m4a": "aac",
    "alac.m4a": "alac",
    "a.aac": "aac",
    "a.mkv": "aac",
    "flac.mka": "flac",
    "a.webm": "libopus",
    "a.avi": "libmp3lame",
    "a.mov": "pcm_s16le",
}
DAMAGED = [
    "no-length.mp3",
    "joined.mp3",
    "joined.ogg",
    "size-zero.wav",
    "size-stale.wav",
    "piped.flac",
]
LOSSLESS = ("wav", "flac", "mka", "mov")
OPUS_NOISE = 0.1  # libsndfile's decoder is in another state after a seek, and stays so


def patched(path, at, data):
    old = Path(path).read_bytes()
    return old[:at] + data + old[at + len(data) :]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("audio")
    for name, options in BY_SNDFILE.items():
        soundfile.write(folder / name, SOUND, RATE, **options)
    for name, codec in BY_FFMPEG.items():
        encode(folder / name, SOUND, codec, RATE)
    encode(folder / "thin.mp3", SOUND, "libmp3lame", RATE, bit_rate=8000)
    loud = np.concatenate([np.random.default_rng(0).uniform(-0.5, 0.5, 4000), SOUND[4000:]])
    encode(folder / "no-length.mp3", loud.astype("f"), "libmp3lame", RATE, 472, write_xing="0")
    for suffix in ("mp3", "ogg"):
        parts = [folder / f"{number}.{suffix}" for number in (0, 1)]
        for part, samples in zip(parts, np.split(SOUND, [3 * RATE]), strict=True):
            soundfile.write(part, samples, RATE)
        (folder / f"joined.{suffix}").write_bytes(b"".join(map(Path.read_bytes, parts)))
    (folder / "size-zero.wav").write_bytes(patched(folder / "a.wav", 40, bytes(4)))
    (folder / "size-stale.wav").write_bytes(patched(folder / "a.wav", 40, b"\0\x80\0\0"))
    (folder / "piped.flac").write_bytes(patched(folder / "a.flac", 22, bytes(4)))
    return folder


def whole(path):
    blocks = list(decode_blocks(Clip(str(path))))
    return np.concatenate([block for block, _ in blocks]), blocks[0][1]


@pytest.mark.parametrize("name", [*BY_SNDFILE, *BY_FFMPEG, *DAMAGED, "thin.mp3"])
def test_any_segment_equals_that_slice_of_the_whole(folder, name):
    samples, rate = whole(path := str(folder / name))
    assert len(samples) / rate == pytest.approx(SECONDS, abs=0.25)
    assert audio_seconds(path) == inspect_audio(path).seconds == len(samples) / rate
    is_exact = (name.endswith(LOSSLESS) and "gsm" not in name) or "alac" in name
    # A shift of one sample would give 0.02 or more. Opus in Ogg has a test of its own for that.
    noise = OPUS_NOISE if name == "a.opus" else 0.01

    @settings(max_examples=12)
    @given(st.integers(0, 31_000), st.integers(1, 2000))
    def check(start_ms, milliseconds):
        found = read_audio(Clip(path, start_ms / 1000, milliseconds / 1000), rate)
        expected = samples[start_ms * rate // 1000 :][: milliseconds * rate // 1000]
        np.testing.assert_allclose(found, expected, rtol=0, atol=0 if is_exact else noise)

    check()
    last = read_audio(Clip(path, 31.75, 0.2), rate)
    np.testing.assert_allclose(last, samples[round(31.75 * rate) :][: rate // 5], atol=0.01)


def test_a_segment_of_opus_is_not_shifted_by_a_sample(folder):
    path = str(folder / "a.opus")
    samples, _ = whole(path)
    for start in range(1000, 30 * RATE, 7001):
        found = read_audio(Clip(path, start / RATE, 1), RATE)
        errors = {shift: np.std(found - samples[start + shift :][:RATE]) for shift in (-1, 0, 1)}
        assert errors[0] < min(errors[-1], errors[1])


@pytest.mark.parametrize("name", BY_SNDFILE)
def test_files_that_libsndfile_reads_rightly_keep_its_samples(folder, name):
    with soundfile.SoundFile(folder / name) as file:
        expected = file.read(file.frames, dtype="float32")
    np.testing.assert_array_equal(whole(folder / name)[0], expected)


@pytest.mark.parametrize("tail", [b"LIST\0\4\0\0" + b"x" * 1024, b"ID3" + b"x" * 999, bytes(9000)])
def test_metadata_and_padding_after_a_wavs_audio_are_not_heard(folder, tail):
    Path("a.wav").write_bytes((folder / "a.wav").read_bytes() + tail)
    assert inspect_audio("a.wav")[:3] == (SECONDS, None, [])


@pytest.mark.parametrize("name", ["size-zero.wav", "size-stale.wav"])
def test_a_wav_with_too_small_a_size_is_read_whole_with_a_warning(folder, name):
    np.testing.assert_array_equal(whole(folder / name)[0], whole(folder / "a.wav")[0])
    assert "more audio than its header says" in inspect_audio(str(folder / name)).warnings[0]


@pytest.mark.parametrize(
    "suffix", ["wav", "flac", "ogg", "aiff", "au", "caf", "rf64", "m4a", "wma"]
)
def test_joined_files_that_cannot_be_read_whole_are_refused(suffix):
    path = Path(f"a.{suffix}")
    if codec := {"m4a": "aac", "wma": "wmav2"}.get(suffix):
        encode(path, SOUND[:RATE], codec, RATE, bit_rate=32_000)
    else:
        soundfile.write(path, SOUND[:RATE], RATE)
    assert not inspect_audio(path.name).problem
    path.write_bytes(path.read_bytes() * 2)
    assert "files end to end" in inspect_audio(path.name).problem
    for source in (Clip(path.name), Clip(path.name, 0.5, 0.5)):
        with pytest.raises(AudioError, match="files end to end"):
            next(stream_audio(source, RATE))


def test_a_tag_between_two_wav_files_does_not_hide_the_second(folder):
    Path("a.wav").write_bytes(((folder / "a.wav").read_bytes() + b"TAG" + bytes(125)) * 2)
    assert "files end to end" in inspect_audio("a.wav").problem


@pytest.mark.parametrize("name", ["a.m4a", "a.mp3", "a.webm", "gsm.wav"])
def test_a_late_segment_decodes_no_more_than_an_early_one(folder, name, monkeypatch):
    path, fed, feed = str(folder / name), [], ffmpeg._Decoder.feed
    read_audio(Clip(path, 5, 1), RATE)  # makes the index
    monkeypatch.setattr(ffmpeg._Decoder, "feed", lambda *given: fed.append(feed(*given)))
    counts = []
    for offset in (5, 30):
        fed.clear()
        read_audio(Clip(path, offset, 1), RATE)
        counts.append(len(fed))
    assert 0 < counts[1] < 1.6 * counts[0]


def test_a_file_that_vanishes_as_it_is_opened_keeps_its_decoder(folder, monkeypatch):
    shutil.copy(folder / "a.opus", "a.opus")
    expected, open_file = whole("a.opus")[0], decode.open_encoded
    monkeypatch.setattr(decode, "open_encoded", lambda c: (open_file(c), Path(c.path).unlink())[0])
    np.testing.assert_array_equal(whole("a.opus")[0], expected)


def test_channels_that_cancel_are_heard_with_a_warning(caplog):
    soundfile.write("a.wav", np.stack([SOUND, -0.9 * SOUND], 1), RATE, "FLOAT")
    np.testing.assert_array_equal(np.concatenate(list(stream_audio(Clip("a.wav"), RATE))), SOUND)
    assert "a.wav has two channels that cancel" in caplog.text
    assert inspect_audio("a.wav").problem is None
    other = speech_like(SECONDS, RATE, 1)
    soundfile.write("b.wav", np.stack([SOUND, other], 1), RATE, "FLOAT")
    np.testing.assert_allclose(whole("b.wav")[0], (SOUND + other) / 2, atol=1e-7)


@pytest.mark.parametrize(("lost", "is_cut"), [(0.07, False), (0.3, True)])
def test_a_file_that_is_only_a_little_short_is_used(folder, lost, is_cut):
    Path("a.wav").write_bytes((folder / "a.wav").read_bytes()[: -round(2 * RATE * lost)])
    assert bool(inspect_audio("a.wav").problem) == is_cut


@pytest.mark.parametrize(
    "script",
    ["ffconcat version 1.0\nfile a.wav\n", "#EXTM3U\n#EXT-X-TARGETDURATION:9\n#EXTINF:9,\na.wav\n"],
)
def test_a_playlist_is_not_followed(folder, script):
    shutil.copy(folder / "a.wav", "a.wav")
    Path("list.m4a").write_text(script)
    assert "cannot be read as audio" in inspect_audio("list.m4a").problem


def test_a_video_without_sound_holds_no_audio():
    with av.open("a.mkv", "w") as file:
        stream = file.add_stream("ffv1", width=16, height=16)
        file.mux([*stream.encode(av.VideoFrame(16, 16, "yuv420p")), *stream.encode()])
    assert inspect_audio("a.mkv").problem == "holds no audio"


def test_videos_and_linked_folders_are_found_and_other_files_are_counted(caplog):
    for name in ("in/a.MOV", "in/b.mkv", "in/c.doc", "in/d.doc", "in/own/e.wav", "out/f.wav"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()
    for link, goal in {"more": "../out", "again": "own", "own/loop": "..", "x": "gone"}.items():
        Path("in", link).symlink_to(goal)
    with caplog.at_level(logging.INFO, "deepspeech_app"):
        found = [path.as_posix() for path in find_audio(Path("in"))]
    assert found == ["in/a.MOV", "in/b.mkv", "in/more/f.wav", "in/own/e.wav"]
    assert "passed over 2 other files (2 .doc)" in caplog.text
    assert "in/x is a link that leads nowhere" in caplog.text
