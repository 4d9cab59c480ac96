"""All the settings of `train`."""

from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import ClassVar

from deepspeech_app.config.checkpointing import CheckpointingConfig, FileCheckpointingConfig
from deepspeech_app.config.data import DataConfig
from deepspeech_app.config.fields import Role, Section, setting
from deepspeech_app.config.model import BidirectionalConfig, ModelConfig
from deepspeech_app.config.optim import AdamConfig, CosineConfig, OptimConfig, ScheduleConfig


class Precision(StrEnum):
    auto = "auto"
    fp32 = "fp32"
    bf16 = "bf16"
    fp16 = "fp16"


class Backend(StrEnum):
    gloo = auto()
    nccl = auto()
    mpi = auto()


class OptLevel(StrEnum):
    O0 = "O0"
    O1 = "O1"
    O2 = "O2"
    O3 = "O3"


@dataclass
class TrainingConfig(Section):
    prefix: ClassVar[str] = "training"

    epochs: int = setting(25, "Passes over the training data.", Role.LENGTH, at_least=1)
    max_steps: int | None = setting(
        None, "End after this many steps, if the epochs last longer.", Role.LENGTH, at_least=1
    )
    seed: int = setting(0, "Seeds weights, data order, augmentation and dropout.", at_least=0)
    micro_batches: int | None = setting(
        None, "Micro-batches in a step. Default: the first launch's ranks.", at_least=1
    )
    precision: Precision = setting(Precision.auto, "auto is fp16 on CUDA, and fp32 elsewhere.")
    max_skipped_steps: int = setting(
        25, "Give up after this many non-finite steps in a row.", Role.FREE, at_least=1
    )
    no_cuda: bool = setting(False, "Stay on the CPU even with an accelerator.", Role.FREE)
    threads: int | None = setting(
        None, "CPU threads for each rank. Default: torch's choice.", Role.FREE, at_least=1
    )
    dist_backend: Backend | None = setting(
        None, "How ranks talk. Default: the device's own, or gloo.", Role.FREE
    )
    dist_timeout_seconds: float = setting(
        600.0, "Give up on a rank that is silent for this long.", Role.FREE, above=0
    )
    ordered_sum: bool = setting(
        True, "Sum gradients in one order on any number of ranks; false all-reduces.", Role.FREE
    )


@dataclass
class ApexConfig(Section):
    """The predecessor's names for mixed precision."""

    prefix: ClassVar[str] = "apex"

    opt_level: OptLevel | None = setting(
        None, "O0 means training.precision=fp32; the others mean fp16.", Role.FREE
    )
    loss_scale: str | None = setting(None, "A fixed loss scale for fp16, or dynamic (the default).")

    @property
    def fixed_scale(self) -> float | None:
        return None if self.loss_scale in (None, "dynamic") else float(str(self.loss_scale))

    def check(self) -> None:
        try:
            possible = self.fixed_scale is None or 0 < self.fixed_scale < float("inf")
        except ValueError:
            possible = False
        if not possible:
            self.refuse("loss_scale", "it must be dynamic or a number above 0")


@dataclass
class VisualizationConfig(Section):
    prefix: ClassVar[str] = "visualization"

    log_every: int = setting(10, "Record every this many steps.", Role.FREE, at_least=1)


@dataclass
class TrainConfig(Section):
    optim: OptimConfig = field(default_factory=AdamConfig)
    model: ModelConfig = field(default_factory=BidirectionalConfig)
    schedule: ScheduleConfig = field(default_factory=CosineConfig)
    checkpointing: CheckpointingConfig = field(default_factory=FileCheckpointingConfig)
    training: TrainingConfig = field(default_factory=TrainingConfig)
    data: DataConfig = field(default_factory=DataConfig)
    visualization: VisualizationConfig = field(default_factory=VisualizationConfig)
    apex: ApexConfig = field(default_factory=ApexConfig)
