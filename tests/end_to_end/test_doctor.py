import multiprocessing
import os
import re
from functools import partial
from pathlib import Path

import pytest

from deepspeech_app.config.checkpointing import FileCheckpointingConfig, S3CheckpointingConfig
from deepspeech_app.diagnosis.checks import try_store
from deepspeech_app.errors import StoreError
from deepspeech_app.storage import transfer
from deepspeech_app.storage.store import open_store
from deepspeech_app.training import signals
from tests.support import faults
from tests.support.processes import run
from tests.support.proxy import BUCKET


def fork_trials():
    """A new process for each of five trials would take most of the test's time."""
    os.register_at_fork(after_in_child=lambda: setattr(signals._listener, "watching", False))
    forking = multiprocessing.get_context("fork")
    multiprocessing.get_context = lambda _: forking


@pytest.mark.slow
def test_it_reports_each_check_and_leaves_nothing_behind(tiny, cloud, corpus):
    done = run("doctor", *tiny[1:], *cloud.arguments(), env={"HOME": str(corpus)})
    lines = dict(line.split(maxsplit=1) for line in done.out.splitlines())
    assert re.match(r"ok: \d+ audio s/s, 0\.\d\d GB at the peak, in \d+ steps", lines["fp32"])
    assert {"bf16", "fp16", "System", "CPU", "Device"} <= lines.keys()
    assert "torch 2." in lines["Versions"]
    assert re.match(r"ok: stopped by SIGTERM at step \d, and bit-identical", lines["Resume"])
    assert lines["Store"].startswith(f"ok: {cloud.address}")
    assert "data.train_manifest='~/train.jsonl'" in lines["Settings"]
    assert open_store(cloud.address).walk() == list(Path().iterdir()) == []


def lose_the_optimizer_on_resume():
    restore = "deepspeech_app.training.state:TrainingState.restore"
    faults.before(restore, lambda _, state, contents: contents.pop("optimizer"))


def test_a_resume_that_differs_and_a_store_that_refuses_are_failures(tiny):
    Path("file").touch()
    hooks = [fork_trials, lose_the_optimizer_on_resume]
    done = run("doctor", *tiny[1:], "checkpointing.save_folder=file/run", hooks=hooks, code=1)
    assert "Resume    FAILED: the resumed run differs" in done.out
    assert "These checks failed: Resume, Store." in done.err


def test_a_crash_is_a_finding(tiny):
    hooks = [fork_trials, partial(faults.signal_at, faults.STEP, 2)]
    said = run("doctor", *tiny[1:], hooks=hooks, code=1).out
    assert "fp32      FAILED: its process ended with code -9" in said
    assert "Store     ok" in said


def test_a_missing_manifest_is_not_blamed_on_a_precision():
    said = run("doctor", "data.train_manifest=gone.csv", hooks=[fork_trials], code=1).out
    assert "Start     FAILED: Cannot read the manifest gone.csv" in said
    assert "fp32" not in said


def test_trying_a_folder_that_does_not_exist_yet_makes_none():
    assert "allows writing" in try_store(FileCheckpointingConfig("a/b"))
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize("cloud", ["s3"], indirect=True)
def test_the_store_is_tried_with_a_conditional_replace(cloud, monkeypatch):
    monkeypatch.setattr(transfer, "PAUSE_SECONDS", 0)
    config = S3CheckpointingConfig(s3_bucket=BUCKET, s3_save_folder=cloud.folder)
    cloud.etag_spellings = ["bare"]
    assert try_store(config).endswith("listing and deleting")
    cloud.etag_spellings = []
    with pytest.raises(StoreError, match="precondition keeps failing"):
        try_store(config)
    cloud.missing_headers = ["if-match", "if-none-match"]
    assert "no conditional replace" in try_store(config)
    assert open_store(cloud.address).walk() == []
