"""Filling in and aligning the segments of a user's own ELAN or Praat file."""

import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from praatio import textgrid
from pympi import Elan

from deepspeech_app.data.clips import load_clips
from tests.support import tones
from tests.support.processes import run

SAID = ["abc def", "bad lad kick", "face life", "high jackal"]


def command(name, *words, code=0):
    return run(name, "model.model_path=tones", *words, code=code, hooks=[tones.install])


@pytest.fixture
def times():
    """Each sentence's, in milliseconds and with some room."""
    return [(round(1000 * a) - 200, round(1000 * b) + 200) for a, b in tones.record("a.wav", SAID)]


def save_eaf(times, texts):
    """Two speakers take turns. Each has a timed tier, and the text on one that refers to it."""
    eaf = Elan.Eaf()
    eaf.add_linked_file("file:///elsewhere/a.wav", "./a.wav", "audio/x-wav")
    eaf.add_language("und")
    eaf.add_controlled_vocabulary("moods")
    eaf.add_cv_entry("moods", "m1", [("glad", "und", "")])
    eaf.add_linguistic_type("text", "Symbolic_Association", False)
    for first, speaker in enumerate(("Ana", "Bo")):
        eaf.add_tier(f"ref@{speaker}", part=speaker)
        eaf.add_tier(f"tx@{speaker}", "text", f"ref@{speaker}", part=speaker)
        for (start, end), text in list(zip(times, texts, strict=True))[first::2]:
            eaf.add_annotation(f"ref@{speaker}", start, end, "")
            eaf.add_ref_annotation(f"tx@{speaker}", f"ref@{speaker}", start + 1, text)
    eaf.add_property("lastUsedAnnotationId", 900)
    eaf.to_file("a.eaf")
    unknown = '<!-- mine --><REF_LINK_SET LINK_SET_ID="s"/></ANNOTATION_DOCUMENT>'
    Path("a.eaf").write_text(Path("a.eaf").read_text().replace("</ANNOTATION_DOCUMENT>", unknown))


def assert_holds_all_of(copy, original):
    """Every part is there as it was, and in its order."""

    def parts(path):
        root = ElementTree.parse(path).getroot()
        found = [part for part in root if part.tag not in ("HEADER", "TIME_ORDER")]
        found += [*root.iter("TIME_SLOT"), *root.iter("MEDIA_DESCRIPTOR")]
        return [ElementTree.tostring(part).strip() for part in found]

    theirs = parts(original)
    assert [part for part in parts(copy) if part in theirs] == theirs
    assert "<!-- mine -->" in Path(copy).read_text()
    names = [each.get("ANNOTATION_ID") for each in ElementTree.parse(copy).iterfind("*/*/*")]
    assert len(set(names)) == len(names)


def test_transcribe_fills_each_speakers_segments_in_a_copy(times):
    save_eaf(times, ["", "my own", "", ""])
    command("transcribe", "manifest=a.eaf", "tier=tx", "output=b.eaf")
    assert_holds_all_of("b.eaf", "a.eaf")
    copy = Elan.Eaf("b.eaf")
    for first, speaker in enumerate(("Ana", "Bo")):
        found = [each[:3] for each in copy.get_annotation_data_for_tier(f"tx-draft@{speaker}")]
        assert found == [(*span, text) for span, text in zip(times, SAID, strict=True)][first::2]
        assert copy.get_parameters_for_tier(f"tx-draft@{speaker}")["PARTICIPANT"] == speaker
    assert ("lastUsedAnnotationId", "904") in copy.get_properties()

    assert are_drafts("elan", "b.eaf", "tx") == {False}
    assert are_drafts("elan", "b.eaf", "tx-draft") == {True}
    command("transcribe", "manifest=b.eaf", "tier=tx@Bo", "output=c.eaf")
    assert "tx-draft2@Bo" in Elan.Eaf("c.eaf").tiers


def test_align_puts_timed_words_under_their_text(times):
    save_eaf(times, ["Abc, def!", "", *SAID[2:]])
    command("align", "manifest=a.eaf", "tier=tx", "output=b.eaf")
    assert_holds_all_of("b.eaf", "a.eaf")
    copy = Elan.Eaf("b.eaf")
    words = copy.get_annotation_data_for_tier("tx-words@Ana")
    assert [word[2] for word in words] == ["Abc,", "def!", "face", "life"]
    assert words[1][0] == pytest.approx(times[0][0] + 200 + 4 * 60, abs=60)
    assert copy.get_parameters_for_tier("tx-words@Ana")["PARENT_REF"] == "ref@Ana"


