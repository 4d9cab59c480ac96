"""The `transcribe` command."""

import glob
import json
import logging
import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from deepspeech_app.cli.parsing.hydra_app import Job
from deepspeech_app.config.commands import TranscribeConfig
from deepspeech_app.config.commands import TranscriptFormat as Format
from deepspeech_app.config.decoding import LmConfig
from deepspeech_app.errors import AudioError, SettingError, UserError
from deepspeech_app.inference.batching import recognise_all
from deepspeech_app.inference.recogniser import Recogniser, open_recogniser
from deepspeech_app.inference.transcript import Transcript, subtitles
from deepspeech_app.storage.local import write_text
from deepspeech_app.tasks.task import Recording, Task
from deepspeech_app.tracking.terminal import printable

log = logging.getLogger(__name__)

STDIN = "-"

Named = tuple[str, Transcript]


def run(config: TranscribeConfig, job: Job) -> None:
    failures: list[AudioError] = []
    with open_recogniser(config.model, config.lm) as recogniser:
        output_format = config.format or recogniser.task.transcript_format
        if output_format is Format.fastq and recogniser.task.is_speech:
            raise SettingError("format=fastq needs a basecaller.")
        if config.audio_path == STDIN:
            paths, results = [STDIN], _from_stdin(recogniser, config, output_format)
        else:
            paths = _find_files(config.audio_path, recogniser.task)
            results = _from_files(recogniser, paths, config, failures)
        if output_format in (Format.srt, Format.vtt):
            _write_subtitles(results, paths, config, output_format)
        elif output_format is Format.json:
            print(
                json.dumps(
                    _document(results, config, recogniser.decoder.config), ensure_ascii=False
                )
            )
        else:
            for name, transcript in results:
                print(_lines(name, transcript, config, output_format), flush=True)
    if failures:
        raise UserError(f"{len(failures)} of {len(paths)} files could not be read.")


def _find_files(pattern: str, task: Task) -> list[str]:
    """A file, the recordings in a folder, or the matches of a glob."""
    path = Path(pattern).expanduser()
    if path.is_dir():
        found = list(map(str, task.find_files(path)))
    elif Path(pattern).exists():
        found = [pattern]
    else:
        found = sorted(filter(os.path.isfile, glob.glob(str(path), recursive=True)))
    if not found:
        raise UserError(f"audio_path: there is no recording at {pattern}.")
    return found


def _from_files(
    recogniser: Recogniser, paths: list[str], config: TranscribeConfig, failures: list[AudioError]
) -> Iterator[Named]:
    def report(error: AudioError) -> None:
        log.error("%s.", error)
        failures.append(error)

    def recordings() -> Iterator[Recording]:
        for path in paths:
            try:
                yield from recogniser.task.recordings_in(path, recogniser.sample_rate)
            except AudioError as error:
                report(error)

    options = config.batch_size, config.num_workers, False
    for result in recognise_all(recogniser, recordings(), *options):
        if isinstance(result.transcript, Transcript):
            yield result.recording.name, result.transcript
        else:
            report(result.transcript)


def _from_stdin(
    recogniser: Recogniser, config: TranscribeConfig, output_format: Format
) -> Iterator[Named]:
    stream, shown = recogniser.stream(config.sample_rate), ""
    while chunk := os.read(sys.stdin.fileno(), 1 << 16):
        if (text := stream.feed(chunk)) == shown:
            continue
        shown = text
        if output_format is Format.jsonl:
            print(json.dumps({"partial": text}, ensure_ascii=False), flush=True)
        else:
            log.info("... %s", text[-74:])
    yield STDIN, stream.finish()


def _lines(
    name: str, transcript: Transcript, config: TranscribeConfig, output_format: Format
) -> str:
    if output_format in (Format.fasta, Format.fastq):
        record = f"{'_'.join(printable(name).split())}\n{transcript.text}"
        is_fasta = output_format is Format.fasta
        return f">{record}" if is_fasta else f"@{record}\n+\n{transcript.phred_qualities()}"
    if output_format is Format.jsonl:
        entry = {"audio_filepath": name, "text": transcript.text, **_details(transcript, config)}
        if transcript.alternatives:
            entry["alternatives"] = [
                {"text": other.text, **_details(other, config)} for other in transcript.alternatives
            ]
        return json.dumps(entry, ensure_ascii=False)
    if config.offsets:
        rows = [
            f"{w.start:.2f}\t{w.end:.2f}\t{w.confidence:.2f}\t{w.text}" for w in transcript.words
        ]
    else:
        rows = [each.text for each in (transcript, *transcript.alternatives)]
    prefix = "" if name == config.audio_path else f"{name}\t"
    return printable("\n".join(prefix + row for row in rows))


def _details(transcript: Transcript, config: TranscribeConfig) -> dict[str, Any]:
    details: dict[str, Any] = {"score": transcript.score} if config.lm.top_paths > 1 else {}
    if config.offsets:
        details["offsets"] = [character.start for character in transcript.characters]
        details["characters"] = list(map(asdict, transcript.characters))
        details["words"] = list(map(asdict, transcript.words))
    return details


def _document(results: Iterable[Named], config: TranscribeConfig, lm: LmConfig) -> dict[str, Any]:
    """`lm` is as the decoder resolved it, with the model's own language model."""
    alpha, beta, _ = lm.weights
    decoder: dict[str, Any] = {"type": "beam" if lm.uses_beam else "greedy"}
    return {
        "output": [
            {"transcription": each.text, "audio_filepath": name, **_details(each, config)}
            for name, best in results
            for each in (best, *best.alternatives)
        ],
        "_meta": {
            "acoustic_model": {"path": config.model.model_path},
            "language_model": {
                "path": config.lm.lm_path or (lm.lm_path and config.model.model_path)
            },
            "decoder": decoder | ({"alpha": alpha, "beta": beta} if lm.lm_path else {}),
        },
    }


def _write_subtitles(
    results: Iterable[Named], paths: list[str], config: TranscribeConfig, output_format: Format
) -> None:
    if len(paths) > 1 and not config.output_dir:
        raise SettingError(
            f"format={output_format} for {len(paths)} recordings needs output_dir=FOLDER."
        )
    root = os.path.commonpath([Path(path).absolute().parent for path in paths])
    files = [Path(path).absolute() for path in paths]
    stems = Counter(name for file in files for name in {file, file.with_suffix("")})
    for name, transcript in results:
        text = subtitles(transcript, vtt=output_format is Format.vtt)
        if config.output_dir:
            audio = Path(name).absolute()
            # Players look for a.srt, which a.wav and a.mp3 cannot share.
            stem = audio if stems[audio.with_suffix("")] > 1 else audio.with_suffix("")
            target = Path(config.output_dir, f"{stem.relative_to(root)}.{output_format}")
            write_text(target, text)
            print(printable(str(target)))
        else:
            print(text)
