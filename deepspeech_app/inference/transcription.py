"""Transcribing a list of recordings, without redoing those that a journal holds."""

from collections.abc import Iterable, Iterator

from deepspeech_app.audio.levels import LevelMeter
from deepspeech_app.audio.samples import Samples
from deepspeech_app.clip import Clip
from deepspeech_app.config.inference import TranscribeConfig
from deepspeech_app.corpora.timed_clip import TimedClip, restore_timed_clip
from deepspeech_app.decoding.transcript import Transcript
from deepspeech_app.errors import AudioError
from deepspeech_app.inference.batching import Recognition, reading_progress, recognise_all
from deepspeech_app.inference.inputs import Failures
from deepspeech_app.inference.journal import Journal
from deepspeech_app.inference.recogniser import Recogniser
from deepspeech_app.inference.segments import cut_transcript


def transcribe_all(
    recogniser: Recogniser,
    clips: list[Clip],
    journal: Journal,
    failures: Failures,
    config: TranscribeConfig,
    max_seconds: float | None,
) -> Iterator[tuple[Clip, Transcript, list[TimedClip]]]:
    """Transcribe each clip, in order. With `max_seconds`, each is also cut into rows."""
    unfinished = journal.unfinished(clips)
    meters: dict[int, LevelMeter] = {}

    def read_and_measure(clip: Clip) -> Iterable[Samples]:
        if not max_seconds:
            return recogniser.read(clip)
        meters[id(clip)] = recogniser.level_meter()
        return meters[id(clip)].measure(recogniser.read(clip))

    def record(result: Recognition) -> None:
        clip, transcript, _ = result
        meter = meters.pop(id(clip), None)
        if isinstance(transcript, AudioError):
            failures.add(f"{clip.where}: {transcript}" if clip.line else transcript)
            return
        rows = cut_transcript(clip, transcript, meter, max_seconds) if meter and max_seconds else []
        journal.put(clip, [transcript.to_plain(), [row.to_plain() for row in rows]])

    rate = recogniser.sample_rate
    with reading_progress("Transcribing", unfinished, read_and_measure, rate) as read:
        size = config.batch_size
        work = recognise_all(recogniser, unfinished, read, size, config.num_workers, False, record)
        due = set(map(id, unfinished))
        for clip in clips:
            if id(clip) in due:
                next(work)  # which puts this clip's result in the journal
            if stored := journal.get(clip):
                transcript, plain_rows = stored
                rows = [restore_timed_clip(row, clip) for row in plain_rows]
                yield clip, recogniser.decoder.restore(transcript), rows