@pytest.mark.parametrize("form", ["long_textgrid", "short_textgrid"])
def test_a_textgrid_keeps_its_text_and_gains_tiers(times, form):
    grid = textgrid.Textgrid(0, 12)
    spans = [(start / 1000, end / 1000) for start, end in times]
    grid.addTier(textgrid.IntervalTier("Ana", [(*span, "x") for span in spans[:3]], 0, 12))
    grid.addTier(textgrid.PointTier("tones", [(1, 'H "x"')], 0, 12))
    grid.save("a.TextGrid", form, True)
    command("transcribe", "manifest=a.TextGrid", "tier=Ana", "output=b.TextGrid")
    command("align", "manifest=b.TextGrid", "tier=Ana-draft", "output=c.TextGrid")
    theirs = Path("a.TextGrid").read_text()
    assert theirs[theirs.index('"IntervalTier"') :].rstrip() in Path("c.TextGrid").read_text()
    copy = textgrid.openTextgrid("c.TextGrid", False)
    drafts = list(map(tuple, copy.getTier("Ana-draft").entries))
    assert drafts == [(*span, text) for span, text in zip(spans, SAID[:3], strict=False)]
    words = [word.label for word in copy.getTier("Ana-draft-words").entries]
    assert words == " ".join(SAID[:3]).split()


def are_drafts(corpus, source, tier):
    shares = "val_share=0", "test_share=0", "overwrite=true"
    run("prepare", f"corpus={corpus}", f"source={source}", f"tier={tier}", "target=back", *shares)
    return set(load_clips(["back/train.jsonl"]).is_draft.tolist())


@pytest.mark.parametrize(("corpus", "suffix"), [("elan", "eaf"), ("textgrid", "TextGrid")])
def test_drafts_stay_drafts_in_another_folder_until_their_words_change(times, corpus, suffix):
    command("transcribe", "audio_path=a.wav", f"output=a.{suffix}")
    command("transcribe", f"manifest=a.{suffix}", "tier=utterances", f"output=b.{suffix}")
    Path("sent").mkdir()
    shutil.copy("a.wav", "sent/b.wav")
    sent = Path(shutil.copy(f"b.{suffix}", "sent"))
    for tier in ("utterances", "words", "utterances-draft"):
        assert are_drafts(corpus, sent, tier) == {True}
    sent.write_text(sent.read_text().replace("face life", "face lift", 1))
    assert are_drafts(corpus, sent, "utterances") == {False}
    assert are_drafts(corpus, sent, "utterances-draft") == {True}


def test_a_tier_of_words_is_not_drafted(times):
    eaf = Elan.Eaf()
    eaf.add_linguistic_type("parts", "Symbolic_Subdivision", False)
    eaf.add_tier("word", "parts", "default")
    eaf.add_annotation("default", *times[0])
    eaf.add_ref_annotation("word", "default", times[0][0] + 1, "abc")
    [first] = eaf.tiers["word"][1]
    eaf.add_ref_annotation("word", "default", times[0][0] + 1, "def", prev=first)
    eaf.to_file("a.eaf")
    refused = command("transcribe", "manifest=a.eaf", "tier=word", "output=b.eaf", code=2)
    assert "Name the tier above it" in refused.err


def test_a_recording_that_is_too_short_is_one_error(times):
    save_eaf([(start + 60_000, end + 60_000) for start, end in times], SAID)
    refused = command("transcribe", "manifest=a.eaf", "tier=tx", "output=b.eaf", code=1)
    assert refused.err.count("a.wav") == 1
    assert "has 4 segments after that" in refused.err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("manifest=a.eaf tier=tx output=a.eaf", "one of this command's inputs"),
        ("manifest=a.eaf tier=tx output=a.srt", "with the same suffix"),
        ("manifest=a.eaf output=b.eaf", "ref@Ana (2)"),
        ("audio_path=a.wav tier=tx", "it needs manifest=FILE.eaf"),
    ],
)
def test_what_cannot_be_done_is_refused(times, words, message):
    save_eaf(times, SAID)
    assert message in command("transcribe", *words.split(), code=2).err


def test_drafts_stay_drafts_and_keep_their_recording_through_copies_of_copies(times):
    save_eaf(times, SAID)
    stale = Path("a.eaf").read_text().replace("a.wav", "lost.wav")
    Path("a.eaf").write_text(stale)
    command("transcribe", "manifest=a.eaf", "tier=tx", "output=b.eaf")
    command("align", "manifest=b.eaf", "tier=tx", "output=c.eaf")
    assert_holds_all_of("c.eaf", "a.eaf")
    assert len(Elan.Eaf("c.eaf").media_descriptors) == 2
    assert are_drafts("elan", "c.eaf", "tx-draft") == {True}
