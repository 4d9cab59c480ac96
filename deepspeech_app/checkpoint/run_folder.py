"""A run's folder: its numbered checkpoints, and the files that are rebuilt from the newest one."""

import json
import shutil
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO, Any

from deepspeech_app.checkpoint.contents import Contents
from deepspeech_app.checkpoint.format import read_checkpoint, write_checkpoint
from deepspeech_app.checkpoint.frozen import FROZEN_PREFIX, FrozenWeights
from deepspeech_app.checkpoint.locking import take_ownership
from deepspeech_app.checkpoint.series import CHECKPOINT_PREFIX, CheckpointSeries, serial_number
from deepspeech_app.config.checkpointing import CheckpointingConfig
from deepspeech_app.errors import StoreError, SupersededError, UserError
from deepspeech_app.storage.local import Write, atomic_write
from deepspeech_app.storage.store import Store, get_bytes, put_bytes

BEST_STEP_PREFIX = "deepspeech_best_step_"
AVERAGE = "deepspeech_average.pth"
CONFIG = "config.yaml"
METRICS = "metrics.jsonl"
METRICS_ARCHIVE = "metrics_to_step_{}.jsonl"
RESULT = "result.json"
CURVES = "curves.png"
SKIPPED = "skipped.txt"
HELD_OUT = "val.jsonl"
PRIVATE = "deepspeech_private.pt"  # what the final model leaves out, to be fit to share
_REPLACED = (CONFIG, METRICS, RESULT, CURVES, SKIPPED, AVERAGE, PRIVATE)  # by any run
_REPLACED_PREFIXES = (BEST_STEP_PREFIX, "profile.txt", "profile_trace.json")
_TRACKING_ID = ".tracking_id"


@dataclass
class RunFolder:
    """Every write checks first that no newer launch has taken over the run."""

    config: CheckpointingConfig
    name: str  # the default name, from the hash of the settings
    store: Store
    local: Path  # for live logs; the store's own folder, unless that is remote
    series: CheckpointSeries
    marker: str | None = None  # a hidden file by which the command finds this folder again
    check_ownership: Callable[[], None] = lambda: None

    @property
    def is_remote(self) -> bool:
        return self.config.bucket is not None

    @property
    def key(self) -> str:
        """The setting that names this folder."""
        bucket = self.config.bucket
        return f"checkpointing.{bucket.folder_key if bucket else 'save_folder'}"

    def newest_checkpoint(self) -> tuple[str, Contents] | None:
        """The checkpoint to resume from. Refuses a folder whose files a new run would overwrite."""
        taken = self._files_to_lose()
        found = self.series.newest() if self.config.load_auto_checkpoint else None
        if taken and not found:
            why = "but no checkpoint of this program to resume from"
            if not self.config.load_auto_checkpoint:
                why = "and checkpointing.load_auto_checkpoint=false would start again over it"
            raise UserError(
                f"{self.store.address} holds {taken[-1]}, {why}. "
                f"Use another {self.key}, or move the old files away."
            )
        return found

    def _files_to_lose(self) -> list[str]:
        names = self.store.list()
        best = self.config.best_val_model_name
        taken = [name for name in names if name.startswith(CHECKPOINT_PREFIX) or name == best]
        is_ours = CONFIG in names and b"save_n_recent_models:" in get_bytes(self.store, CONFIG)
        if not is_ours:
            taken += [n for n in names if n in _REPLACED or n.startswith(_REPLACED_PREFIXES)]
        return taken

    def discard_checkpoints(self) -> None:
        """Delete them, and then the frozen weights that they name."""
        frozen = [name for name in self.store.list() if name.startswith(FROZEN_PREFIX)]
        for name in self.series.names() + frozen:
            self.delete(name)

    def claim(self) -> None:
        """Take over a remote run. Check first that the settings are this run's."""
        if self._local_copy:
            _refuse_other_file(self._local_copy)
        if self.is_remote:
            self.check_ownership = take_ownership(self.store)
        if self.marker:
            put_bytes(self.store, self.marker, self.name.encode())

    def tracking_id(self) -> str:
        """The run's name on dashboards. Checkpoints hold it too, but a kill may precede them."""
        try:
            return get_bytes(self.store, _TRACKING_ID).decode()
        except FileNotFoundError:
            made = uuid.uuid4().hex
            self.put_file(_TRACKING_ID, made.encode())
            return made

    def guarded(self, guard: Callable[[], None]) -> "RunFolder":
        """The same folder, whose writes also depend on `guard`."""

        def check() -> None:
            guard()
            self.check_ownership()

        return replace(self, check_ownership=check)

    def add_checkpoint(self, contents: Contents) -> None:
        step = contents["position"]["step"]
        name = self.series.add(step, partial(self._write, contents), self.check_ownership)
        try:
            self.check_ownership()
        except SupersededError:
            if serial_number(self.series.names()[-1]) > serial_number(name):  # it arrived too late
                self.store.delete(name)
            raise

    def _write(self, contents: Contents, file: IO[bytes]) -> None:
        write_checkpoint(contents, file)
        if self._local_copy:
            file.seek(0)
            _write_locally(self._local_copy, partial(shutil.copyfileobj, file))

    @property
    def _local_copy(self) -> Path | None:
        path = self.config.bucket and self.config.bucket.local_copy
        return Path(path) if path else None

    def put_frozen(self, frozen: FrozenWeights, was_read: bool) -> None:
        """Store them ahead of the checkpoints. A file that `was_read` is known to be whole."""
        write = partial(write_checkpoint, frozen.contents)
        if not (was_read and frozen.name in self.store.list()):
            self.store.put(frozen.name, write, True, self.check_ownership)
        if self._local_copy and not (beside := self._local_copy.with_name(frozen.name)).exists():
            _write_locally(beside, write)

    def put_file(self, name: str, data: bytes) -> None:
        put_bytes(self.store, name, data, self.check_ownership)

    def put_model(self, name: str, contents: Contents) -> None:
        self.store.put(name, partial(write_checkpoint, contents), True, self.check_ownership)

    def put_result(self, result: dict[str, Any]) -> None:
        self.put_file(RESULT, f"{json.dumps(result, indent=2)}\n".encode())

    def delete(self, name: str) -> None:
        self.check_ownership()
        self.store.delete(name)


def _write_locally(path: Path, write: Write) -> None:
    try:
        with atomic_write(path) as file:
            write(file)
    except OSError as error:
        problem = f"cannot write {path}: {error.strerror}"
        raise StoreError(f"checkpointing.local_save_file: {problem}.") from error


def _refuse_other_file(path: Path) -> None:
    """The local copy replaces only an earlier copy."""
    if not path.is_file() or not path.stat().st_size:
        return
    with suppress(UserError), path.open("rb") as file:
        if "results" in read_checkpoint(file, str(path)):
            return
    raise UserError(
        f"checkpointing.local_save_file: {path} is not a copy of a run's checkpoint, and would "
        "be lost. Choose another name."
    )
