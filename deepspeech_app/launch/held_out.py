"""Writing out the validation rows of a run that split its own data, as a manifest."""

import logging

from deepspeech_app.checkpoint.run_folder import HELD_OUT, RunFolder
from deepspeech_app.data.dataset import Dataset
from deepspeech_app.data.manifests.writing import manifest_entry, seen_from, write_manifest
from deepspeech_app.errors import UserError
from deepspeech_app.storage.outputs import Writer

log = logging.getLogger(__name__)


def write_held_out(dataset: Dataset, folder: RunFolder, is_resumed: bool) -> None:
    """Write the validation rows into the run's folder, unless they have been corrected there.

    Each launch writes them again, since the data may have moved.
    """
    address = f"{folder.store.address}/{HELD_OUT}"
    writer = Writer("train")
    if writer.may_replace(address):
        local = None if folder.is_remote else folder.local
        clips = map(dataset.clip, range(len(dataset.durations)))
        write_manifest(address, (manifest_entry(seen_from(local, clip)) for clip in clips), writer)
    elif is_resumed:
        log.warning("%s was edited. It is kept, and the run validates as before.", address)
    else:
        raise UserError(
            f"{address} is not this run's, and the run would write its validation rows there. "
            f"Give it as data.val_manifest, or use another {folder.key}."
        )
