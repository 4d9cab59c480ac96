"""A run's folder. All in it but the numbered checkpoints can be rebuilt from the newest one."""

import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

from deepspeech_app.checkpoint.claim import lock_folder, take_over
from deepspeech_app.checkpoint.format import write_checkpoint
from deepspeech_app.checkpoint.model import Contents
from deepspeech_app.checkpoint.names import CHECKPOINT_PREFIX, CONFIG, METRICS, RESULT, RUNS
from deepspeech_app.checkpoint.series import Series
from deepspeech_app.checkpoint.store import FileStore, Store, get_text, put_text
from deepspeech_app.config.checkpointing import CheckpointingConfig, GcsCheckpointingConfig
from deepspeech_app.errors import StoreError, UserError
from deepspeech_app.files import replacing


@dataclass
class RunFolder:
    config: CheckpointingConfig
    store: Store
    local: Path  # for live logs; the store's own folder, unless that is remote
    series: Series
    check_claim: Callable[[], None] = lambda: None

    @property
    def is_remote(self) -> bool:
        return not isinstance(self.store, FileStore)

    def newest_checkpoint(self) -> tuple[str, Contents] | None:
        """What to resume from. Refuses a folder whose files a fresh start would overwrite."""
        names, best = self.store.list(), self.config.best_val_model_name
        taken = [name for name in names if name.startswith(CHECKPOINT_PREFIX) or name == best]
        if not (CONFIG in names and "save_n_recent_models:" in get_text(self.store, CONFIG)):
            taken += [name for name in (CONFIG, METRICS, RESULT) if name in names]  # not ours
        found = self.series.newest() if self.config.load_auto_checkpoint else None
        if taken and not found:
            why = (
                "but no checkpoint of this program to resume from"
                if self.config.load_auto_checkpoint
                else "and checkpointing.load_auto_checkpoint=false would start again over it"
            )
            raise UserError(
                f"{self.store.address} holds {taken[-1]}, {why}. "
                "Use another checkpointing.save_folder, or move the old files away."
            )
        return found

    def claim(self) -> None:
        """Take over a remote run. Only once the settings are known to be this run's."""
        if self.is_remote:
            self.check_claim = take_over(self.store)

    def add_checkpoint(self, contents: Contents) -> None:
        self.check_claim()
        self.series.add(contents["position"]["step"], partial(self._write, contents))
        self.check_claim()

    def _write(self, contents: Contents, file: IO[bytes]) -> None:
        write_checkpoint(contents, file)
        if isinstance(self.config, GcsCheckpointingConfig) and self.config.local_save_file:
            file.seek(0)
            try:
                with replacing(Path(self.config.local_save_file)) as copy:
                    shutil.copyfileobj(file, copy)
            except OSError as error:
                raise StoreError(
                    f"checkpointing.local_save_file: cannot write {self.config.local_save_file}: "
                    f"{error.strerror}."
                ) from error

    def put_bytes(self, name: str, data: bytes) -> None:
        self.store.put(name, lambda file: file.write(data), replace=True)

    def put_model(self, name: str, contents: Contents) -> None:
        self.store.put(name, partial(write_checkpoint, contents), replace=True)

    def put_result(self, result: dict[str, Any]) -> None:
        put_text(self.store, RESULT, json.dumps(result, indent=2) + "\n")


def _folder_name(given: str | None, run_name: str, in_sweep: bool) -> str:
    if given is None:
        return f"{RUNS}/{run_name}"
    return f"{given.rstrip('/')}/{run_name}" if in_sweep else given


@contextmanager
def open_run_folder(
    config: CheckpointingConfig, run_name: str, in_sweep: bool, lock_wait_seconds: float
) -> Iterator[RunFolder]:
    local = Path(_folder_name(config.save_folder, run_name, in_sweep)).expanduser()
    store: Store = FileStore(local)
    with ExitStack() as stack:
        if isinstance(config, GcsCheckpointingConfig):
            from deepspeech_app.checkpoint.gcs import GcsStore  # its client is slow to import

            folder = _folder_name(config.gcs_save_folder, run_name, in_sweep)
            patience = config.gcs_timeout_seconds, config.gcs_deadline_seconds
            store = GcsStore(config.gcs_bucket, folder, *patience)
            if config.save_folder is None and config.gcs_save_folder is not None:
                local = Path(RUNS, "gs", config.gcs_bucket, folder.strip("/"))
            if Series(FileStore(local)).names():
                raise UserError(
                    f"{local} holds a run that is kept on disk. To move it to the bucket, add "
                    f"checkpointing.continue_from={local}, or copy its files there and remove it."
                )
        else:
            stack.enter_context(lock_folder(local, lock_wait_seconds))
        yield RunFolder(config, store, local, Series(store))
