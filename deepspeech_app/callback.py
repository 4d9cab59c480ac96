"""The base class for users' own additions to the training loop."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from deepspeech_app.training.reports import StepReport, ValidationReport
    from deepspeech_app.training.state import TrainingState


class Callback:
    """Override the hooks that you need. They run on every rank, and may change the model.

    Resume is exact if a callback acts the same on every rank and keeps its state in `state_dict`.
    """

    def on_start(self, state: TrainingState) -> None:
        """At every launch, resumed or not, after `load_state_dict`."""

    def on_step(self, state: TrainingState, report: StepReport) -> None:
        """After every optimizer step."""

    def on_validation(self, state: TrainingState, report: ValidationReport) -> None:
        """After every validation, before the checkpoint that follows it."""

    def on_end(self, state: TrainingState) -> None:
        """Once the run is finished and saved, also at a launch that finds it already finished."""

    def state_dict(self) -> dict[str, Any]:
        """What to keep in each checkpoint: tensors, numbers, strings, lists and dicts."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore what `state_dict` returned."""
