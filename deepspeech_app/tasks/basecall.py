"""Nanopore basecalling: raw signal in, bases out."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from deepspeech_app.audio.samples import Samples
from deepspeech_app.clip import Clip
from deepspeech_app.config.data import DataConfig
from deepspeech_app.config.inference import TranscriptFormat
from deepspeech_app.config.train import Monitor
from deepspeech_app.ctc.metrics import basecall_accuracy, score_calls
from deepspeech_app.data.chunks import BASES, Chunks, as_signal, load_array, open_chunks, row_clip
from deepspeech_app.data.dataset import TrainingData
from deepspeech_app.data.fingerprints import DATA_CHANGED_ADVICE
from deepspeech_app.data.nanopore_reads import read_signal, reads_in
from deepspeech_app.data.spans import Indices, Spans
from deepspeech_app.data.splitting import Side, split
from deepspeech_app.errors import AudioError, UserError, warn_first_few
from deepspeech_app.models.base import OutputFrames
from deepspeech_app.storage.folders import walk_files
from deepspeech_app.tasks.task import Inherited, Screen, Task
from deepspeech_app.text.alphabet import Alphabet

log = logging.getLogger(__name__)


class Basecalling(Task):
    """Bonito's arrays of chunks, and POD5 reads, scored by alignment with a reference."""

    is_speech = False
    main_score = Monitor.accuracy
    transcript_format = TranscriptFormat.fasta
    score_format = (
        "Accuracy: median {accuracy:.2f}%, mean {mean_accuracy:.2f}%, of {utterances} chunks"
    )

    def read_data(self, config: DataConfig, seed: int, old: Inherited) -> tuple[Alphabet, Screen]:
        basecall_accuracy("", "")  # reports a missing library now, and not after the first epoch
        return BASES, partial(_load_chunks, config, seed, old)

    def score(self, pairs: Iterable[tuple[str, str]]) -> dict[str, float]:
        return score_calls(pairs)

    def find_files(self, folder: Path) -> list[Path]:
        labels = ("references.npy", "reference_lengths.npy", "indices.npy")
        paths = [path for path in walk_files(folder) if path.suffix.lower() in (".npy", ".pod5")]
        return [path for path in paths if path.name not in labels]

    def clips_in(self, path: str, rate: int) -> Iterator[Clip]:
        if _is_pod5(path):
            for clip, read_rate in reads_in(path):
                if read_rate != rate:
                    template = "%s was sampled at %d Hz, and the model at %d. Expect poor calls."
                    warn_first_few(log, template, path, read_rate, rate)
                # Nothing is resampled, so this is how long it seems to the model.
                yield clip._replace(duration=clip.seconds * read_rate / rate)
            return
        signals = _load_signals(path)
        seconds = signals.shape[-1] / rate
        if signals.ndim == 1:
            yield Clip(path, duration=seconds)
        else:
            yield from (row_clip(path, row, seconds) for row in range(len(signals)))

    def test_clips(self, manifest: str, rate: int, alphabet: Alphabet) -> list[Clip]:
        chunks = open_chunks(Path(manifest), rate)
        return [chunks.clip(index) for index in range(len(chunks.rows))]

    def read(self, clip: Clip, rate: int) -> Iterable[Samples]:
        if clip.part and _is_pod5(clip.path):
            return read_signal(clip.path, clip.part)
        return [as_signal(_array_of(clip), clip.name)]

    def read_test_clip(self, clip: Clip, rate: int) -> Samples:
        return as_signal(_array_of(clip), "its signal")


def _is_pod5(path: str) -> bool:
    return path.lower().endswith(".pod5")


def _load_signals(path: str) -> NDArray[Any]:
    try:
        return load_array(Path(path), 1, 2)
    except UserError as error:
        raise AudioError(str(error).rstrip(".")) from error


def _array_of(clip: Clip) -> NDArray[Any]:
    signals = _load_signals(clip.path)
    return signals[clip.part.place] if clip.part else signals


