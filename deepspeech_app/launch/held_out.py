"""Writing out the validation rows of a run that split its own data, as a manifest."""

import logging
from pathlib import Path
from typing import Any

from deepspeech_app.checkpoint.run_folder import HELD_OUT, RunFolder
from deepspeech_app.data.dataset import Dataset
from deepspeech_app.data.manifests.files import manifest_line, path_in_manifest
from deepspeech_app.data.speech import SpeechDataset
from deepspeech_app.data.table import UtteranceTable
from deepspeech_app.errors import UserError
from deepspeech_app.storage.outputs import Writer

log = logging.getLogger(__name__)


def write_held_out(dataset: Dataset, folder: RunFolder, is_resumed: bool) -> None:
    """Each launch writes it again, since the data may have moved. Corrections in it are kept."""
    assert isinstance(dataset, SpeechDataset)
    address = f"{folder.store.address}/{HELD_OUT}"
    writer = Writer("train")
    if writer.may_replace(address):
        local = None if folder.is_remote else folder.local
        entries = (_entry(dataset.utterances, row, local) for row in dataset.rows.tolist())
        writer.write_text(address, "".join(map(manifest_line, entries)))
    elif is_resumed:
        log.warning("%s was edited. It is kept, and the run validates as before.", address)
    else:
        raise UserError(
            f"{address} is not this run's, and the run would write its validation rows there. "
            f"Give it as data.val_manifest, or use another {folder.key}."
        )


def _entry(table: UtteranceTable, row: int, folder: Path | None) -> dict[str, Any]:
    origin = float(table.origins[row])
    seconds = float(table.durations[row])
    entry: dict[str, Any] = {
        "audio_filepath": table.paths[row],
        "text": table.texts[row],
        "duration": seconds,
        "speaker": table.speakers[row] or None,
    }
    source = table.source(row)
    address = path_in_manifest(source.address, folder)
    if not source.byte_range:
        offset = origin if origin >= 0 else None
        return entry | {"audio_filepath": address, "offset": offset, "channel": source.channel}
    return entry | {
        "shard": address,
        "byte_offset": source.byte_range[0],
        "bytes": source.byte_range[1],
        "crc32": source.checksum,
        "fingerprint": int(table.audio_checksums[row]),
        "cut_channel": table.channels.get(row),
        "cut_from": [origin, seconds] if origin >= 0 else None,
    }
