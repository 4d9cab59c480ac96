"""Settings of the optimizer and the learning-rate schedule."""

import math
from dataclasses import dataclass
from typing import ClassVar

from deepspeech_app.config.fields import Section, setting


@dataclass
class OptimConfig(Section):
    """What all optimizers share. A subclass with a `kind` is an option of `optim=`."""

    prefix: ClassVar[str] = "optim"

    learning_rate: float = setting(3e-3, "The peak learning rate.", above=0)
    learning_anneal: float | None = setting(
        None, "Divide the rate by this after each epoch. Selects schedule=anneal (default 1.1)."
    )
    weight_decay: float = setting(0.1, "Decoupled weight decay.", at_least=0)
    max_norm: float = setting(20.0, "Clip the gradient's norm to this.", above=0)
    norm_type: float = setting(2.0, "Clipping norm: any p, or inf.", above=0, at_most=math.inf)
    gradient_noise: float = setting(
        0.0, "Initial standard deviation of gradient noise.", at_least=0
    )

    def check(self) -> None:
        if self.learning_anneal is not None and self.learning_anneal < 1:
            hint = "it divides the learning rate, so it must be at least 1"
            if self.learning_anneal > 0:
                hint += f". To multiply by {self.learning_anneal}, "
                hint += f"give {1 / self.learning_anneal:.4f}"
            self.refuse("learning_anneal", hint)


@dataclass
class AdamConfig(OptimConfig):
    """Adam with decoupled weight decay: AdamW."""

    kind: ClassVar[str] = "adam"

    eps: float = setting(1e-8, "Added to AdamW's denominator.", above=0)
    betas: list[float] = setting([0.9, 0.999], "Decay of AdamW's moments.", at_least=0, below=1)

    def check(self) -> None:
        super().check()
        if len(self.betas) != 2:
            self.refuse("betas", "it must be two numbers, as in [0.9,0.999]")


@dataclass
class MuonConfig(AdamConfig):
    """Muon for the hidden layers' matrices, and AdamW for the rest."""

    kind: ClassVar[str] = "muon"

    learning_rate: float = setting(5e-3, "The peak learning rate.", above=0)


@dataclass
class SgdConfig(OptimConfig):
    """Gradient descent with Nesterov momentum."""

    kind: ClassVar[str] = "sgd"

    learning_rate: float = setting(1e-2, "The peak learning rate.", above=0)
    weight_decay: float = setting(1e-3, "L2 penalty on the weights.", at_least=0)
    momentum: float = setting(0.9, "Nesterov momentum.", at_least=0, below=1)


@dataclass
class ScheduleConfig(Section):
    """The warm-up. A subclass, which is an option of `schedule=`, says what follows it."""

    prefix: ClassVar[str] = "schedule"

    warmup: float = setting(0.0, "Share of the run spent warming up.", at_least=0, below=1)
    warmup_steps: int = setting(0, "Warm up for this many steps instead of a share.", at_least=0)


@dataclass
class CosineConfig(ScheduleConfig):
    """Falls along half a cosine, to the end of the run."""

    kind: ClassVar[str] = "cosine"

    warmup: float = setting(0.05, "Share of the run spent warming up.", at_least=0, below=1)
    final_ratio: float = setting(0.0, "Final rate, as a share of the peak.", at_least=0, at_most=1)


@dataclass
class AnnealConfig(ScheduleConfig):
    """Divides the rate by `optim.learning_anneal` after each epoch."""

    kind: ClassVar[str] = "anneal"


@dataclass
class ConstantConfig(ScheduleConfig):
    """Stays at its peak."""

    kind: ClassVar[str] = "constant"


@dataclass
class LinearConfig(ScheduleConfig):
    """Falls in a straight line, to the end of the run."""

    kind: ClassVar[str] = "linear"

    final_ratio: float = setting(0.0, "Final rate, as a share of the peak.", at_least=0, at_most=1)


@dataclass
class PiecewiseConfig(ScheduleConfig):
    """Changes at given epochs or steps."""

    kind: ClassVar[str] = "piecewise"

    milestones: list[float] = setting([10.0, 20.0], "Epochs at which the rate changes.", above=0)
    ratios: list[float] = setting(
        [0.1, 0.01], "Rates at the milestones, over the peak.", at_least=0
    )
    in_steps: bool = setting(False, "Count the milestones in steps.")
    interpolate: bool = setting(False, "Interpolate linearly between the milestones.")

    def check(self) -> None:
        if self.milestones != sorted(set(self.milestones)):
            self.refuse("milestones", "each must be greater than the one before")
        if len(self.ratios) != len(self.milestones):
            self.refuse("ratios", f"it needs one for each of the {len(self.milestones)} milestones")


@dataclass
class NoamConfig(ScheduleConfig):
    """Falls with the inverse square root of the step, from its peak at the end of the warm-up."""

    kind: ClassVar[str] = "noam"

    warmup: float = setting(0.05, "Share of the run spent warming up.", at_least=0, below=1)


@dataclass
class PlateauConfig(ScheduleConfig):
    """Falls whenever the monitored score stops improving."""

    kind: ClassVar[str] = "plateau"

    factor: float = setting(0.5, "Multiply the rate by this on a plateau.", above=0, below=1)
    patience: int = setting(3, "Validations with no improvement that make a plateau.", at_least=1)
    final_ratio: float = setting(0.0, "Lowest rate, as a share of the peak.", at_least=0, at_most=1)


DEFAULT_ANNEAL = 1.1
