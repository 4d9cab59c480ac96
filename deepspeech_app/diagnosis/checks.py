"""Each check gives one line of the report, or raises UserError."""

import multiprocessing
import platform
import time
import uuid
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import torch

from deepspeech_app.checkpoint.finding import RUNS
from deepspeech_app.checkpoint.loading import load_checkpoint
from deepspeech_app.config.checkpointing import CheckpointingConfig
from deepspeech_app.config.train import Device, Precision, TrainConfig
from deepspeech_app.diagnosis.trials import Measurement, TrialError, run_trial, trial_config
from deepspeech_app.errors import StoreError
from deepspeech_app.models.device import choose_device, choose_precision, why_no_cuda
from deepspeech_app.models.processor import describe_cpu, usable_cores
from deepspeech_app.storage.store import Store, get_bytes, open_store, put_bytes
from deepspeech_app.training.environment import installed_versions
from deepspeech_app.version import __version__

_LIBRARIES = (
    "torch",
    "numpy",
    "numba",
    "hydra-core",
    "soundfile",
    "av",
    "transformers",
)
_TRIAL_SECONDS = 900  # the first may download an encoder
_SPARE_SECONDS = 8
_STORE_SECONDS = 10


def describe_system() -> str:
    """The operating system and Python."""
    return f"{platform.platform()}, Python {platform.python_version()}"


def describe_versions() -> str:
    """Ours, and those of the libraries that a bug report needs."""
    versions = {"deepspeech-app": __version__} | installed_versions(_LIBRARIES)
    return ", ".join(map(" ".join, versions.items()))


def describe_processor() -> str:
    """Its name, and how much of it torch will use."""
    return f"{describe_cpu()}, cores: {usable_cores()}, threads: {torch.get_num_threads()}"


def find_device(wanted: Device) -> tuple[torch.device, str]:
    """The device that training would use, and a description of it.

    This process must not start CUDA: a GPU may admit only one, and that is the trial's.
    """
    if not torch.cuda.is_available():
        return _find_device(wanted)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_find_device, wanted).result()


def _find_device(wanted: Device) -> tuple[torch.device, str]:
    device = choose_device(wanted)
    return device, _describe_device(device)


def _describe_device(device: torch.device) -> str:
    if device.type != "cuda":
        problem = why_no_cuda()
        return device.type + (f". No CUDA: {problem.partition('. Install')[0]}" if problem else "")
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
    scratch: Path
    _measured: dict[Precision, Measurement] = field(default_factory=dict)
    _limit_for_others: float = 60  # a CPU that emulates a type can take minutes for a step

    @property
    def precision(self) -> Precision:
        """The one that training would use."""
        return choose_precision(self.config.training.precision, self.device)

    def _run(self, name: str, precision: Precision, last_step: int | None = None) -> Measurement:
        config = trial_config(self.config, self.device, precision, self.scratch / name)
        started = time.monotonic()
        limit = _TRIAL_SECONDS if precision is self.precision else self._limit_for_others
        found = run_trial(config, limit, last_step)
        if name == self.precision:
            self._limit_for_others = time.monotonic() - started + _SPARE_SECONDS
        return found

    def speed(self, precision: Precision) -> str:
        found = self._run(precision, precision)
        if all(step.skipped for step in found.steps):
            raise TrialError(f"none of {len(found.steps)} steps had a finite loss and gradient")
        self._measured[precision] = found
        batch = sum(step.audio_seconds for step in found.steps) / len(found.steps)
        memory = f", {found.peak_bytes / 1e9:.2f} GB at the peak" if found.peak_bytes else ""
        model = f" ({found.model})" if precision is self.precision else ""
        steps = f"{len(found.steps)} steps of {batch:.0f} s{model}"
        return f"{found.speed:.0f} audio s/s{memory}, in {steps}"

    def resume(self) -> str:
        if not (whole := self._measured.get(self.precision)):
            raise TrialError(f"it was not tried, since {self.precision} failed")
        last = len(whole.steps)
        first = len(self._run("stopped", self.precision, (last + 1) // 2).steps)
        self._run("stopped", self.precision, last)
        ends = [
            load_checkpoint(str(self.scratch / n), newest=True) for n in ("stopped", self.precision)
        ]
        try:
            parts = (
                {key: each[key] for key in ("state_dict", "optimizer", "scaler")} for each in ends
            )
            torch.testing.assert_close(*parts, rtol=0, atol=0)
        except AssertionError as error:
            raise TrialError(f"the resumed run differs. {' '.join(str(error).split())}") from None
        return f"stopped by SIGTERM at step {first}, and bit-identical at step {last}"


def try_store(config: CheckpointingConfig) -> str:
    """Create, replace, read, list and delete a hidden file where the run would be saved."""
    if bucket := config.bucket:
        address = f"{bucket.address}/{bucket.folder or RUNS}"
        deadline = min(bucket.options["deadline"], _STORE_SECONDS)
        store = open_store(address, **bucket.options | {"deadline": deadline})
    else:
        folder = Path(address := config.save_folder or RUNS).expanduser().absolute()
        store = open_store(str(next(each for each in (folder, *folder.parents) if each.exists())))
    name = f".doctor_{uuid.uuid4().hex}"
    store.put(name, lambda file: file.write(b"first"))
    try:
        _replace_and_read(store, name)
    finally:
        store.delete(name)
    found = f"{address} allows writing, reading, listing and deleting"
    if store.has_preconditions:
        return found
    return f"{found}. It has no conditional replace, so start one launch at a time"


def _replace_and_read(store: Store, name: str) -> None:
    data = name.encode()
    # With a guard, the write depends on the version that it replaces, as a run's writes do.
    put_bytes(store, name, data, guard=lambda: None)
    store.list()
    if get_bytes(store, name) != data or store.get_range(name, 1, len(data)) != data[1:]:
        raise StoreError(f"{store.address} gave back other bytes than were written.")
