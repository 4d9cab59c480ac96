"""Finding and opening the folder of the run that a command names."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from deepspeech_app.checkpoint.locking import lock_folder
from deepspeech_app.checkpoint.run_folder import RunFolder
from deepspeech_app.checkpoint.series import CheckpointSeries
from deepspeech_app.config.checkpointing import CheckpointingConfig
from deepspeech_app.config.identity import RunNames
from deepspeech_app.errors import UserError
from deepspeech_app.storage.local import FileStore
from deepspeech_app.storage.store import Store, folders_with, get_bytes, open_store

RUNS = "runs"  # the default parent of run folders


@contextmanager
def open_run_folder(
    config: CheckpointingConfig, names: RunNames, in_sweep: bool, lock_wait_seconds: float
) -> Iterator[RunFolder]:
    """Find the run's folder. One on disk is locked; one in a bucket is claimed later."""
    folder = _find(config, names, in_sweep)
    if not folder.is_remote:
        with lock_folder(folder.local, lock_wait_seconds):
            yield folder
        return
    if CheckpointSeries(FileStore(folder.local)).names():
        raise UserError(
            f"{folder.local} holds a run that is kept on disk. To move it to the bucket, add "
            f"checkpointing.continue_from={folder.local}, or copy its files there and remove it."
        )
    yield folder


def _find(config: CheckpointingConfig, names: RunNames, in_sweep: bool) -> RunFolder:
    """The default folder in which this command began a run, whatever the defaults were then."""
    folder = _locate(config, names.folder, in_sweep)
    parent, _, last = folder.store.address.rpartition("/")
    if last != names.folder:  # the user named it
        return folder
    options = config.bucket.options if config.bucket else {}
    marker = f".command_{names.command[:16]}"
    for name in sorted(folders_with(open_store(parent or ".", **options), marker)):
        found = _locate(config, name, in_sweep)
        # A marker holds its folder's name, so a folder that was renamed is left alone.
        if found.series.names() and get_bytes(found.store, marker) == name.encode():
            return replace(found, marker=marker)
    return replace(folder, marker=marker)


def _locate(config: CheckpointingConfig, run_name: str, in_sweep: bool) -> RunFolder:
    def choose(given: str | None) -> str:
        if given is None or in_sweep:  # a sweep's jobs share the folder that is given
            return f"{(given or RUNS).rstrip('/')}/{run_name}"
        return given

    local = Path(choose(config.save_folder)).expanduser()
    store: Store = FileStore(local)
    if bucket := config.bucket:
        store = open_store(f"{bucket.address}/{choose(bucket.folder)}", **bucket.options)
        if config.save_folder is None and bucket.folder is not None:
            local = Path(RUNS, store.address.replace("://", "/"))
    return RunFolder(config, run_name, store, local, CheckpointSeries(store))
