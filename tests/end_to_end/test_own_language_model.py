"""`training.build_lm`: the language model that a run builds, tunes and stores."""

import json
import re
import shutil
import signal
from functools import partial
from pathlib import Path

import pytest
import torch

import deepspeech_app
from deepspeech_app.corpora import DEMO
from deepspeech_app.decoding.choosing import Score, TuningSet
from deepspeech_app.decoding.language_model import from_arpa_text
from tests.support import faults, runs
from tests.support.encoders import save_encoder
from tests.support.processes import run

# A poor speller, which a list of 16 words helps a lot.
SPELLER = ["train", "data.max_clips=100", "model.hidden_size=48", "model.hidden_layers=1"]
SPELLER += [
    "training.epochs=12",
    "data.val_manifest=null",
    "data.held_out_share=0.15",
    f"data.train_manifest={DEMO}/train.jsonl",
    "optim=muon",
    "optim.learning_rate=0.02",
    "data.batch_seconds=6",
]
SPELLER += [f"data.augmentation.{name}_prob=0" for name in ("pad", "join", "telephone")]
SPELLER += ["checkpointing.save_folder=run"]


@pytest.mark.slow
def test_it_is_suggested_added_after_a_stop_and_used_with_no_more_keys(corpus):
    said = run(*SPELLER).err
    suggestion = said.split("Add one to this run:\n")[1].splitlines()[0]
    command = ["train", *suggestion.partition(" train ")[2].split()]
    weights = runs.best("run")["state_dict"]
    shutil.copytree("run", "whole")
    run(*command, "checkpointing.save_folder=whole")
    stop = partial(
        faults.signal_at, "deepspeech_app.decoding.beam:BeamSearch.__call__", 40, signal.SIGTERM
    )
    run(*command, hooks=[stop], code=143)
    assert not runs.best("run")["language_model"]
    said = run(*command).err
    assert "It is stored with the model" in said
    assert len(re.findall(r"Tuning the language model on \d+ words\.", said)) == 1
    assert said.count("Tuning the one to share.") == 1
    runs.assert_same_run("run", "whole")
    runs.assert_identical(runs.best("run")["state_dict"], weights)
    assert "Tuning" not in run(*command).err
    assert runs.result("run")["lm_wer"] < runs.result("run")["lm_greedy_wer"]

    shutil.copy("run/deepspeech_final.pth", "alone.pth")
    evaluate = ["evaluate", "model.model_path=alone.pth", f"test_manifest={corpus}/train.jsonl"]
    own, greedy = (
        json.loads(run(*evaluate, "format=json", *more).out)["wer"]
        for more in ([], ["lm.decoder_type=greedy"])
    )
    assert own < greedy
    tuned = runs.best("run")["language_model"]["weights"]
    decoder = deepspeech_app.load("alone.pth", alpha=0.77).decoder
    assert decoder.config.weights._asdict() == tuned | {"alpha": 0.77}
    with pytest.raises(deepspeech_app.UserError, match=r"lm.alpha=0.77 .* no effect without"):
        deepspeech_app.load("run", decoder_type="greedy", alpha=0.77)

    run(
        *SPELLER, "training.epochs=13", "training.build_lm=false"
    )  # it was tuned for an earlier model
    assert not runs.best("run")["language_model"]

    assert not deepspeech_app.load("run").decoder.lm
    assert runs.newest("run")["results"]["language_model"] is None


def always_helpful():
    TuningSet.score = lambda _, decoder: Score(40.0 if decoder.lm else 50.0, 10.0)


def test_the_model_to_share_holds_no_path_and_no_phrase_that_was_said_once(own_corpus, tmp_path):
    folder, data = own_corpus
    rows = runs.read_lines(folder / "train.jsonl")
    secret = rows[0] | {"text": "ngala owes", "speaker": "Mwandza"}
    runs.write_lines(folder / "train.jsonl", [secret, secret, *rows[1:]])
    save_encoder("whisper", tmp_path / "encoder")
    paths = [f"model.encoder={tmp_path}/encoder", f"model.cache_dir={tmp_path}/cache"]
    command = ["train", "+experiment=few_hours", *data, *paths, "training.max_steps=1"]
    said = run(*command, "checkpointing.save_folder=run", hooks=[always_helpful]).err
    assert "Share only deepspeech_final.pth" in said
    shared = Path("run/deepspeech_final.pth").read_bytes()
    assert b"\\1-grams:" in shared
    private = ["<s> ngala", "ngala owes", "owes </s>", "Mwandza", str(tmp_path)]
    assert [text for text in private if text.encode() in shared] == []

    arpa = torch.load("run/deepspeech_private.pt")["language_model"]["arpa"]
    assert "ngala owes" in arpa
    own, other = (deepspeech_app.load(x).decoder.lm for x in ("run", "run/deepspeech_final.pth"))
    assert own.fingerprint == from_arpa_text(arpa).fingerprint != other.fingerprint

    shutil.copy("run/deepspeech_final.pth", "copy.pth")
    tuning = ["checkpointing.continue_from=copy.pth", "training.finetune=true"]
    run(*command, *tuning, "training.build_lm=false")


@pytest.mark.slow
def test_other_text_helps_if_it_fits_does_no_harm_if_not_and_never_reads_the_answers():
    few = [*SPELLER, "training.build_lm=true"]
    run(*few)
    alone = runs.result("run")["lm_wer"]
    Path("foreign.txt").write_text("".join(f"wan tu{n * 'u'} sri\n" for n in range(200)))
    said = run(*few, "training.lm_text=foreign.txt").err
    assert "from training.lm_text" in said
    assert "Epoch" not in said
    assert runs.result("run")["lm_wer"] <= alone

    said = run(*few, "training.lm_text=[foreign.txt,run/val.jsonl]").err
    assert "sentences of the validation set" in said
    with_answers = runs.events("run", "language_model")
    assert with_answers[-1] == with_answers[-2]
    assert "They chose it" in said


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("training.lm_text=absent.txt", "absent.txt"),
        ("training.lm_text=empty.txt", "empty.txt holds no words"),
        ("training.lm_text=empty.txt training.build_lm=false", "has no effect"),
    ],
)
def test_other_text_that_cannot_be_used_is_refused_before_training(tiny, setting, message):
    Path("empty.txt").write_text("\n")
    done = run(*tiny, *setting.split(), code=None)
    assert done.code
    assert message in done.err
    assert not runs.checkpoints("run")
