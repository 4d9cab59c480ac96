"""The basecalling task: from a folder of chunks to training and validation sets."""

from dataclasses import replace
from pathlib import Path

from deepspeech_app.config.train import Monitor, TrainConfig
from deepspeech_app.ctc.accuracy import accuracy, score_calls
from deepspeech_app.data.chunks import BASES, Chunks, open_chunks
from deepspeech_app.data.fingerprint import ADVICE, Fingerprint
from deepspeech_app.data.training_data import TrainingData, hold_out
from deepspeech_app.errors import UserError
from deepspeech_app.model.network import strided
from deepspeech_app.text.alphabet import Alphabet


def load_chunks(
    config: TrainConfig, alphabet: Alphabet | None, stored: dict[str, Fingerprint] | None
) -> TrainingData:
    accuracy("", "")  # a missing library should show now, not after the first epoch
    data, folder = config.data, Path(config.data.train_manifests[0])

    def first_rows(path: Path) -> Chunks:
        chunks = open_chunks(path, data.spect.sample_rate)
        return replace(chunks, rows=chunks.rows[: data.max_clips])

    train, remarks = first_rows(folder), []
    if data.validate_on_train:
        validation = {"val": train}
    elif data.val_manifests or (folder / "validation").is_dir():
        paths = data.val_manifests or {"val": str(folder / "validation")}
        validation = {name: first_rows(Path(path)) for name, path in paths.items()}
    else:
        kept, held = hold_out(len(train.rows), data.held_out_share, config.training.seed)
        train, validation = replace(train, rows=kept), {"val": replace(train, rows=held)}
        remarks.append(f"{folder} has no validation folder: part of its chunks are held out.")

    sources = {"train": train} | {f"val {name}": chunks for name, chunks in validation.items()}
    fingerprints = {name: chunks.fingerprint() for name, chunks in sources.items()}
    marks = [
        {name: mark.tolist() for name, mark in each.items()}
        for each in (fingerprints, stored or fingerprints)
    ]
    if marks[0] != marks[1]:
        raise UserError(f"The arrays in {folder} changed since the checkpoint. {ADVICE}")
    train, skipped = _screened(train, config)
    return TrainingData(
        train=train,
        validation=validation,
        alphabet=BASES,
        fingerprints=fingerprints,
        score=score_calls,
        monitor=Monitor.accuracy,
        sample_path=str(next(iter(validation.values())).folder / "chunks.npy"),
        skipped=skipped,
        remarks=remarks,
    )


def _screened(chunks: Chunks, config: TrainConfig) -> tuple[Chunks, list[str]]:
    samples = int(chunks.signals.shape[1] / config.data.augmentation.fastest_speed)
    frames, needed = strided(samples, config.model.time_stride), chunks.frames_needed()[chunks.rows]
    is_usable = (needed > 0) & (needed <= frames)
    skipped = [
        f"{chunks.where(index)}: its reference needs {needed[index]} frames, not 1 to {frames}."
        for index in (~is_usable).nonzero()[0].tolist()
    ]
    if len(skipped) > config.data.max_bad_share * len(needed) or not is_usable.any():
        raise UserError(
            f"{len(skipped)} of {len(needed)} training chunks in {chunks.folder} cannot be used. "
            f"{''.join(skipped[:1])} Lower the time strides in model.conv_strides, or add chunks."
        )
    return replace(chunks, rows=chunks.rows[is_usable]), skipped
