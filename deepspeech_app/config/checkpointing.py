"""Settings for where and when a run is saved."""

import re
from dataclasses import dataclass
from typing import ClassVar

from deepspeech_app.config.fields import REQUIRED, Role, Section, setting

BEST_MODEL_NAME = "deepspeech_final.pth"


@dataclass
class CheckpointingConfig(Section):
    prefix: ClassVar[str] = "checkpointing"

    save_folder: str | None = setting(
        None,
        "The run's folder. Default: runs/<name>-<hash of the settings>.",
        Role.FREE,
        local=True,
    )
    checkpoint: bool = setting(True, "Save after each validation.", Role.FREE)
    checkpoint_per_iteration: int = setting(
        0, "Also save every this many steps; 0 for never.", Role.FREE, at_least=0
    )
    checkpoint_seconds: float = setting(
        60.0, "Also save when the last save is this old; 0 for never.", Role.FREE, at_least=0
    )
    save_n_recent_models: int = setting(3, "Checkpoints to keep.", Role.FREE, at_least=1)
    best_val_model_name: str = setting(BEST_MODEL_NAME, "File name of the best model.", Role.FREE)
    continue_from: str | None = setting(
        None, "Go on from this checkpoint, run folder or gs:// address.", Role.LOCATION
    )
    load_auto_checkpoint: bool = setting(
        True, "Resume from the folder's newest checkpoint. If false, it must hold none.", Role.FREE
    )

    def check(self) -> None:
        name = self.best_val_model_name
        if not re.fullmatch(r"[^/\\.][^/\\]*", name) or name.endswith((".json", ".jsonl", ".yaml")):
            self.refuse("best_val_model_name", "it must be a plain file name, such as best.pth")
        if name.startswith(
            ("deepspeech_checkpoint_", "deepspeech_best_step_", "deepspeech_average")
        ):
            self.refuse("best_val_model_name", "that name is kept for the run's other models")


@dataclass
class FileCheckpointingConfig(CheckpointingConfig):
    kind: ClassVar[str] = "file"


@dataclass
class GcsCheckpointingConfig(CheckpointingConfig):
    kind: ClassVar[str] = "gcs"

    save_folder: str | None = setting(
        None, "Local folder for live logs. Default: runs/<name>-<hash>.", Role.FREE, local=True
    )
    gcs_bucket: str = setting(REQUIRED, "The bucket's name.", Role.FREE)
    gcs_save_folder: str | None = setting(
        None, "The run's folder in the bucket. Default: runs/<name>-<hash>.", Role.FREE, local=True
    )
    local_save_file: str | None = setting(
        None, "Also keep the newest checkpoint in this local file.", Role.FREE, local=True
    )
    gcs_timeout_seconds: float = setting(
        20.0, "Give up on a silent request after this long, and retry it.", Role.FREE, above=0
    )
    gcs_deadline_seconds: float = setting(
        60.0, "Retry a request for this long before reporting an outage.", Role.FREE, above=0
    )

    def check(self) -> None:
        super().check()
        if self.gcs_bucket != REQUIRED and not re.fullmatch(r"[a-z0-9][\w.-]*", self.gcs_bucket):
            self.refuse("gcs_bucket", "it must be a bucket's bare name, without gs:// or a folder")


CHECKPOINTING: dict[str, type[CheckpointingConfig]] = {
    cls.kind: cls for cls in (FileCheckpointingConfig, GcsCheckpointingConfig)
}
