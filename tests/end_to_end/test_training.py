import os
import pty
import subprocess
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest
import soundfile
import torch
import yaml

from deepspeech_app.tasks import speech
from tests.support import faults, runs
from tests.support.processes import ROOT, run


@pytest.mark.parametrize("optim", ["muon", "adam", "sgd"])
@pytest.mark.parametrize("model", ["bidirectional", "unidirectional"])
@pytest.mark.slow
def test_each_optimizer_and_model_cuts_the_demos_loss_with_its_defaults(optim, model):
    # These make the loss of one step too noisy to compare.
    plain = [f"data.augmentation.{name}_prob=0" for name in ("pad", "join", "telephone")]
    done = run("train", f"optim={optim}", f"model={model}", "training.max_steps=350", *plain)
    assert "demo corpus" in done.err
    [folder] = Path("runs").glob("demo-*")
    first, *_, last = runs.events(folder, "step")
    # For each second of audio, since the first epoch's clips grow longer.
    before, after = (
        row["loss"] * row["utterances"] / row["audio_seconds"] for row in (first, last)
    )
    assert after < before / 4  # writing only blanks gets to about a third


def test_a_run_leaves_its_files_and_says_how_to_use_the_model(tiny):
    done = run(*tiny)
    assert yaml.safe_load(Path("run/config.yaml").read_text())["model"]["hidden_size"] == 16
    steps, validations = runs.events("run", "step"), runs.events("run", "validation")
    assert [row["step"] for row in steps] == list(range(1, runs.result("run")["steps"] + 1))
    assert {"loss", "lr", "audio_seconds", "seconds", "epoch"} <= steps[0].keys()
    assert [row["epoch"] for row in validations] == [1, 2, 3]
    assert runs.result("run")["status"] == "finished"
    assert runs.result("run")["best_wer"] == min(row["wer"] for row in validations)
    assert runs.newest("run")["format_version"] == 3
    assert done.out == ""
    assert "% empty" in done.err
    assert '" -> "' in done.err
    run(*done.err.splitlines()[-1].partition("deepspeech-app ")[2].split())


@pytest.mark.slow
def test_a_terminal_gets_a_progress_bar(tiny):
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    command, shown = [sys.executable, ROOT / "train.py", *tiny[1:]], b""
    with subprocess.Popen(command, stderr=theirs, env=environment) as process, suppress(OSError):
        os.close(theirs)
        while chunk := os.read(ours, 4096):
            shown += chunk
    assert process.returncode == 0
    assert "━" in shown.decode()
    assert b"audio s/s" in shown


@pytest.mark.slow
def test_classic_is_the_predecessors_network(tiny):
    Path("labels.json").write_text(str([*"_ ABCDEFGHIJKLMNOPQRSTUVWXYZ-"]).replace("'", '"'))
    arguments = [*tiny[:3], "+experiment=classic", "data.labels_path=labels.json"]
    stopped = run(*arguments, hooks=[partial(faults.signal_at, faults.STEP, 1)], code=-9)
    assert "5 x 1024, 86.62 M parameters, 29 labels" in stopped.err


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_follows_full_precision(tiny, uninterrupted, precision):
    run(*tiny, f"training.precision={precision}")
    losses = [[row["loss"] for row in runs.events(f, "step")] for f in ("run", uninterrupted())]
    assert losses[0] != losses[1]
    assert losses[0][0] == pytest.approx(losses[1][0], rel=0.02)
    assert sum(losses[0][-10:]) < 0.9 * sum(losses[0][:10])  # the last epoch, and the first


def test_apex_keys_set_a_fixed_loss_scale(tiny):
    run(*tiny, "apex.opt_level=O1", "apex.loss_scale=8", "training.max_steps=3")
    assert [row["loss_scale"] for row in runs.events("run", "step")] == [8, 8, 8]


