"""The `transcribe` command."""

import json
import logging
import math
import os
import sys
from collections.abc import Iterable, Iterator
from itertools import groupby

from deepspeech_app.audio.decode import sound_delay
from deepspeech_app.checkpoint.loading import model_files
from deepspeech_app.cli.parsing.hydra_app import Job
from deepspeech_app.clip import Clip, is_annotation_file
from deepspeech_app.config.inference import FILE_FORMATS, ROW_FORMATS, TranscribeConfig
from deepspeech_app.config.inference import TranscriptFormat as Format
from deepspeech_app.corpora.filling import open_annotated
from deepspeech_app.corpora.subtitle_writers import subtitles
from deepspeech_app.errors import AudioError, SettingError
from deepspeech_app.inference.batching import recognise_all
from deepspeech_app.inference.inputs import (
    Failures,
    file_clips,
    find_files,
    manifest_clips,
    usable_clips,
)
from deepspeech_app.inference.journal import open_journal
from deepspeech_app.inference.outputs import Output
from deepspeech_app.inference.recogniser import Recogniser, open_recogniser
from deepspeech_app.inference.transcript_formats import Transcribed, document, lines
from deepspeech_app.inference.transcription import transcribe_all

log = logging.getLogger(__name__)

STDIN = "-"


def run(config: TranscribeConfig, job: Job) -> None:
    """Transcribe files, the rows of a manifest, or standard input."""
    recogniser = open_recogniser(config.model, config.lm)
    is_speech = recogniser.task.is_speech
    form = config.chosen_format or recogniser.task.transcript_format
    if form is Format.fastq and is_speech:
        raise SettingError("format=fastq needs a basecaller.")
    if not is_speech and (config.manifest or form in ROW_FORMATS):
        asked = "manifest" if config.manifest else f"format={form}"
        raise SettingError(f"{asked} needs a speech model.")
    if is_annotation_file(config.manifest):
        _fill_segments(recogniser, config, form)
    elif is_speech and config.audio_path != STDIN:
        _transcribe_archive(recogniser, config, form)
    else:
        _transcribe_stream(recogniser, config, form)


def _transcribe_archive(recogniser: Recogniser, config: TranscribeConfig, form: Format) -> None:
    """Recordings that can be listed first, and so counted and resumed."""
    failures = Failures()
    if config.manifest:
        clips = manifest_clips(config.manifest, False, failures)
    else:
        paths = find_files(str(config.audio_path), recogniser.task.find_files, config.output_dir)
        clips = list(file_clips(paths, recogniser, failures))
    total = len(clips) + failures.count
    max_seconds = config.max_duration if form in ROW_FORMATS else None
    output = _checked_output(config, form, [each.path for each in clips])
    with open_journal(config, recogniser, clips, max_seconds) as journal:
        due = output.due(clips)
        results = transcribe_all(recogniser, due, journal, failures, config, max_seconds)
        if form in ROW_FORMATS:
            output.write_rows(((each, rows) for each, _, rows in results), config.offsets)
        else:
            _write(((each, text) for each, text, _ in results), output, config, recogniser)
        failures.check(total, "rows" if config.manifest else "files")


def _fill_segments(recogniser: Recogniser, config: TranscribeConfig, form: Format) -> None:
    """Those of the user's own ELAN or Praat file, each of which stays whole."""
    failures = Failures()
    file = open_annotated(str(config.manifest), config.tiers, needs_text=False)
    clips = usable_clips(file.clips, failures)
    output = _checked_output(config, form, [str(file.recording.path)])
    with open_journal(config, recogniser, clips, math.inf) as journal:
        results = transcribe_all(recogniser, clips, journal, failures, config, math.inf)
        output.write_copy(((each, rows) for each, _, rows in results), file.with_drafts)
        failures.check(len(file.clips), "segments")


def _transcribe_stream(recogniser: Recogniser, config: TranscribeConfig, form: Format) -> None:
    """Standard input, or nanopore reads, which may be too many to list."""
    failures = Failures()
    if config.audio_path == STDIN:
        paths = [STDIN]
        results = _from_stdin(recogniser, config, form)
    else:
        paths = find_files(str(config.audio_path), recogniser.task.find_files, config.output_dir)
        results = _from_reads(recogniser, paths, config, failures)
    _write(results, _checked_output(config, form, paths), config, recogniser)
    failures.check(len(paths), "files")


def _checked_output(config: TranscribeConfig, form: Format, paths: list[str]) -> Output:
    output = Output("transcribe", config, form, paths)
    output.check([config.manifest, *config.lm.files, *model_files(config.model.model_path)])
    return output


def _write(
    results: Iterable[Transcribed], output: Output, config: TranscribeConfig, recogniser: Recogniser
) -> None:
    if output.form in FILE_FORMATS:
        for name, group in groupby(results, lambda result: result[0].name):
            # A player's clock starts with the picture, and our offsets with the sound.
            delay = 0.0 if name == STDIN else sound_delay(name)
            parts = [(delay + (each.offset or 0), transcript) for each, transcript in group]
            output.write_file(name, subtitles(parts, vtt=output.form == Format.vtt))
    elif output.form == Format.json:
        whole = document(results, config, recogniser.decoder.config)
        output.write_lines([json.dumps(whole, ensure_ascii=False)])
    else:
        output.write_lines(lines(*result, config, output.form) for result in results)


def _from_reads(
    recogniser: Recogniser, paths: list[str], config: TranscribeConfig, failures: Failures
) -> Iterator[Transcribed]:
    clips = file_clips(paths, recogniser, failures)
    size = config.batch_size
    results = recognise_all(recogniser, clips, recogniser.read, size, config.num_workers, False)
    for clip, transcript, _ in results:
        if isinstance(transcript, AudioError):
            failures.add(transcript)
        else:
            yield clip, transcript


def _from_stdin(
    recogniser: Recogniser, config: TranscribeConfig, form: Format
) -> Iterator[Transcribed]:
    stream = recogniser.stream(config.sample_rate)
    shown = ""
    while chunk := os.read(sys.stdin.fileno(), 1 << 16):
        if (text := stream.feed(chunk)) == shown:
            continue
        shown = text
        if form is Format.jsonl:
            print(json.dumps({"partial": text}, ensure_ascii=False), flush=True)
        else:
            log.info("... %s", text[-74:])
    yield Clip(STDIN), stream.finish()
