"""Speech recognition: audio in, text out."""

import logging
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from deepspeech_app.audio.decode import audio_seconds, stream_audio
from deepspeech_app.audio.samples import Samples
from deepspeech_app.audio.source import audio_digest, find_audio
from deepspeech_app.clip import Clip
from deepspeech_app.config.data import DataConfig
from deepspeech_app.config.inference import TranscriptFormat
from deepspeech_app.config.train import Monitor
from deepspeech_app.ctc.metrics import score_text
from deepspeech_app.data import screening
from deepspeech_app.data.clips import AudioCheck, load_clips
from deepspeech_app.data.speech import read_in_full
from deepspeech_app.errors import UserError
from deepspeech_app.tasks.speech_data import choose_alphabet, read_tables, training_data
from deepspeech_app.tasks.task import Inherited, Screen, Task
from deepspeech_app.text.alphabet import Alphabet

log = logging.getLogger(__name__)


class SpeechRecognition(Task):
    """Manifests of audio files and transcripts, scored by words and by characters."""

    is_speech = True
    main_score = Monitor.wer
    transcript_format = TranscriptFormat.text
    score_format = (
        "WER {wer:.2f}% (95% interval {wer_interval[0]:.2f} to {wer_interval[1]:.2f}), "
        "CER {cer:.2f}%\n{substitutions} substitutions, {deletions} deletions and "
        "{insertions} insertions in {words} words of {utterances} utterances"
    )

    def read_data(self, config: DataConfig, seed: int, old: Inherited) -> tuple[Alphabet, Screen]:
        tables = read_tables(config, old)
        alphabet = choose_alphabet(config, old, tables["train"].texts)
        return alphabet, partial(training_data, config, seed, old, alphabet, tables)

    def score(self, pairs: Iterable[tuple[str, str]]) -> dict[str, float]:
        return score_text(pairs)

    def find_files(self, folder: Path) -> list[Path]:
        return find_audio(folder)

    def clips_in(self, path: str, rate: int) -> Iterator[Clip]:
        yield Clip(path, duration=audio_seconds(path), digest=audio_digest(path))

    def test_clips(self, manifest: str, rate: int, alphabet: Alphabet) -> list[Clip]:
        table = load_clips([manifest], AudioCheck.HEADERS, keeps_columns=True)
        if table.problems:
            problems = screening.first_few(screening.describe_problems(table))
            raise UserError(f"{problems}\nFix these rows: a score without them would mislead.")
        screening.warn_of_unknown_labels(table, np.arange(len(table)), alphabet)
        if table.warnings:
            log.warning("%s", screening.first_few(table.warnings))
        table.audio_checksums = table.spans().audio  # for an old pack's rows, which have no digest
        return [table.clip(row) for row in range(len(table))]

    def read(self, clip: Clip, rate: int) -> Iterable[Samples]:
        return stream_audio(clip, rate)

    def read_test_clip(self, clip: Clip, rate: int) -> Samples:
        return read_in_full(clip, rate)
