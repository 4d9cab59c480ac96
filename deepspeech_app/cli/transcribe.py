"""`transcribe`."""

import json
import logging
import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from deepspeech_app.cli.hydra_app import Job
from deepspeech_app.cli.loading import open_recogniser
from deepspeech_app.config.commands import TranscribeConfig
from deepspeech_app.config.commands import TranscriptFormat as Format
from deepspeech_app.errors import SettingError, UserError
from deepspeech_app.files import write_text
from deepspeech_app.inference.batching import recognise_all
from deepspeech_app.inference.recogniser import Recogniser
from deepspeech_app.inference.sources import find_files, recordings_in
from deepspeech_app.inference.subtitles import subtitles
from deepspeech_app.inference.transcript import Transcript
from deepspeech_app.tracking.terminal import printable

log = logging.getLogger(__name__)

STDIN = "-"

Named = tuple[str, Transcript]


def run(config: TranscribeConfig, job: Job) -> None:
    failures: list[str] = []
    with open_recogniser(config.model, config.lm) as recogniser:
        form = config.format or (Format.fasta if recogniser.is_basecaller else Format.text)
        if config.audio_path == STDIN:
            paths, results = [STDIN], _from_stdin(recogniser, config, form)
        else:
            paths = find_files(config.audio_path, recogniser)
            results = _from_files(recogniser, paths, config, failures)
        if form in (Format.srt, Format.vtt):
            _write_subtitles(results, paths, config, form)
        elif form is Format.json:
            print(json.dumps(_document(results, config), ensure_ascii=False))
        else:
            for name, transcript in results:
                print(_lines(name, transcript, config, form), flush=True)
    if failures:
        raise UserError(f"{len(failures)} of {len(paths)} files could not be read.")


def _from_files(
    recogniser: Recogniser, paths: list[str], config: TranscribeConfig, failures: list[str]
) -> Iterator[Named]:
    recordings = recordings_in(paths, recogniser)
    for outcome in recognise_all(recogniser, recordings, config.batch_size, config.num_workers):
        if isinstance(outcome.transcript, Transcript):
            yield outcome.recording.name, outcome.transcript
        else:
            log.error("%s.", outcome.transcript)
            failures.append(outcome.recording.name)


def _from_stdin(recogniser: Recogniser, config: TranscribeConfig, form: Format) -> Iterator[Named]:
    stream, shown = recogniser.stream(config.sample_rate), ""
    while chunk := os.read(sys.stdin.fileno(), 1 << 16):
        if (text := stream.feed(chunk)) == shown:
            continue
        shown = text
        if form is Format.jsonl:
            print(json.dumps({"partial": text}, ensure_ascii=False), flush=True)
        else:
            log.info("... %s", text[-74:])
    yield STDIN, stream.finish()


def _lines(name: str, transcript: Transcript, config: TranscribeConfig, form: Format) -> str:
    if form is Format.fasta:
        return f">{'_'.join(printable(name).split())}\n{transcript.text}"
    if form is Format.jsonl:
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


def _document(results: Iterable[Named], config: TranscribeConfig) -> dict[str, Any]:
    lm = config.lm
    decoder: dict[str, Any] = {"type": "beam" if lm.uses_beam else "greedy"}
    return {
        "output": [
            {"transcription": each.text, "audio_filepath": name, **_details(each, config)}
            for name, best in results
            for each in (best, *best.alternatives)
        ],
        "_meta": {
            "acoustic_model": {"path": config.model.model_path},
            "language_model": {"path": lm.lm_path},
            "decoder": decoder | ({"alpha": lm.alpha, "beta": lm.beta} if lm.lm_path else {}),
        },
    }


def _write_subtitles(
    results: Iterable[Named], paths: list[str], config: TranscribeConfig, form: Format
) -> None:
    if len(paths) > 1 and not config.output_dir:
        raise SettingError(f"format={form} for {len(paths)} recordings needs output_dir=FOLDER.")
    root = os.path.commonpath([Path(path).absolute().parent for path in paths])
    files = [Path(path).absolute() for path in paths]
    stems = Counter(name for file in files for name in {file, file.with_suffix("")})
    for name, transcript in results:
        text = subtitles(transcript, vtt=form is Format.vtt)
        if config.output_dir:
            audio = Path(name).absolute()
            # Players look for a.srt, which a.wav and a.mp3 cannot share.
            stem = audio if stems[audio.with_suffix("")] > 1 else audio.with_suffix("")
            target = Path(config.output_dir, f"{stem.relative_to(root)}.{form}")
            write_text(target, text)
            print(printable(str(target)))
        else:
            print(text)
