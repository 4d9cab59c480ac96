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

from deepspeech_app.decoding.phrases import from_prose, spelled
from deepspeech_app.decoding.transcript import Span
from deepspeech_app.errors import UserError
from deepspeech_app.inference.segments import cut_at_pauses
from deepspeech_app.inference.subtitles import subtitles
from deepspeech_app.serving.languages import is_same_language
from deepspeech_app.serving.uploads import Transcribed
from deepspeech_app.text.alphabet import Alphabet

_MODEL_NAME = "deepspeech-app"  # not its path, which is no business of a client's
_SEGMENT_SECONDS = 20.0
_SEEK_PER_SECOND = 100  # Whisper's frames
_GRANULARITIES = "timestamp_granularities"
_MAX_HINT_CHARACTERS = 10_000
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
        if sum(map(len, fields[name])) > _MAX_HINT_CHARACTERS:
            raise HTTPException(
                400, f"`{name}` may have {_MAX_HINT_CHARACTERS} characters at most."
            )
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
    """Nothing is sampled, so any temperature gives the best transcript. Many clients send one."""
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


def reply(result: Transcribed, options: Options, alphabet: Alphabet) -> Response:
    """The transcript in the format that was asked for. Headers say what it has no room for."""
    response = _formatted(result, options, alphabet)
    if options.skipped_clauses:
        response.headers["X-Skipped-Prompt-Clauses"] = str(options.skipped_clauses)
    if options.skipped_keywords:
        response.headers["X-Skipped-Keywords"] = str(options.skipped_keywords)
    if result.warnings:
        response.headers["X-Audio-Warnings"] = " ".join(result.warnings)
    return response


def _formatted(result: Transcribed, options: Options, alphabet: Alphabet) -> Response:
    transcript = result.transcript
    if options.form == "text":
        return PlainTextResponse(f"{transcript.text}\n")
    if options.form in ("srt", "vtt"):
        timed = [(result.sound_delay, transcript)]
        return PlainTextResponse(subtitles(timed, vtt=options.form == "vtt"))
    body: dict[str, Any] = {"text": transcript.text}
    if result.warnings:
        body["warnings"] = result.warnings
    if options.form == "verbose_json":
        words = transcript.words
        seconds = round(result.seconds, 3)
        body |= {"task": "transcribe", "language": options.language, "duration": seconds}
        if "word" in options.granularities:
            body["words"] = [{"word": w.text, "start": w.start, "end": w.end} for w in words]
        if "segment" in options.granularities:
            parts = enumerate(cut_at_pauses(words, _SEGMENT_SECONDS))
            body["segments"] = [_segment(number, words[part], alphabet) for number, part in parts]
    return JSONResponse(body)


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
