"""The trials of `benchmarks.gpu`. Each runs in a process of its own, and yields its findings."""

import gc
import logging
import os
import shutil
import signal
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import cycle, product
from pathlib import Path
from typing import NamedTuple

import torch

from benchmarks import workloads
from benchmarks.measure import compose
from benchmarks.stock import StockTrainer
from deepspeech_app import Callback
from deepspeech_app.checkpoint.loading import load_checkpoint
from deepspeech_app.config.request import Request
from deepspeech_app.diagnosis.checks import find_device
from deepspeech_app.launch.command_line import CommandLine
from deepspeech_app.launch.train import train
from deepspeech_app.models.device import choose_device, has_fast_bf16, set_deterministic
from deepspeech_app.training.step import train_step

STEPS = 8  # of a run that is resumed; an epoch has five
STOP_AT = 3
TIMED_SECONDS = 5
TIMED_BATCHES = 3
CLIPS_IN_A_TIMED_BATCH = {"classic": 20, "default": 20, "trained": 4}
_TINY_NETWORK = ["model.hidden_size=16", "model.hidden_layers=2", "model.conv_channels=[2,2]"]


class Line(NamedTuple):
    name: str
    text: str
    has_failed: bool = False


@dataclass(frozen=True)
class Setup:
    folder: Path
    device: str
    precisions: list[str]
    is_small: bool

    @property
    def manifest(self) -> str:
        return str(self.folder / "speech.jsonl")

    def keys(self, name: str, encoder: str) -> list[str]:
        keys = workloads.model_keys(name, str(self.folder / encoder))
        if self.is_small and name in ("default", "classic"):
            keys += _TINY_NETWORK
        return [*keys, f"training.device={self.device}"]

    def write_encoder(self, name: str, **sizes: int) -> None:
        if self.is_small:
            sizes = workloads.NARROW | {"num_hidden_layers": 2}
        workloads.write_encoder(self.folder / name, **sizes)


def prepare(setup: Setup, has_encoders: bool) -> Iterator[Line]:
    """Find the device, and write the speech. Races show only in clips of a realistic length."""
    yield Line("Device", find_device(compose(f"training.device={setup.device}")).description)
    shortest, longest = (2, 2.5) if setup.is_small else (8, 14)
    workloads.write_corpus(setup.folder, 60, shortest, longest)
    if has_encoders:
        setup.write_encoder("shallow", num_hidden_layers=2, intermediate_size=1024)
    else:
        yield Line("Encoders", "left out, since transformers is not installed")


class _Stop(Callback):
    def on_step(self, state, report) -> None:
        if report.step == STOP_AT - 1:  # one more step follows the signal
            signal.raise_signal(signal.SIGTERM)


def run_and_stop(setup: Setup, names: list[str]) -> Iterator[Line]:
    """Train each model to the end, and again until a SIGTERM."""

    def both(name: str, precision: str) -> None:
        _train(setup, name, precision, "whole", "finished")
        _train(setup, name, precision, "stopped", "preempted", stop=_Stop())

    for name, precision in _cases(setup, names):
        yield from _guarded(f"Run, {name}, {precision}", partial(both, name, precision))


def resume(setup: Setup, names: list[str]) -> Iterator[Line]:
    """Finish the stopped runs, with empty caches, and compare them with the others."""

    def compare(name: str, precision: str) -> str:
        folders = [_folder(setup, name, precision, kind) for kind in ("stopped", "whole")]
        stopped_at = load_checkpoint(str(folders[0]), newest=True)["position"]["step"]
        shutil.rmtree(setup.folder / "cache", ignore_errors=True)
        _train(setup, name, precision, "stopped", "finished", stop=Callback())
        resumed, whole = (load_checkpoint(str(folder), newest=True) for folder in folders)
        for part in ("state_dict", "optimizer", "scaler"):
            torch.testing.assert_close(resumed[part], whole[part], rtol=0, atol=0)
        skipped = whole["results"]["skipped_steps"]
        if not whole["optimizer"] or skipped >= STEPS - stopped_at:
            raise RuntimeError(f"{skipped} of {STEPS} steps were not finite, so it proves nothing")
        for folder in folders:
            shutil.rmtree(folder)
        return f"stopped at step {stopped_at}, bit-identical at step {STEPS} ({skipped} skipped)"

    for name, precision in _cases(setup, names):
        yield from _guarded(f"Resume, {name}, {precision}", partial(compare, name, precision))
    if _lacks_bf16(setup):
        yield Line("Resume, bf16", "left out, since this GPU has no bfloat16")


def _lacks_bf16(setup: Setup) -> bool:
    return setup.device == "cuda" and not has_fast_bf16(torch.device("cuda"))


