"""Speech as a dataset."""

from itertools import chain

import numpy as np

from deepspeech_app.audio.decode import read_twice_if_needed
from deepspeech_app.audio.inspection import inspect_audio
from deepspeech_app.audio.samples import Samples
from deepspeech_app.audio.source import LOSSY_SUFFIXES, open_encoded
from deepspeech_app.clip import Clip
from deepspeech_app.data.spans import Indices, Spans
from deepspeech_app.data.table import ClipTable
from deepspeech_app.errors import AudioError, DamagedAudioError, UnavailableAudioError
from deepspeech_app.storage.store import is_remote

_MAX_CACHED_SECONDS = 3600  # 230 MB at 16 kHz


class SpeechDataset:
    """Chosen rows of a manifest, at one sample rate."""

    def __init__(self, table: ClipTable, rows: Indices, rate: int) -> None:
        self.table = table
        self.rows = rows
        self.rate = rate
        self.durations = table.durations[rows]
        has_remote = any(map(is_remote, chain(table.shards, table.paths)))
        self.fetch = self._fetch if has_remote else None
        self._decoded: dict[int, Samples] = {}
        self._is_small = self.durations.sum() <= _MAX_CACHED_SECONDS

    def clip(self, index: int) -> Clip:
        """All that is known of a clip without reading its audio."""
        return self.table.clip(self.rows.item(index))

    def spans(self) -> Spans:
        """The speech that each clip covers."""
        return self.table.spans().take(self.rows)

    def content_keys(self) -> Indices:
        return self.spans().keys() & np.iinfo(np.int64).max  # a seed is never negative

    def _fetch(self, index: int) -> None:
        clip = self.clip(index)
        if is_remote(clip.address) and index not in self._decoded:
            open_encoded(clip).close()

    def signal(self, index: int) -> Samples:
        """A clip's samples. Raises AudioError or StoreError."""
        if index in self._decoded:
            return self._decoded[index]
        clip = self.clip(index)
        try:
            samples = read_in_full(clip, self.rate)
        except AudioError as error:
            if self.table.is_trusted or isinstance(error, DamagedAudioError):
                raise
            raise UnavailableAudioError(str(error)) from error  # it was readable when checked
        # Decoding Opus takes about as long as a small model takes to train on it.
        if self._is_small and clip.path.lower().endswith(LOSSY_SUFFIXES):
            self._decoded[index] = samples
        return samples


def read_in_full(clip: Clip, rate: int) -> Samples:
    """A clip's samples, or AudioError if damage to its file has made them too few.

    Most decoders do not report a read that ended early. A wrong duration is not an error.
    """
    samples = read_twice_if_needed(clip, rate)
    if len(samples) / rate < clip.seconds - 0.002 and not clip.member:
        samples = read_twice_if_needed(clip, rate)  # a short outage may have ended the first read
        is_far_off = len(samples) / rate < clip.seconds - 0.1
        if is_far_off and (problem := inspect_audio(clip.path).problem):
            raise AudioError(f"{clip.path} {problem}")
    return samples
