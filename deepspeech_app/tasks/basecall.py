"""Nanopore basecalling: raw signal in, bases out."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from deepspeech_app.config.commands import TranscriptFormat
from deepspeech_app.config.data import DataConfig
from deepspeech_app.config.train import Monitor
from deepspeech_app.ctc.metrics import basecall_accuracy, score_calls
from deepspeech_app.data.chunks import BASES, Chunks, as_signal, load_array, open_chunks
from deepspeech_app.data.dataset import TrainingData
from deepspeech_app.data.fingerprints import DATA_CHANGED_ADVICE
from deepspeech_app.data.nanopore_reads import reads_in
from deepspeech_app.data.spans import Indices, Spans
from deepspeech_app.data.splitting import Side, split, split_by_position
from deepspeech_app.errors import AudioError, UserError, warn_first_few
from deepspeech_app.models.base import OutputFrames
from deepspeech_app.storage.folders import walk_files
from deepspeech_app.tasks.task import Inherited, Recording, Screen, Task, dataset_recordings
from deepspeech_app.text.alphabet import Alphabet

log = logging.getLogger(__name__)


class Basecalling(Task):
    is_speech, main_score, transcript_format = False, Monitor.accuracy, TranscriptFormat.fasta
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

    def recordings_in(self, path: str, rate: int) -> Iterator[Recording]:
        if path.lower().endswith(".pod5"):
            for name, samples, read_rate, signal in reads_in(path):
                if read_rate != rate:
                    template = "%s was sampled at %d Hz, and the model at %d. Expect poor calls."
                    warn_first_few(log, template, path, read_rate, rate)
                yield Recording(name, samples / rate, signal)
            return
        try:
            array = load_array(Path(path), 1, 2)
        except UserError as error:
            raise AudioError(str(error).rstrip(".")) from error
        for number, row in enumerate(np.atleast_2d(array)):
            name = path if array.ndim == 1 else f"{path}[{number}]"
            yield Recording(name, len(row) / rate, partial(map, as_signal, [row], [name]))

    def test_recordings(self, manifest: str, rate: int, alphabet: Alphabet) -> Iterator[Recording]:
        return dataset_recordings(open_chunks(Path(manifest), rate), alphabet)


def _load_chunks(
    config: DataConfig,
    seed: int,
    old: Inherited,
    output_frames: OutputFrames,
    use_indices: bool = True,
) -> TrainingData:
    def first_rows(path: Path) -> Chunks:
        chunks = open_chunks(path, config.spect.sample_rate, use_indices)
        return replace(chunks, rows=chunks.rows[: config.max_clips])

    folder = Path(config.train_manifests[0])
    train, notices = first_rows(folder), []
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
        if any(chunks.is_indexed for chunks in sources.values()):  # format version 1 ignored them
            return _load_chunks(config, seed, old, output_frames, use_indices=False)
        raise UserError(
            f"The arrays in {folder} changed since the checkpoint. {DATA_CHANGED_ADVICE}"
        )
    train, skipped = _screen(train, config, output_frames)
    example = str(next(iter(validation.values())).folder / "chunks.npy")
    return TrainingData(
        train, validation, BASES, fingerprints, Monitor.accuracy, example, skipped, notices
    )


def _sides(chunks: Chunks, share: float, seed: int, old: Inherited) -> Indices:
    """A chunk is known by its number, so more of them at the end move few others."""
    count = len(chunks.rows)
    if old.fingerprints is None:
        zeros = np.zeros(count, np.int64)
        spans = Spans(chunks.rows, zeros, np.zeros(count), chunks.durations, [""] * count)
        undecided = np.full(count, Side.UNDECIDED, np.int64)
        return split(spans, {Side.VAL: share}, seed, undecided, np.zeros(count, bool))
    if len(stored := old.fingerprints.get("sides", torch.zeros(0))) == count:
        return stored.long().numpy()
    return split_by_position(count, share, seed)


def _are_stored(sources: dict[str, Chunks], stored: dict[str, torch.Tensor]) -> bool:
    has_same_sets = sources.keys() == stored.keys() - {"sides"}
    return has_same_sets and all(chunks.matches(stored[name]) for name, chunks in sources.items())


def _screen(
    chunks: Chunks, config: DataConfig, output_frames: OutputFrames
) -> tuple[Chunks, list[str]]:
    samples = int(chunks.signals.shape[1] / config.augmentation.fastest_speed)
    [frames], needed = output_frames(np.array([samples])), chunks.frames_needed()[chunks.rows]
    is_usable = (needed > 0) & (needed <= frames)
    skipped = [
        f"{chunks.where(index)}: its reference needs {needed[index]} frames, not 1 to {frames}."
        for index in (~is_usable).nonzero()[0].tolist()
    ]
    if len(skipped) > config.max_bad_share * len(needed) or not is_usable.any():
        raise UserError(
            f"{len(skipped)} of {len(needed)} training chunks in {chunks.folder} cannot be used. "
            f"{''.join(skipped[:1])} Lower the time strides in model.conv_strides, or add chunks."
        )
    return replace(chunks, rows=chunks.rows[is_usable]), skipped
