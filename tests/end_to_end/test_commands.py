import json
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from contextlib import nullcontext
from glob import glob
from pathlib import Path

import jiwer
import numpy as np
import pytest
import soundfile
import soxr
import torch

import deepspeech_app
from deepspeech_app.inference import batching
from tests.support import runs
from tests.support.processes import ROOT, run


@pytest.fixture(scope="module")
def model(uninterrupted):
    """Barely trained, so that it writes something and makes mistakes."""
    return uninterrupted("training.max_steps=1", "optim.learning_rate=1e-6")


def test_evaluate_agrees_with_transcribe_jiwer_and_validation(model, corpus):
    path = f"model.model_path={model}"
    printed = run("transcribe", path, f"audio_path={corpus}/val*.wav", "format=jsonl").out
    hypotheses = [json.loads(line)["text"] for line in printed.splitlines()]
    references = [row["text"] for row in runs.read_lines(corpus / "val.jsonl")]
    more = ["format=json", "batch_size=2", "verbose=true", "save_output=out.pt"]
    done = run("evaluate", path, f"test_manifest={corpus}/val.jsonl", *more)
    scores = json.loads(done.out)
    assert any(hypotheses)
    assert scores["utterances"] == done.err.count("Hyp:") == 5
    assert scores["wer"] == pytest.approx(100 * jiwer.wer(references, hypotheses))
    assert scores["cer"] == pytest.approx(100 * jiwer.cer(references, hypotheses))
    assert scores["cer"] == runs.result(model)["best_cer"]
    assert sorted(t for _, _, texts in torch.load("out.pt") for t in texts) == sorted(references)


def test_a_test_set_shows_progress_before_its_first_result(model, corpus, monkeypatch):
    shares = []
    monkeypatch.setattr(batching, "progress_bar", lambda title: nullcontext(shares.append))
    recogniser = deepspeech_app.load(model)
    clips = recogniser.test_clips(str(corpus / "val.jsonl"))
    next(batching.recognise_test_set(recogniser, clips, 2, 0, False))
    assert len(shares) >= 3  # five clips, in twos
    assert shares == sorted(set(shares))
    assert shares[-1] == pytest.approx(1)


def test_paths_arrays_and_other_rates_give_the_same_probabilities(model, corpus):
    recogniser = deepspeech_app.load(model)
    expected = recogniser.log_probs(corpus / "val0.wav")
    assert expected.shape[1] == len(recogniser.labels)
    samples, _ = soundfile.read(corpus / "val0.wav", dtype="int16")
    torch.testing.assert_close(recogniser.log_probs(samples), expected)
    stereo = np.stack([soxr.resample(samples / 32768, 16_000, 44_100)] * 2, axis=1)
    soundfile.write("stereo.wav", stereo, 44_100, subtype="FLOAT")
    for other in (recogniser.log_probs("stereo.wav"), recogniser.log_probs(stereo.T, 44_100)):
        torch.testing.assert_close(other, expected, atol=0.05, rtol=0)
    printed = run("transcribe", f"model.model_path={model}", "audio_path=stereo.wav", "format=json")
    [output] = json.loads(printed.out)["output"]
    assert output["transcription"] == recogniser.transcribe("stereo.wav").text


def test_one_bad_file_does_not_stop_the_rest(model, corpus):
    Path("a.wav").write_text("not audio")
    shutil.copy(corpus / "val0.wav", "b.wav")
    done = run("transcribe", f"model.model_path={model}", "audio_path=.", code=1)
    assert done.out.startswith("b.wav\t")
    assert "a.wav cannot be read" in done.err


@pytest.mark.parametrize("path", ["nowhere", "notes.txt", "notes.txt/inside"])
def test_a_path_with_no_model_is_named(path):
    Path("notes.txt").write_text("hello")
    with pytest.raises(deepspeech_app.UserError, match=path):
        deepspeech_app.load(path)


def test_prepare_holds_out_whole_an4_speakers(real_data):
    with tarfile.open("an4.tar", "w") as archive:
        archive.add(real_data / "an4", "an4")
    run("prepare", "corpus=an4", "source=an4.tar", "target=data/an4")
    train, val, test = (runs.read_lines(f"data/an4/{s}.jsonl") for s in ("train", "val", "test"))
    assert (len(train) + len(val), len(test)) == (948, 130)
    assert not {row["speaker"] for row in train} & {row["speaker"] for row in val}
    assert test[0]["text"] == "RUBOUT G M E F THREE NINE"
    assert "Skipped" not in run("train", "+experiment=an4", "training.max_steps=1").err


