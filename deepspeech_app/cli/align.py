"""The `align` command."""

import logging
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from deepspeech_app.alignment.text import POOR_CONFIDENCE, align_clip
from deepspeech_app.checkpoint.loading import model_files
from deepspeech_app.cli.parsing.hydra_app import Job
from deepspeech_app.clip import Clip, is_annotation_file
from deepspeech_app.config.decoding import DecoderType, LmConfig
from deepspeech_app.config.inference import AlignConfig
from deepspeech_app.corpora.filling import open_annotated
from deepspeech_app.corpora.timed_clip import TimedClip, restore_timed_clip
from deepspeech_app.errors import SettingError, UserError, warn_first_few
from deepspeech_app.inference.batching import reading_progress
from deepspeech_app.inference.inputs import (
    Failures,
    file_clips,
    find_texts,
    manifest_clips,
    read_plain_text,
    usable_clips,
)
from deepspeech_app.inference.journal import Journal, open_journal
from deepspeech_app.inference.outputs import Output, Segmented, is_confident
from deepspeech_app.inference.recogniser import Recogniser, open_recogniser

log = logging.getLogger(__name__)


def run(config: AlignConfig, job: Job) -> None:
    """Find each line of a text in its recording, and write the timed rows."""
    texts: dict[str, Path] = {}
    if config.audio_path:
        texts = find_texts(
            config.audio_path, config.text_path, config.text_suffix, config.output_dir
        )
    recogniser = open_recogniser(config.model, LmConfig(DecoderType.greedy))
    if not recogniser.task.is_speech:
        raise SettingError("align needs a speech model.")
    if is_annotation_file(config.manifest):
        _add_word_times(recogniser, config)
    else:
        _align_rows(recogniser, config, texts)


def _align_rows(recogniser: Recogniser, config: AlignConfig, texts: dict[str, Path]) -> None:
    """Those of a manifest, or the lines of each recording's text."""
    failures = Failures()
    if config.manifest:
        clips = manifest_clips(config.manifest, True, failures)
    else:
        clips = list(_with_texts(texts, recogniser, failures))
    total = len(clips) + failures.count
    output = _checked_output(config, [each.path for each in clips], texts.values())
    with open_journal(config, recogniser, clips, "align", config.max_duration) as journal:
        results = _aligned(recogniser, output.due(clips), config, texts, journal, failures)
        output.write_rows(results, with_words=True)
        failures.check(total, "recordings")


def _add_word_times(recogniser: Recogniser, config: AlignConfig) -> None:
    """To a copy of the user's own ELAN or Praat file."""
    failures = Failures()
    file = open_annotated(str(config.manifest), config.tiers, needs_text=True)
    clips = usable_clips(file.clips, failures)
    output = _checked_output(config, [str(file.recording.path)])
    with open_journal(config, recogniser, clips, "align", config.max_duration) as journal:
        results = _aligned(recogniser, clips, config, {}, journal, failures)
        output.write_copy(results, file.with_words)
        failures.check(len(file.clips), "segments")


def _checked_output(config: AlignConfig, names: list[str], texts: Iterable[Path] = ()) -> Output:
    output = Output("align", config, config.chosen_format, names)
    output.check([config.manifest, *texts, *model_files(config.model.model_path)])
    return output


def _with_texts(
    texts: dict[str, Path], recogniser: Recogniser, failures: Failures
) -> Iterator[Clip]:
    for clip in file_clips(texts, recogniser, failures):
        try:
            yield clip._replace(text=read_plain_text(texts[clip.path]))
        except UserError as error:
            failures.add(error)


def _aligned(
    recogniser: Recogniser,
    clips: list[Clip],
    config: AlignConfig,
    texts: dict[str, Path],
    journal: Journal,
    failures: Failures,
) -> Iterator[Segmented]:
    unfinished = journal.unfinished(clips)
    with reading_progress("Aligning", unfinished, recogniser.read, recogniser.sample_rate) as read:
        for clip in clips:
            source = str(texts.get(clip.path) or clip.where)
            if journal.get(clip) is None:
                try:
                    rows = align_clip(recogniser, clip, read(clip), config.max_duration)
                except UserError as error:
                    failures.add(f"{source}: {error}")
                    continue
                journal.put(clip, [row.to_plain() for row in rows])
            rows = [restore_timed_clip(row, clip) for row in journal.get(clip)]
            _warn_of_poor_rows(rows, source, clip, config)
            yield clip, rows


def _warn_of_poor_rows(rows: list[TimedClip], source: str, clip: Clip, config: AlignConfig) -> None:
    rows = [row for row in rows if row.clip.text]  # a comment was not looked for
    for row in rows:
        where = source if config.manifest else f"{source}:{row.clip.line}"
        is_left_out = not is_confident(row, config.min_confidence)
        if not row.words:
            warn_first_few(log, "%s: %.60r was not found in the recording.", where, row.clip.text)
        elif is_left_out or row.confidence < POOR_CONFIDENCE:
            fate = " Left out." if is_left_out else ""
            template = "%s: %.60r has a confidence of only %.3f.%s"
            warn_first_few(log, template, where, row.clip.text, row.confidence, fate)
    if np.median([row.confidence for row in rows]) < POOR_CONFIDENCE:
        template = "%s hardly matches %s. Is it another recording's text, or a translation?"
        warn_first_few(log, template, source, clip.path)
