"""Settings for where and when a run is saved."""

import re
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from deepspeech_app.config.fields import REQUIRED, Role, Section, setting

BEST_MODEL_NAME = "deepspeech_final.pth"


class Bucket(NamedTuple):
    """The settings that every kind of remote store has, under common names."""

    address: str  # scheme://bucket
    folder: str | None
    folder_key: str  # the setting that gives the folder
    options: dict[str, Any]  # for the store's class
    local_copy: str | None = None


@dataclass
class CheckpointingConfig(Section):
    prefix: ClassVar[str] = "checkpointing"
    role: ClassVar[Role] = Role.FREE

    save_folder: str | None = setting(None, "Run folder. Default: runs/NAME-HASH.", local=True)
    checkpoint: bool = setting(True, "Save after each validation.")
    checkpoint_per_iteration: int = setting(0, "Also save every N steps; 0 for never.", at_least=0)
    checkpoint_seconds: float = setting(60.0, "Also save every N seconds; 0 for never.", at_least=0)
    save_n_recent_models: int = setting(3, "Checkpoints to keep.", at_least=1)
    best_val_model_name: str = setting(BEST_MODEL_NAME, "File name of the best model.")
    continue_from: str | None = setting(None, "A checkpoint or run to start from.", Role.LOCATION)
    load_auto_checkpoint: bool = setting(True, "Resume from the folder's newest checkpoint.")

    @property
    def bucket(self) -> Bucket | None:
        return None

    def check(self) -> None:
        name = self.best_val_model_name
        if not re.fullmatch(r"[^/\\.][^/\\]*", name) or name.endswith((".json", ".jsonl", ".yaml")):
            self.refuse("best_val_model_name", "it must be a plain file name, such as best.pth")
        if name.startswith(
            ("deepspeech_checkpoint_", "deepspeech_best_step_", "deepspeech_average")
        ):
            self.refuse("best_val_model_name", "that name is reserved for the run's other models")


@dataclass
class FileCheckpointingConfig(CheckpointingConfig):
    kind: ClassVar[str] = "file"


@dataclass
class GcsCheckpointingConfig(CheckpointingConfig):
    kind: ClassVar[str] = "gcs"

    save_folder: str | None = setting(None, "Local log folder. Default: in runs/.", local=True)
    gcs_bucket: str = setting(REQUIRED, "The bucket's name.")
    gcs_save_folder: str | None = setting(None, "Run folder. Default: runs/NAME-HASH.", local=True)
    local_save_file: str | None = setting(None, "Local copy of the newest checkpoint.", local=True)
    gcs_timeout_seconds: float = setting(20.0, "Retry a request after this much silence.", above=0)
    gcs_deadline_seconds: float = setting(60.0, "Retry this long, then report an outage.", above=0)

    @property
    def bucket(self) -> Bucket:
        options = {"timeout": self.gcs_timeout_seconds, "deadline": self.gcs_deadline_seconds}
        address, folder = f"gs://{self.gcs_bucket}", self.gcs_save_folder
        return Bucket(address, folder, "gcs_save_folder", options, self.local_save_file)

    def check(self) -> None:
        super().check()
        if self.gcs_bucket != REQUIRED and not re.fullmatch(r"[a-z0-9][\w.-]*", self.gcs_bucket):
            self.refuse("gcs_bucket", "it must be a bucket's bare name, without gs:// or a folder")
