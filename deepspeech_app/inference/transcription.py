"""Transcribing a list of recordings, without redoing those that a journal holds."""

from collections.abc import Iterator
from dataclasses import asdict, replace

from deepspeech_app.audio.levels import LevelMeter
from deepspeech_app.decoding.transcript import Transcript
from deepspeech_app.errors import AudioError
from deepspeech_app.inference.batching import Recognition, reading_progress, recognise_all
from deepspeech_app.inference.inputs import Failures
from deepspeech_app.inference.journal import Journal
from deepspeech_app.inference.recogniser import Recogniser
from deepspeech_app.inference.segments import Segment, cut_transcript, restore_segment
from deepspeech_app.tasks.task import Recording


def transcribe_all(
    recogniser: Recogniser,
    recordings: list[Recording],
    journal: Journal,
    failures: Failures,
    batch_size: int,
    workers: int,
    max_seconds: float | None,
) -> Iterator[tuple[Recording, Transcript, list[Segment]]]:
    """In order. With `max_seconds`, each transcript is also cut into rows."""
    unfinished, meters = journal.unfinished(recordings), dict[int, LevelMeter]()

    def measured(recording: Recording) -> Recording:
        if not max_seconds:
            return recording
        meter = recogniser.level_meter()
        wrapped = replace(recording, read=lambda: meter.measure(recording.read()))
        meters[id(wrapped)] = meter
        return wrapped

    def record(result: Recognition) -> None:
        meter, transcript = meters.pop(id(result.recording), None), result.transcript
        if isinstance(transcript, AudioError):
            line = result.recording.line
            failures.add(f"{transcript}, for line {line}" if line else transcript)
            return
        rows = cut_transcript(transcript, meter, max_seconds) if meter and max_seconds else []
        journal.put(result.recording, [transcript.to_plain(), list(map(asdict, rows))])

    with reading_progress("Transcribing", unfinished, recogniser.sample_rate) as tracked:
        inputs, is_due = map(measured, map(tracked, unfinished)), set(map(id, unfinished))
        work = recognise_all(recogniser, inputs, batch_size, workers, False, record)
        for recording in recordings:
            if id(recording) in is_due:
                next(work)
            if stored := journal.get(recording):
                transcript, rows = stored
                segments = list(map(restore_segment, rows))
                yield recording, recogniser.decoder.restore(transcript), segments
