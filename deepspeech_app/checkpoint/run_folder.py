"""A run's folder: its numbered checkpoints, and the files that are rebuilt from the newest one."""

import json
import logging
import re
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import IO, Any

from deepspeech_app.checkpoint.contents import Contents
from deepspeech_app.checkpoint.format import read_checkpoint, write_checkpoint
from deepspeech_app.checkpoint.locking import lock_folder, take_ownership
from deepspeech_app.config.checkpointing import CheckpointingConfig
from deepspeech_app.config.identity import RunNames
from deepspeech_app.errors import DamagedFileError, StoreError, SupersededError, UserError
from deepspeech_app.storage.local import FileStore, Guard, Write, atomic_write
from deepspeech_app.storage.store import Store, folders_with, get_bytes, open_store, put_bytes

log = logging.getLogger(__name__)


CHECKPOINT_PREFIX = "deepspeech_checkpoint_"
_NAME = re.compile(CHECKPOINT_PREFIX + r"(\d{8})_step_\d+\.pth")


def read_from(store: Store, name: str) -> Contents:
    with store.get(name) as file:
        return read_checkpoint(file, f"{store.address}/{name}")


@dataclass
class CheckpointSeries:
    store: Store
    damaged: set[str] = field(default_factory=set)
    _serial: int = 0  # the last number used, which an upload that is under way does not show

    def names(self) -> list[str]:
        """Oldest first, by the number in the name. Clocks and file times cannot be trusted."""
        return sorted(filter(_NAME.fullmatch, self.store.list()), key=_numbers)

    def newest(self) -> tuple[str, Contents] | None:
        """The newest good checkpoint, or None if there never was one."""
        names = self.names()
        for name in reversed(names):
            try:
                return name, read_from(self.store, name)
            except DamagedFileError as error:
                log.warning("%s Falling back to the checkpoint before it.", error)
                self.damaged.add(name)
            except FileNotFoundError:
                if name not in self.names():  # pruned by an older launch that is still writing
                    return self.newest()
                log.warning("%s/%s cannot be opened.", self.store.address, name)
                self.damaged.add(name)
        if names:
            raise DamagedFileError(
                f"All {len(names)} checkpoints in {self.store.address} are damaged. "
                "Restore one from a copy, or remove the folder to start again from zero."
            )
        return None

    def add(self, step: int, write: Write, guard: Guard = None) -> str:
        while True:
            names = self.names()
            self._serial = 1 + max(self._serial, _numbers(names[-1])[0] if names else 0)
            name = f"{CHECKPOINT_PREFIX}{self._serial:08d}_step_{step}.pth"
            try:
                self.store.put(name, write, guard=guard)
                return name
            except FileExistsError:
                if self.names() == names:
                    raise
                # An older launch finished its last upload, so try the next number.

    def prune(self, keep: int, guard: Guard = None) -> None:
        """Delete all that is older than the last `keep` good checkpoints."""
        names = self.names()
        kept = [name for name in names if name not in self.damaged][-keep:]
        for name in names[: names.index(kept[0])] if kept else []:
            if guard:
                guard()
            self.store.delete(name)


def _numbers(name: str) -> tuple[int, ...]:
    """A checkpoint's serial number and its step."""
    return tuple(map(int, re.findall(r"\d+", name)))


RUNS = "runs"  # the default parent of run folders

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
_COMMAND = ".command"
_TRACKING_ID = ".tracking_id"


