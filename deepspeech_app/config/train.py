"""All the settings of `train`."""

import re
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Any, ClassVar

from deepspeech_app.config.checkpointing import CheckpointingConfig, FileCheckpointingConfig
from deepspeech_app.config.data import DataConfig
from deepspeech_app.config.fields import REQUIRED, Role, Section, setting
from deepspeech_app.config.model import BidirectionalConfig, ModelConfig
from deepspeech_app.config.optim import CosineConfig, MuonConfig, OptimConfig, ScheduleConfig
from deepspeech_app.config.text import ReadsText
from deepspeech_app.errors import SettingError

Precision = StrEnum("Precision", "auto fp32 bf16 fp16")
Device = StrEnum("Device", "auto cpu cuda mps")
Sharding = StrEnum("Sharding", "none fsdp")
Backend = StrEnum("Backend", "gloo nccl mpi")
Init = StrEnum("Init", "torch xavier_uniform xavier_normal kaiming_uniform kaiming_normal")


class Monitor(StrEnum):
    """The scores that can choose the best model."""

    wer = auto()
    cer = auto()
    loss = auto()
    accuracy = auto()

    @property
    def sign(self) -> int:
        """Times this, a lower score is always the better one."""
        return -1 if self is Monitor.accuracy else 1


# With these values, the first launch decides from its data and device, and the run stores that.
AUTO: dict[str, object] = {
    "data.batch_seconds": "auto",
    "model.encoder_layers": [],
    "model.encoder_rate_scale": "auto",
    "model.freeze_encoder": "auto",
    "model.head": "auto",
    "training.epochs": "auto",
    "training.micro_batches": None,
    "training.monitor": None,
    "training.precision": "auto",
}


@dataclass
class PartConfig(Section):
    """Tensors to take from a checkpoint before step 1."""

    prefix: ClassVar[str] = "training.load_parts"

    path: str = setting(REQUIRED, "A checkpoint, a run folder, or its address in a bucket.")
    source: str = setting("", "Take only the names under this prefix.")
    target: str | None = setting(None, "Put them under this prefix instead.")
    exclude: list[str] = setting([], "Prefixes or globs of the source's names to leave out.")


class OptLevel(StrEnum):
    """Apex's levels of mixed precision."""

    O0 = "O0"
    O1 = "O1"
    O2 = "O2"
    O3 = "O3"


@dataclass
class TrainingConfig(Section):
    """How long a run is, what it starts from and minimises, and where it runs."""

    prefix: ClassVar[str] = "training"

    epochs: int | str = setting("auto", "Passes over the data, or auto.", Role.LENGTH, at_least=1)
    max_steps: int | None = setting(None, "End after N steps.", Role.LENGTH, at_least=1)
    minutes: float | None = setting(
        None,
        "Size the run to take about this long, by timing its first launch.",
        older=None,
        above=0,
    )
    seed: int = setting(0, "Seeds weights, data order, augmentation and dropout.", at_least=0)
    micro_batches: int | None = setting(
        None, "Micro-batches per step. Default: the first launch's number of ranks.", at_least=1
    )
    precision: Precision = setting(
        Precision.auto, "auto is fp32, or on CUDA fp16, or bf16 there for a trained encoder."
    )
    deterministic: bool = setting(True, "On a GPU, use only repeatable kernels.", Role.KEPT)

    finetune: bool = setting(False, "Start a new run with only continue_from's weights.")
    load_parts: list[PartConfig] = setting(
        [], "Weights to start from: [{path:FILE,source:PREFIX,target:PREFIX,exclude:[NAME]}]."
    )
    freeze: list[str] = setting([], "Prefixes or globs of the weights that are not trained.")
    init: Init = setting(Init.torch, "How new weights are initialised.")
    blank_smoothing: float = setting(0.0, "Label smoothing weight of the blank.", at_least=0)
    label_smoothing: float = setting(0.0, "Its weight for all other labels.", at_least=0)
    ema_decay: float = setting(0.0, "Decay of a weight average; 0 for none.", at_least=0, below=1)

    validate_every: int = setting(0, "Also validate every N steps; 0 for never.", at_least=0)
    validate_each_epoch: bool = setting(True, "Validate at the end of every epoch.")
    monitor: Monitor | None = setting(
        None, "The score for the best model, patience and sweeps. Default: usually wer."
    )
    monitor_set: str | None = setting(None, "The validation set to monitor. Default: all, pooled.")
    min_delta: float = setting(0.0, "Smallest improvement that resets the patience.", at_least=0)
    patience: int | None = setting(
        None, "End after N validations with no new best.", Role.LENGTH, at_least=1
    )
    keep_best: int = setting(1, "Keep this many best models, and their average.", at_least=1)

    build_lm: bool = setting(False, "End by adding a tuned language model.", Role.KEPT, older=False)
    lm_text: Any = setting(
        None, "More text for it: a .txt file, a manifest, or [several].", Role.KEPT, older=None
    )

    max_skipped_steps: int = setting(
        25, "Give up after N non-finite steps in a row.", Role.KEPT, at_least=1
    )
    device: Device = setting(
        Device.auto, "auto is CUDA if it works, and never mps.", Role.KEPT, older=Device.auto
    )
    no_cuda: bool = setting(False, "The same as training.device=cpu.", Role.KEPT)
    threads: int | None = setting(
        None, "CPU threads for each rank. Default: torch's choice.", Role.FREE, at_least=1
    )
    dist_backend: Backend | None = setting(
        None, "torch.distributed's backend. Default: the device's own, or gloo.", Role.FREE
    )
    dist_timeout_seconds: float = setting(
        600.0, "Longest wait for another rank.", Role.FREE, above=0
    )
    sharding: Sharding = setting(
        Sharding.none,
        "fsdp splits a trained encoder between the ranks.",
        Role.KEPT,
        older=Sharding.none,
    )
    activation_checkpointing: bool | None = setting(
        None,
        "Run a trained encoder's layers twice, to save memory. Default: if a GPU needs it.",
        Role.KEPT,
        older=False,
    )
    ordered_sum: bool = setting(
        True, "Sum gradients in a fixed order, which is the same on any number of ranks.", Role.KEPT
    )

    @property
    def wanted_device(self) -> Device:
        return Device.cpu if self.no_cuda else self.device

    @property
    def lm_files(self) -> list[str]:
        if isinstance(self.lm_text, str):
            return [self.lm_text]
        return list(self.lm_text or [])

    def shards(self, ranks: int) -> int:
        """The number of parts that the encoder is split into."""
        return ranks if self.sharding is Sharding.fsdp else 1

    def check(self) -> None:
        is_list = isinstance(self.lm_text, list) and all(isinstance(x, str) for x in self.lm_text)
        if not (is_list or isinstance(self.lm_text, str | None)):
            self.refuse("lm_text", "it must be a file, or [several]")
        if self.no_cuda and self.device not in (Device.auto, Device.cpu):
            self.refuse("device", "training.no_cuda=true asks for the CPU. Give one of them")


