"""Audio is known by all of its content, in the journal, in a pack and in a resumed run."""

import os
import shutil
import signal
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import soundfile

from deepspeech_app.audio.decode import read_audio
from deepspeech_app.corpora import DEMO
from deepspeech_app.data import clips
from deepspeech_app.data.clips import load_clips
from deepspeech_app.data.fingerprints import restore_rows, take_fingerprint
from deepspeech_app.errors import UserError
from tests.release.observe import FIXTURES
from tests.support import faults, processes, runs, tones
from tests.support.runs import read_lines, write_lines

TRANSCRIBE = ["transcribe", "model.model_path=tones", "audio_path=in", "output=out.jsonl"]
JOURNAL = Path(".deepspeech-progress")


def run(*arguments, hooks=(), **options):
    return processes.run(*arguments, hooks=[tones.install, *hooks], **options)


def take(path, text):
    """Padded to one length, so the size and the middle of every take are the same."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    said = tones.say(text)
    soundfile.write(path, np.pad(said, (3200, 80_000 - len(said))), tones.RATE)


def silence_start(path, samples=4000):
    audio, rate = soundfile.read(path, dtype="int16")
    audio[:samples] = 0
    soundfile.write(path, audio, rate)


def texts():
    return [row["text"] for row in read_lines("out.jsonl")]


def test_takes_of_one_name_and_length_differ_and_what_is_withdrawn_leaves_the_journal():
    take("in/ana/001.wav", "abigail felk")
    take("in/bo/001.wav", "cabbage")
    run(*TRANSCRIBE)
    assert texts() == ["abigail felk", "cabbage"]
    silence_start("in/ana/001.wav", 3200 + 8 * 3 * tones.FRAME)
    assert "1 of 2 recordings were finished earlier" in run(*TRANSCRIBE).err
    assert texts() == ["felk", "cabbage"]
    assert "abigail" not in JOURNAL.read_text()
    os.remove("in/bo/001.wav")
    take("elsewhere.wav", "fig")
    run(*TRANSCRIBE[:2], "audio_path=elsewhere.wav", "output=other.jsonl")
    assert "cabbage" not in JOURNAL.read_text()
    assert "felk" in JOURNAL.read_text()


def upgrade():
    from deepspeech_app import version

    version.__file__ = os.path.abspath("newer/version.py")


def test_another_version_of_the_program_does_the_work_again():
    take("in/a.wav", "cabbage")
    Path("newer").mkdir()
    Path("newer/version.py").write_text("__version__ = '99'")
    run(*TRANSCRIBE)
    assert "finished earlier" in run(*TRANSCRIBE).err
    assert "finished earlier" not in run(*TRANSCRIBE, hooks=[upgrade]).err


def test_pack_replaces_changed_audio_and_clears_up_after_a_kill():
    take("a.wav", "abigail felk")
    write_lines("list.jsonl", [{"audio_filepath": "a.wav", "text": "felk"}])
    command = ["pack", "manifest=list.jsonl", "target=packed"]
    kill = partial(faults.signal_at, "deepspeech_app.corpora.pack:_member", 1, signal.SIGKILL)
    run(*command, hooks=[kill], code=-signal.SIGKILL)
    assert list(Path("packed").glob(".*.partial"))
    run(*command)
    silence_start("a.wav", 10_000)
    run(*command)
    packed = load_clips(["packed/manifest.jsonl"]).clip(0)
    np.testing.assert_array_equal(read_audio(packed, 16_000), soundfile.read("a.wav")[0])
    assert [path.suffix for path in Path("packed").glob("*shard*")].count(".tar") == 1
    assert not list(Path("packed").glob(".*.partial"))


def test_a_resumed_run_names_the_row_whose_audio_changed(tiny, own_corpus):
    folder, data = own_corpus
    run(*tiny, *data, "training.max_steps=1")
    silence_start(folder / "train7.wav")
    assert "train.jsonl:8: its audio changed" in run(*tiny, *data, code=1).err


def test_so_does_one_on_a_manifest_too_large_to_decode(own_corpus, monkeypatch):
    monkeypatch.setattr(clips, "MAX_CHECKED_ROWS", 5)
    manifests = [f"{own_corpus[0]}/train.jsonl"]
    stored = take_fingerprint(load_clips(manifests))
    silence_start(own_corpus[0] / "train7.wav")
    with pytest.raises(UserError, match=r"train.jsonl:8: its audio changed"):
        restore_rows(load_clips(manifests, stored=stored), stored)


def test_a_run_with_sampled_checksums_resumes_and_then_has_digests():
    Path("run").mkdir()
    shutil.copy(*runs.checkpoints(FIXTURES / "version_2"), "run")
    assert runs.newest("run")["data"]["train"][:, 1].max() < 2**32
    moved = shutil.copytree(DEMO, "moved")
    data = [f"data.{name}_manifest={moved}/{name}.jsonl" for name in ("train", "val")]
    run("train", "checkpointing.save_folder=run", "training.max_steps=3", *data)
    assert runs.newest("run")["data"]["train"][:, 1].min() > 2**32
