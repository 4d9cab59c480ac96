"""SRT and WebVTT files, from a transcript's words or from timed rows."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from html import escape

from deepspeech_app.inference.transcript import Span, Transcript

_LINE_CHARACTERS = 42
_CUE_SECONDS = 6.0
_PAUSE_SECONDS = 0.8  # a longer one starts a new cue
_LINGER_SECONDS = 0.5  # CTC marks a word's last letter, which comes before its end


def subtitles(parts: Iterable[tuple[float, Transcript]], vtt: bool) -> str:
    """Each transcript comes with its offset in the recording."""
    cues = [
        replace(cue, start=cue.start + offset, end=cue.end + offset)
        for offset, transcript in parts
        for cue in _cues(transcript)
    ]
    cues.sort(key=lambda cue: cue.start)
    limits = zip(cues, [*(cue.start for cue in cues[1:]), float("inf")], strict=False)
    return cue_file((replace(c, end=min(c.end + _LINGER_SECONDS, end)) for c, end in limits), vtt)


def cue_file(cues: Iterable[Span], vtt: bool) -> str:
    blocks = ["WEBVTT\n"] if vtt else []
    for number, cue in enumerate(cues, 1):
        times = f"{_clock(cue.start, vtt)} --> {_clock(cue.end, vtt)}"
        # SRT has no escapes, so markup characters are replaced by look-alikes.
        text = escape(cue.text, False) if vtt else cue.text.translate(_SRT_LOOK_ALIKES)
        blocks.append(f"{times}\n{text}\n" if vtt else f"{number}\n{times}\n{text}\n")
    return "\n".join(blocks)


_SRT_LOOK_ALIKES = str.maketrans("<>{}", "\u2039\u203a()")


def _cues(transcript: Transcript) -> Iterator[Span]:
    # In a script without spaces, a "word" is a whole sentence.
    is_spaced = all(len(word.text) <= _LINE_CHARACTERS for word in transcript.words)
    units, gap = (transcript.words, " ") if is_spaced else (transcript.characters, "")
    cue = None
    for unit in units:
        if cue is None:
            cue = unit
        elif (
            len(cue.text + gap + unit.text) > _LINE_CHARACTERS
            or unit.end - cue.start > _CUE_SECONDS
            or unit.start - cue.end > _PAUSE_SECONDS
        ):
            yield cue
            cue = unit
        else:
            cue = Span(cue.text + gap + unit.text, cue.start, unit.end, cue.confidence)
    if cue:
        yield cue


def _clock(seconds: float, vtt: bool) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    text = f"{minutes // 60:02d}:{minutes % 60:02d}:{milliseconds / 1000:06.3f}"
    return text if vtt else text.replace(".", ",")
