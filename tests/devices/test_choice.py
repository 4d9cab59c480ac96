import logging
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from deepspeech_app.config.train import Device, Precision
from deepspeech_app.data.prefetching import Workers
from deepspeech_app.errors import SettingError
from deepspeech_app.models.device import choose_device, choose_precision
from deepspeech_app.training import sizing
from deepspeech_app.training.ranks import refuse_shared_gpus
from tests.support import runs
from tests.support.processes import run

CPU, CUDA = torch.device("cpu"), torch.device("cuda")


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    """A stand-in for the driver's program, which reports a GPU."""
    (program := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho Tesla T4\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")


@pytest.mark.usefixtures("nvidia_smi")
def test_auto_names_a_gpu_that_torch_cannot_use(tiny):
    command, no_such_gpu = [*tiny, "training.max_steps=1"], {"CUDA_VISIBLE_DEVICES": "99"}
    said = run(*command, env=no_such_gpu).err
    assert (
        f"Using the CPU. This machine has a GPU (Tesla T4), but torch {torch.__version__}" in said
    )
    assert "GPU" not in run(*command, "training.device=cpu", env=no_such_gpu).err
    assert "GPU" not in run(*command).err  # the tests hide it on purpose


def test_a_gpu_without_kernels_in_this_build_is_not_used(monkeypatch, nvidia_smi, caplog):
    def no_kernel(_):
        raise RuntimeError("CUDA error: no kernel image is available\nMore advice")

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    monkeypatch.setattr(logging.getLogger("deepspeech_app"), "propagate", True)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    stand_ins = {"is_available": lambda: True, "device_count": lambda: 1, "set_device": no_kernel}
    for name, function in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, function)
    assert choose_device(local_rank=0) == CPU
    assert "cannot run on the GPU (CUDA error: no kernel image is available)." in caplog.text


def test_auto_leaves_an_apple_gpu_alone(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("mps"))
    assert choose_device() == CPU
    assert choose_device(Device.mps).type == "mps"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("training.device=cuda", "training.device asks for CUDA, but torch"),
        ("training.device=cuda training.no_cuda=true", "training.no_cuda=true asks for the CPU"),
        pytest.param(
            "training.device=mps",
            "finds no Apple GPU",
            marks=pytest.mark.skipif(sys.platform == "darwin", reason="this may have one"),
        ),
    ],
)
def test_a_named_device_that_is_missing_is_an_error(tiny, words, message):
    assert message in run(*tiny, *words.split(), code=2).err
    assert not Path("run").exists()


def test_two_ranks_on_one_gpu_are_named():
    refuse_shared_gpus(["a", "b", None, None])
    with pytest.raises(SettingError, match="Ranks 0 and 2 would use the same GPU"):
        refuse_shared_gpus(["a", "b", "a"])


@pytest.mark.parametrize(
    ("device", "cores", "ranks", "expected"),
    [
        (CUDA, 16, 1, Workers(8)),
        (CUDA, 16, 4, Workers(3)),
        (CUDA, 1, 1, Workers(1)),
        (CPU, 8, 1, Workers(1)),
        (CPU, 4, 1, Workers(4, in_bursts=True)),
    ],
)
def test_workers_suit_the_device_and_the_cores(monkeypatch, device, cores, ranks, expected):
    monkeypatch.setattr(sizing, "usable_cores", lambda: cores)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 4)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(ranks))
    assert sizing.auto_workers(device) == expected


@pytest.mark.skipif(sys.platform != "linux", reason="it limits the process to one core")
def test_loading_in_turns_with_training_gives_the_same_run(tiny, uninterrupted):
    run(*tiny, "data.num_workers=auto", hooks=[keep_to_one_core])
    runs.assert_same_run("run", uninterrupted())


def keep_to_one_core():
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})


@pytest.mark.parametrize(
    ("has_bf16", "trains_encoder", "expected"),
    [(True, True, "bf16"), (False, True, "fp16"), (True, False, "fp16")],
)
def test_an_encoder_trains_in_bf16_on_a_gpu_that_has_it(
    monkeypatch, has_bf16, trains_encoder, expected
):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: has_bf16)
    assert choose_precision(Precision.auto, CUDA, trains_encoder) == expected
    assert choose_precision(Precision.auto, CPU, trains_encoder) == "fp32"


@pytest.mark.slow
def test_a_run_needs_none_of_the_signals_that_windows_lacks(tiny):
    code = "import signal; del signal.SIGUSR1, signal.SIGUSR2, signal.SIGKILL, signal.SIGHUP\n"
    code += "from deepspeech_app.cli.main import main; main()"
    subprocess.run([sys.executable, "-c", code, *tiny, "training.max_steps=1"], check=True)
    assert runs.result("run")["status"] == "finished"
