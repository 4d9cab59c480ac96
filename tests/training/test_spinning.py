import os
import re
import subprocess
import sys

import pytest

from deepspeech_app.spinning import SPIN_COUNT, limit_spinning

VARIABLES = ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT")


@pytest.mark.parametrize("chosen", [{"OMP_WAIT_POLICY": "ACTIVE"}, {"GOMP_SPINCOUNT": "0"}])
def test_the_users_own_policy_wins(monkeypatch, chosen):
    monkeypatch.setattr(os, "environ", dict(chosen))
    limit_spinning()
    assert os.environ == chosen


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere torch has another OpenMP")
@pytest.mark.parametrize(
    "arguments",
    [
        ["-m", "deepspeech_app", "transcribe", "model.model_path=absent", "audio_path=a.wav"],
        ["-c", "import deepspeech_app; deepspeech_app.load('absent')"],
    ],
)
def test_openmp_itself_reports_the_short_spin(arguments):
    inherited = {name: value for name, value in os.environ.items() if name not in VARIABLES}
    environment = inherited | {"OMP_DISPLAY_ENV": "VERBOSE"}
    command = [sys.executable, *arguments]
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        found = (re.search(r"GOMP_SPINCOUNT = '(\d+)'", line) for line in process.stderr)
        count = next(int(match[1]) for match in found if match)
        process.kill()  # the rest of torch's import takes seconds
    assert count == SPIN_COUNT < 300_000  # OpenMP's default