@dataclass
class RunFolder:
    config: CheckpointingConfig
    name: str  # the default name, from the hash of the settings
    store: Store
    local: Path  # for live logs; the store's own folder, unless that is remote
    series: CheckpointSeries
    markers: tuple[str, ...] = ()  # hidden files by which the command finds this folder again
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
        names, best = self.store.list(), self.config.best_val_model_name
        taken = [name for name in names if name.startswith(CHECKPOINT_PREFIX) or name == best]
        if not (CONFIG in names and b"save_n_recent_models:" in get_bytes(self.store, CONFIG)):
            # The folder is not ours, so neither are these.
            taken += [n for n in names if n in _REPLACED or n.startswith(_REPLACED_PREFIXES)]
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

    def claim(self) -> None:
        """Take over a remote run. Check first that the settings are this run's."""
        if path := self.config.bucket and self.config.bucket.local_copy:
            _refuse_other_file(Path(path))
        if self.is_remote:
            self.check_ownership = take_ownership(self.store)
        for marker in self.markers:
            put_bytes(self.store, marker, self.name.encode())

    def tracking_id(self) -> str:
        """Made once. Checkpoints hold it too, but a launch may be killed before its first."""
        try:
            return get_bytes(self.store, _TRACKING_ID).decode()
        except FileNotFoundError:
            self.put_file(_TRACKING_ID, (made := uuid.uuid4().hex).encode())
            return made

    def guarded(self, guard: Callable[[], None]) -> "RunFolder":
        """The same folder, whose writes also depend on `guard`."""

        def check() -> None:
            guard()
            self.check_ownership()

        return replace(self, check_ownership=check)

    def add_checkpoint(self, contents: Contents) -> None:
        write, step = partial(self._write, contents), contents["position"]["step"]
        name = self.series.add(step, write, self.check_ownership)
        try:
            self.check_ownership()
        except SupersededError:
            if _numbers(self.series.names()[-1])[0] > _numbers(name)[0]:  # it arrived too late
                self.store.delete(name)
            raise

    def _write(self, contents: Contents, file: IO[bytes]) -> None:
        write_checkpoint(contents, file)
        if path := self.config.bucket and self.config.bucket.local_copy:
            file.seek(0)
            try:
                with atomic_write(Path(path)) as copy:
                    shutil.copyfileobj(file, copy)
            except OSError as error:
                problem = f"cannot write {path}: {error.strerror}"
                raise StoreError(f"checkpointing.local_save_file: {problem}.") from error

    def put_file(self, name: str, data: bytes) -> None:
        """Write a file, unless a newer launch has taken over the run."""
        put_bytes(self.store, name, data, self.check_ownership)

    def put_model(self, name: str, contents: Contents) -> None:
        self.store.put(name, partial(write_checkpoint, contents), True, self.check_ownership)

    def put_result(self, result: dict[str, Any]) -> None:
        self.put_file(RESULT, f"{json.dumps(result, indent=2)}\n".encode())

    def delete(self, name: str) -> None:
        self.check_ownership()
        self.store.delete(name)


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


def _locate(config: CheckpointingConfig, run_name: str, in_sweep: bool) -> RunFolder:
    def choose(given: str | None) -> str:
        in_parent = f"{(given or RUNS).rstrip('/')}/{run_name}"
        return in_parent if given is None or in_sweep else given

    local = Path(choose(config.save_folder)).expanduser()
    store: Store = FileStore(local)
    if bucket := config.bucket:
        store = open_store(f"{bucket.address}/{choose(bucket.folder)}", **bucket.options)
        if config.save_folder is None and bucket.folder is not None:
            local = Path(RUNS, store.address.replace("://", "/"))
    return RunFolder(config, run_name, store, local, CheckpointSeries(store))


def _find(config: CheckpointingConfig, names: RunNames, in_sweep: bool) -> RunFolder:
    """The default folder in which this command began a run, whatever the defaults were then."""
    current, old = (_locate(config, name, in_sweep) for name in names[:2])
    parent, _, last = current.store.address.rpartition("/")
    if last != names.current:  # the user named it
        return current
    siblings = open_store(parent or ".", **(config.bucket.options if config.bucket else {}))
    marker = f"{_COMMAND}_{names.command[:16]}"
    found = (_locate(config, name, in_sweep) for name in sorted(folders_with(siblings, marker)))
    # A marker holds its folder's name, so a folder that was renamed is left alone.
    folder = next(
        (f for f in found if f.series.names() and get_bytes(f.store, marker) == f.name.encode()),
        None,
    )
    if not folder and old.series.names() and old.name not in folders_with(siblings, _COMMAND):
        folder = old  # it has no such file, so format version 1 began it
    return replace(folder or current, markers=(marker,) if folder else (marker, _COMMAND))


@contextmanager
def open_run_folder(
    config: CheckpointingConfig, names: RunNames, in_sweep: bool, lock_wait_seconds: float
) -> Iterator[RunFolder]:
    folder = _find(config, names, in_sweep)
    if folder.is_remote and CheckpointSeries(FileStore(folder.local)).names():
        raise UserError(
            f"{folder.local} holds a run that is kept on disk. To move it to the bucket, add "
            f"checkpointing.continue_from={folder.local}, or copy its files there and remove it."
        )
    with nullcontext() if folder.is_remote else lock_folder(folder.local, lock_wait_seconds):
        yield folder
