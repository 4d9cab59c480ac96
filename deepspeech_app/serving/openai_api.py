"""The fields and replies of OpenAI's `POST /v1/audio/transcriptions`."""

import math
import statistics
from dataclasses import dataclass
from typing import Any

from fastapi.responses import JSONResponse, PlainTextResponse, Response
from starlette.datastructures import FormData
from starlette.exceptions import HTTPException

from deepspeech_app.inference.phrases import from_prose
from deepspeech_app.inference.segments import cut_at_pauses
from deepspeech_app.inference.subtitles import subtitles
from deepspeech_app.inference.transcript import Span, Transcript
from deepspeech_app.text.alphabet import Alphabet

_SEGMENT_SECONDS = 20.0
_GRANULARITIES = "timestamp_granularities[]"
_MAX_PROMPT_CHARACTERS = 10_000
_FREE_FIELDS = ("file", "model", "language", "prompt", "hotwords", "hotwords[]")
_CHOICES = {
    "response_format": ("json", "text", "srt", "vtt", "verbose_json"),
    _GRANULARITIES: ("word", "segment"),
    "temperature": ("0.0", "0"),  # nothing is sampled
    "stream": ("false",),
}


@dataclass(frozen=True)
class Options:
    form: str
    granularities: list[str]
    language: str
    phrases: list[Any]
    skipped_clauses: int  # of the prompt


def read_options(form: FormData, alphabet: Alphabet) -> Options:
    model_language = alphabet.config.language
    for name, value in form.multi_items():
        if name not in (*_FREE_FIELDS, *_CHOICES):
            raise HTTPException(400, f"The field `{name:.40}` is not supported.")
        if name in _CHOICES and value not in _CHOICES[name]:
            raise HTTPException(400, f"`{name}` takes only: {', '.join(_CHOICES[name])}.")
    language, kind = str(form.get("language", "")), str(form.get("response_format", "json"))
    if language and model_language and language[:2].lower() != model_language[:2].lower():
        raise HTTPException(400, f"This model's language is {model_language}.")
    if _GRANULARITIES in form and kind != "verbose_json":
        raise HTTPException(400, f"`{_GRANULARITIES}` needs response_format=verbose_json.")
    granularities = list(map(str, form.getlist(_GRANULARITIES))) or ["segment"]
    if len(prompt := str(form.get("prompt", ""))) > _MAX_PROMPT_CHARACTERS:
        raise HTTPException(400, f"`prompt` may have {_MAX_PROMPT_CHARACTERS} characters at most.")
    clauses, skipped = from_prose(prompt, alphabet)
    phrases = [*clauses, *form.getlist("hotwords"), *form.getlist("hotwords[]")]
    return Options(kind, granularities, language or model_language or "", phrases, skipped)


def reply(transcript: Transcript, seconds: float, options: Options) -> Response:
    response = _formatted(transcript, seconds, options)
    if options.skipped_clauses:
        response.headers["X-Skipped-Prompt-Clauses"] = str(options.skipped_clauses)
    return response


def _formatted(transcript: Transcript, seconds: float, options: Options) -> Response:
    if options.form == "text":
        return PlainTextResponse(f"{transcript.text}\n")
    if options.form in ("srt", "vtt"):
        return PlainTextResponse(subtitles([(0, transcript)], vtt=options.form == "vtt"))
    body: dict[str, Any] = {"text": transcript.text}
    if options.form == "verbose_json":
        words = transcript.words
        body |= {"task": "transcribe", "language": options.language, "duration": round(seconds, 3)}
        if "word" in options.granularities:
            body["words"] = [{"word": w.text, "start": w.start, "end": w.end} for w in words]
        if "segment" in options.granularities:
            parts = enumerate(cut_at_pauses(words, _SEGMENT_SECONDS))
            body["segments"] = [_segment(number, words[part]) for number, part in parts]
    return JSONResponse(body)


def _segment(number: int, words: list[Span]) -> dict[str, Any]:
    return {
        "id": number,
        "start": words[0].start,
        "end": words[-1].end,
        "text": " ".join(word.text for word in words),
        "avg_logprob": statistics.fmean(math.log(max(word.confidence, 1e-4)) for word in words),
    }


def error_body(error: HTTPException) -> dict[str, Any]:
    kind = "server_error" if error.status_code >= 500 else "invalid_request_error"
    return {"error": {"message": error.detail, "type": kind, "param": None, "code": None}}
