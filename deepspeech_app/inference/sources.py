"""The recordings behind a path, a manifest, or a folder of signal chunks."""

import glob
import logging
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deepspeech_app.audio.decode import Samples, stream_audio
from deepspeech_app.audio.examine import glance
from deepspeech_app.audio.formats import find_audio
from deepspeech_app.data import screening
from deepspeech_app.data.chunks import load_array, open_chunks
from deepspeech_app.data.dataset import Dataset, SpeechDataset
from deepspeech_app.data.probe import Depth, probe_manifests
from deepspeech_app.errors import AudioError, UserError
from deepspeech_app.inference.batching import Recording
from deepspeech_app.inference.recogniser import Recogniser

log = logging.getLogger(__name__)

_NOT_SIGNAL = ("references.npy", "reference_lengths.npy")


def find_files(pattern: str, recogniser: Recogniser) -> list[str]:
    """A file, the recordings in a folder, or the matches of a glob."""
    path = Path(pattern).expanduser()
    if path.is_dir() and recogniser.is_basecaller:
        found = [str(file) for file in sorted(path.rglob("*.npy")) if file.name not in _NOT_SIGNAL]
    elif path.is_dir():
        found = [str(file) for file in find_audio(path)]
    elif Path(pattern).exists():
        found = [pattern]
    else:
        found = sorted(filter(os.path.isfile, glob.glob(str(path), recursive=True)))
    if not found:
        raise UserError(f"audio_path: there is no recording at {pattern}.")
    return found


def recordings_in(paths: list[str], recogniser: Recogniser) -> Iterator[Recording]:
    rate = recogniser.sample_rate
    for path in paths:
        if recogniser.is_basecaller:
            yield from _reads_in(path, rate)
        else:
            yield Recording(path, glance(path).seconds, partial(stream_audio, path, rate))


def _reads_in(path: str, rate: int) -> Iterator[Recording]:
    """One read, or one for each row."""
    try:
        array = load_array(Path(path), 1, 2)
    except UserError as error:
        yield Recording(path, 0, partial(_fail, str(error).rstrip(".")))
        return
    for number, row in enumerate(np.atleast_2d(array)):
        name = path if array.ndim == 1 else f"{path}[{number}]"
        yield Recording(name, len(row) / rate, partial(_signal, name, row))


def _fail(message: str) -> list[Samples]:
    raise AudioError(message)


def _signal(name: str, row: NDArray[Any]) -> list[Samples]:
    if not np.isfinite(row).all():
        raise AudioError(f"{name} holds values that are not finite numbers")
    return [np.array(row, dtype=np.float32)]


def labelled_recordings(manifest: str, recogniser: Recogniser) -> Iterator[Recording]:
    """With their references. A row that cannot be read is an error: skipping it would mislead."""
    dataset: Dataset
    if recogniser.is_basecaller:
        dataset, names = open_chunks(Path(manifest), recogniser.sample_rate), []
    else:
        found = probe_manifests([manifest], Depth.HEADERS)
        if found.problems:
            problems = screening.abridged(screening.describe_problems(found))
            raise UserError(f"{problems}\nA score without these rows would mislead: mend them.")
        rows = np.arange(len(found))
        screening.note_unknown_labels(found, rows, recogniser.decoder.alphabet)
        if found.notes:
            log.warning("%s", screening.abridged(found.notes))
        dataset = SpeechDataset(found, rows, recogniser.sample_rate, may_keep=False)
        names = found.paths

    def read(index: int) -> list[Samples]:
        try:
            return [dataset.signal(index)]
        except AudioError as error:
            raise UserError(f"{dataset.where(index)}: {error}.") from error

    for index, seconds in enumerate(dataset.durations):
        reference = recogniser.decoder.alphabet.normalise(dataset.text(index))
        name = names[index] if names else dataset.where(index)
        yield Recording(name, seconds, partial(read, index), reference)
