import json
import shutil
import threading
import time
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest
import requests
import soundfile
import torch

import deepspeech_app
from deepspeech_app.checkpoint.loading import load_checkpoint
from tests.support import faults, runs
from tests.support.encoders import TOKENS, edit_json, save_encoder, save_multilingual
from tests.support.faults import stop_at
from tests.support.loopback import free_port, wait_until
from tests.support.processes import Process, run, start_ranks
from tests.support.proxy import BUCKET


@pytest.mark.parametrize(
    ("family", "frozen"), [("whisper", True), ("wav2vec2", False), ("w2v-bert", False)]
)
@pytest.mark.slow
def test_it_resumes_exactly_on_other_ranks_without_the_encoders_folder(pretrained, family, frozen):
    command = [*pretrained(family), f"model.freeze_encoder={frozen}", "training.micro_batches=2"]
    run(*command, "checkpointing.save_folder=whole")
    for rank in start_ranks(2, *command, hooks={1: [stop_at(faults.STEP, 4)]}):
        rank.wait(143)
    before = load_checkpoint("run", newest=True)["state_dict"]
    shutil.rmtree("encoder")
    shutil.rmtree("cache")
    run(*command)
    runs.assert_same_run("run", "whole")
    name = next(name for name in before if name.startswith("encoder.layers.0"))
    assert load_checkpoint("run", newest=True)["state_dict"][name].equal(before[name]) == frozen


def test_a_trained_encoder_has_its_own_rate(pretrained):
    command = [*pretrained(), "model.freeze_encoder=false", "training.max_steps=1"]
    moved = []
    for scale in (0.01, 0.1):
        run(*command, f"model.encoder_rate_scale={scale}", f"checkpointing.save_folder={scale}")
        moved.append(runs.newest(str(scale))["state_dict"]["encoder.conv1.weight"])
    start = save_encoder("whisper", Path("again")).model.encoder.conv1.weight.data
    assert (moved[1] - start).norm() / (moved[0] - start).norm() == pytest.approx(10, rel=0.02)


def test_a_frozen_run_can_be_fine_tuned_with_its_encoder(pretrained):
    command = pretrained()
    run(*command, "training.max_steps=2", "checkpointing.save_folder=first")
    shutil.rmtree("encoder")
    command = [word for word in command if not word.startswith("model")]
    command += ["checkpointing.continue_from=first", "training.finetune=true", "model=pretrained"]
    assert "another model.encoder" in run(*command, "model.encoder=other", code=2).err
    said = run(*command, "model.freeze_encoder=false", "training.max_steps=1").err
    assert "Skipped these tensors" not in said
    old, new = (
        runs.best(folder)["state_dict"]["encoder.conv1.weight"] for folder in ("first", "run")
    )
    assert 0 < (new - old).abs().max() < 0.01


def test_a_kept_output_layer_is_adapted_and_gains_new_letters(pretrained):
    command = [
        *pretrained("wav2vec2"),
        "model.keep_output_layer=true",
        "model.freeze_encoder=false",
    ]
    run(*command, hooks=[stop_at(faults.STEP, 3)], code=143)
    run(*command)
    assert "".join(runs.best("run")["labels"]) == " ABCDEFGHIJKLMNOPQRS" + "TUVWXYZ"
    first, *_, last = runs.events("run", "validation")
    assert last["loss"] < first["loss"]


def test_one_language_of_an_8_khz_model_is_trained_on_audio_at_that_rate(pretrained, corpus):
    command = [*pretrained("mms"), "model.keep_output_layer=true", "model.language=tur"]
    save_multilingual(Path("encoder"), {"eng": TOKENS, "tur": [*TOKENS, "Ş"]}, target_lang="eng")
    edit_json(Path("encoder/preprocessor_config.json"), sampling_rate=8000)
    command += ["training.max_steps=2", "data.num_workers=0"]
    assert "language tur" in run(*command, hooks=[stop_at(faults.STEP, 1)], code=143).err
    shutil.rmtree("encoder")
    run(*command)
    assert "Ş" in runs.best("run")["labels"]
    recogniser = deepspeech_app.load("run")
    assert recogniser.sample_rate == 8000
    scores = deepspeech_app.evaluate("run", corpus / "val.jsonl")
    assert runs.events("run", "validation")[-1]["cer"] == pytest.approx(scores.cer, abs=0.01)


def test_every_command_works_with_it_from_a_bucket_but_streaming(pretrained, cloud, corpus):
    bucket = [f"checkpointing.gcs_bucket={BUCKET}", f"checkpointing.gcs_save_folder={cloud.folder}"]
    barely = ["training.max_steps=1", "optim.learning_rate=1e-6"]
    run(*pretrained(), "checkpointing=gcs", *bucket, *barely)
    shutil.rmtree("encoder")
    address, clip = f"gs://{BUCKET}/{cloud.folder}", corpus / "val0.wav"
    model, recogniser = f"model.model_path={address}", deepspeech_app.load(address)
    text = recogniser.transcribe(clip).text
    assert text
    assert run("transcribe", model, f"audio_path={clip}").out.strip() == text
    run("export", model, "output=model.onnx")
    assert "attends to the whole clip" in run("transcribe", model, "audio_path=-", code=1).err

    long = np.resize(soundfile.read(clip)[0], 16_000 * 45)
    assert len(recogniser.log_probs(long)) == 45 * 50
    assert 40 < recogniser.transcribe(long).words[-1].end <= 45.02
    server = Process("serve", model, f"port={(port := free_port())}")
    wait_until(lambda: "Listening" in server.err or server.code)
    reply = requests.post(f"http://127.0.0.1:{port}/transcribe", files={"file": clip.read_bytes()})
    assert reply.json()["transcription"] == text


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("data.spect.sample_rate=8000", "data.spect has no effect"),
        ("training.init=xavier_normal", "would overwrite the weights"),
        ("model.encoder_rate_scale=0.1", "no effect with model.freeze_encoder=True"),
        (
            "model.keep_output_layer=true model.dropout=0.3",
            "no effect with model.keep_output_layer",
        ),
        ("model.keep_output_layer=true", "encoder has no CTC output layer"),
        ("model.encoder_layers=[4]", "encoder has 3 layers"),
        ("model.encoder=./nowhere", "There is no folder ./nowhere."),
    ],
)
def test_settings_that_do_not_fit_are_refused(pretrained, settings, message):
    done = run(*pretrained(), *settings.split(), code=None)
    assert done.code
    assert message in done.err


