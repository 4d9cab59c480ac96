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
    stop_seconds: float = 25.0


@dataclass
class CheckpointingConfig(Section):
    """When a run is saved. A subclass, which is an option of `checkpointing=`, says where."""

    prefix: ClassVar[str] = "checkpointing"
    role: ClassVar[Role] = Role.FREE

    save_folder: str | None = setting(None, "Run folder. Default: runs/NAME-HASH.", local=True)
    checkpoint: bool = setting(True, "Save after each validation.", Role.KEPT)
    checkpoint_per_iteration: int = setting(
        0, "Also save every N steps; 0 for never.", Role.KEPT, at_least=0
    )
    checkpoint_seconds: float = setting(
        60.0, "Also save every N seconds; 0 for never.", Role.KEPT, at_least=0
    )
    save_n_recent_models: int = setting(3, "Checkpoints to keep.", Role.KEPT, at_least=1)
    best_val_model_name: str = setting(BEST_MODEL_NAME, "File name of the best model.", Role.KEPT)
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
    """A folder on this machine."""

    kind: ClassVar[str] = "file"


_BUCKET = "The bucket's name."
_FOLDER = "Run folder. Default: runs/NAME-HASH."
_TIMEOUT = "Retry a request after this much silence."
_DEADLINE = "Retry this long, then report an outage."


@dataclass
class BucketCheckpointingConfig(CheckpointingConfig):
    """A folder in a bucket. A subclass's own keys start with its kind, as in `gcs_bucket`."""

    scheme: ClassVar[str]

    save_folder: str | None = setting(None, "Local log folder. Default: in runs/.", local=True)
    local_save_file: str | None = setting(None, "Local copy of the newest checkpoint.", local=True)
    stop_seconds: float = setting(25.0, "Time allowed for saving after a signal.", above=0)

    def _own(self, name: str) -> Any:
        return getattr(self, f"{self.kind}_{name}", None)

    @property
    def bucket(self) -> Bucket:
        options = {name: self._own(f"{name}_seconds") for name in ("timeout", "deadline")}
        if endpoint := self._own("endpoint"):
            options["endpoint"] = endpoint
        return Bucket(
            address=f"{self.scheme}://{self._own('bucket')}",
            folder=self._own("save_folder"),
            folder_key=f"{self.kind}_save_folder",
            options=options,
            local_copy=self.local_save_file,
            stop_seconds=self.stop_seconds,
        )

    def check(self) -> None:
        super().check()
        name = self._own("bucket")
        if name != REQUIRED and not re.fullmatch(r"[a-z0-9][\w.-]*", name):
            reason = f"it must be a bucket's bare name, without {self.scheme}:// or a folder"
            self.refuse(f"{self.kind}_bucket", reason)


@dataclass
class GcsCheckpointingConfig(BucketCheckpointingConfig):
    """A folder in Google Cloud Storage."""

    kind: ClassVar[str] = "gcs"
    scheme: ClassVar[str] = "gs"

    gcs_bucket: str = setting(REQUIRED, _BUCKET)
    gcs_save_folder: str | None = setting(None, _FOLDER, local=True)
    gcs_timeout_seconds: float = setting(20.0, _TIMEOUT, above=0)
    gcs_deadline_seconds: float = setting(60.0, _DEADLINE, above=0)


@dataclass
class S3CheckpointingConfig(BucketCheckpointingConfig):
    """A folder in Amazon S3, or in a service that speaks its protocol."""

    kind: ClassVar[str] = "s3"
    scheme: ClassVar[str] = "s3"

    s3_bucket: str = setting(REQUIRED, _BUCKET)
    s3_save_folder: str | None = setting(None, _FOLDER, local=True)
    s3_endpoint: str | None = setting(None, "The service's URL. Default: AWS_ENDPOINT_URL, or AWS.")
    s3_timeout_seconds: float = setting(20.0, _TIMEOUT, above=0)
    s3_deadline_seconds: float = setting(60.0, _DEADLINE, above=0)


@dataclass
class OssCheckpointingConfig(BucketCheckpointingConfig):
    """A folder in Alibaba Cloud's OSS."""

    kind: ClassVar[str] = "oss"
    scheme: ClassVar[str] = "oss"

    oss_bucket: str = setting(REQUIRED, _BUCKET)
    oss_save_folder: str | None = setting(None, _FOLDER, local=True)
    oss_endpoint: str | None = setting(None, "The region's endpoint. Default: OSS_ENDPOINT.")
    oss_timeout_seconds: float = setting(20.0, _TIMEOUT, above=0)
    oss_deadline_seconds: float = setting(60.0, _DEADLINE, above=0)
