"""What programs and users can see of a release. The tests compare it with what was recorded."""

import inspect
import json
import re
import signal
from pathlib import Path

import requests
from websockets.sync.client import connect

import deepspeech_app
from deepspeech_app import api
from deepspeech_app.corpora import DEMO
from tests.support import runs
from tests.support.loopback import wait_until
from tests.support.processes import Process, run

FIXTURES = Path(__file__).with_name("fixtures")
CLIP = DEMO / "clips/adam-00.opus"


def fields(value, path=""):
    """Each path through a JSON value, with the type that it ends in."""
    if isinstance(value, dict):
        return {found for key, item in value.items() for found in fields(item, f"{path}.{key}")}
    if isinstance(value, list):
        return {f"{path}: list"}.union(*(fields(item, f"{path}[]") for item in value))
    return {f"{path}: {type(value).__name__}"}


def positional_names(function):
    """A new keyword-only parameter moves no other."""
    parameters = inspect.signature(function).parameters.values()
    return [each.name for each in parameters if each.kind is not each.KEYWORD_ONLY]


def python_names(model):
    """The documented names, with the parameters of those that are functions."""
    recogniser = deepspeech_app.load(model)
    transcript = recogniser.transcribe(CLIP)
    owners = {
        "load train evaluate Callback UserError": deepspeech_app,
        "on_start on_step on_validation on_end state_dict load_state_dict": deepspeech_app.Callback,
        "transcribe log_probs stream labels sample_rate": recogniser,
        "status folder metrics result history": api.Run("", "", {}, {}, []),
        "wer cer rows": api.Scores(0, 0, {}, []),
        "feed finish": recogniser.stream(),
        "text words characters score alternatives": transcript,
        "text start end confidence": transcript.words[0],
    }
    found = {}
    for names, owner in owners.items():
        for name in names.split():
            value = getattr(owner, name)
            is_function = inspect.isroutine(value)
            found[name] = positional_names(value) if is_function else []
    return found


def json_outputs(model):
    """`model` is a finished run's folder."""
    rows = runs.read_lines(DEMO / "val.jsonl")[:3]
    rows = [row | {"audio_filepath": str(DEMO / row["audio_filepath"])} for row in rows]
    runs.write_lines("three.jsonl", rows)
    run("build-lm", "manifest=three.jsonl", "output=lm.arpa")
    run("prepare", "corpus=manifest", "source=three.jsonl", "target=prepared")
    search = ["lm.lm_path=lm.arpa", "lm.beam_width=4", "lm.lm_workers=1"]
    transcribe = ["transcribe", f"audio_path={CLIP}", "offsets=true", "lm.top_paths=2", *search]
    commands = {
        "evaluate": ["evaluate", "test_manifest=three.jsonl", "format=json"],
        "transcribe json": [*transcribe, "format=json"],
        "transcribe jsonl": [*transcribe, "format=jsonl"],
        "tune-lm": ["tune-lm", "val_manifest=three.jsonl", "alphas=[1]", "format=json", *search],
    }
    outputs = {
        name: json.loads(run(*words, f"model.model_path={model}").out)
        for name, words in commands.items()
    }
    outputs["runs"] = json.loads(run("runs", f"folder={model}", "format=json").out)
    outputs["prepare"] = runs.read_lines("prepared/train.jsonl")
    outputs["result.json"], outputs["metrics.jsonl"] = runs.result(model), runs.events(model)
    return {name: sorted(fields(output)) for name, output in outputs.items()}


def server_replies(model):
    server = Process("serve", f"model.model_path={model}", "port=0")
    wait_until(lambda: "Listening" in server.err or server.code)
    url = re.search(r"http://127\.0\.0\.1:\d+", server.err)[0]
    replies = {
        "health": requests.get(f"{url}/health"),
        "audio": requests.post(f"{url}/transcribe", files={"file": CLIP.read_bytes()}),
        "not audio": requests.post(f"{url}/transcribe", files={"file": b"text"}),
        "no file": requests.post(f"{url}/transcribe", {"file": "text"}),
    }
    found = {
        name: [f"{reply.status_code} {reply.json()['status']}", *sorted(fields(reply.json()))]
        for name, reply in replies.items()
    }
    with connect(f"ws{url[4:]}/stream?sample_rate=16000") as socket:
        for name, message in (("partial", bytes(6400)), ("final", "end")):
            socket.send(message)
            found[name] = sorted(json.loads(socket.recv()))
    server.send(signal.SIGTERM)
    server.wait(143)
    return found


def barely_trained_model():
    """It has not learned to write blanks yet, so every reply has words in it."""
    barely = ["training.max_steps=1", "optim.learning_rate=1e-6", "checkpointing.save_folder=model"]
    run("train", "model=unidirectional", "model.hidden_size=16", "data.max_clips=8", *barely)
    return "model"
