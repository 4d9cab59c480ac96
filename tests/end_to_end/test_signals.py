import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from tests.support import faults, runs
from tests.support.loopback import wait_until
from tests.support.processes import ROOT, Process, run


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1, signal.SIGINT])
def test_a_signal_ends_the_step_saves_and_exits(tiny, number):
    run(*tiny, hooks=[partial(faults.signal_at, faults.STEP, 4, number)], code=128 + number)
    assert runs.newest("run")["position"]["step"] == 4
    assert runs.result("run")["status"] == "preempted"


@pytest.mark.parametrize("point", [faults.START_UP, faults.VALIDATION_BATCH, faults.MID_WRITE])
def test_a_signal_in_any_phase_loses_nothing(tiny, uninterrupted, point):
    log = partial(faults.log_utterances, "seen")
    run(*tiny, hooks=[log, partial(faults.signal_at, point, 1, signal.SIGTERM)], code=143)
    run(*tiny, hooks=[log])
    assert len(runs.read_lines("seen")) == runs.result("run")["steps"]
    runs.assert_same_run("run", uninterrupted())


def test_a_signal_while_torch_is_imported_exits_cleanly():
    command = [sys.executable, "-X", "importtime", ROOT / "train.py"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "torch" in line)
        process.terminate()
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 143


def test_a_second_ctrl_c_exits_at_once(tiny, tmp_path):
    process = Process(*tiny, hooks=[partial(faults.hang_at, faults.STEP, 2, tmp_path / "hung")])
    wait_until((tmp_path / "hung").exists)
    process.send(signal.SIGINT)
    wait_until(lambda: "Press Ctrl-C again" in process.err)
    process.send(signal.SIGINT)
    process.wait(130, seconds=30)


def test_a_signal_ends_a_beam_search_and_its_workers(uninterrupted, corpus):
    hook = partial(faults.hang_at, "deepspeech_app.cli.transcribe:lines", 1, Path("hung"))
    arguments = [f"model.model_path={uninterrupted()}", f"audio_path={corpus}/val*.wav"]
    process = Process(
        "transcribe", *arguments, "lm.decoder_type=beam", "lm.beam_width=2", hooks=[hook]
    )
    wait_until(Path("hung").exists)
    process.send(signal.SIGTERM)
    process.wait(143, seconds=30)
