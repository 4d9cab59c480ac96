"""The restart loop and the Slurm script under bash, with stand-ins for the trainer and Slurm."""

import glob
import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import yaml

from tests.support.loopback import wait_until
from tests.support.processes import ROOT

SLURM_SCRIPT = ROOT / "deploy/slurm.sh"
# Like the real one, it waits for the ranks after SIGTERM, and then exits with 1.
TORCHRUN = """
trap 'echo TERM >> signals' TERM
touch started
until [[ -e signals && ! -e hold ]]; do sleep 0.02; done
echo saved >> log
exit 1
"""
SCONTROL = 'if [[ $1 == show ]]; then cat job; else echo "$@" >> log; fi'
# The fields that Slurm 22.05 shows while it ends a job.
CANCELLED = "JobState=COMPLETING Reason=None\nPreemptEligibleTime=2026-01-01 PreemptTime=None"
PREEMPTED = "JobState=COMPLETING Reason=None\nPreemptTime=2026-01-01T12:53:31"
TIMED_OUT = "JobState=COMPLETING Reason=TimeLimit"
REQUEUED = ["saved", "requeue", "7"]


def stub(name, body):
    path = Path(".venv/bin", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/bash\n{body}\n")
    path.chmod(0o755)


@contextmanager
def bash(*arguments):
    path = f"{Path.cwd()}/.venv/bin:{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "SLURM_JOB_ID": "7"}
    with subprocess.Popen(["bash", *arguments], env=environment, start_new_session=True) as shell:
        try:
            yield shell
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)


def wait_for(name):
    wait_until(Path(name).exists, seconds=10)


def logged():
    return Path("log").read_text().split()


@pytest.fixture
def loop():
    [script] = re.findall(r"```bash\n(while .*?)```", (ROOT / "docs/deploy.md").read_text(), re.S)
    return script


@pytest.mark.parametrize(
    ("number", "launches", "code"),
    [
        (signal.SIGTERM, 2, 0),
        (signal.SIGUSR1, 2, 0),
        (signal.SIGKILL, 2, 0),
        (signal.SIGINT, 1, 130),
    ],
)
def test_the_loop_repeats_after_any_stop_but_ctrl_c(loop, number, launches, code):
    trainer = f"""
    echo $$ >> log
    [[ -e started ]] && exit 0
    trap 'exit {128 + number}' TERM USR1 INT
    touch started
    while :; do sleep 0.02; done
    """
    stub("python", trainer)
    with bash("-c", loop) as shell:
        wait_for("started")
        if number == signal.SIGINT:  # a terminal sends it to the whole group
            os.killpg(shell.pid, number)
        else:
            os.kill(int(logged()[0]), number)
        assert shell.wait(10) == code
    assert len(logged()) == launches


@pytest.mark.parametrize("code", [0, 1, 2, 139])
def test_the_loop_ends_with_the_code_of_a_run_that_finished_or_failed(loop, code):
    stub("python", f"echo launch >> log; exit {code}")
    with bash("-c", loop) as shell:
        assert shell.wait(10) == code
    assert logged() == ["launch"]


@pytest.mark.parametrize(
    ("numbers", "job", "expected"),
    [
        pytest.param([signal.SIGUSR1], "JobState=RUNNING", REQUEUED, id="warned"),
        pytest.param([signal.SIGTERM], TIMED_OUT, REQUEUED, id="timed out"),
        pytest.param([signal.SIGTERM], PREEMPTED, REQUEUED, id="preempted"),
        pytest.param([signal.SIGUSR1, signal.SIGTERM], PREEMPTED, REQUEUED, id="send_user_signal"),
        pytest.param([signal.SIGTERM], CANCELLED, ["saved"], id="cancelled"),
        pytest.param([signal.SIGUSR1, signal.SIGTERM], CANCELLED, ["saved"], id="cancelled late"),
    ],
)
def test_a_slurm_job_saves_and_is_then_requeued_unless_it_was_cancelled(numbers, job, expected):
    stub("torchrun", TORCHRUN)
    stub("scontrol", SCONTROL)
    Path("job").write_text(job)
    Path("hold").touch()
    with bash(SLURM_SCRIPT) as shell:
        wait_for("started")
        for number in numbers:
            shell.send_signal(number)
            wait_for("signals")
            with pytest.raises(subprocess.TimeoutExpired):  # it must outlast the save
                shell.wait(0.2)
        Path("hold").unlink()
        shell.wait(10)
    assert logged() == expected
    assert Path("signals").read_text() == "TERM\n"


@pytest.mark.parametrize("code", [0, 1])
def test_a_slurm_job_that_ends_by_itself_keeps_its_code_and_is_not_requeued(code):
    stub("torchrun", f'echo "${{@: -1}}" >> log; exit {code}')
    stub("scontrol", SCONTROL)
    with bash(SLURM_SCRIPT, "training.seed=3") as shell:
        assert shell.wait(10) == code
    assert logged() == ["training.seed=3"]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["hydra/launcher=submitit_slurm"], 1000),
        (["hydra.launcher.max_num_timeout=0", "hydra/launcher=submitit_slurm"], 0),
        (["+site=plain", "--config-dir=."], 1000),
        (["+site=limited", "--config-dir=."], 5),
    ],
)
def test_submitit_requeues_at_the_time_limit_unless_the_user_sets_a_count(arguments, expected):
    recipe = "# @package _global_\ndefaults: [{override /hydra/launcher: submitit_slurm}]\n"
    Path("site").mkdir()
    Path("site/plain.yaml").write_text(recipe)
    Path("site/limited.yaml").write_text(recipe + "hydra: {launcher: {max_num_timeout: 5}}")
    command = [sys.executable, ROOT / "train.py", *arguments, "--cfg=hydra"]  # imports no torch
    shown = yaml.safe_load(subprocess.check_output(command))
    assert shown["hydra"]["launcher"]["max_num_timeout"] == expected


def test_skypilot_uploads_the_code_but_no_environment_run_or_recording():
    code = {"pyproject.toml", "conf/config.yaml", "deepspeech_app/data/plan.py"}
    private = {".venv/bin/python", "runs/a/b.pth", "data/a.wav", "recordings/a.wav", "mlflow.db"}
    for name in code | private:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()
    # Each line is a glob, from the root if it begins with a slash. .gitignore is not read.
    lines = (ROOT / ".skyignore").read_text().splitlines()
    patterns = [line[1:] if line[0] == "/" else f"**/{line}" for line in lines if line[0] != "#"]
    ignored = [path for pattern in patterns for path in glob.glob(pattern, recursive=True)]
    uploaded = {name for name in code | private if not any(map(Path(name).is_relative_to, ignored))}
    assert uploaded == code
