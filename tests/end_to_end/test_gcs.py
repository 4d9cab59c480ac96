import math
import shutil
import signal
from functools import partial
from pathlib import Path

import pytest
import torch

from tests.support import faults, runs
from tests.support.gcs import BUCKET, PAGE_SIZE
from tests.support.loopback import wait_until
from tests.support.processes import Process, run

STOP = {"hooks": [partial(faults.signal_at, faults.STEP, 15, signal.SIGTERM)], "code": 143}


@pytest.fixture
def command(tiny, cloud):
    return [
        *tiny,
        "checkpointing=gcs",
        f"checkpointing.gcs_bucket={BUCKET}",
        f"checkpointing.gcs_save_folder={cloud.folder}",
        "checkpointing.gcs_deadline_seconds=0.3",
    ]


def download(cloud, name="copy"):
    return cloud.copy_folder(cloud.folder, Path(name))


def test_a_new_machine_resumes_from_the_bucket_alone(command, cloud, uninterrupted):
    run(*command, "checkpointing.checkpoint_per_iteration=1", **STOP)
    shutil.rmtree("run")
    assert len(list(download(cloud, "stopped").iterdir())) > 2 * PAGE_SIZE
    slash = f"checkpointing.gcs_save_folder={cloud.folder}/"
    assert "Resuming  step 15," in run(*command, slash, "checkpointing.local_save_file=a.pth").err
    runs.assert_same_run(download(cloud), uninterrupted())
    assert runs.events("run") == runs.events("copy")
    runs.assert_identical(torch.load("a.pth")["state_dict"], runs.newest("copy")["state_dict"])


def test_gs_addresses_work_for_models_and_continue_from(
    command, cloud, tiny, corpus, uninterrupted
):
    run(*command, **STOP)
    address = f"gs://{BUCKET}/{cloud.folder}"
    for path in (address, f"{address}/", f"{address}/deepspeech_final.pth"):
        run("transcribe", f"model.model_path={path}", f"audio_path={corpus}/val0.wav")
    run(*tiny, "checkpointing.save_folder=next", f"checkpointing.continue_from={address}")
    runs.assert_same_run("next", uninterrupted())


def test_training_outlives_an_outage_loudly_and_catches_up(command, cloud, uninterrupted, tmp_path):
    go = tmp_path / "go"
    process = Process(*command, hooks=[partial(faults.wait_for_file_at, faults.STEP, 2, go)])
    wait_until(go.with_suffix(".reached").exists)
    outage = cloud.add(503, times=math.inf)
    go.touch()
    wait_until(lambda: "Epoch 3/3" in process.err and "NOT saved yet" in process.err)
    outage.times = 0
    assert "being saved again" in process.wait().err
    runs.assert_same_run(download(cloud), uninterrupted())


def test_a_signal_during_an_outage_says_that_nothing_was_saved(command, cloud):
    cloud.add(503, "upload.*checkpoint", times=math.inf)
    done = run(*command, hooks=STOP["hooks"], code=1)
    assert "Error: Cannot write deepspeech_checkpoint_" in done.err
    assert "Saved at step" not in done.err


def test_a_download_that_stays_corrupt_falls_back_to_the_older_one(command, cloud, uninterrupted):
    run(*command, "checkpointing.checkpoint_per_iteration=3", **STOP)
    cloud.add("corrupt", "download.*step_15", times=math.inf)
    assert "Falling back" in run(*command).err
    runs.assert_same_run(download(cloud), uninterrupted())


@pytest.mark.parametrize(
    ("fault", "override", "message"),
    [
        ((403, ""), "training.seed=0", "permission denied"),
        ((403, "upload"), "training.seed=0", "permission denied"),
        ((503, "list"), "training.seed=0", "no successful reply"),
        (None, "checkpointing.gcs_bucket=elsewhere", "no such bucket"),
    ],
)
def test_an_unusable_bucket_is_an_error_before_step_1(command, cloud, fault, override, message):
    if fault:
        cloud.add(*fault, times=math.inf)
    done = run(*command, override, hooks=[partial(faults.signal_at, faults.STEP, 1)], code=1)
    assert message in done.err


def test_missing_credentials_are_an_error_before_step_1(command, monkeypatch, tmp_path):
    for name in ("STORAGE_EMULATOR_HOST", "GOOGLE_APPLICATION_CREDENTIALS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path))
    assert "no working Google credentials" in run(*command, code=1).err


def test_a_newer_launch_takes_over_and_the_older_stops(command, cloud, uninterrupted, tmp_path):
    go = tmp_path / "go"
    older = Process(*command, hooks=[partial(faults.wait_for_file_at, faults.STEP, 5, go)])
    wait_until(go.with_suffix(".reached").exists)
    run(*command, "checkpointing.save_folder=elsewhere")
    before = [path.name for path in runs.checkpoints(download(cloud, "before"))]
    go.touch()
    assert "A newer launch has taken over" in older.wait(1).err
    assert [path.name for path in runs.checkpoints(download(cloud))] == before
    runs.assert_same_run("copy", uninterrupted())