def _cases(setup: Setup, names: list[str]) -> Iterator[tuple[str, str]]:
    precisions = [each for each in setup.precisions if each != "bf16" or not _lacks_bf16(setup)]
    return product(names, precisions)


def _folder(setup: Setup, name: str, precision: str, kind: str) -> Path:
    return setup.folder / f"{name}-{precision}-{kind}"


def _train(
    setup: Setup, name: str, precision: str, kind: str, expected: str, **callbacks: Callback
) -> None:
    """One launch, with no key that asks for exactness."""
    keys = [f"data.train_manifest={setup.manifest}", "data.validate_on_train=true"]
    keys += ["data.max_clips=20", "data.batch_size=4", f"training.max_steps={STEPS}"]
    keys += [f"training.precision={precision}", "checkpointing.save_n_recent_models=1"]
    keys += [f"checkpointing.save_folder={_folder(setup, name, precision, kind)}"]
    if name == "classic" and not setup.is_small:  # the same kernels, and far less to save
        keys += ["model.hidden_layers=2", "model.hidden_size=512"]
    os.environ["XDG_CACHE_HOME"] = str(setup.folder / "cache")
    logging.getLogger("deepspeech_app").setLevel(logging.ERROR)
    config = compose(*setup.keys(name, "shallow"), *keys)
    result = train(Request(config), CommandLine(), callbacks).result
    if result["status"] != expected:
        raise RuntimeError(f"the run ended as {result['status']}. {result.get('reason', '')}")


def _guarded(name: str, work: Callable[[], str | None]) -> Iterator[Line]:
    """What `work` has to say, or its error. The trial goes on in either case."""
    try:
        if text := work():
            yield Line(name, text)
    except Exception:
        yield Line(name, traceback.format_exc(limit=-6), True)


class _Speed(NamedTuple):
    audio_per_second: float
    peak_bytes: int

    def __str__(self) -> str:
        memory = f", {self.peak_bytes / 1e9:.2f} GB at the peak" if self.peak_bytes else ""
        return f"{self.audio_per_second:.0f} audio s/s{memory}"


def time_model(setup: Setup, name: str) -> Iterator[Line]:
    """Time whole steps on loaded batches: ours, ours without determinism, and stock torch's."""
    if name == "trained":
        setup.write_encoder("whole")
    clips = CLIPS_IN_A_TIMED_BATCH[name]
    keys = [*setup.keys(name, "whole"), *workloads.AS_RECORDED, f"data.batch_size={clips}"]
    device = choose_device(compose(*keys).training.wanted_device)
    run = workloads.build(setup.manifest, device, *keys)
    steps = workloads.first_steps(run, TIMED_BATCHES)
    audio = [step.audio_seconds for step in steps]
    seconds = 0 if setup.is_small else TIMED_SECONDS
    measure = partial(_time, audio=audio, device=device, seconds=seconds)

    exact = measure([partial(train_step, run, step) for step in steps])
    form = f"{run.config.training.precision}, {clips} clips"
    if name == "trained" and run.state.model.encoder.recomputes_activations:
        form += ", activation checkpointing"
    yield Line(f"Speed, {name}", f"{exact} ({form})")

    set_deterministic(device, False)
    free = measure([partial(train_step, run, step) for step in steps])
    cost = free.audio_per_second / exact.audio_per_second - 1
    yield Line("  without determinism", f"{free}; determinism costs {cost:.0%}")

    model = workloads.stock_model(run)
    config = run.config
    del run  # which frees the device for the other model
    trainer = StockTrainer(model, config, device)
    stock = measure([trainer.prepare(step.batches[0]) for step in steps])
    ratio = exact.audio_per_second / stock.audio_per_second
    yield Line("  stock", f"{stock}; ours is {ratio:.2f} times as fast")


def _time(
    steps: list[Callable[[], object]], audio: list[float], device: torch.device, seconds: float
) -> _Speed:
    """Repeat the steps for at least so many seconds."""
    is_cuda = device.type == "cuda"
    if is_cuda:
        gc.collect()
        torch.cuda.reset_peak_memory_stats()
    for step in steps:  # cuDNN plans each shape once
        step()
    start = time.perf_counter()
    done = 0.0
    for count, (step, heard) in enumerate(cycle(zip(steps, audio, strict=True)), 1):
        step()
        done += heard
        if count % len(steps) == 0 and time.perf_counter() - start >= seconds:
            break
    if is_cuda:
        torch.cuda.synchronize()
    speed = done / (time.perf_counter() - start)
    return _Speed(speed, torch.cuda.max_memory_allocated() if is_cuda else 0)