def test_a_step_with_a_nan_changes_nothing(tiny):
    every = ["checkpointing.checkpoint_per_iteration=1", "checkpointing.save_n_recent_models=9"]
    done = run(*tiny, *every, "training.max_steps=4", hooks=[partial(faults.nan_at, 3)])
    assert "Step 3 was skipped" in done.err
    _, before, after, later = (torch.load(path) for path in runs.checkpoints("run"))
    for part in ("state_dict", "optimizer"):
        runs.assert_identical(after[part], before[part])
    assert not later["state_dict"]["output.weight"].equal(after["state_dict"]["output.weight"])


@pytest.mark.parametrize("rate", ["1e30", "1e39"])
def test_divergence_ends_with_a_diagnosis_and_no_nan_is_saved(tiny, rate):
    more = ["checkpointing.checkpoint_per_iteration=1", "training.max_skipped_steps=3"]
    done = run(*tiny, *more, "optim=sgd", "schedule=anneal", f"optim.learning_rate={rate}", code=1)
    assert "not finite" in done.err
    assert runs.result("run")["status"] == "diverged"
    for path in runs.checkpoints("run"):
        assert all(tensor.isfinite().all() for tensor in torch.load(path)["state_dict"].values())


def test_running_out_of_memory_names_the_setting_to_lower(tiny):
    done = run(*tiny, hooks=[faults.run_out_of_memory], code=1)
    assert "Lower data.batch_seconds (now 3.5)" in done.err


def test_skipped_rows_are_named_counted_and_listed(tiny, own_corpus):
    folder, data = own_corpus
    (folder / "train3.wav").write_text("not audio")
    done = run(*tiny, *data, "training.max_steps=1")
    assert "Skipped (1 of 29)" in done.err
    assert "train.jsonl:4:" in Path("run/skipped.txt").read_text()


def test_a_wav_cut_short_mid_run_and_a_damaged_noise_are_named(tiny, own_corpus):
    folder, data = own_corpus
    soundfile.write("noise.flac", *soundfile.read(folder / "noise/hiss.wav"))
    (folder / "noise/hiss.wav").unlink()
    (folder / "noise/hiss.flac").write_bytes(Path("noise.flac").read_bytes()[:9000])
    cut = partial(faults.cut_at, 1, folder / "train3.wav")
    more = ["data.augmentation.noise_dir=own/noise", "data.skip_unreadable=true"]
    warned = run(*tiny, *data, *more, hooks=[cut]).err
    assert warned.count("train3.wav is cut short") == 1
    assert "hiss.flac is damaged" in warned


def test_other_peoples_files_are_left_alone(tiny, tmp_path):
    Path("config.yaml").write_text("mine")
    assert "holds config.yaml" in run(*tiny, "checkpointing.save_folder=.", code=1).err
    Path("config.yaml").rename("events.out.tfevents.1.host")
    board = ["visualization.tensorboard=true", "visualization.log_dir=~", "training.max_steps=1"]
    run(*tiny, "checkpointing.save_folder=.", *board, env={"HOME": str(tmp_path)})
    assert len(list(Path().glob("events.*"))) == 2


def test_a_near_twin_is_pointed_out_unless_it_has_other_data(corpus):
    command = ["train", "data.max_clips=8", "model.hidden_size=8"]
    run(*command, "training.max_steps=1")
    assert "differs only in training.max_steps" in run(*command, "training.max_steps=2").err
    other = f"data.train_manifest={corpus}/train.jsonl"
    assert "differs only" not in run(*command, "training.max_steps=1", other).err


def fake_scores(*pairs):
    scores = iter(pairs)
    speech.score_text = lambda _: dict(
        zip(("wer", "cer", "empty"), (*next(scores), 0), strict=True)
    )


def test_of_equal_wers_the_lower_cer_is_kept(tiny):
    scores = partial(fake_scores, (100, 90), (100, 60), (100, 99))
    run(*tiny, "training.validate_every=1", "training.max_steps=3", hooks=[scores])
    assert runs.result("run")["best_step"] == 2


def test_of_equal_scores_the_later_model_is_kept(tiny):
    frozen = ["optim=sgd", "optim.learning_rate=1e-30", "training.freeze=[convs]"]
    run(*tiny, *frozen, "training.validate_every=1", "training.max_steps=3")
    assert len({row["wer"] for row in runs.events("run", "validation")}) == 1
    assert runs.result("run")["best_step"] == 3
