"""The `align` command."""

import logging
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from deepspeech_app.alignment.text import POOR_CONFIDENCE, align_recording
from deepspeech_app.checkpoint.loading import model_files
from deepspeech_app.cli.parsing.hydra_app import Job
from deepspeech_app.config.commands import AlignConfig
from deepspeech_app.config.decoding import DecoderType, LmConfig
from deepspeech_app.errors import SettingError, UserError, warn_first_few
from deepspeech_app.inference.batching import reading_progress
from deepspeech_app.inference.inputs import (
    Failures,
    file_recordings,
    find_texts,
    manifest_recordings,
    read_plain_text,
)
from deepspeech_app.inference.journal import Journal, open_journal
from deepspeech_app.inference.outputs import Output, Segmented, in_output_order
from deepspeech_app.inference.recogniser import Recogniser, open_recogniser
from deepspeech_app.inference.segments import Segment, restore_segment
from deepspeech_app.tasks.task import Recording

log = logging.getLogger(__name__)


def run(config: AlignConfig, job: Job) -> None:
    failures, form = Failures(), config.chosen_format
    texts: dict[str, Path] = {}
    if config.audio_path:
        texts = find_texts(
            config.audio_path, config.text_path, config.text_suffix, config.output_dir
        )
    recogniser = open_recogniser(config.model, LmConfig(DecoderType.greedy))
    if not recogniser.task.is_speech:
        raise SettingError("align needs a speech model.")
    if config.manifest:
        recordings = manifest_recordings(config.manifest, True, recogniser.sample_rate, failures)
    else:
        recordings = list(_with_texts(texts, recogniser, failures))
    total, recordings = (
        len(recordings) + len(failures.messages),
        in_output_order(recordings, form),
    )
    output = Output(config, form, [each.name for each in recordings])
    inputs = [config.manifest, *texts.values(), *model_files(config.model.model_path)]
    passed_over = output.check(inputs)
    with open_journal(config, recogniser, recordings, "align", config.max_duration) as journal:
        recordings = [each for each in recordings if each.name not in passed_over]
        results = _aligned(recogniser, recordings, config, texts, journal, failures)
        output.write_rows(results, with_words=True)
        failures.check(total, "recordings")


def _with_texts(
    texts: dict[str, Path], recogniser: Recogniser, failures: Failures
) -> Iterator[Recording]:
    for recording in file_recordings(texts, recogniser, failures):
        try:
            yield replace(recording, text=read_plain_text(texts[recording.name]))
        except UserError as error:
            failures.add(error)


def _aligned(
    recogniser: Recogniser,
    recordings: list[Recording],
    config: AlignConfig,
    texts: dict[str, Path],
    journal: Journal,
    failures: Failures,
) -> Iterator[Segmented]:
    unfinished = journal.unfinished(recordings)
    with reading_progress("Aligning", unfinished, recogniser.sample_rate) as tracked:
        for recording in recordings:
            source = str(texts.get(recording.name) or f"{config.manifest}:{recording.line}")
            if journal.get(recording) is None:
                try:
                    segments = align_recording(recogniser, tracked(recording), config.max_duration)
                except UserError as error:
                    failures.add(f"{source}: {error}")
                    continue
                journal.put(recording, list(map(asdict, segments)))
            segments = list(map(restore_segment, journal.get(recording)))
            _warn_of_poor_rows(segments, source, recording, config)
            yield recording, segments


def _warn_of_poor_rows(
    rows: list[Segment], source: str, recording: Recording, config: AlignConfig
) -> None:
    rows = [row for row in rows if row.text]  # a comment was not looked for
    for row in rows:
        where = source if config.manifest else f"{source}:{row.line}"
        if not row.words:
            warn_first_few(log, "%s: %.60r was not found in the recording.", where, row.text)
        elif row.confidence < max(POOR_CONFIDENCE, config.min_confidence):
            fate = " Left out." * (row.confidence < config.min_confidence)
            template = "%s: %.60r has a confidence of only %.3f.%s"
            warn_first_few(log, template, where, row.text, row.confidence, fate)
    if np.median([row.confidence for row in rows]) < POOR_CONFIDENCE:
        template = "%s hardly matches %s. Is it another recording's text, or a translation?"
        warn_first_few(log, template, source, recording.name)
