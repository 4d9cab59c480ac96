"""A clip that a model has found in a longer one, with the times of its words."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from typing import Any

from deepspeech_app.clip import Clip
from deepspeech_app.decoding.transcript import Span

# The fields that the model sets. The others come from the longer clip.
_FOUND = ("offset", "duration", "text", "speaker", "is_draft", "line")


@dataclass(frozen=True)
class TimedClip:
    """A result of `transcribe` or `align`.

    Its times count from the file's start. They are whole milliseconds, as in ELAN, so that every
    format holds the same ones.
    """

    clip: Clip
    confidence: float
    words: tuple[Span, ...]  # none for a line that was not found in the recording
    written: str | None = None  # the text with its comments and label, if it has any

    @property
    def span(self) -> Span:
        """Its text, start, end and confidence, in the form that its words have."""
        start = self.clip.offset or 0.0
        return Span(self.clip.text, start, round(start + self.clip.seconds, 3), self.confidence)

    def shifted(self, seconds: float) -> "TimedClip":
        """The same, that much later."""
        return timed_clip(self.clip._replace(offset=seconds), self.span, self.words, self.written)

    def to_plain(self) -> dict[str, Any]:
        """What the model found, for JSON. `restore_timed_clip` is the inverse."""
        plain = asdict(self)
        plain["clip"] = {name: getattr(self.clip, name) for name in _FOUND}
        return plain


def timed_clip(
    source: Clip, span: Span, words: Iterable[Span], written: str | None = None
) -> TimedClip:
    """Cut a span out of `source`. The times that are given count from the start of `source`."""
    origin = source.offset or 0.0
    span = _moved(span, origin)
    duration = round(span.end - span.start, 3)
    clip = source._replace(offset=span.start, duration=duration, text=span.text, member=None)
    return TimedClip(clip, span.confidence, tuple(_moved(word, origin) for word in words), written)


def _moved(span: Span, seconds: float) -> Span:
    return replace(span, start=round(span.start + seconds, 3), end=round(span.end + seconds, 3))


def restore_timed_clip(plain: dict[str, Any], source: Clip) -> TimedClip:
    """A stored result, joined with what the manifest now says of its source."""
    found = source._replace(member=None, **plain["clip"])
    clip = found._replace(
        speaker=source.speaker or found.speaker,
        is_draft=source.is_draft or found.is_draft,
        line=found.line and (source.line or found.line),  # only an aligned text has lines
    )
    words = tuple(Span(**word) for word in plain["words"])
    return TimedClip(clip, plain["confidence"], words, plain["written"])
