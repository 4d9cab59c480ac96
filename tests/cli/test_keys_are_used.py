"""Every key of every command must be read while the command runs."""

import dataclasses
import re
import signal
from functools import partial
from pathlib import Path

import pytest
import requests

from deepspeech_app.cli.parsing.commands import COMMANDS
from deepspeech_app.cli.parsing.hydra_app import compose_settings
from deepspeech_app.config.fields import GROUPS, Section
from deepspeech_app.corpora import DEMO
from deepspeech_app.errors import SettingError
from tests.support import faults, key_reads
from tests.support.encoders import save_encoder
from tests.support.loopback import free_port, wait_until
from tests.support.processes import Process, run, start_ranks
from tests.support.runs import write_lines

LOG = [partial(key_reads.log_reads, "reads")]
# These come with a section that `train` shares. A value that would have no effect is refused.
WITHOUT_EFFECT = {
    "check": {"data.spect.window", "data.spect.mel_bands"},
    "correct": {"lm.lm_workers"},  # refused if it is given
    "export": {"lm.hotword_weight"},
}


def unread_keys(cls, prefix=""):
    """A key that several options share must be read under at least one of them."""
    reads, unread = set(Path("reads").read_text().split()), set()
    options = GROUPS.get(cls.prefix, {}).values() if prefix.count(".") == 1 else ()
    options = [option for option in options if issubclass(option, cls)] or [cls]
    for name, field in {
        f.name: f for option in options for f in dataclasses.fields(option)
    }.items():
        if isinstance(field.type, type) and issubclass(field.type, Section):
            unread |= unread_keys(field.type, f"{prefix}{name}.")
        elif not any(f"{option.__name__}.{name}" in reads for option in options):
            unread.add(prefix + name)
    return unread


def accents():
    """The Unicode form is looked at only for text that is not ASCII."""
    rows = [{"audio_filepath": str(path), "text": "é"} for path in DEMO.glob("clips/adam*")]
    return write_lines("accents.jsonl", rows)


def test_a_key_that_is_only_checked_and_stored_counts_as_unread(tiny):
    run(*tiny, "training.max_steps=1", hooks=LOG)
    unread = unread_keys(COMMANDS["train"].schema)
    assert {"optim.momentum", "schedule.milestones", "visualization.visdom_server"} <= unread
    assert not {"optim.betas", "data.spect.window", "training.seed"} & unread


@pytest.mark.parametrize(
    ("command", "key"),
    [
        ("check manifest=a", "data.spect.window=hann"),
        ("check manifest=a", "data.spect.mel_bands=80"),
        ("evaluate model.model_path=m test_manifest=a", "lm.top_paths=2"),
        ("tune-lm model.model_path=m val_manifest=a", "lm.top_paths=2"),
        ("export model.model_path=m output=a.onnx", "lm.hotword_weight=2.0"),
        ("export model.model_path=m output=a.pth format=checkpoint", "int8=True"),
        ("export model.model_path=m output=a format=sherpa", "streaming=True"),
        ("export model.model_path=m output=a.onnx lm.alpha=1", "val_manifest=a"),
        ("export model.model_path=m output=a.onnx lm.lm_path=a", "full_lm=True"),
        ("tune-lm model.model_path=m val_manifest=a", "lm.alpha=0.5"),
        ("transcribe model.model_path=m audio_path=a output=a.srt", "lm.top_paths=2"),
        ("transcribe model.model_path=m audio_path=a format=fasta", "offsets=True"),
    ],
)
def test_a_value_that_would_have_no_effect_is_refused(command, key):
    name, *required = command.split()
    compose_settings(name, required)
    with pytest.raises(SettingError, match=f"{key} is not possible"):
        compose_settings(name, [*required, key])


def test_check_takes_the_fewer_bands_that_a_short_window_needs():
    typed = ["manifest=a", "data.spect.window_size=0.005", "data.spect.window_stride=0.005"]
    assert compose_settings("check", [*typed, "data.spect.mel_bands=32"]).data.spect.bands == 32


