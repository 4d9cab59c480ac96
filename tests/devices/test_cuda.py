"""Real runs on a GPU. All other tests hide it."""

import json
import os
import signal
import subprocess
import sys
import warnings
from functools import partial
from pathlib import Path

import pytest
import torch

from tests.support import faults, runs
from tests.support.encoders import save_encoder
from tests.support.processes import run, start_ranks

CUDA = "training.device=cuda"
MODELS = {
    "bidirectional": [],
    "unidirectional": ["model=unidirectional", "model.rnn_type=gru"],
    "frozen": ["model=pretrained", "model.encoder=whisper"],
    "trained": ["model=pretrained", "model.encoder=whisper", "model.freeze_encoder=false"],
}


@pytest.fixture(scope="module")
def gpus():
    """They are counted in another process, since this one hides them."""
    if not torch.backends.cuda.is_built():
        pytest.skip("this torch has no CUDA")
    code = "import torch; print(torch.cuda.device_count() * torch.cuda.is_available())"
    with pytest.MonkeyPatch.context() as patch:
        if os.environ["GPUS_TO_TEST_ON"] == "all":
            patch.delenv("CUDA_VISIBLE_DEVICES")
        else:
            patch.setenv("CUDA_VISIBLE_DEVICES", os.environ["GPUS_TO_TEST_ON"])
        if not (count := int(subprocess.check_output([sys.executable, "-c", code]))):
            pytest.skip("there is no GPU")
        yield count


@pytest.fixture
def command(gpus, tiny, request):
    save_encoder("whisper", Path("whisper"))
    return [word for word in tiny if "conv_channels" not in word] + MODELS[request.param]


def each_model(*names):
    return pytest.mark.parametrize("command", names or MODELS, indirect=True)


@each_model()
@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
def test_a_stopped_run_ends_bit_identical(command, precision):
    command += [CUDA, "training.deterministic=true", f"training.precision={precision}"]
    run(*command, "checkpointing.save_folder=whole")
    run(*command, hooks=[partial(faults.signal_at, faults.STEP, 13, signal.SIGTERM)], code=143)
    run(*command)
    runs.assert_same_run("run", "whole")


@each_model()
def test_a_gpus_model_gives_the_same_scores_on_a_cpu(command, corpus):
    run(*command, CUDA, "training.build_lm=true")
    words = "evaluate", "model.model_path=run", f"test_manifest={corpus}/val.jsonl", "format=json"
    gpu, cpu = (json.loads(run(*words, f"model.cuda={on}").out)["cer"] for on in (True, False))
    assert gpu == pytest.approx(cpu, abs=3)


def warn_of_waits_in_step_5():
    faults.before(faults.STEP, lambda count, *_: torch.cuda.set_sync_debug_mode(int(count == 5)))
    warnings.simplefilter("always")


@each_model()
def test_a_step_waits_for_the_gpu_once(command):
    said = run(*command, CUDA, "training.max_steps=6", hooks=[warn_of_waits_in_step_5]).err
    assert said.count("called a synchronizing CUDA operation") == 1, said


@each_model("bidirectional")
def test_two_ranks_on_one_gpu_are_refused(command):
    for rank in start_ranks(2, *command, CUDA):  # with no LOCAL_RANK, both take the first
        assert "would use the same GPU" in rank.wait(2).err


@pytest.mark.usefixtures("gpus")
def test_doctor_passes():
    assert "bit-identical" in run("doctor", CUDA).out
