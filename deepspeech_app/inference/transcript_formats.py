"""Whole transcripts as text, JSON, FASTA or FASTQ."""

import json
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from deepspeech_app.clip import Clip
from deepspeech_app.config.decoding import LmConfig
from deepspeech_app.config.inference import TranscribeConfig
from deepspeech_app.config.inference import TranscriptFormat as Format
from deepspeech_app.decoding.transcript import Transcript
from deepspeech_app.terminal import printable

Transcribed = tuple[Clip, Transcript]


def lines(clip: Clip, transcript: Transcript, config: TranscribeConfig, form: str) -> str:
    """One clip's result, in a format that is written as the results come."""
    name = clip.name
    if form in (Format.fasta, Format.fastq):
        record = f"{'_'.join(printable(name).split())}\n{transcript.text}"
        if form == Format.fasta:
            return f">{record}"
        return f"@{record}\n+\n{transcript.phred_qualities()}"
    if form == Format.jsonl:
        entry = {**_source(clip), "text": transcript.text, **_details(transcript, config)}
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
    if clip.offset is not None:
        name += f"\t{clip.offset:.2f}\t{clip.offset + clip.seconds:.2f}"
    prefix = "" if name == config.audio_path else f"{name}\t"
    return printable("\n".join(prefix + row for row in rows))


def _source(clip: Clip) -> dict[str, Any]:
    """Which audio a result is of. The times of its words count from the offset."""
    source: dict[str, Any] = {"audio_filepath": clip.name}
    if clip.offset is not None:
        source |= {"offset": clip.offset, "duration": round(clip.seconds, 6)}
    if clip.channel is not None:
        source["channel"] = clip.channel
    return source


def _details(transcript: Transcript, config: TranscribeConfig) -> dict[str, Any]:
    details: dict[str, Any] = {"score": transcript.score} if config.lm.top_paths > 1 else {}
    if config.offsets:
        details["offsets"] = [character.start for character in transcript.characters]
        details["characters"] = list(map(asdict, transcript.characters))
        details["words"] = list(map(asdict, transcript.words))
    return details


def document(
    results: Iterable[Transcribed], config: TranscribeConfig, lm: LmConfig
) -> dict[str, Any]:
    """All results, for `format=json`. `lm` is the decoder's, with any model of the run's own."""
    decoder: dict[str, Any] = {"type": "beam" if lm.uses_beam else "greedy"}
    lm_path = None
    if lm.lm_path:
        decoder |= {"alpha": lm.weights.alpha, "beta": lm.weights.beta}
        lm_path = config.lm.lm_path or config.model.model_path
    return {
        "output": [
            {"transcription": each.text, **_source(clip), **_details(each, config)}
            for clip, best in results
            for each in (best, *best.alternatives)
        ],
        "_meta": {
            "acoustic_model": {"path": config.model.model_path},
            "language_model": {"path": lm_path},
            "decoder": decoder,
        },
    }
