"""Real runs on a GPU. All other tests hide it.

They need only pytest and the core: python -m pytest tests/devices/test_cuda.py
"""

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

from deepspeech_app.ctc.loss import ctc_loss
from tests.support import faults, runs
from tests.support.processes import run, start_ranks

CUDA = "training.device=cuda"
MODELS = {
    "bidirectional": [],
    "unidirectional": ["model=unidirectional", "model.rnn_type=gru"],
    "frozen": ["model=pretrained", "model.encoder=whisper"],
    "trained": ["model=pretrained", "model.encoder=w2v-bert", "model.freeze_encoder=false"],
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
    words = MODELS[request.param]
    if "model=pretrained" in words:
        pytest.importorskip("transformers")
        from tests.support.encoders import save_encoder

        for family in ("whisper", "w2v-bert"):
            save_encoder(family, Path(family))
    return [word for word in tiny if "conv_channels" not in word] + words


def each_model(*names):
    return pytest.mark.parametrize("command", names or MODELS, indirect=True)


@each_model()
@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
def test_a_stopped_run_ends_bit_identical(command, precision, tmp_path):
    command += [CUDA, f"training.precision={precision}"]
    run(*command, "checkpointing.save_folder=whole")
    run(*command, hooks=[partial(faults.signal_at, faults.STEP, 13, signal.SIGTERM)], code=143)
    run(*command, env={"XDG_CACHE_HOME": str(tmp_path / "empty")})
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
def test_a_step_waits_for_the_gpu_only_a_few_times(command):
    said = run(*command, CUDA, "training.max_steps=6", hooks=[warn_of_waits_in_step_5]).err
    # torch's CTC kernel copies three lists of lengths, and the step reads its result.
    assert 1 <= said.count("called a synchronizing CUDA operation") <= 8, said


def compare_ctc_with_torchs():
    generator = torch.Generator().manual_seed(0)
    lengths = torch.tensor([1500, 700, 1, 30, 9])
    target_lengths = torch.tensor([600, 100, 0, 0, 20])  # the last is too long for its clip
    targets = torch.randint(1, 4, [720], generator=generator)
    logits = torch.randn(5, 1500, 30, generator=generator, dtype=torch.float64)

    def loss_and_gradient(device):
        inputs = logits.to(device).requires_grad_()
        loss = ctc_loss(inputs.log_softmax(2), lengths, targets, target_lengths, 0)
        return loss.cpu(), torch.autograd.grad(loss, inputs)[0].cpu()

    on_gpu = loss_and_gradient("cuda")
    torch.testing.assert_close(on_gpu, loss_and_gradient("cpu"))
    runs.assert_identical(on_gpu, loss_and_gradient("cuda"))


@pytest.mark.usefixtures("gpus")
def test_ctc_is_repeatable_and_agrees_with_a_cpus():
    run("--version", hooks=[compare_ctc_with_torchs])


@each_model("bidirectional")
def test_two_ranks_on_one_gpu_are_refused(command):
    for rank in start_ranks(2, *command, CUDA):  # with no LOCAL_RANK, both take the first
        assert "would use the same GPU" in rank.wait(2).err


@pytest.mark.usefixtures("gpus")
def test_doctor_passes():
    assert "bit-identical" in run("doctor", CUDA).out
