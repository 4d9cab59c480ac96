"""A checkpoint of each released format version must always open, and resume."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import deepspeech_app
from deepspeech_app.checkpoint.format import FORMAT_VERSION
from deepspeech_app.data.speech import DEMO
from tests.support import runs
from tests.support.processes import run

FIXTURES = Path(__file__).with_name("fixtures")


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_each_format_version_gives_its_recorded_output_and_resumes(version):
    folder = FIXTURES / f"version_{version}"
    log_probs = deepspeech_app.load(folder).log_probs(DEMO / "clips/adam-00.opus")
    np.testing.assert_allclose(log_probs, np.load(folder / "log_probs.npy"), atol=5e-3)
    shutil.copytree(folder, "run")
    settings = (folder / "command.txt").read_text().split()
    done = run("train", *settings, "training.max_steps=3", "checkpointing.save_folder=run")
    assert "Resuming  step 2," in done.err
    assert runs.result("run")["steps"] == 3