@pytest.mark.slow
def test_the_wheel_trains_outside_the_checkout_with_its_recipes():
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", ".", ROOT]
    subprocess.run(build, check=True, capture_output=True)
    zipfile.ZipFile(next(Path().glob("*.whl"))).extractall("site")
    command = [sys.executable, "-m", "deepspeech_app", "train", "+experiment=classic"]
    command += ["model.hidden_size=8", "data.batch_size=2", "training.max_steps=1"]
    environment = os.environ | {"PYTHONPATH": "site"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "site/deepspeech_app/data/demo" in done.stderr


def test_a_language_model_is_built_tuned_and_used_by_every_command(model, corpus):
    run("build-lm", f"manifest={corpus}/train.jsonl", "output=lm.arpa", "case=uppercase")
    common = [f"model.model_path={model}", "lm.lm_path=lm.arpa", "lm.beam_width=8", "format=json"]
    grid = ["alphas=[0.5,2]", "betas=[0,3]", "widen=false"]
    tuned = json.loads(run("tune-lm", *common, f"val_manifest={corpus}/val.jsonl", *grid).out)
    tried = [(trial["alpha"], trial["beta"]) for trial in tuned["trials"]]
    assert tried[0] == (tuned["alpha"], tuned["beta"])
    assert sorted(tried) == [(0.5, 0), (0.5, 3), (2, 0), (2, 3)]
    common += [f"lm.alpha={tuned['alpha']}", f"lm.beta={tuned['beta']}"]
    done = run("evaluate", *common, f"test_manifest={corpus}/val.jsonl", "report=report.html")
    assert json.loads(done.out)["cer"] == tuned["cer"]
    assert "Most suspect first" in Path("report.html").read_text()
    done = run(
        "transcribe", *common, f"audio_path={corpus}/val0.wav", "lm.top_paths=3", "offsets=true"
    )
    output = json.loads(done.out)["output"]
    assert len({entry["transcription"] for entry in output}) == 3
    assert all(len(entry["offsets"]) == len(entry["transcription"]) for entry in output)
    weights = {name: tuned[name] for name in ("alpha", "beta")}
    recogniser = deepspeech_app.load(model, lm_path="lm.arpa", beam_width=8, **weights)
    assert recogniser.transcribe(corpus / "val0.wav").text == output[0]["transcription"]


def test_subtitles_are_written_for_each_recording(model, corpus):
    command = ["transcribe", f"model.model_path={model}", f"audio_path={corpus}/val[01].wav"]
    assert "needs output_dir" in run(*command, "format=srt", code=2).err
    run(*command, "format=vtt", "output_dir=cues")
    assert sorted(glob("*", root_dir="cues")) == ["val0.vtt", "val1.vtt"]
    assert " --> " in Path("cues/val0.vtt").read_text()


def test_recordings_with_one_stem_do_not_share_subtitles(model, corpus):
    for name in ("a.wav", "a.flac"):
        soundfile.write(name, *soundfile.read(corpus / "val0.wav"))
    run(
        "transcribe", f"model.model_path={model}", "audio_path=a.*", "format=srt", "output_dir=cues"
    )
    assert sorted(glob("*", root_dir="cues")) == ["a.flac.srt", "a.wav.srt"]


@pytest.mark.parametrize(
    ("path", "message"), [("sweep", "Name one, such as sweep/job"), ("m.onnx", "for onnxruntime")]
)
def test_what_is_nearly_a_model_gets_one_line_of_advice(model, path, message):
    shutil.copytree(model, "sweep/job")
    [line] = run("transcribe", f"model.model_path={path}", "audio_path=a", code=1).err.splitlines()
    assert message in line


def test_raw_audio_streams_from_stdin(uninterrupted, corpus):
    model = uninterrupted(
        "training.max_steps=1", "optim.learning_rate=1e-6", "model=unidirectional"
    )
    command = [sys.executable, "-m", "deepspeech_app", "transcribe", f"model.model_path={model}"]
    samples = np.tile(soundfile.read(corpus / "val0.wav", dtype="int16")[0], 3)
    printed = subprocess.check_output(
        [*command, "audio_path=-", "format=jsonl"], input=samples.tobytes()
    )
    first, *_, last = map(json.loads, printed.splitlines())
    assert last["text"] == deepspeech_app.load(model).transcribe(samples).text
    assert last["text"].startswith(first["partial"])


@pytest.mark.parametrize("words", [["--version"], ["train", "--version"]])
def test_the_version_is_the_changelogs_newest(words):
    newest = (ROOT / "CHANGELOG.md").read_text().split("\n## ")[1].split()[0]
    assert run(*words).out == f"{newest}\n"
