"""Each check gives one line of the report, or raises UserError."""

import multiprocessing
import platform
import time
import uuid
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch

from deepspeech_app.checkpoint.finding import RUNS
from deepspeech_app.checkpoint.loading import load_checkpoint
from deepspeech_app.config.checkpointing import CheckpointingConfig
from deepspeech_app.config.train import Precision, TrainConfig
from deepspeech_app.diagnosis.trials import TrialError, run_trial, trial_config
from deepspeech_app.errors import StoreError
from deepspeech_app.models.device import choose_device, why_no_cuda
from deepspeech_app.models.processor import describe_cpu, usable_cores
from deepspeech_app.storage.store import get_bytes, open_store, put_bytes
from deepspeech_app.training.environment import installed_versions
from deepspeech_app.training.ranks import Ranks
from deepspeech_app.training.sizing import precision_for, with_model_for
from deepspeech_app.version import __version__

_LIBRARIES = ("torch", "numpy", "numba", "hydra-core", "soundfile", "av", "transformers")
_TRIAL_SECONDS = 900  # the first may download an encoder
_SPARE_SECONDS = 8
_STORE_SECONDS = 10


def describe_machine() -> dict[str, str]:
    """What a bug report needs to know: the system, the libraries and the processor."""
    versions = {"deepspeech-app": __version__} | installed_versions(_LIBRARIES)
    return {
        "System": f"{platform.platform()}, Python {platform.python_version()}",
        "Versions": ", ".join(map(" ".join, versions.items())),
        "CPU": f"{describe_cpu()}, cores: {usable_cores()}, threads: {torch.get_num_threads()}",
    }


class Found(NamedTuple):
    """What training would use."""

    device: torch.device
    precision: Precision
    description: str


def find_device(config: TrainConfig) -> Found:
    """Choose as training would.

    This process must not start CUDA: a GPU may admit only one, and that is the trial's.
    """
    if not torch.cuda.is_available():
        return _find_device(config)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_find_device, config).result()


def _find_device(config: TrainConfig) -> Found:
    ranks = Ranks(choose_device(config.training.wanted_device))
    precision = precision_for(with_model_for(config, ranks), ranks)
    return Found(ranks.device, precision, _describe_device(ranks.device))


def _describe_device(device: torch.device) -> str:
    if device.type != "cuda":
        if problem := why_no_cuda():
            return f"{device.type}. No CUDA: {problem.partition('. Install')[0]}"
        return device.type
    gpu = torch.cuda.get_device_properties(device)
    return (
        f"{gpu.name}, {gpu.total_memory / 1e9:.0f} GB, capability {gpu.major}.{gpu.minor}, "
        f"1 of {torch.cuda.device_count()}; CUDA {torch.version.cuda}, "
        f"cuDNN {torch.backends.cudnn.version()}"
    )


@dataclass
class Trials:
    """Short runs of the user's settings."""

    config: TrainConfig
    device: torch.device
    precision: Precision  # the one that training would use
    scratch: Path
    _whole_steps: int = 0  # of the run that was not stopped, once it has passed
    _limit_for_others: float = 60  # a CPU that emulates a type can take minutes for a step

    def speed(self, precision: Precision) -> str:
        """Time some steps. The precision that training would use must be tried first."""
        is_used = precision is self.precision
        config = trial_config(self.config, self.device, precision, self.scratch / precision)
        started = time.monotonic()
        found = run_trial(config, _TRIAL_SECONDS if is_used else self._limit_for_others)
        if is_used:
            self._limit_for_others = time.monotonic() - started + _SPARE_SECONDS
        count = len(found.steps)
        if all(step.skipped for step in found.steps):
            raise TrialError(f"none of {count} steps had a finite loss and gradient")
        batch = sum(step.audio_seconds for step in found.steps) / count
        memory = f", {found.peak_bytes / 1e9:.2f} GB at the peak" if found.peak_bytes else ""
        line = f"{found.speed:.0f} audio s/s{memory}, in {count} steps of {batch:.0f} s"
        if not is_used:
            return line
        self._whole_steps = count
        return f"{line} ({found.model})"

    def resume(self) -> str:
        """Stop a run half way, resume it, and compare its end with that of the timed one."""
        last = self._whole_steps
        if not last:
            raise TrialError(f"it was not tried, since {self.precision} failed")
        config = trial_config(self.config, self.device, self.precision, self.scratch / "stopped")
        first = len(run_trial(config, _TRIAL_SECONDS, (last + 1) // 2).steps)
        run_trial(config, _TRIAL_SECONDS, last)
        resumed = _last_state(self.scratch / "stopped")
        whole = _last_state(self.scratch / self.precision)
        try:
            torch.testing.assert_close(resumed, whole, rtol=0, atol=0)
        except AssertionError as error:
            raise TrialError(f"the resumed run differs. {' '.join(str(error).split())}") from None
        return f"stopped by SIGTERM at step {first}, and bit-identical at step {last}"


def _last_state(folder: Path) -> dict[str, object]:
    contents = load_checkpoint(str(folder), newest=True)
    return {key: contents[key] for key in ("state_dict", "optimizer", "scaler")}


def try_store(config: CheckpointingConfig) -> str:
    """Create, replace, read, list and delete a hidden file where the run would be saved."""
    if bucket := config.bucket:
        address = f"{bucket.address}/{bucket.folder or RUNS}"
        deadline = min(bucket.options["deadline"], _STORE_SECONDS)
        store = open_store(address, **bucket.options | {"deadline": deadline})
    else:
        address = config.save_folder or RUNS
        folder = Path(address).expanduser().absolute()
        store = open_store(str(next(each for each in (folder, *folder.parents) if each.exists())))
    name = f".doctor_{uuid.uuid4().hex}"
    data = name.encode()
    store.put(name, lambda file: file.write(b"first"))
    try:
        # With a guard, the write depends on the version that it replaces, as a run's writes do.
        put_bytes(store, name, data, guard=lambda: None)
        store.list()
        if get_bytes(store, name) != data or store.get_range(name, 1, len(data)) != data[1:]:
            raise StoreError(f"{store.address} gave back other bytes than were written.")
    finally:
        store.delete(name)
    found = f"{address} allows writing, reading, listing and deleting"
    if store.has_preconditions:
        return found
    return f"{found}. It has no conditional replace, so start one launch at a time"
