"""MLflow on a local store, and Weights & Biases offline or on a stand-in for its service."""

import json
import os
import shutil
import signal
import socket
import sqlite3
import struct
import subprocess
import sys
import time
from contextlib import closing
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from wandb.proto.wandb_internal_pb2 import Record

from deepspeech_app.config.train import TrainConfig
from deepspeech_app.tracking.dashboards.tracker import DashboardTracker
from deepspeech_app.training.history import to_line
from tests.support import faults, runs
from tests.support.loopback import free_port, wait_until
from tests.support.processes import Process, run
from tests.support.wandb_service import WandbService

BOTH = ["visualization.mlflow=true", "visualization.wandb=true"]


@pytest.fixture(autouse=True)
def _own_stores(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    for name in ("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path))


def query(sql):
    try:
        with closing(sqlite3.connect("file:mlflow.db?mode=ro", uri=True)) as database:
            return database.execute(sql).fetchall()
    except sqlite3.OperationalError:  # it is still being made
        return []


def mlflow_curve(key):
    return query(f"SELECT step, value FROM metrics WHERE key = '{key}' ORDER BY step")


def wandb_records(path):
    """The file is a LevelDB log: blocks of 32 kB, whose fragments have 7-byte headers."""
    data, at, record = path.read_bytes(), 7, b""
    while at + 7 <= len(data):
        _, size, kind = struct.unpack_from("<IHB", data, at)
        record += data[at + 7 : at + 7 + size]
        at += 7 + size
        at += -at % 32768 if -at % 32768 < 7 else 0
        if kind in (1, 4):  # whole, or the last fragment
            yield Record.FromString(record)
            record = b""


def wandb_curve(key):
    files = sorted(Path("run/wandb").glob("offline-run-*/*.wandb"))
    rows = [
        {item.key or "/".join(item.nested_key): json.loads(item.value_json) for item in items}
        for path in files
        for items in (record.history.item for record in wandb_records(path))
    ]
    assert len({path.name for path in files}) == 1  # the name holds the run's id
    return [(row["_step"], row[key]) for row in rows if key in row]


def assert_whole(curve, folder):
    for key, kind, name in (
        ("train/loss", "step", "loss"),
        ("validation/cer", "validation", "cer"),
    ):
        assert curve(key) == [(row["step"], row[name]) for row in runs.events(folder, kind)]


@pytest.mark.slow
def test_a_killed_run_continues_the_same_tracked_runs_with_no_repeated_point(tiny, uninterrupted):
    pause = partial(faults.wait_for_file_at, faults.STEP, 17, Path("never").absolute())
    first = Process(*tiny, *BOTH, hooks=[pause])
    wait_until(lambda: len(mlflow_curve("train/loss")) == 15)  # past the checkpoint at step 10
    wait_until(lambda: [p for p in Path("run").glob(".wandb_next_step*") if p.read_text() == "16"])
    first.send(signal.SIGKILL)
    first.wait(-9)
    said = run(*tiny, *BOTH).err
    assert "Resuming  step 10," in said
    assert "is not getting" not in said
    runs.assert_same_run("run", uninterrupted())
    assert_whole(mlflow_curve, "run")
    assert_whole(wandb_curve, "run")

    Path("elsewhere").mkdir()  # another machine, which has only the checkpoint
    shutil.copy(runs.checkpoints("run")[-1], "elsewhere")
    run(*tiny, BOTH[0], "checkpointing.save_folder=elsewhere", "training.epochs=4")
    assert_whole(mlflow_curve, "elsewhere")
    assert query("SELECT name, status FROM runs") == [("run", "FINISHED")]
    for table, epochs in (("params", "3"), ("tags", "4")):
        assert query(f"SELECT value FROM {table} WHERE key = 'training.epochs'") == [(epochs,)]


@pytest.mark.slow
def test_a_dead_server_costs_one_warning_each(tiny, uninterrupted):
    closed = f"http://127.0.0.1:{free_port()}"
    dead = {"MLFLOW_TRACKING_URI": closed, "WANDB_BASE_URL": closed, "WANDB_MODE": "online"}
    said = run(*tiny, *BOTH, env=dead | {"WANDB_API_KEY": 40 * "0", "WANDB_INIT_TIMEOUT": "1"}).err
    assert said.count("MLflow is not getting") == said.count("Biases is not getting") == 1
    runs.assert_same_run("run", uninterrupted())


@pytest.mark.slow
def test_a_kill_while_mlflow_creates_its_store_leaves_no_broken_one(tiny):
    connect = "from deepspeech_app.tracking.dashboards.to_mlflow import connect; connect(None)"
    with subprocess.Popen([sys.executable, "-c", connect]) as process:
        wait_until(lambda: any(path.stat().st_size > 50_000 for path in Path().rglob("*.db")))
        process.kill()
    assert not Path("mlflow.db").exists()
    assert "is not getting" not in run(*tiny, BOTH[0]).err
    assert_whole(mlflow_curve, "run")


def test_a_frozen_server_does_not_hold_up_a_stop(tiny):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = {"MLFLOW_TRACKING_URI": f"http://127.0.0.1:{silent.getsockname()[1]}"}
        silent.settimeout(120)
        pause = partial(faults.wait_for_file_at, faults.STEP, 3, Path("go").absolute())
        job = Process(
            *tiny, BOTH[0], env=address | {"MLFLOW_HTTP_REQUEST_TIMEOUT": "999"}, hooks=[pause]
        )
        with silent.accept()[0]:
            wait_until(Path("go.reached").exists)
            job.send(signal.SIGTERM)
            time.sleep(0.1)
            Path("go").touch()
            job.wait(143, seconds=50)
    assert runs.result("run")["status"] == "preempted"


def start_tracker(kind):
    """A tracker of three steps, without a trainer."""
    line = {"event": "step", "loss": 0.5, "audio_seconds": 1, "seconds": 1}
    info = SimpleNamespace(
        config=TrainConfig(),
        folder=SimpleNamespace(local=Path.cwd()),
        name_parts=["mine"],
        tracking_id="first",
        history=[to_line(line | {"step": step}) for step in (1, 2, 3)],
    )
    return DashboardTracker(kind, kind, info)


def test_a_frozen_sender_holds_up_neither_a_step_nor_a_stop():
    tracker = start_tracker("mlflow")
    tracker._process.send_signal(signal.SIGSTOP)
    try:
        for step in range(4, 5000):  # far more than a pipe holds
            tracker.history([to_line({"event": "validation", "step": step, "loss": 0.5})])
        tracker.close()
    finally:
        tracker._process.kill()
        tracker._listener.join()


def stop_as_systemd_does(tracker):
    """SIGTERM goes to every process, also to those in another session."""
    forwarder = tracker._process.pid
    for listing in Path(f"/proc/{forwarder}/task").glob("*/children"):
        for child in listing.read_text().split():
            os.kill(int(child), signal.SIGTERM)
    os.kill(forwarder, signal.SIGTERM)
    time.sleep(0.3)  # the trainer saves
    tracker.close()
    tracker._process.wait(30)


@pytest.fixture
def wandb_service(monkeypatch):
    with WandbService() as service:
        for name, value in service.environment.items():
            monkeypatch.setenv(name, value)
        yield service


def test_a_signal_to_every_process_closes_mlflows_run():
    tracker = start_tracker("mlflow")
    wait_until(lambda: mlflow_curve("train/loss"))
    stop_as_systemd_does(tracker)
    assert query("SELECT status FROM runs") == [("KILLED",)]


@pytest.mark.slow
def test_a_stop_while_mlflow_is_still_connecting_closes_its_run():
    tracker = start_tracker("mlflow")
    tracker.close()
    tracker._process.wait(30)
    assert query("SELECT status FROM runs") == [("KILLED",)]


@pytest.mark.slow
def test_a_signal_to_every_process_closes_wandbs_run_as_stopped(wandb_service):
    tracker = start_tracker("wandb")
    wait_until(lambda: "first" in wandb_service.steps)
    stop_as_systemd_does(tracker)
    assert wandb_service.exit_codes["first"] == 1
    assert set(wandb_service.steps["first"]) == {1, 2}


def test_a_deleted_wandb_run_is_followed_by_a_new_one_with_the_whole_curve(wandb_service, caplog):
    wandb_service.deleted = {"first"}
    tracker = start_tracker("wandb")
    tracker.finish("finished")
    tracker.close()
    assert wandb_service.steps == {"first-1": [1, 2, 3]}
    assert wandb_service.exit_codes == {"first-1": 0}
    assert "is not getting" not in caplog.text
