import os
import signal
import subprocess
import sys
from functools import partial

import pytest
import torch

from tests.support import faults, runs
from tests.support.encoders import save_encoder
from tests.support.loopback import free_port, wait_until
from tests.support.processes import ROOT, run, start_ranks

FSDP = "training.sharding=fsdp"
STOP = [partial(faults.signal_at, faults.STEP, 2, signal.SIGTERM)]


@pytest.fixture(scope="module")
def command(tiny, tmp_path_factory):
    """With 3 micro-batches on 2 ranks, one rank has no batch in every second round."""

    def of(family="whisper"):
        if not (folder := tmp_path_factory.getbasetemp() / f"sharded-{family}").exists():
            save_encoder(family, folder)
        more = f"model=pretrained model.encoder={folder} model.freeze_encoder=false "
        more += "training.micro_batches=3 training.max_steps=6 model.encoder_rate_scale=0.5"
        return [word for word in tiny if "conv_channels" not in word] + more.split()

    return of


def finish(ranks, code=0):
    main, *_ = (rank.wait(code) for rank in ranks)
    return main


def column(folder, name):
    return [row[name] for row in runs.events(folder, "step")]


@pytest.mark.slow
def test_under_torchrun_a_stopped_run_ends_bit_identical(command):
    words = [*command(), FSDP, "training.ema_decay=0.9", "training.keep_best=2"]
    words += ["training.build_lm=true", "training.activation_checkpointing=true"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    open("slow", "w").close()
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    with subprocess.Popen(
        [*torchrun, "-m", "tests.support.worker", *words], env=environment
    ) as job:
        wait_until(lambda: job.poll() or (os.path.exists("seen") and runs.read_lines("seen")[2:]))
        job.terminate()
    assert runs.result("run")["status"] == "preempted"
    assert ", sharded" in finish(start_ranks(2, *words)).err
    finish(start_ranks(2, *words, "checkpointing.save_folder=whole"))
    runs.assert_same_run("run", "whole")
    runs.assert_identical(*(runs.newest(each)["moving_average"] for each in ("run", "whole")))


@pytest.mark.parametrize(
    ("family", "size", "more"),
    [
        ("whisper", 2, "optim.max_norm=1 training.ema_decay=0.9"),
        ("wav2vec2", 3, "optim=sgd optim.gradient_noise=0.01 optim.norm_type=inf"),
    ],
)
@pytest.mark.slow
def test_it_matches_an_unsharded_run_and_resumes_as_one(command, corpus, family, size, more):
    # bfloat16 would round the last bit in which two orders of summing differ into a thousandth.
    words = [*command(family), *more.split(), "model.allow_bf16=false"]
    run(*words, "checkpointing.save_folder=whole")
    finish(start_ranks(size, *words, FSDP, hooks={1: STOP}), 143)
    assert f"sharding: {size} ranks then, none now" in run(*words, hooks=STOP, code=143).err
    finish(start_ranks(2, *words, FSDP))
    for name in ("loss", "grad_norm"):
        assert column("run", name) == pytest.approx(column("whole", name), rel=1e-4)
    weights = [runs.best(each)["state_dict"] for each in ("run", "whole")]
    for name in [name for name in weights[0] if "k_proj" not in name]:  # its gradient is rounding
        torch.testing.assert_close(weights[0][name], weights[1][name], rtol=0, atol=1e-3)
    run("transcribe", "model.model_path=run", f"audio_path={corpus}/val0.wav")


def overflow_one_shard():
    def spoil(count, run):
        if count == 2:
            run.state.model.encoder.layers[0].fc1.weight.grad.to_local()[0, 0] = torch.inf

    faults.before("deepspeech_app.training.step:_unscale_and_measure", spoil)


def test_an_overflow_in_one_ranks_shard_lowers_every_ranks_loss_scale(command):
    words = [*command(), FSDP, "training.precision=fp16", "training.max_steps=5"]
    finish(start_ranks(2, *words, hooks={1: [overflow_one_shard]}))
    scales = column("run", "loss_scale")
    assert column("run", "skipped")[1]
    assert scales[2] == scales[1] / 2


def test_a_dead_peer_costs_the_steps_since_the_last_checkpoint(command):
    words = [*command(), FSDP, "checkpointing.checkpoint_per_iteration=2"]
    main, _ = start_ranks(2, *words, hooks={1: [partial(faults.signal_at, faults.STEP, 4)]})
    assert "Lost contact with another rank" in main.wait(1).err
    assert runs.newest("run")["position"]["step"] == 2


def count_layer_calls():
    def count(*_):
        with open("calls", "a") as file:
            file.write(".")

    module = "transformers.models.wav2vec2.modeling_wav2vec2"
    faults.before(f"{module}:Wav2Vec2EncoderLayer.forward", count)


@pytest.mark.slow
def test_activation_checkpointing_runs_layers_again_and_changes_no_bit(command):
    calls = []
    for folder, is_on in (("whole", False), ("run", True)):
        words = f"checkpointing.save_folder={folder}", f"training.activation_checkpointing={is_on}"
        run(*command("wav2vec2"), *words, hooks=[count_layer_calls])
        calls.append(os.path.getsize("calls") - sum(calls))
    runs.assert_same_run("run", "whole")
    assert calls[1] > 1.5 * calls[0]


@pytest.mark.parametrize("word", [FSDP, "training.activation_checkpointing=true"])
def test_they_are_refused_without_a_trained_encoder(tiny, word):
    assert "needs model=pretrained model.freeze_encoder=false" in run(*tiny, word, code=2).err