@dataclass
class ApexConfig(Section):
    """deepspeech.pytorch's keys for mixed precision."""

    prefix: ClassVar[str] = "apex"

    opt_level: OptLevel | None = setting(
        None, "Legacy: O0 is fp32, the others are fp16.", Role.FREE
    )
    loss_scale: str | None = setting(None, "A fixed loss scale for fp16, or dynamic (the default).")

    @property
    def fixed_scale(self) -> float | None:
        return None if self.loss_scale in (None, "dynamic") else float(str(self.loss_scale))

    def check(self) -> None:
        try:
            is_valid = self.fixed_scale is None or 0 < self.fixed_scale < float("inf")
        except ValueError:
            is_valid = False
        if not is_valid:
            self.refuse("loss_scale", "it must be dynamic or a number above 0")


@dataclass
class VisualizationConfig(Section):
    """Which trackers follow a run."""

    prefix: ClassVar[str] = "visualization"
    role: ClassVar[Role] = Role.FREE

    log_every: int = setting(10, "Steps between lines in metrics.jsonl.", Role.KEPT, at_least=1)
    id: str | None = setting(None, "The run's name on dashboards.")
    tensorboard: bool = setting(False, "Write TensorBoard's event files.")
    log_dir: str | None = setting(None, "Event folder. Default: <run>/tensorboard.", local=True)
    log_params: bool = setting(False, "Add histograms of weights and gradients.")
    visdom: bool = setting(False, "Plot live on a Visdom server.")
    visdom_server: str = setting("http://localhost:8097", "The Visdom server.")
    mlflow: bool = setting(False, "Track the run in MLflow, at MLFLOW_TRACKING_URI.")
    wandb: bool = setting(False, "Track the run in Weights & Biases, in WANDB_PROJECT.")
    profile_steps: list[int] = setting([], "Profile the steps [first,last].", at_least=1)

    def check(self) -> None:
        steps = self.profile_steps
        if steps and (len(steps) != 2 or steps[0] > steps[1]):
            self.refuse("profile_steps", "it must be [first,last], as in [10,12]")
        if not re.fullmatch(r"https?://[^/]+:\d+/?", self.visdom_server):
            self.refuse("visdom_server", "it must look like http://host:8097")


@dataclass
class TrainConfig(ReadsText):
    """Train a recogniser. Repeat the command to resume it."""

    optim: OptimConfig = field(default_factory=MuonConfig)
    model: ModelConfig = field(default_factory=BidirectionalConfig)
    schedule: ScheduleConfig = field(default_factory=CosineConfig)
    checkpointing: CheckpointingConfig = field(default_factory=FileCheckpointingConfig)
    training: TrainingConfig = field(default_factory=TrainingConfig)
    data: DataConfig = field(default_factory=DataConfig)
    visualization: VisualizationConfig = field(default_factory=VisualizationConfig)
    apex: ApexConfig = field(default_factory=ApexConfig)
    callbacks: dict[str, Any] = setting(
        {}, "Add one with +callbacks.NAME={_target_:a.Class,priority:0,ARGUMENT:1}."
    )

    def check(self) -> None:
        for name, entry in self.callbacks.items():
            if not isinstance(entry, dict) or "_target_" not in entry:
                raise SettingError(f"callbacks.{name} needs a _target_, such as my_module.MyClass.")
            if not isinstance(entry.get("priority", 0), int | float):
                raise SettingError(f"callbacks.{name}.priority must be a number.")
