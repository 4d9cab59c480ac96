"""What the benchmarks share."""

import multiprocessing
import re
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from deepspeech_app.cli.parsing.hydra_app import compose_request
from deepspeech_app.config.train import TrainConfig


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