@pytest.mark.slow
def test_every_key_of_train_is_read(tiny, cloud, own_corpus):
    short = [*tiny, "training.max_steps=2"]
    accents()
    Path("lexicon").write_text(
        "".join(f"{w} X\n" for w in Path("own/train.jsonl").read_text().replace('"', " ").split())
    )
    bucket = " ".join(cloud.arguments())
    variants = [
        "optim=sgd model=unidirectional schedule=anneal data.val_manifest=null",
        "data.text.tokens=bpe data.text.punctuation=remove data.train_manifest=accents.jsonl",
        f"schedule=piecewise {bucket} visualization.tensorboard=true",
        "schedule=plateau training.patience=5 training.validate_every=1 visualization.visdom=true "
        f"visualization.visdom_server=http://127.0.0.1:{free_port()}",
        "data.text.tokens=phoneme data.text.lexicon_path=lexicon data.augmentation.noise_prob=1",
        "training.lm_text=own/train.jsonl",
    ]
    for number, variant in enumerate(variants):
        run(*short, *variant.split(), f"checkpointing.save_folder={number}", hooks=LOG)
    run(
        *short,
        "checkpointing.save_folder=next",
        "checkpointing.continue_from=0",
        "training.finetune=true",
        hooks=LOG,
    )
    save_encoder("whisper", Path("encoder"))
    plain = [word for word in short if not word.startswith("model.")]
    run(
        *plain,
        "model=pretrained",
        "model.encoder=encoder",
        "checkpointing.save_folder=p",
        hooks=LOG,
    )
    for kind in ("s3", "oss"):  # nothing listens there
        closed = f"bucket=b endpoint=http://127.0.0.1:{free_port()} deadline_seconds=0.01".split()
        keys = (f"checkpointing.{kind}_{key}" for key in closed)
        run(*short, f"checkpointing={kind}", *keys, hooks=LOG, code=1)
    lose = partial(faults.remove_at, 1, *own_corpus[0].glob("val*.wav"))
    lost = [*own_corpus[1], "data.outage_seconds=0", "checkpointing.save_folder=lost"]
    run(*short, *lost, hooks=[*LOG, lose], code=1)
    for rank in start_ranks(2, *short, hooks={0: LOG}):
        rank.wait()
    assert unread_keys(COMMANDS["train"].schema) == {"apex.opt_level"}  # an alias, tested elsewhere


@pytest.mark.parametrize(
    "name", [name for name in COMMANDS if COMMANDS[name].config_name != "train"]
)
def test_every_key_of_a_command_is_read(name, uninterrupted, corpus):
    barely_trained = "training.max_steps=1", "optim.learning_rate=1e-6", "model=unidirectional"
    model = f"model.model_path={uninterrupted(*barely_trained)}"
    val, clip = corpus / "val.jsonl", corpus / "val0.wav"
    run("build-lm", f"manifest={val}", "output=lm.arpa")
    decode = f"{model} lm.lm_path=lm.arpa lm.beam_width=2 lm.hotwords=[one]"
    variants = {
        "prepare": [
            f"corpus=manifest source={val} target=out",
            *(f"corpus={kind} source={corpus} target=out" for kind in ("elan", "folder")),
        ],
        "check": [
            f"manifest={accents()} data.text.tokens=bpe",
            f"manifest={val} data.text.tokens=phoneme data.text.lexicon_path=x",
        ],
        "pack": [f"manifest={val} target=packed"],
        "evaluate": [f"{decode} test_manifest={val}"],
        "transcribe": [
            f"{decode} audio_path={clip}",
            f"{decode} audio_path=- format=srt",
            f"{decode} manifest={val} format=manifest",
            f"{decode} manifest=a.eaf output=b.eaf",
        ],
        "align": [
            f"{model} audio_path={clip} text_path=lm.arpa",
            f"{model} manifest=a.eaf output=b.eaf",
        ],
        "build-lm": [f"manifest={val} output=other.arpa"],
        "tune-lm": [f"{decode} val_manifest={val} alphas=[1] betas=[1,2]"],
        "export": [f"{model} lm.lm_path=lm.arpa output=model.onnx manifest={val}"],
        "runs": [f"folder={uninterrupted()}"],
        "serve": [],
        "correct": [],
    }[name]
    for variant in variants:
        run(name, *variant.split(), hooks=LOG, code=None)
    if name == "correct":
        words = f"{decode} manifest={val} output=out.jsonl port=0".split()
        server = Process("correct", *words, hooks=LOG)
        [address] = wait_until(lambda: re.findall(r"Open (http\S+)", server.err))
        row = requests.get(f"{address}rows").json()["rows"][0]
        assert requests.get(f"{address}rows/{row['id']}/review")
        server.send(signal.SIGTERM)
        server.wait()
    if name == "serve":
        server = Process("serve", *decode.split(), f"port={(port := free_port())}", hooks=LOG)
        wait_until(lambda: "Listening" in server.err or server.code)
        assert requests.post(
            f"http://127.0.0.1:{port}/transcribe", files={"file": clip.read_bytes()}
        )
        server.send(signal.SIGTERM)
        server.wait(143)
    assert unread_keys(COMMANDS[name].schema) == WITHOUT_EFFECT.get(name, set())
