"""The fields and replies of OpenAI's `POST /v1/audio/transcriptions` and `GET /v1/models`."""

import math
import statistics
import zlib
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from fastapi.responses import JSONResponse, PlainTextResponse, Response
from starlette.datastructures import FormData
from starlette.exceptions import HTTPException

from deepspeech_app.corpora.subtitle_writers import subtitles
from deepspeech_app.decoding.phrases import from_prose, spelled
from deepspeech_app.decoding.transcript import Span, Transcript
from deepspeech_app.errors import UserError
from deepspeech_app.inference.segments import cut_at_pauses
from deepspeech_app.serving.languages import is_same_language
from deepspeech_app.serving.uploads import UploadedAudio
from deepspeech_app.text.alphabet import Alphabet

_MODEL_NAME = "deepspeech-app"  # not its path, which is no business of a client's
_SEGMENT_SECONDS = 20.0
_SEEK_PER_SECOND = 100  # Whisper's frames
_GRANULARITIES = "timestamp_granularities"
_MAX_HINT_LENGTH = 10_000
_FREE_FIELDS = ("model", "language", "languages", "prompt", "keywords", "hotwords", "temperature")
_CHOICES = {
    "response_format": ("json", "text", "srt", "vtt", "verbose_json"),
    _GRANULARITIES: ("word", "segment"),
    "chunking_strategy": ("auto",),
    "stream": ("false", "False"),
}

Fields = defaultdict[str, list[str]]


@dataclass(frozen=True)
class Options:
    """What a request asks for, beside its audio."""

    form: str
    granularities: list[str]
    language: str
    phrases: list[str]
    skipped_clauses: int  # of the prompt
    skipped_keywords: int


def read_options(form: FormData, alphabet: Alphabet) -> Options:
    """Check a request's fields. One that cannot be followed gets status 400."""
    fields = _read_fields(form)
    kind = fields["response_format"][-1] if fields["response_format"] else "json"
    if fields[_GRANULARITIES] and kind != "verbose_json":
        raise HTTPException(400, f"`{_GRANULARITIES}[]` needs response_format=verbose_json.")
    for temperature in fields["temperature"]:
        _check_temperature(temperature)
    for name in ("prompt", "keywords"):
        if sum(map(len, fields[name])) > _MAX_HINT_LENGTH:
            raise HTTPException(400, f"`{name}` may have {_MAX_HINT_LENGTH} characters at most.")
    clauses, skipped_clauses = from_prose("\n".join(fields["prompt"]), alphabet)
    keywords = [each for each in fields["keywords"] if _can_spell(each, alphabet)]
    return Options(
        form=kind,
        granularities=fields[_GRANULARITIES] or ["segment"],
        language=_language([*fields["language"], *fields["languages"]], alphabet.config.language),
        phrases=[*clauses, *keywords, *fields["hotwords"]],
        skipped_clauses=skipped_clauses,
        skipped_keywords=len(fields["keywords"]) - len(keywords),
    )


def _read_fields(form: FormData) -> Fields:
    """The values of each text field. Clients differ on a list's `[]`, and some send blanks."""
    fields: Fields = defaultdict(list)
    for given, value in form.multi_items():
        name = given.removesuffix("[]")
        if name == "file" or value == "":
            continue
        if name not in (*_FREE_FIELDS, *_CHOICES):
            raise HTTPException(400, f"The field `{given:.40}` is not supported.")
        if not isinstance(value, str):
            raise HTTPException(400, f"`{given}` must be text, and not a file.")
        if name in _CHOICES and value not in _CHOICES[name]:
            raise HTTPException(400, f"`{given}` takes only: {', '.join(_CHOICES[name])}.")
        fields[name].append(value)
    return fields


def _check_temperature(given: str) -> None:
    """Refuse what OpenAI would. Nothing is sampled, but many clients always send a temperature."""
    try:
        temperature = float(given)
    except ValueError:
        temperature = math.nan
    if not 0 <= temperature <= 1:
        raise HTTPException(400, "`temperature` must be a number from 0 to 1.")


def _language(possible: list[str], own: str | None) -> str:
    """The language that the reply names. The model's own must be among those that are possible."""
    possible = [each for each in possible if each.lower() != "auto"]
    if not own:
        return possible[0] if len(possible) == 1 else ""
    matching = [each for each in possible if is_same_language(each, own)]
    if possible and not matching:
        raise HTTPException(400, f"This model's language is {own}.")
    return matching[0] if matching else own


def _can_spell(keyword: str, alphabet: Alphabet) -> bool:
    try:
        spelled([("keywords", keyword)], alphabet)
    except UserError:
        return False
    return True


def reply(
    heard: Transcript, audio: UploadedAudio, options: Options, alphabet: Alphabet
) -> Response:
    """The transcript in the format that was asked for. Headers say what it has no room for."""
    notes = {
        "X-Skipped-Prompt-Clauses": options.skipped_clauses,
        "X-Skipped-Keywords": options.skipped_keywords,
        "X-Audio-Warnings": " ".join(audio.warnings),
    }
    headers = {name: str(note) for name, note in notes.items() if note}
    if options.form == "text":
        return PlainTextResponse(f"{heard.text}\n", headers=headers)
    if options.form in ("srt", "vtt"):
        cues = subtitles([(audio.sound_delay, heard)], vtt=options.form == "vtt")
        return PlainTextResponse(cues, headers=headers)
    body: dict[str, Any] = {"text": heard.text}
    if audio.warnings:
        body["warnings"] = audio.warnings
    if options.form == "verbose_json":
        words = heard.words
        seconds = round(audio.seconds, 3)
        body |= {"task": "transcribe", "language": options.language, "duration": seconds}
        if "word" in options.granularities:
            body["words"] = [{"word": w.text, "start": w.start, "end": w.end} for w in words]
        if "segment" in options.granularities:
            parts = enumerate(cut_at_pauses(words, _SEGMENT_SECONDS))
            body["segments"] = [_segment(number, words[part], alphabet) for number, part in parts]
    return JSONResponse(body, headers=headers)


def _segment(number: int, words: list[Span], alphabet: Alphabet) -> dict[str, Any]:
    text = " ".join(word.text for word in words)
    return {
        "id": number,
        "seek": round(words[0].start * _SEEK_PER_SECOND),
        "start": words[0].start,
        "end": words[-1].end,
        "text": text,
        "tokens": alphabet.encode(text),
        "temperature": 0.0,
        "avg_logprob": statistics.fmean(math.log(max(word.confidence, 1e-4)) for word in words),
        "compression_ratio": len(text.encode()) / len(zlib.compress(text.encode())),
        "no_speech_prob": math.prod(1 - word.confidence for word in words),
    }


def model(created: int) -> dict[str, Any]:
    """The description of the server's one model. `created` is a Unix time."""
    return {"id": _MODEL_NAME, "object": "model", "created": created, "owned_by": "local"}


def error_body(error: HTTPException) -> dict[str, Any]:
    """An error in OpenAI's form."""
    kind = "server_error" if error.status_code >= 500 else "invalid_request_error"
    return {"error": {"message": error.detail, "type": kind, "param": None, "code": None}}
