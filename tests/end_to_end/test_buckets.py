import math
import os
import re
import shutil
import signal
from functools import partial

import pytest
import torch

from deepspeech_app.storage.store import open_store, put_bytes
from tests.support import faults, runs
from tests.support.loopback import wait_until
from tests.support.processes import Process, run
from tests.support.proxy import PAGE_SIZE, in_every_cloud, in_gcs_and_s3

STOP = {"hooks": [partial(faults.signal_at, faults.STEP, 15, signal.SIGTERM)], "code": 143}


@pytest.fixture
def command(tiny, cloud):
    return [*tiny, *cloud.arguments(deadline_seconds=0.3)]


def download(cloud, name="copy"):
    return cloud.copy_folder(name)


@in_every_cloud
def test_a_new_machine_resumes_from_the_bucket_alone(command, cloud, uninterrupted):
    run(*command, "checkpointing.checkpoint_per_iteration=1", **STOP)
    shutil.rmtree("run")
    assert len(list(download(cloud, "stopped").iterdir())) > 2 * PAGE_SIZE
    slash = f"checkpointing.{cloud.kind}_save_folder={cloud.folder}/"
    assert "Resuming  step 15," in run(*command, slash, "checkpointing.local_save_file=a.pth").err
    runs.assert_same_run(download(cloud), uninterrupted())
    assert runs.events("run") == runs.events("copy")
    runs.assert_identical(torch.load("a.pth")["state_dict"], runs.newest("copy")["state_dict"])


@in_every_cloud
def test_addresses_work_for_models_listing_and_continue_from(
    command, cloud, tiny, corpus, uninterrupted
):
    run(*command, **STOP)
    address = cloud.address
    assert "preempted" in run("runs", f"folder={address}").out
    for path in (f"{address}/", f"{address}/deepspeech_final.pth"):
        run("transcribe", f"model.model_path={path}", f"audio_path={corpus}/val0.wav")
    run(*tiny, "checkpointing.save_folder=next", f"checkpointing.continue_from={address}")
    runs.assert_same_run("next", uninterrupted())


@in_gcs_and_s3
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


def test_downloads_that_are_cut_are_an_error_and_no_rollback(command, cloud):
    run(*command, "checkpointing.checkpoint_per_iteration=3", **STOP)
    cloud.add("cut", "download.*step_15", times=math.inf)
    said = run(*command, code=1).err
    assert "Cannot read" in said
    assert "Falling back" not in said


@in_gcs_and_s3
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ((403, ""), "permission denied (403: Injected)"),
        ((403, "upload"), "permission denied"),
        ((503, "list"), "no successful reply"),
        (None, "no such bucket"),
    ],
)
def test_an_unusable_bucket_is_an_error_before_step_1(command, cloud, fault, message):
    if fault:
        cloud.add(*fault, times=math.inf)
    else:
        command.append(f"checkpointing.{cloud.kind}_bucket=elsewhere")
    done = run(*command, hooks=[partial(faults.signal_at, faults.STEP, 1)], code=1)
    assert message in done.err


def forget_credentials():
    for name in list(os.environ):
        if "ACCESS_KEY" in name or name in (
            "STORAGE_EMULATOR_HOST",
            "GOOGLE_APPLICATION_CREDENTIALS",
        ):
            del os.environ[name]


@in_every_cloud
def test_missing_credentials_are_an_error_before_step_1(command, tmp_path):
    done = run(*command, env={"CLOUDSDK_CONFIG": str(tmp_path)}, hooks=[forget_credentials], code=1)
    assert re.search("no (working Google )?credentials. .*(Run|Set)", done.err)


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


@in_every_cloud
@pytest.mark.parametrize("name", ["deepspeech_final", "step_10"])
def test_a_superseded_launchs_slow_upload_changes_nothing(command, cloud, uninterrupted, name):
    slow = cloud.add("hold", f"upload.*{name}")
    older = Process(*command)
    wait_until(lambda: slow.hits)
    run(*command, "checkpointing.save_folder=elsewhere")
    before = dict(cloud.objects(cloud.folder))
    slow.release.set()
    assert "A newer launch has taken over" in older.wait(1).err
    assert dict(cloud.objects(cloud.folder)) == before
    runs.assert_same_run(download(cloud), uninterrupted())


@pytest.mark.parametrize("cloud", ["oss"], indirect=True)
def test_a_launch_repairs_what_a_late_write_to_oss_replaced(command, cloud, uninterrupted):
    run(*command)
    for name in ("deepspeech_final.pth", "metrics.jsonl", "result.json"):
        put_bytes(open_store(cloud.address), name, b"stale")
    run(*command)
    runs.assert_same_run(download(cloud), uninterrupted())


def test_after_a_signal_the_newest_state_overtakes_a_slow_upload(command, cloud, uninterrupted):
    slow = cloud.add("hold", "upload.*step_10")
    assert "Saved at step 15" in run(*command, **STOP).err
    assert slow.hits == 1
    slow.release.set()
    assert "Resuming  step 15," in run(*command).err
    runs.assert_same_run(download(cloud), uninterrupted())


@pytest.mark.parametrize(
    ("slow", "code", "message"),
    [("step_15", 1, "within checkpointing.stop_seconds=1."), ("metrics", 143, "is saved. After")],
)
def test_a_stop_keeps_to_its_time(command, cloud, slow, code, message):
    cloud.add("hold", f"upload.*{slow}", times=math.inf)
    done = run(*command, "checkpointing.stop_seconds=1", hooks=STOP["hooks"], code=code)
    assert message in done.err


@pytest.mark.parametrize("cloud", ["s3"], indirect=True)
def test_a_sweep_gets_a_folder_for_each_job_and_an_endpoint_may_be_typed(command, cloud):
    sweep = [command[0], "-m", *command[1:], "training.max_steps=1", "training.seed=1,2"]
    run(
        *sweep, f"checkpointing.s3_endpoint={cloud.url}", env={"AWS_ENDPOINT_URL": "http://[::1]:1"}
    )
    assert run("runs", f"folder={cloud.address}").out.count("finished") == 2


def test_soft_delete_is_mentioned_once_with_the_command_that_ends_it(command, cloud):
    cloud.keeps_deleted = True
    sweep = [command[0], "-m", *command[1:], "training.max_steps=1", "training.seed=1,2"]
    assert run(*sweep).err.count("buckets update gs://bucket --clear-soft-delete") == 1
    assert "soft delete" not in run(*sweep).err
