"""SRT and WebVTT files beside their recordings."""

import html
import logging
import re
from collections.abc import Iterator
from pathlib import Path

import pysubs2

from deepspeech_app.corpora.recordings import annotation_files, check_size, find_recordings
from deepspeech_app.corpora.utterance import Utterance, split_of_folder
from deepspeech_app.errors import SettingError, warn_first_few
from deepspeech_app.text.encoding import open_text

log = logging.getLogger(__name__)

_VOICE = re.compile(r"<v(?:\.[^\s>]*)?\s+([^<>]+)>")
# Tags that the library leaves, sounds in brackets, the mark for music, and a new speaker's dash.
_MARKUP = re.compile(
    r"<rt>[^<]*</rt>|</?[A-Za-z\d][^<>]*>|\[[^\[\]]*\]|[♪♫]|^[ \t]*(?:[-\u2013]|>>|&gt;&gt;)",
    re.MULTILINE,
)
_DIRECTION_MARKS = re.compile("[\u200e\u200f\u202a-\u202e]")
_MAYBE_UNSPOKEN = re.compile(r"^[A-Z][A-Z .]+:|\([^()]+\)")  # a speaker's name, or a sound
_NOT_A_CUE = re.compile(r"(WEBVTT|NOTE|STYLE|REGION)\b")


def read_subtitles(source: Path, suffix: str | None) -> Iterator[Utterance]:
    files = annotation_files(source, (suffix,) if suffix else (".srt", ".vtt"))
    taken: dict[Path, Path] = {}
    for path, found in find_recordings(source, dict.fromkeys(files, ())).items():
        if (other := taken.setdefault(found.path, path)) != path:
            raise SettingError(
                f"{other} and {path.name} both describe {found.path.name}. "
                f"Choose with text_suffix, as in text_suffix={''.join(path.suffixes[-2:])}."
            )
        split = split_of_folder(path, source)[0]
        for start, end, text, voice in _cues(path):
            if not (times := found.segment(start / 1000, end / 1000)):
                warn_first_few(log, "%s: %.60r ends before the sound starts. Left out.", path, text)
                continue
            if note := _MAYBE_UNSPOKEN.search(text):
                template = "%s: %.40r is kept as speech. If it is not, put it in square brackets."
                warn_first_few(log, template, path, note[0])
            yield Utterance(found.path, text, voice, split, *times)


def _cues(path: Path) -> Iterator[tuple[int, int, str, str | None]]:
    """Block by block: on a whole file, the library adds all that is not a cue to the cue before."""
    check_size(path)
    with open_text(path, "subtitles") as file:
        blocks = re.split(r"(\n\n+|\n[ \t]+\n(?=\d+\n))", file.read())
    if not any("-->" in block for block in blocks):
        warn_first_few(log, "%s has no cues. Left out.", path)
        return
    line, kind = 1, "vtt" if blocks[0].lstrip().startswith("WEBVTT") else "srt"
    for block in blocks:
        where, line = f"{path}:{line}", line + block.count("\n")
        if not block.strip() or ("-->" not in block and _NOT_A_CUE.match(block.lstrip())):
            continue
        voices = set(_VOICE.findall(block))
        try:
            cues = pysubs2.SSAFile.from_string(_MARKUP.sub(_unless_times, block), format_=kind)
        except (pysubs2.Pysubs2Error, ValueError):
            cues = pysubs2.SSAFile()
        if not cues:
            warn_first_few(log, "%s: %.60r has no times. Left out.", where, block.strip())
        for cue in cues:
            text = " ".join(_DIRECTION_MARKS.sub("", html.unescape(cue.plaintext)).split())
            if not text:
                warn_first_few(log, "%s: this cue has no speech. Left out.", where)
            elif cue.end <= cue.start:
                warn_first_few(log, "%s: this cue ends before it starts. Left out.", where)
            else:
                yield cue.start, cue.end, text, voices.pop().strip() if len(voices) == 1 else None


def _unless_times(markup: re.Match[str]) -> str:
    """A stray bracket may reach into the next cue of a file that lacks its blank lines."""
    return markup[0] if "-->" in markup[0] else " " * markup[0].lower().startswith(("<br", "["))
