"""What the benchmarks share."""

import multiprocessing
import re
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from deepspeech_app.cli.parsing.hydra_app import compose_request
from deepspeech_app.config.train import TrainConfig
from tests.support.loopback import wait_until


def compose(*overrides: str) -> TrainConfig:
    """Training settings, written as on the command line."""
    return compose_request(list(overrides)).config


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """So that its peak memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def peak_gigabytes(pid: int | str = "self") -> float:
    if (status := Path(f"/proc/{pid}/status")).exists():  # getrusage would include the parent's
        return int(re.findall(r"VmHWM:\s*(\d+)", status.read_text())[0]) * 1024 / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9


def time_to_first_step(folder: Path, *overrides: str) -> str:
    command = [sys.executable, "train.py", *overrides, "data.num_workers=4"]
    metrics, start = folder / "metrics.jsonl", time.perf_counter()
    with subprocess.Popen([*command, f"checkpointing.save_folder={folder}"]) as process:
        wait_until(lambda: process.poll() or (metrics.exists() and metrics.stat().st_size))
        seconds, memory = time.perf_counter() - start, peak_gigabytes(process.pid)
        process.kill()
    return f"first step after {seconds:.0f} s, {memory:.2f} GB with 4 workers"