def use_hub(url, offline=False):
    from huggingface_hub import constants

    time.sleep = lambda seconds: None  # between the client's retries
    constants.ENDPOINT, constants.HF_HUB_OFFLINE = url, offline
    constants.HUGGINGFACE_CO_URL_TEMPLATE = url + "/{repo_id}/resolve/{revision}/{filename}"


def test_an_unknown_name_and_no_network_are_told_apart(tiny):
    class NotFound(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response_only(404)
            self.send_header("X-Error-Code", "RepoNotFound")
            self.end_headers()

    command = [*tiny[:3], "model=pretrained", "model.encoder=nobody/nothing"]
    with HTTPServer(("127.0.0.1", 0), NotFound) as hub:
        threading.Thread(target=hub.serve_forever, args=[0.01]).start()
        try:
            hook = partial(use_hub, f"http://127.0.0.1:{hub.server_port}")
            assert (
                "neither a folder nor a model on the hub" in run(*command, hooks=[hook], code=1).err
            )
        finally:
            hub.shutdown()
    assert "the hub cannot be reached" in run(*command, hooks=[hook], code=1).err
    offline = partial(hook, offline=True)
    assert "HF_HUB_OFFLINE is set" in run(*command, hooks=[offline], code=1).err


def test_a_published_model_without_punctuation_is_scored_without_it(pretrained, corpus):
    pretrained("wav2vec2")
    Path("test.csv").write_text(f'path,text\n{corpus}/val0.wav,"A, bad - ad."\n')
    done = run(
        "evaluate", "model.model_path=hf://encoder", "test_manifest=test.csv", "verbose=true"
    )
    assert "Ref: A BAD AD\n" in done.err


def test_untrained_wav2vec2_gives_the_transcripts_of_transformers(real_data, hub_model):
    import transformers

    folder = hub_model("facebook/wav2vec2-base-960h")
    processor = transformers.Wav2Vec2Processor.from_pretrained(folder)
    theirs = transformers.Wav2Vec2ForCTC.from_pretrained(folder).eval()
    ours = deepspeech_app.load(f"hf://{folder}")
    clips = sorted((real_data / "librispeech").rglob("*.flac"), key=lambda p: p.stat().st_size)
    for clip in clips[:30:10]:
        inputs = processor(soundfile.read(clip)[0], sampling_rate=16_000, return_tensors="pt")
        with torch.no_grad():
            [expected] = processor.batch_decode(theirs(inputs.input_values).logits.argmax(-1))
        assert ours.transcribe(clip).text == expected != ""


def test_few_hours_needs_only_a_manifest_and_stores_its_choices(pretrained, corpus):
    pretrained()
    command = ["train", "+experiment=few_hours", f"data.train_manifest={corpus}/train.jsonl"]
    command += ["model.encoder=encoder", "model.hidden_size=16", "checkpointing.save_folder=run"]
    said = run(*command, "training.max_steps=4").err
    assert "This should take about 1 min." in said
    settings = runs.newest("run")["settings"]
    assert (settings["training.epochs"], settings["data.batch_seconds"]) == (50, 16)
    assert "lm_wer" in runs.result("run")
    scores = run(
        "evaluate", "model.model_path=run", f"test_manifest={corpus}/val.jsonl", "format=json"
    )
    assert json.loads(scores.out)["utterances"] == 5


def as_on_a_large_gpu():
    faults.set_attribute("deepspeech_app.training.sizing:_can_train_an_encoder", lambda _: True)


def test_with_room_few_hours_trains_the_whole_encoder_and_keeps_that_on_a_cpu(pretrained, corpus):
    pretrained("w2v-bert")
    command = ["train", "+experiment=few_hours", f"data.train_manifest={corpus}/train.jsonl"]
    command += ["model.encoder=encoder", "training.build_lm=false", "training.epochs=4"]
    command += ["checkpointing.save_folder=run"]
    said = run(*command, hooks=[as_on_a_large_gpu, stop_at(faults.STEP, 2)], code=143).err
    assert "(layers 3 of 3) and a linear layer" in said
    before = runs.newest("run")["state_dict"]
    run(*command)
    after = runs.newest("run")["state_dict"]
    assert {name.partition(".")[0] for name in after} == {"encoder", "output"}
    first_layer = "encoder.layers.0.ffn1.output_dense.weight"
    assert not after[first_layer].equal(before[first_layer])
    first, *_, last = runs.events("run", "validation")
    assert last["loss"] < first["loss"]
