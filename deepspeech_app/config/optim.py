"""Settings of the optimizer and the learning-rate schedule."""

from dataclasses import dataclass
from typing import ClassVar

from deepspeech_app.config.fields import Section, setting


@dataclass
class OptimConfig(Section):
    prefix: ClassVar[str] = "optim"

    learning_rate: float = setting(3e-3, "The peak learning rate.", above=0)
    learning_anneal: float | None = setting(
        None, "Divide the rate by this after each epoch. Selects schedule=anneal (default 1.1)."
    )
    weight_decay: float = setting(0.05, "Decoupled weight decay.", at_least=0)
    max_norm: float = setting(20.0, "Clip the gradient's norm to this.", above=0)

    def check(self) -> None:
        if self.learning_anneal is not None and self.learning_anneal < 1:
            hint = "it divides the learning rate, so it must be at least 1"
            if self.learning_anneal > 0:
                hint += f". To multiply by {self.learning_anneal}, "
                hint += f"give {1 / self.learning_anneal:.4f}"
            self.refuse("learning_anneal", hint)


@dataclass
class AdamConfig(OptimConfig):
    kind: ClassVar[str] = "adam"

    eps: float = setting(1e-8, "Added to AdamW's denominator.", above=0)
    betas: list[float] = setting([0.9, 0.999], "Decay of AdamW's moments.", at_least=0, below=1)

    def check(self) -> None:
        super().check()
        if len(self.betas) != 2:
            self.refuse("betas", "it must be two numbers, as in [0.9,0.999]")


@dataclass
class SgdConfig(OptimConfig):
    kind: ClassVar[str] = "sgd"

    learning_rate: float = setting(1e-2, "The peak learning rate.", above=0)
    weight_decay: float = setting(1e-3, "L2 penalty on the weights.", at_least=0)
    momentum: float = setting(0.9, "Nesterov momentum.", at_least=0, below=1)


@dataclass
class ScheduleConfig(Section):
    prefix: ClassVar[str] = "schedule"

    warmup: float = setting(
        0.0, "Share of the run over which the rate rises from zero.", at_least=0, below=1
    )
    warmup_steps: int = setting(0, "Warm up for this many steps instead of a share.", at_least=0)


@dataclass
class CosineConfig(ScheduleConfig):
    kind: ClassVar[str] = "cosine"

    warmup: float = setting(
        0.05, "Share of the run over which the rate rises from zero.", at_least=0, below=1
    )
    final_ratio: float = setting(0.0, "The last rate, over the peak.", at_least=0, at_most=1)


@dataclass
class AnnealConfig(ScheduleConfig):
    """Divides the rate by `optim.learning_anneal` after each epoch."""

    kind: ClassVar[str] = "anneal"


DEFAULT_ANNEAL = 1.1
OPTIMIZERS: dict[str, type[OptimConfig]] = {cls.kind: cls for cls in (AdamConfig, SgdConfig)}
SCHEDULES: dict[str, type[ScheduleConfig]] = {cls.kind: cls for cls in (CosineConfig, AnnealConfig)}
