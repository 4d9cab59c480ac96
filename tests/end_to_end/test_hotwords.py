import gzip
import string
from pathlib import Path

import pytest

import deepspeech_app
from deepspeech_app.decoding.phrases import spelled
from deepspeech_app.text.alphabet import Alphabet
from tests.support.processes import run


@pytest.fixture
def model(uninterrupted):
    """It is so unsure that a heavy hotword wins anywhere."""
    return uninterrupted("training.max_steps=1", "optim.learning_rate=1e-6", "model=unidirectional")


@pytest.fixture
def transcribe(model, corpus):
    command = "transcribe", f"model.model_path={model}", f"audio_path={corpus}/val0.wav"
    return lambda *more, code=0: run(*command, *more, code=code)


def test_a_list_a_file_and_python_agree_and_a_changed_file_is_noticed(transcribe, model, corpus):
    heavy, clip = "lm.hotword_weight=9", corpus / "val0.wav"
    text = transcribe(heavy, "lm.hotwords=[True,nine nine]").out.strip()
    assert "nine nine" in text or "true" in text
    assert (
        deepspeech_app.load(model, hotword_weight=9)
        .transcribe(clip, hotwords=["True", "nine nine"])
        .text
        == text
    )
    assert (
        deepspeech_app.load(model, hotword_weight=9, hotwords=["True", "nine nine"])
        .transcribe(clip)
        .text
        == text
    )
    from_file = heavy, "lm.hotwords_path=names.txt", "output=out.txt"
    Path("names.txt").write_text("TRUE\r\n\r\n Nine\u00a0nine \r\n", "utf-16")
    transcribe(*from_file)
    assert Path("out.txt").read_text().strip() == text
    Path("names.txt").write_text("seven")
    transcribe(*from_file)
    assert "seven" in Path("out.txt").read_text()


@pytest.mark.parametrize(
    ("content", "more", "message"),
    [
        ("one\n\nżubr", [], "names.txt:3: this model cannot write 'żubr'"),
        ("żubr\nR2", [], "names.txt:2: this model cannot write 'R2'"),
        ("one", ["lm.hotwords=more.txt"], "Use lm.hotwords_path=more.txt"),
        ("\n", [], "names.txt holds no hotwords"),
        ("e" * 201, [], "names.txt:1: a hotword may have 200"),
        ("one", ["lm.decoder_type=greedy"], "needs lm.decoder_type=beam"),
        ("one", ["output=names.txt"], "names.txt"),
    ],
)
def test_a_list_that_cannot_work_is_refused(transcribe, content, more, message):
    Path("names.txt").write_text(content)
    done = transcribe("lm.hotwords_path=names.txt", *more, code=None)
    assert done.code
    assert message in done.err
    assert Path("names.txt").read_text() == content


def test_punctuation_that_the_model_lacks_is_left_out():
    given = [("", "Mr. O\u2019Neil, Mary-Jane"), ("", "(Ann)\n")]
    letters = Alphabet(("", " ", "'", *string.ascii_uppercase))
    assert spelled(given, letters) == ("MR O'NEIL", "MARY JANE", "ANN")


@pytest.mark.parametrize("hotwords", [[None], [float("nan")], {"one": 5}, 5])
def test_python_refuses_hotwords_that_are_not_text(model, hotwords):
    with pytest.raises(deepspeech_app.UserError, match="must be text"):
        deepspeech_app.load(model).transcribe([0.0] * 800, hotwords=hotwords)


def test_a_language_model_in_another_script_is_warned_of(transcribe):
    for text, is_foreign in (("我在北京\n他在家 one", True), ("one two 家", False)):
        Path("text.txt").write_text(text)
        run("build-lm", "manifest=text.txt", "output=lm.arpa.gz")
        assert gzip.decompress(Path("lm.arpa.gz").read_bytes()).startswith(b"\\data")
        assert ("this model lacks" in transcribe("lm.lm_path=lm.arpa.gz").err) == is_foreign


def test_a_weight_without_hotwords_is_refused(transcribe):
    assert "no effect without" in transcribe("lm.hotword_weight=3", code=2).err


def test_build_lm_counts_characters_for_a_script_without_spaces():
    Path("text.txt").write_text("我在北京\n他在家\n")
    command = "build-lm", "manifest=text.txt", "output=lm.arpa"
    assert "6 different characters" in run(*command).out
    assert "\t在 北 京" in Path("lm.arpa").read_text()
    assert "2 different words" in run(*command, "unit=word").out
