import csv
import json
import os
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest
import yaml

from deepspeech_app.checkpoint.activity import read_activity
from deepspeech_app.storage.store import open_store, put_bytes
from tests.support import faults, runs
from tests.support.loopback import free_port, wait_until
from tests.support.processes import ROOT, Process, run
from tests.support.proxy import BUCKET

SHORT = ["training.max_steps=6", "checkpointing.checkpoint_per_iteration=1"]
PAUSE = "+callbacks.pause._target_=tests.support.callbacks.Pause"


@pytest.fixture
def sweep(tiny, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    return [tiny[0], "-m", *tiny[1:], *SHORT]


def table(folder="run"):
    return json.loads(run("runs", f"folder={folder}", "format=json").out)


def states(key, folder="run"):
    return {row[key]: (row["status"], row["steps"]) for row in table(folder)}


def test_a_sweep_killed_in_job_2_skips_resumes_and_starts(sweep, uninterrupted):
    command = [*sweep, "training.seed=0,1,2"]
    run(*command, hooks=[partial(faults.signal_at, faults.STEP, 10)], code=-9)
    assert states("training.seed") == {0: ("finished", 6), 1: ("unfinished", 3)}
    run(*command, hooks=[partial(faults.log_utterances, "seen")])
    steps = [row[0] for row in runs.read_lines("seen")]
    assert steps[0] in (1, 2, 3)
    assert steps == [*range(steps[0], 6), *range(6)]
    [second] = [row["run"] for row in table() if row["training.seed"] == 1]
    runs.assert_same_run(f"run/{second}", uninterrupted(*SHORT, "training.seed=1"))


@pytest.mark.parametrize("point", [(faults.STEP, 2), (faults.BEFORE_RESULT, 1)])
def test_sigterm_ends_the_sweep(sweep, point):
    run(*sweep, "optim=adam,sgd", hooks=[partial(faults.signal_at, *point, 15)], code=143)
    assert len(list(Path("run").iterdir())) == 1


def test_each_job_has_its_own_folder_in_the_bucket(sweep, cloud):
    bucket = [f"checkpointing.gcs_bucket={BUCKET}", f"checkpointing.gcs_save_folder={cloud.folder}"]
    run(*sweep, "checkpointing=gcs", *bucket, "optim=adam,sgd")
    found = states("optim", f"gs://{BUCKET}/{cloud.folder}")
    assert found == {"adam": ("finished", 6), "sgd": ("finished", 6)}


def test_the_table_shows_what_differs_and_keeps_text_as_text(sweep):
    run(*sweep, "optim=adam,sgd", "model=bidirectional,unidirectional", "training.max_steps=1")
    next(Path("run").iterdir()).rename("run/=SUM(A1)")
    rows = list(csv.DictReader(run("runs", "folder=run", "format=csv").out.splitlines()))
    assert len({(row["optim"], row["model"]) for row in rows}) == 4
    assert "model.hidden_size" not in rows[0]
    assert "'=SUM(A1)" in [row["run"] for row in rows]
    assert [row["best"] for row in rows] == sorted((row["best"] for row in rows), key=float)
    assert len(run("runs", "folder=run").out.splitlines()) == 5


def search_result():
    return yaml.safe_load(Path("runs/.sweep/optimization_results.yaml").read_text())


@pytest.mark.slow
def test_a_repeated_optuna_search_gets_the_stored_scores(sweep):
    command = [*sweep, "+search=optuna", "hydra.sweeper.n_trials=3", "training.monitor=loss"]
    run(*command, hooks=[partial(faults.signal_at, faults.STEP, 9, 15)], code=143)
    run(*command)
    rows = table()
    assert [row["status"] for row in rows] == ["finished"] * 3
    assert search_result()["best_value"] == rows[0]["best"]


def test_a_trial_that_diverges_is_recorded_and_scores_badly(sweep):
    search = ["hydra/sweeper=optuna", "hydra.sweeper.n_trials=1", "optim=sgd"]
    run(*sweep, *search, "optim.learning_rate=1e30", "training.max_skipped_steps=2")
    assert [row["status"] for row in table()] == ["diverged"]
    assert search_result()["best_value"] == 1e6


@pytest.mark.slow
def test_a_sweep_under_torchrun(sweep, uninterrupted):
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--master-addr=127.0.0.1", f"--master-port={free_port()}", ROOT / "train.py"]
    done = subprocess.run([*command, *sweep[1:], "optim=adam,sgd"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("Finished.") == 2
    [second] = [row["run"] for row in table() if row["optim"] == "sgd"]
    reference = uninterrupted(*SHORT, "optim=sgd", "training.micro_batches=2")
    runs.assert_same_run(f"run/{second}", reference)


@pytest.mark.slow
def test_joblib_jobs_all_save_on_sigterm_and_then_finish(sweep):
    command = [sys.executable, ROOT / "train.py", *sweep[1:], PAUSE, "training.seed=0,1,2"]
    command += ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]
    Path("hold").touch()
    with subprocess.Popen(command) as process:
        try:
            wait_until(lambda: Path("paused").exists() and len(os.listdir("paused")) == 2)
        finally:
            process.send_signal(signal.SIGTERM)
    assert process.returncode == 143
    assert states("training.seed") == {0: ("preempted", 4), 1: ("preempted", 4)}
    Path("hold").unlink()
    subprocess.run(command, check=True)
    assert list(states("training.seed").values()) == [("finished", 6)] * 3


@pytest.mark.slow
def test_a_submitit_job_saves_before_it_is_requeued(sweep):
    requeue = "+callbacks.requeue._target_=tests.support.callbacks.Requeue"
    local = "hydra/launcher=submitit_local"
    run(*sweep, local, requeue, "checkpointing.checkpoint_per_iteration=0")
    log = "".join(path.read_text() for path in Path("runs").rglob("*_log.err"))
    assert "Saved at step 4" in log
    assert "Resuming  step 4," in log
    assert [row["status"] for row in table()] == ["finished"]


def test_the_table_puts_the_highest_accuracy_first_and_disarms_every_formula():
    for name, accuracy in (("+a", 80), ("-b", 90), ("@c", 70)):
        Path("run", name).mkdir(parents=True)
        Path("run", name, "config.yaml").write_text("training: {monitor: accuracy}")
        result = {"status": "finished", "steps": 1, "best_accuracy": accuracy}
        Path("run", name, "result.json").write_text(json.dumps(result))
    rows = csv.DictReader(run("runs", "folder=run", "format=csv").out.splitlines())
    assert [row["run"] for row in rows] == ["'-b", "'+a", "'@c"]


@pytest.mark.parametrize("store", ["disk", "bucket"])
@pytest.mark.slow
def test_the_table_shows_cer_time_and_which_runs_are_going(tiny, request, store):
    command, folder = [*tiny, "checkpointing.save_folder=run/a"], "run"
    if store == "bucket":
        cloud = request.getfixturevalue("cloud")
        command += [*cloud.arguments(), f"checkpointing.gcs_save_folder={cloud.folder}/a"]
        folder = cloud.address
    pause = partial(faults.wait_for_file_at, faults.STEP, 15, Path("go").absolute())
    job = Process(*command, hooks=[pause, partial(faults.slow_steps, 0.1)])
    wait_until(lambda: Path("go.reached").exists() and table(folder)[0]["cer"])
    assert " running " in run("runs", f"folder={folder}").out
    job.send(signal.SIGTERM)
    Path("go").touch()
    job.wait(143)
    [stopped] = table(folder)
    assert (stopped["status"], stopped["running"]) == ("preempted", False)
    assert stopped["seconds"] > 1.5
    run(*command)
    [finished] = table(folder)
    assert finished["seconds"] > stopped["seconds"]
    assert finished["cer"] in [row["cer"] for row in runs.events("run/a", "validation")]


def test_a_killed_run_is_not_going(tiny):
    run(
        *tiny,
        "checkpointing.save_folder=run/a",
        hooks=[partial(faults.signal_at, faults.STEP, 5)],
        code=-9,
    )
    assert not table()[0]["running"]


@pytest.mark.parametrize(("age", "is_running"), [(60, True), (300, False)])
def test_a_run_in_a_bucket_is_not_going_once_it_has_been_silent(cloud, age, is_running):
    beat = {"seconds": 7, "time": time.time() - age, "running": True}
    put_bytes(store := open_store(cloud.address), ".activity", json.dumps(beat).encode())
    assert read_activity(store) == (7, is_running)
