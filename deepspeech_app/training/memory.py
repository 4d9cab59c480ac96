"""What fits on a GPU, estimated from the model's size. `benchmarks.activations` has the figures."""

import os
from dataclasses import dataclass

import torch
from torch import nn

from deepspeech_app.config.train import Precision

# To train all of w2v-BERT 2.0, whose weights, gradients and moments take 9.3 GB:
ENCODER_TRAINING_BYTES = 14e9
ENCODER_SAVING_BYTES = 24e9  # of main memory, for two checkpoints on their way and the best model

_USABLE_SHARE = 0.9  # the allocator's blocks leave gaps
_CONTEXT_BYTES = 0.6e9  # CUDA's own
# Activations in 16 bits, for each second of a batch whose clips last up to 30 s:
_BYTES = 25e6  # for any model
_BYTES_PER_WEIGHT = 0.37  # for each trained weight
_BYTES_PER_RECOMPUTED_WEIGHT = 0.03
_FP32_FACTOR = 1.6


def gpu_bytes(device: torch.device) -> int | None:
    """The device's memory, if it is a CUDA device."""
    if device.type != "cuda":
        return None
    return int(torch.cuda.get_device_properties(device).total_memory)


def main_memory_bytes() -> float:
    """The machine's main memory. Windows does not say, and has a page file."""
    if not hasattr(os, "sysconf"):
        return float("inf")
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


@dataclass(frozen=True)
class Footprint:
    """What training a model takes on each rank."""

    weights: int
    trained: int
    precision: Precision
    shards: int = 1

    @classmethod
    def of(cls, model: nn.Module, precision: Precision, shards: int = 1) -> "Footprint":
        weights = sum(p.numel() for p in model.parameters())
        trained = sum(p.numel() for p in model.parameters() if p.requires_grad)
        return cls(weights, trained, precision, shards)

    @property
    def fixed_bytes(self) -> float:
        """A 16-bit copy of the weights; and the weights, their gradients and two moments."""
        return 2 * self.weights + (4 * self.weights + 12 * self.trained) / self.shards

    def bytes_per_second(self, recomputes: bool) -> float:
        """A batch's activations, with or without activation checkpointing."""
        per_weight = _BYTES_PER_RECOMPUTED_WEIGHT if recomputes else _BYTES_PER_WEIGHT
        in_16_bits = _BYTES + per_weight * self.trained
        return _FP32_FACTOR * in_16_bits if self.precision is Precision.fp32 else in_16_bits

    def seconds_that_fit(self, memory: float, recomputes: bool) -> float:
        """The largest batch for a GPU with so many bytes."""
        free = _USABLE_SHARE * memory - _CONTEXT_BYTES - self.fixed_bytes
        return free / self.bytes_per_second(recomputes)
