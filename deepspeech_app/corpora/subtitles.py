"""Subtitle files beside their recordings."""

import logging
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from deepspeech_app.corpora.cues import SUBSTATION_SUFFIXES, Cue, read_cues
from deepspeech_app.corpora.recordings import Match, annotation_files, check_size, find_recordings
from deepspeech_app.corpora.rolling import without_repeats
from deepspeech_app.corpora.utterance import Utterance, split_of_folder
from deepspeech_app.errors import SettingError, warn_first_few
from deepspeech_app.text.encoding import open_text
from deepspeech_app.text.scripts import join_lines

log = logging.getLogger(__name__)

_SUFFIXES = (".srt", ".vtt", *SUBSTATION_SUFFIXES)
_SOUND = re.compile(r"\[[^\[\]]*\]|[♪♫]")
_NEW_SPEAKER = re.compile(r"^ *(?:[-\u2013]|>>)", re.MULTILINE)
_MAYBE_UNSPOKEN = re.compile(r"^[A-Z][A-Z .]+:|\([^()]+\)")  # a speaker's name, or a sound


def read_subtitles(source: Path, suffix: str | None) -> Iterator[Utterance]:
    for path, found in _one_for_each_recording(source, suffix):
        split = split_of_folder(path, source)[0]
        for cue in _spoken_cues(path):
            if not (times := found.segment(cue.start, cue.end)):
                template = "%s: %.60r lies before the sound starts. Left out."
                warn_first_few(log, template, cue.where, cue.text)
                continue
            if note := _MAYBE_UNSPOKEN.search(cue.text):
                template = "%s: %.40r is kept as speech. If it is not, put it in square brackets."
                warn_first_few(log, template, cue.where, note[0])
            yield Utterance(found.path, cue.text, cue.voice, split, *times)


def _one_for_each_recording(source: Path, suffix: str | None) -> Iterator[tuple[Path, Match]]:
    """An ASS file yields to an SRT or VTT file, which holds no signs or effects."""
    files = annotation_files(source, (suffix,) if suffix else _SUFFIXES)
    files.sort(key=_is_substation)
    taken: dict[Path, Path] = {}
    for path, found in find_recordings(source, dict.fromkeys(files, ())).items():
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
    for cue in without_repeats(cues):
        text = join_lines(_NEW_SPEAKER.sub("", _SOUND.sub(" ", cue.text)).split("\n"))
        if not text:
            warn_first_few(log, "%s: this cue has no speech. Left out.", cue.where)
        elif cue.end <= cue.start:
            warn_first_few(log, "%s: this cue ends before it starts. Left out.", cue.where)
        else:
            yield replace(cue, text=text)