def _load_chunks(
    config: DataConfig, seed: int, old: Inherited, output_frames: OutputFrames
) -> TrainingData:
    def first_rows(path: Path) -> Chunks:
        chunks = open_chunks(path, config.spect.sample_rate)
        return replace(chunks, rows=chunks.rows[: config.max_clips])

    folder = Path(config.train_manifests[0])
    train = first_rows(folder)
    notices = []
    fingerprints = {}
    if config.validate_on_train:
        validation = {"val": train}
    elif config.val_manifests or (folder / "validation").is_dir():
        paths = config.val_manifests or {"val": str(folder / "validation")}
        validation = {name: first_rows(Path(path)) for name, path in paths.items()}
    else:
        sides = _sides(train, config.held_out_share, seed, old)
        fingerprints["sides"] = torch.tensor(sides, dtype=torch.int8)
        validation = {"val": replace(train, rows=train.rows[sides == Side.VAL])}
        train = replace(train, rows=train.rows[sides == Side.TRAIN])
        notices.append(f"{folder} has no validation folder, so some of its chunks are held out.")

    sources = {"train": train} | {f"val {name}": chunks for name, chunks in validation.items()}
    fingerprints |= {name: chunks.fingerprint() for name, chunks in sources.items()}
    if old.fingerprints and not _are_stored(sources, old.fingerprints):
        message = f"The arrays in {folder} changed since the checkpoint."
        if any(chunks.is_indexed for chunks in sources.values()):
            message += " If this run began without indices.npy, move that file away to resume."
        raise UserError(f"{message} {DATA_CHANGED_ADVICE}")
    train, skipped = _screen(train, config, output_frames)
    example = str(next(iter(validation.values())).folder / "chunks.npy")
    return TrainingData(
        train, validation, BASES, fingerprints, Monitor.accuracy, example, skipped, notices
    )


def _sides(chunks: Chunks, share: float, seed: int, old: Inherited) -> Indices:
    """A stored run's split, or a new one. Chunks go by number, so more of them move few others."""
    count = len(chunks.rows)
    if old.fingerprints and len(old.fingerprints.get("sides", ())) == count:
        return old.fingerprints["sides"].long().numpy()
    zeros = np.zeros(count, np.int64)
    spans = Spans(chunks.rows, zeros, np.zeros(count), chunks.durations, [""] * count)
    undecided = np.full(count, Side.UNDECIDED, np.int64)
    return split(spans, {Side.VAL: share}, seed, undecided, np.zeros(count, bool))


def _are_stored(sources: dict[str, Chunks], stored: dict[str, torch.Tensor]) -> bool:
    has_same_sets = sources.keys() == stored.keys() - {"sides"}
    return has_same_sets and all(chunks.matches(stored[name]) for name, chunks in sources.items())


def _screen(
    chunks: Chunks, config: DataConfig, output_frames: OutputFrames
) -> tuple[Chunks, list[str]]:
    """Leave out the chunks that the model cannot align. Also gives a line about each of those."""
    samples = int(chunks.signals.shape[1] / config.augmentation.fastest_speed)
    [frames] = output_frames(np.array([samples]))
    needed = chunks.frames_needed()[chunks.rows]
    is_usable = (needed > 0) & (needed <= frames)
    skipped = [
        f"{chunks.clip(index).where}: its reference needs {needed[index]} frames, "
        f"not 1 to {frames}."
        for index in (~is_usable).nonzero()[0].tolist()
    ]
    if len(skipped) > config.max_bad_share * len(needed) or not is_usable.any():
        raise UserError(
            f"{len(skipped)} of {len(needed)} training chunks in {chunks.folder} cannot be used. "
            f"{''.join(skipped[:1])} Lower the time strides in model.conv_strides, or add chunks."
        )
    return replace(chunks, rows=chunks.rows[is_usable]), skipped
