"""What a tracker is built from."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from deepspeech_app.checkpoint.run_folder import RunFolder
from deepspeech_app.config.train import TrainConfig
from deepspeech_app.data.dataset import Dataset
from deepspeech_app.models.base import AcousticModel


@dataclass(frozen=True)
class RunInfo:
    """A run as this launch found it. All that happens later comes through the hooks."""

    config: TrainConfig
    folder: RunFolder
    in_sweep: bool
    steps_done: int
    validation_is_due: bool  # at that step
    history: tuple[str, ...]
    tracking_id: str | None  # the same at every launch, on any machine
    model: AcousticModel
    validation_sets: Mapping[str, Dataset]

    @property
    def name_parts(self) -> list[str]:
        """The run's name on dashboards, or nothing if it goes by its folder's."""
        parts = []
        if self.config.visualization.id:
            parts.append(re.sub(r"[^\w-]+", "-", self.config.visualization.id))
        if self.in_sweep:  # each job needs a name of its own
            parts.append(self.folder.name)
        return parts
