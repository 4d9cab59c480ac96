from pathlib import Path

import pytest

from tests.support import faults, tones
from tests.support.processes import run


def note_the_networks_runs():
    faults.before(
        "deepspeech_app.inference.recogniser:Recogniser._run", lambda *_: Path("ran").touch()
    )


@pytest.fixture
def needs_the_network(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def check(words, model="tones"):
        Path("ran").unlink(missing_ok=True)
        hooks = [note_the_networks_runs, *([tones.install] if model == "tones" else [])]
        run(*words.split(), f"model.model_path={model}", hooks=hooks)
        return Path("ran").exists()

    return check


def test_a_long_recording_goes_through_the_network_once(needs_the_network):
    tones.archive("a.wav", count=20)
    run("build-lm", "manifest=a.txt", "output=lm.arpa")
    assert needs_the_network("transcribe audio_path=a.wav output=a.eaf")
    assert not needs_the_network("transcribe audio_path=a.wav output=kept.srt")
    assert not needs_the_network("transcribe audio_path=a.wav lm.lm_path=lm.arpa")
    assert not needs_the_network("align audio_path=a.wav")
    assert needs_the_network("transcribe audio_path=a.wav output=new/b.srt model.cache_gb=0")
    assert Path("kept.srt").read_text() == Path("new/b.srt").read_text()


def test_another_model_reads_none_of_it(needs_the_network, uninterrupted, corpus):
    words = f"transcribe audio_path={corpus}/val0.wav"
    models = [uninterrupted(), uninterrupted("model=unidirectional"), uninterrupted()]
    assert [needs_the_network(words, model) for model in models] == [True, True, False]
