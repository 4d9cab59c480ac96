import io
import tarfile
from pathlib import Path

import numpy as np
import pytest
import soundfile
from praatio import textgrid
from pympi import Elan

from deepspeech_app.audio.decode import read_audio
from deepspeech_app.audio.inspection import inspect_audio
from deepspeech_app.clip import Clip
from deepspeech_app.config.commands import Corpus, PrepareConfig
from deepspeech_app.corpora.archives import unpack
from deepspeech_app.corpora.prepare import prepare
from deepspeech_app.corpora.readers import read_kaldi
from deepspeech_app.errors import UserError
from tests.data.test_peoples_manifests import save_parquet
from tests.support import media
from tests.support.runs import read_lines


def recording(name):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(name, np.full(80_000, 0.1), 8000, format="WAV")


def prepared(corpus, source="in", split="train", **keys):
    list(prepare(PrepareConfig(Corpus(corpus), source, "out", val_share=0, test_share=0, **keys)))
    rows = read_lines(f"out/{split}.jsonl")
    return [
        (
            Path(r["audio_filepath"]).name,
            r.get("offset"),
            r["duration"],
            r["text"],
            r.get("speaker"),
        )
        for r in rows
    ]


def save_elan(media="file:///C:/Users/ana/old%20name.wav", origin=None):
    eaf = Elan.Eaf()
    eaf.add_linked_file(media, mimetype="audio/x-wav", time_origin=origin)
    eaf.add_linguistic_type("same", "Symbolic_Association", False)
    eaf.add_linguistic_type("parts", "Symbolic_Subdivision", False)
    for who, start, words in (("Ana", 500, "ŋa bé"), ("Bo", 3000, "ko")):
        eaf.add_tier(f"ref@{who}", part=f"{who} K")
        eaf.add_annotation(f"ref@{who}", start, start + 1500, "001")
        eaf.add_tier(f"tx@{who}", "same", f"ref@{who}")
        eaf.add_ref_annotation(f"tx@{who}", f"ref@{who}", start + 1, words)
        eaf.add_tier(f"word@{who}", "parts", f"tx@{who}")
        [parent], previous = eaf.tiers[f"tx@{who}"][1], None
        for word in words.split():
            eaf.annotations[own := eaf.generate_annotation_id()] = f"word@{who}"
            eaf.tiers[f"word@{who}"][1][own], previous = (parent, word, previous, None), own
    Path("in").mkdir(exist_ok=True)
    eaf.to_file("in/story.eaf")


@pytest.mark.parametrize("tier", ["tx", "tx@*", ["tx@Ana", "tx@Bo"], "same", "word"])
def test_elans_dependent_tiers_take_their_parents_times_and_speakers(tier):
    save_elan()
    recording("in/story.wav")
    assert prepared("elan", tier=tier) == [
        ("story.wav", 0.5, 1.5, "ŋa bé", "Ana K"),
        ("story.wav", 3, 1.5, "ko", "Bo K"),
    ]


@pytest.mark.parametrize("tier", [None, "text"])
def test_an_unclear_tier_gets_a_list_with_samples(tier):
    save_elan()
    with pytest.raises(UserError, match=r"(?s)ref@Ana \(1\): '001'.*tx@Ana \(1\): 'ŋa bé'"):
        prepared("elan", tier=tier)


@pytest.mark.parametrize("name", ["in/media/Old Name.WAV", "in/old name.flac", "in/renamed.wav"])
def test_a_recording_that_was_moved_or_renamed_is_found(name):
    save_elan(origin=2000)
    recording(name)
    assert prepared("elan", tier="tx@Ana")[0][:2] == (Path(name).name, 2.5)


@pytest.mark.parametrize("names", [["a/story.wav", "b/story.wav"], ["one.wav", "two.wav"]])
def test_a_recording_is_not_guessed_among_several(names, caplog):
    save_elan()
    for name in names:
        recording(f"in/{name}")
    with pytest.raises(UserError, match="no usable recording"):
        prepared("elan", tier="tx")
    assert "in/story.eaf" in caplog.text


