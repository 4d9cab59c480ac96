"""The command that trains on a corrected manifest: that of the model's own run, with its data."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from itertools import count
from pathlib import Path

from deepspeech_app.checkpoint.contents import Contents
from deepspeech_app.checkpoint.series import CheckpointSeries
from deepspeech_app.clip import Clip
from deepspeech_app.data.clips import AudioCheck, load_clips
from deepspeech_app.data.spans import overlaps, spans_of
from deepspeech_app.errors import UserError, counted
from deepspeech_app.launch.command_line import CommandLine, typed
from deepspeech_app.storage.local import FileStore

log = logging.getLogger(__name__)


def training_command(program: str, model_path: str, clips: list[Clip], output: str) -> str:
    """`clips` are the rows that were corrected, as they were before."""
    path = Path(model_path).expanduser()
    folder = path if path.is_dir() else path.parent
    found = None
    with suppress(UserError, OSError):
        found = CheckpointSeries(FileStore(folder)).newest()
    run = found[1] if found else {}
    if not (run.get("command") and run["settings"]["data.train_manifest"]):
        new = CommandLine(program, ["+experiment=few_hours"])
        return new.train(f"data.train_manifest={output}")
    keys = [*_data_keys(run, clips, output), f"checkpointing.save_folder={_beside(folder)}"]
    if run["settings"].get("model.freeze_encoder") and not run["model"]["keep_output_layer"]:
        # A new probe might choose other layers, which the cache does not hold.
        keys.append(f"model.encoder_layers={typed(run['architecture']['layers'])}")
    return CommandLine(program, **run["command"]).train(*keys)


def _data_keys(run: Contents, clips: list[Clip], output: str) -> list[str]:
    """The output takes the place of the manifests whose rows it has, and otherwise joins them."""
    validation = run["settings"]["data.val_manifest"]
    if isinstance(validation, str) and _is_replaced(validation, clips):
        return [f"data.val_manifest={output}"]
    given = run["settings"]["data.train_manifest"]
    manifests = [given] if isinstance(given, str) else given
    kept = [each for each in manifests if not _is_replaced(each, clips)]
    return [f"data.train_manifest={typed([*kept, output]) if kept else output}"]


def _is_replaced(manifest: str, clips: Iterable[Clip]) -> bool:
    try:
        table = load_clips([manifest], AudioCheck.HEADERS)
    except UserError:
        return False
    usable = table.usable()
    is_shared = overlaps(table.spans().take(usable), spans_of(list(clips))) >= 0
    if is_shared.all():
        return True
    if twice := int((is_shared & ~table.is_draft[usable]).sum()):
        log.warning("%s has %s of these too. Delete them there.", manifest, counted(twice, "row"))
    return False


def _beside(folder: Path) -> Path:
    """A name for the next run."""
    folder = folder if folder.name else folder.resolve()
    names = (folder.with_name(f"{folder.name}-{number}") for number in count(2))
    return next(name for name in names if not name.exists())
