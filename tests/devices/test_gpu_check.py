"""The checks that a user runs on a GPU, tried on a CPU and on a bare installation."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from benchmarks import gpu
from benchmarks.gpu_trials import Line
from tests.support.processes import ROOT

NOT_IN_THE_CORE = ["transformers", "hypothesis", "xdist", "boto3", "moto", "gcp_storage_emulator"]


def run_python(*words, hidden=()):
    """`hidden` modules are missing in that process, and in those that it starts."""
    Path("sitecustomize.py").write_text(f"import sys; sys.modules |= dict.fromkeys({hidden})")
    paths = os.pathsep.join([os.getcwd(), str(ROOT)])
    environment = os.environ | {"PYTHONPATH": paths, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, env=environment)


@pytest.mark.slow
@pytest.mark.parametrize(("hidden", "resumed", "timed"), [([], 4, 3), (NOT_IN_THE_CORE, 2, 2)])
def test_the_report_has_every_trial(hidden, resumed, timed):
    words = "--device=cpu", "--small", "--precisions=fp32"
    done = run_python("benchmarks.gpu", *words, hidden=hidden)
    assert done.returncode == 0, done.stdout + done.stderr
    report = Path("gpu-report.txt").read_text()
    assert report.count("stopped at step 3, bit-identical at step 8") == resumed
    assert report.count("determinism costs") == report.count("times as fast") == timed
    assert ("transformers is not installed" in report) == bool(hidden)


def fail(how):
    yield Line("First", "fine")
    if how == "error":
        raise ValueError("no such kernel")
    if how == "crash":
        os.abort()
    time.sleep(600)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("how", "seconds", "message"),
    [("error", 200, "no such kernel"), ("crash", 200, "code -6"), ("hang", 1, "ended after 1 s")],
)
def test_a_trial_that_fails_is_a_finding(how, seconds, message):
    *_, last = gpu.lines_of("Trial", fail, (how,), seconds)
    assert last.has_failed
    assert message in last.text


@pytest.mark.slow
def test_the_cuda_tests_need_only_pytest_and_the_core():
    done = run_python("pytest", ROOT / "tests/devices/test_cuda.py", hidden=NOT_IN_THE_CORE)
    assert done.returncode == 0, done.stdout + done.stderr