@pytest.mark.parametrize("own", [[], ["renamed.wav"]])
def test_a_session_never_takes_the_recording_of_another(own, caplog):
    for session, names in (("one", ["story.wav"]), ("two", own)):
        save_elan()
        Path("in", session).mkdir()
        Path("in/story.eaf").rename(f"in/{session}/story.eaf")
        for name in names:
            recording(f"in/{session}/{name}")
    assert [row[0] for row in prepared("elan", tier="tx@Ana")] == ["story.wav", *own]
    assert ("may belong to in/one/story.eaf" in caplog.text) == (not own)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>', "has a DOCTYPE"),
        ("<ANNOTATION_DOCUMENT>\n<TIER", "not valid XML.*line 2"),
        ("<a/>", "damaged ELAN file"),
        (" " * 50_000_001, "limit of 50 MB"),
    ],
    ids=range(4),
)
def test_a_bad_elan_file_is_refused(content, message):
    Path("a.eaf").write_text(content)
    with pytest.raises(UserError, match=message):
        prepared("elan", "a.eaf")


@pytest.mark.parametrize("form", ["long_textgrid", "short_textgrid"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_textgrids_in_each_form(form, encoding):
    recording("in/a.wav")
    grid = textgrid.Textgrid()
    grid.addTier(textgrid.IntervalTier("Ana - words", [(0.5, 2, 'ŋa "bé"')], 0, 10))
    grid.addTier(textgrid.PointTier("tones", [(1, "H")], 0, 10))
    grid.addTier(textgrid.IntervalTier("Bo - words", [(3, 4.5, "ko")], 0, 10))
    grid.save("a", form, includeBlankSpaces=True)
    Path("in/a.TextGrid").write_text(content := Path("a").read_text(), encoding, newline="\r\n")
    assert prepared("textgrid") == [
        ("a.wav", 0.5, 1.5, 'ŋa "bé"', "Ana"),
        ("a.wav", 3, 1.5, "ko", "Bo"),
    ]
    Path("in/a.TextGrid").write_text(content[: content.rindex("4.5") - 30])
    with pytest.raises(UserError, match="damaged"):
        prepared("textgrid")


SRT = """1
00:00:00,500 --> 00:00:02,000
{\\an8}<i>Fish</i> & <font color="red">chips</font>,
2 < 3

2
00:00:02,000 --> 00:00:03,000
[MUSIC] ♪

3
00:00:09,000 --> 00:00:11,000
- 1984
"""
VTT = """WEBVTT
Kind: captions

NOTE not spoken

first
00:00.500 --> 00:02.000 align:start
<v Ana><c.loud>Fish</c> &amp; <00:00:01.000>chips,
2 &lt; 3</v>

NOTE nor this

a-name
00:00:09.000 --> 00:00:11.000
1984
"""


@pytest.mark.parametrize(
    ("name", "content", "voice"), [("a.en.srt", SRT, None), ("a.vtt", VTT, "Ana")]
)
def test_subtitles_lose_their_markup_and_end_with_the_recording(name, content, voice):
    recording("in/a.wav")
    Path("in", name).write_text(content, "utf-8-sig", newline="\r\n")
    assert prepared("subtitles") == [
        ("a.wav", 0.5, 1.5, "Fish & chips, 2 < 3", voice),
        ("a.wav", 9, 1, "1984", None),
    ]


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_subtitles_follow_a_videos_clock_when_its_sound_starts_late(suffix):
    Path("in").mkdir()
    tone_at_2_s = np.sin(np.arange(64_000, dtype=np.float32) / 4) / 2
    tone_at_2_s[:32_000] = tone_at_2_s[48_000:] = 0
    media.encode_video(f"in/a.{suffix}", tone_at_2_s, 16_000, sound_starts=1.5)
    cues = "00:00:00,000 --> 00:00:01,000\nearly\n\n00:00:03,500 --> 00:00:04,500\ntone\n"
    Path("in/a.srt").write_text(cues)
    [(_, offset, duration, text, _)] = prepared("subtitles")
    heard = read_audio(Clip(f"in/a.{suffix}", offset, duration), 16_000)
    assert text == "tone"
    assert np.abs(heard.reshape(10, -1)).mean(axis=1).min() > 0.25
    assert "after its picture" in inspect_audio(f"in/a.{suffix}").warnings[0]


def test_a_subtitles_sounds_and_label_are_not_text_and_what_may_be_speech_is_named(caplog):
    recording("in/a.wav")
    Path("in/a.srt").write_text(
        "1\n00:00:01,000 --> 00:00:02,000\n&lrm;ANA: so (laughs)\n\n"
        "2\n00:00:03,000 --> 00:00:04,000\n(Do not tell.)\n"
    )
    assert [row[3:] for row in prepared("subtitles")] == [("so", "ANA"), ("(Do not tell.)", None)]
    assert "a.srt:6: '(Do not tell.)' reads as speech" in caplog.text
    assert "laughs" not in caplog.text


def test_an_empty_subtitle_file_is_reported(caplog):
    for name, content in (("a", SRT), ("b", "")):
        recording(f"in/{name}.wav")
        Path(f"in/{name}.srt").write_text(content)
    assert {row[0] for row in prepared("subtitles")} == {"a.wav"}
    assert "in/b.srt has no cues" in caplog.text


def test_one_of_two_subtitle_files_must_be_chosen():
    recording("in/a.wav")
    for language in ("en", "fr"):
        Path(f"in/a.{language}.srt").write_text(SRT.replace("1984", language))
    with pytest.raises(UserError, match=r"text_suffix=\.fr\.srt"):
        prepared("subtitles")
    assert prepared("subtitles", text_suffix=".fr.srt")[-1][3] == "fr"


@pytest.mark.parametrize("suffix", [".mb.cleaned", "mb.cleaned"])
def test_a_folder_with_any_text_suffix(suffix):
    recording("in/a.1.wav")
    for end in (".txt", ".mb", ".mb.cleaned"):
        Path(f"in/a.1{end}").write_text(end)
    assert prepared("folder", text_suffix=suffix) == [("a.1.wav", None, 10, ".mb.cleaned", None)]


@pytest.mark.parametrize(
    ("name", "split"),
    [("an4_test", "test"), ("eval2000", "test"), ("dev93", "val"), ("valencian_train", "train")],
)
def test_a_kaldi_folders_name_gives_its_split(name, split):
    recording(f"{name}/a.wav")
    Path(name, "wav.scp").write_text("a a.wav\n")
    Path(name, "text").write_text("a one\n")
    assert [clip.split for clip in read_kaldi(Path(name))] == [split]


def test_parquet_keeps_the_hubs_splits_and_puts_the_clips_in_the_target():
    recording("in/a.wav")
    for split in ("train", "validation"):
        rows = [("audio", "text"), ({"bytes": Path("in/a.wav").read_bytes(), "path": None}, split)]
        Path(save_parquet(rows)).rename(f"in/{split}-00000-of-00001.parquet")
    assert prepared("parquet", split="val")[0][2:4] == (10, "validation")
    assert read_lines("out/val.jsonl")[0]["audio_filepath"].startswith("clips/")


def test_tedliums_splits_of_links_are_followed_and_others_are_not(caplog):
    recording("a.wav")
    links = {f"legacy/train/{kind}": f"../../data/{kind}" for kind in ("sph", "stm")}
    links |= {
        f"legacy/test/{kind}/b.{kind}": f"../../train/{kind}/b.{kind}" for kind in ("sph", "stm")
    }
    links |= {"up": "../..", "absolute": "/", "here": ".", "here/far": "../../.."}
    with tarfile.open("ted.tgz", "w:gz") as tar:
        for name, goal in reversed(links.items()):
            (link := tarfile.TarInfo(f"ted/{name}")).type, link.linkname = tarfile.SYMTYPE, goal
            tar.addfile(link)
        for talk in "ab":
            tar.add("a.wav", f"ted/data/sph/{talk}.sph")
            line = f"{talk} 1 {talk} 1 2 <o> talk {talk}\n".encode()
            (member := tarfile.TarInfo(f"ted/data/stm/{talk}.stm")).size = len(line)
            tar.addfile(member, io.BytesIO(line))
    assert [row[3] for row in prepared("tedlium", "ted.tgz")] == ["talk a"]
    assert [row["text"] for row in read_lines("out/test.jsonl")] == ["talk b"]
    root = unpack(Path("ted.tgz"), Path("out")).resolve()
    assert all(path.resolve().is_relative_to(root) for path in root.rglob("*"))
    assert caplog.text.count("leads to nothing inside it") == 3
