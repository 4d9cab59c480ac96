"""`transcribe`."""

import glob
import json
import logging
from pathlib import Path

from deepspeech_app.audio.formats import find_audio
from deepspeech_app.cli.hydra_app import Job
from deepspeech_app.cli.loading import open_recogniser
from deepspeech_app.config.commands import TranscribeConfig, TranscriptFormat
from deepspeech_app.errors import AudioError, UserError

log = logging.getLogger(__name__)


def run(config: TranscribeConfig, job: Job) -> None:
    paths = _recordings(config.audio_path)
    recogniser = open_recogniser(config.model)
    output = []
    for path in paths:
        try:
            text = recogniser.transcribe(path).text
        except AudioError as error:
            log.error("%s.", error)
            continue
        output.append({"transcription": text, "audio_filepath": path})
        if config.format is TranscriptFormat.jsonl:
            print(json.dumps({"audio_filepath": path, "text": text}, ensure_ascii=False))
        elif config.format is TranscriptFormat.text:
            print(text if paths == [config.audio_path] else f"{path}\t{text}")
    if config.format is TranscriptFormat.json:
        meta = {"acoustic_model": {"path": config.model.model_path}, "decoder": {"type": "greedy"}}
        print(json.dumps({"output": output, "_meta": meta}, ensure_ascii=False))
    if len(output) < len(paths):
        raise UserError(f"{len(paths) - len(output)} of {len(paths)} files could not be read.")


def _recordings(pattern: str) -> list[str]:
    path = Path(pattern).expanduser()
    if path.is_dir():
        found = [str(file) for file in find_audio(path)]
    else:
        found = (
            [pattern] if Path(pattern).exists() else sorted(glob.glob(str(path), recursive=True))
        )
    if not found:
        raise UserError(f"audio_path: there is no recording at {pattern}.")
    return found
