"""Speech as a dataset."""

from itertools import chain

from deepspeech_app.audio.decode import read_twice_if_needed
from deepspeech_app.audio.inspection import inspect_audio
from deepspeech_app.audio.samples import Samples
from deepspeech_app.audio.source import LOSSY_SUFFIXES
from deepspeech_app.clip import Clip
from deepspeech_app.data.spans import Indices, Spans
from deepspeech_app.data.table import UtteranceTable
from deepspeech_app.errors import AudioError, DamagedAudioError, UnavailableAudioError
from deepspeech_app.storage.store import is_remote

_MAX_CACHED_SECONDS = 3600  # 230 MB at 16 kHz


class SpeechDataset:
    """Chosen rows of a manifest, at one sample rate."""

    def __init__(
        self, utterances: UtteranceTable, rows: Indices, rate: int, may_cache: bool = True
    ) -> None:
        self.utterances, self.rows, self.rate = utterances, rows, rate
        self.durations = utterances.durations[rows]
        self._decoded: dict[int, Samples] = {}
        self._is_small = may_cache and self.durations.sum() <= _MAX_CACHED_SECONDS
        self.fetch = (
            self._fetch if any(map(is_remote, chain(utterances.shards, utterances.paths))) else None
        )

    def spans(self) -> Spans:
        return self.utterances.spans().take(self.rows)

    def _fetch(self, index: int) -> None:
        source = self.utterances.source(self.rows[index])
        if is_remote(source.address) and index not in self._decoded:
            source.open().close()

    def signal(self, index: int) -> Samples:
        if index in self._decoded:
            return self._decoded[index]
        row = self.rows[index]
        try:
            samples = self._read(row)
        except AudioError as error:
            if self.utterances.is_trusted or isinstance(error, DamagedAudioError):
                raise
            raise UnavailableAudioError(str(error)) from error  # it was readable when checked
        # Decoding Opus takes about as long as a small model takes to train on it.
        if self._is_small and self.utterances.paths[row].lower().endswith(LOSSY_SUFFIXES):
            self._decoded[index] = samples
        return samples

    def _read(self, row: int) -> Samples:
        """Most decoders do not report a read that ended early. A wrong duration is not an error."""
        table = self.utterances
        samples = read_twice_if_needed(source := table.source(row), self.rate)
        if len(samples) / self.rate < table.durations[row] - 0.002 and not source.byte_range:
            samples = read_twice_if_needed(source, self.rate)
            is_far_off = len(samples) / self.rate < table.durations[row] - 0.1
            if is_far_off and (problem := inspect_audio(source.address).problem):
                raise AudioError(f"{source.address} {problem}")
        return samples

    def clip(self, index: int) -> Clip:
        table, row = self.utterances, int(self.rows[index])
        place = {"manifest": table.manifests[row], "line": int(table.lines[row])}
        return Clip(table.paths[row], text=table.texts[row], **place)  # type: ignore[arg-type]

    def text(self, index: int) -> str:
        return self.utterances.texts[int(self.rows[index])]

    def where(self, index: int) -> str:
        return self.utterances.where(self.rows[index])

    def name(self, index: int) -> str:
        return self.utterances.paths[int(self.rows[index])]
