"""The processes that torchrun started, and the collectives between them."""

import atexit
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

from deepspeech_app.config.train import Backend, TrainingConfig
from deepspeech_app.errors import PeerLostError, SettingError, UserError
from deepspeech_app.models.device import choose_device
from deepspeech_app.training import signals

Value = TypeVar("Value")


@contextmanager
def peer_errors(among_other_work: bool = False) -> Iterator[None]:
    """Make a PeerLostError of the bare RuntimeError that a collective raises when a peer is lost.

    With `among_other_work`, an error counts only if it names a backend.
    """
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        if among_other_work and not re.search("gloo|NCCL", str(error)):
            raise
        reason = str(error).splitlines()[0].rpartition("] ")[2].partition(". ")[0]
        raise PeerLostError(
            f"Lost contact with another rank ({reason}). Repeat the command to resume."
        ) from error


@dataclass(frozen=True)
class Ranks:
    """This process among those of its launch. A single one needs no process group."""

    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def sum_(self, tensor: Tensor) -> Tensor:
        """Replace a tensor by its sum over the ranks."""
        if self.size > 1:
            with peer_errors():
                distributed.all_reduce(tensor)
        return tensor

    def gather(self, value: Value) -> list[Value]:
        """Every rank's value, in the order of rank."""
        values: list[Any] = [value] * self.size
        if self.size > 1:
            with peer_errors():
                distributed.all_gather_object(values, value)
        return values

    def any(self, flag: bool) -> bool:
        """Whether any rank's flag is set. It goes through the CPU, and so waits for no GPU."""
        if self.size == 1:
            return flag
        return bool(self.sum_(torch.tensor([float(flag)])))

    def from_main(self, work: Callable[[], Value]) -> Value:
        """Run `work` on rank 0, and give every rank its result or its UserError."""
        if self.size == 1:
            return work()
        message: list[Any] = [None]
        if self.is_main:
            try:
                message = [work()]
            except UserError as error:
                message = [error]
        with peer_errors():
            distributed.broadcast_object_list(message)
        if isinstance(message[0], UserError):
            raise message[0]
        result: Value = message[0]
        return result

    def stop_if_signalled(self) -> None:
        """Raise Preempted on every rank if any rank has received a signal."""
        if number := max(self.gather(signals.received())):
            raise signals.Preempted(number)


def join_ranks(config: TrainingConfig) -> Ranks:
    """Choose this process's device, and join the others that torchrun started.

    The group lasts as long as the process, so that every job of a sweep can use it.
    """
    local_rank = os.environ.get("LOCAL_RANK")
    device = choose_device(config.wanted_device, int(local_rank) if local_rank else None)
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        return Ranks(device)
    if not distributed.is_initialized():
        backend = _backend(config.dist_backend, device)
        with peer_errors():
            timeout = timedelta(seconds=config.dist_timeout_seconds)
            distributed.init_process_group(backend, timeout=timeout)
        atexit.register(distributed.destroy_process_group)
    ranks = Ranks(device, distributed.get_rank(), distributed.get_world_size())
    gpu = str(torch.cuda.get_device_properties(device).uuid) if device.type == "cuda" else None
    if config.dist_backend in (None, Backend.nccl):
        refuse_shared_gpus(ranks.gather(gpu))
    return ranks


def refuse_shared_gpus(gpus: list[str | None]) -> None:
    """Refuse two ranks on one GPU, since NCCL's own error would read as a lost peer."""
    for rank, gpu in enumerate(gpus):
        if gpu and (first := gpus.index(gpu)) < rank:
            raise SettingError(
                f"Ranks {first} and {rank} would use the same GPU, which NCCL cannot do. Lower "
                "--nproc-per-node to the number of GPUs, or add training.dist_backend=gloo."
            )


def _backend(chosen: Backend | None, device: torch.device) -> str:
    name = str(chosen or distributed.Backend.default_device_backend_map.get(device.type, "gloo"))
    if not distributed.is_backend_available(name) or (name == "nccl" and device.type != "cuda"):
        raise SettingError(f"training.dist_backend={name} does not work on this {device.type}.")
    # Small messages go through gloo, where they need no wait for the device.
    return name if name in ("gloo", "mpi") else f"cpu:gloo,{device.type}:{name}"
