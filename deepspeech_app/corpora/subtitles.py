"""Subtitle files beside their recordings."""

import logging
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from deepspeech_app.clip import Clip
from deepspeech_app.corpora.cues import SUBSTATION_SUFFIXES, Cue, read_cues
from deepspeech_app.corpora.recordings import (
    Match,
    annotation_files,
    check_size,
    find_recordings,
    is_held_out_draft,
)
from deepspeech_app.corpora.rolling import without_repeats
from deepspeech_app.errors import SettingError, warn_first_few
from deepspeech_app.text import unspoken
from deepspeech_app.text.encoding import open_text

log = logging.getLogger(__name__)

_SUFFIXES = (".srt", ".vtt", *SUBSTATION_SUFFIXES)
_MUSIC = re.compile("[♪♫]")
_NEW_SPEAKER = re.compile(r"^ *(?:[-\u2013]|>>+)", re.MULTILINE)


def read_subtitles(source: Path, suffix: str | None) -> Iterator[Clip]:
    """The spoken cues of the subtitle files in `source`."""
    for path, recording in _one_for_each_recording(source, suffix):
        for cue in _spoken_cues(path):
            if clip := recording.clip(cue.start, cue.end, cue.text):
                yield clip._replace(speaker=cue.voice)
            else:
                template = "%s: %.60r lies before the sound starts. Left out."
                warn_first_few(log, template, cue.where, cue.text)


def _one_for_each_recording(source: Path, suffix: str | None) -> Iterator[tuple[Path, Match]]:
    """An ASS file yields to an SRT or VTT file, which holds no signs or effects."""
    files = annotation_files(source, (suffix,) if suffix else _SUFFIXES)
    files.sort(key=_is_substation)
    taken: dict[Path, Path] = {}
    for path, found in find_recordings(source, dict.fromkeys(files, ())).items():
        if is_held_out_draft(path, found):
            continue
        other = taken.setdefault(found.path, path)
        if other == path:
            yield path, found
        elif _is_substation(path) and not _is_substation(other):
            warn_first_few(log, "%s is passed over for %s.", path, other.name)
        else:
            raise SettingError(
                f"{other} and {path.name} both describe {found.path.name}. "
                f"Choose with text_suffix, as in text_suffix={''.join(path.suffixes[-2:])}."
            )


def _is_substation(path: Path) -> bool:
    return path.suffix.lower() in SUBSTATION_SUFFIXES


def _spoken_cues(path: Path) -> Iterator[Cue]:
    """The cues that hold speech, each as one line."""
    check_size(path)
    with open_text(path, "subtitles") as file:
        cues = read_cues(path, file.read())
    if not cues:
        warn_first_few(log, "%s has no cues. Left out.", path)
    cues = [replace(cue, text=_MUSIC.sub(" ", cue.text)) for cue in without_repeats(cues)]
    speakers = unspoken.find_speakers(cue.text for cue in cues)
    for cue in cues:
        spoken = _only_speech(cue, speakers)
        if not spoken.text:
            warn_first_few(log, "%s: this cue has no speech. Left out.", cue.where)
        elif cue.end <= cue.start:
            warn_first_few(log, "%s: this cue ends before it starts. Left out.", cue.where)
        else:
            yield spoken


def _only_speech(cue: Cue, speakers: set[str]) -> Cue:
    """The cue without sounds, dashes and labels. A label gives its voice, if only one is heard."""
    turns: list[tuple[str | None, list[str]]] = []
    for line in map(str.strip, cue.text.split("\n")):
        rest, name = unspoken.blank_label(line, speakers)
        if name or _NEW_SPEAKER.match(line) or not turns:
            turns.append((name, []))
        turns[-1][1].append(rest)
        _warn_if_kept(unspoken.find_label(rest), cue)
    texts = []
    voices = set()
    for name, lines in turns:
        text = unspoken.blank_sounds(unspoken.blank_comments("\n".join(lines)))
        if text := unspoken.close_blanks(_NEW_SPEAKER.sub("", text)):
            texts.append(text)
            voices.add(name)
    text = unspoken.close_blanks("\n".join(texts))
    _warn_if_kept(unspoken.ROUND_BRACKETS.search(text), cue)
    only_voice = voices.pop() if len(voices) == 1 else None
    return replace(cue, text=text, voice=cue.voice or only_voice)


def _warn_if_kept(found: re.Match[str] | None, cue: Cue) -> None:
    if found:
        template = "%s: %.40r reads as speech. If it is not, put it in square brackets."
        warn_first_few(log, template, cue.where, found[0])
