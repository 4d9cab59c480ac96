"""A run stores a frozen encoder once."""

import shutil
from functools import partial
from pathlib import Path

import pytest
import torch

import deepspeech_app
from tests.support import faults, runs
from tests.support.faults import stop_at
from tests.support.processes import run
from tests.support.proxy import in_gcs_and_s3

KILLED = -9


def frozen_file(folder):
    [path] = Path(folder).glob("deepspeech_frozen_*")
    return path


def has_encoder(contents):
    return any(name.startswith("encoder.") for name in contents["state_dict"])


@pytest.mark.slow
def test_checkpoints_leave_it_out_and_the_final_model_needs_no_other_file(pretrained, corpus):
    command = [*pretrained(), "checkpointing.checkpoint_per_iteration=1"]
    run(*command, hooks=[stop_at(faults.STEP, 15)], code=143)
    written = frozen_file("run").stat()
    assert not has_encoder(runs.best("run"))
    assert deepspeech_app.load("run").log_probs(corpus / "val0.wav").size

    run(*command)
    assert frozen_file("run").stat().st_mtime_ns == written.st_mtime_ns
    assert not any(has_encoder(torch.load(path)) for path in runs.checkpoints("run"))
    expected = deepspeech_app.load("run").log_probs(corpus / "val0.wav")
    shutil.move("run/deepspeech_final.pth", "alone.pth")
    shutil.rmtree("run")
    shutil.rmtree("encoder")
    assert (deepspeech_app.load("alone.pth").log_probs(corpus / "val0.wav") == expected).all()


@pytest.mark.parametrize("harm", [Path.unlink, runs.flip_byte])
@pytest.mark.slow
def test_a_run_without_its_frozen_file_says_so_and_loses_no_checkpoint(pretrained, harm):
    command = pretrained()
    run(*command, hooks=[stop_at(faults.STEP, 12)], code=143)
    path = frozen_file("run")
    kept = path.read_bytes()
    checkpoints = runs.checkpoints("run")
    harm(path)
    for words in (command, ["export", "model.model_path=run", "output=model.onnx"]):
        said = run(*words, code=1).err
        assert "needs its encoder" in said
        assert path.name in said
    assert runs.checkpoints("run") == checkpoints
    path.write_bytes(kept)
    assert "Resuming  step 12," in run(*command).err


@pytest.mark.slow
def test_a_kill_during_each_of_the_first_writes_changes_no_bit(pretrained):
    command = pretrained()
    run(*command, "checkpointing.save_folder=whole")
    for call in (1, 2, 2, 2):  # the frozen file, the checkpoint of step 0, and two best models
        run(*command, hooks=[partial(faults.signal_at, faults.MID_WRITE, call)], code=KILLED)
    run(*command)
    runs.assert_same_run("run", "whole")
    assert frozen_file("run").name == frozen_file("whole").name


@in_gcs_and_s3
@pytest.mark.slow
def test_a_new_machine_resumes_from_a_bucket_that_got_the_encoder_once(pretrained, cloud):
    command = pretrained()
    run(*command, "checkpointing.save_folder=whole")
    command += [*cloud.arguments(), "checkpointing.local_save_file=copy/newest.pth"]
    for point, call in ((faults.MID_WRITE, 1), (faults.BEFORE_BEST_MODEL, 1)):
        run(*command, hooks=[partial(faults.signal_at, point, call)], code=KILLED)
        shutil.rmtree("run", ignore_errors=True)
    shutil.rmtree("encoder")
    cloud.add(403, "upload.*frozen")
    run(*command)
    runs.assert_same_run(cloud.copy_folder("downloaded"), "whole")
    assert deepspeech_app.load("copy/newest.pth").sample_rate == 16_000


def test_a_run_that_took_no_step_gives_way_to_other_settings(pretrained):
    command = pretrained()
    run(*command, hooks=[stop_at(faults.ENCODE, 20)], code=143)
    before = frozen_file("run")
    run(*command, "model.encoder_layers=[1]", "training.max_steps=1")
    assert frozen_file("run") != before


def test_other_settings_delete_nothing_from_a_bucket_whose_run_took_no_step(pretrained, cloud):
    command = [*pretrained(), *cloud.arguments()]
    run(*command, hooks=[stop_at(faults.ENCODE, 20)], code=143)
    said = run(*command, "model.encoder=./mistyped", code=1).err
    assert "holds a run with other settings" in said
    stored = cloud.copy_folder("downloaded")
    assert frozen_file(stored).exists()
    assert runs.newest(stored)["position"]["step"] == 0
