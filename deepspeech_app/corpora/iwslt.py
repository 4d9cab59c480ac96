"""The layout of IWSLT and MuST-C: a YAML list of segments, and a line of text for each."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from deepspeech_app.clip import Clip
from deepspeech_app.corpora.readers import find_files, parse_segment
from deepspeech_app.corpora.split_names import split_from_name
from deepspeech_app.errors import SettingError, UserError, counted, warn_first_few
from deepspeech_app.text.encoding import open_text

log = logging.getLogger(__name__)

# It makes only strings, lists and dictionaries, so a speaker 007 keeps its zeros.
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_PAIR = re.compile(r"([a-z]{2,3})[-_][a-z]{2,3}(?![a-z])")  # as in en-de, or que_spa_clean


def read_iwslt(source: Path, suffix: str | None) -> Iterator[Clip]:
    """Each SPLIT/txt/SPLIT.yaml, with the text in the spoken language beside it."""
    listings = find_files(source, "txt/*.yaml", "IWSLT or MuST-C")
    texts = {listing: _text_of(listing, suffix) for listing in listings}
    if not any(texts.values()):
        raise UserError(f"source: {listings[0]} has no {suffix or 'text'} file beside it.")
    for listing, text in texts.items():
        if text:
            yield from _read_split(listing, text)
        else:  # as a shared task's test set has none
            warn_first_few(log, "%s has no transcripts beside it. Left out.", listing)


def _text_of(listing: Path, suffix: str | None) -> Path | None:
    """The others are translations, so the choice is never guessed from the files alone."""
    others = [path for path in listing.parent.iterdir() if path.stem == listing.stem]
    by_suffix = {path.suffix[1:]: path for path in sorted(others) if path != listing}
    if suffix:
        named = listing.with_name(f"{listing.stem}.{suffix.removeprefix('.')}")
        return named if named.is_file() else None
    if not by_suffix:
        return None
    for folder in listing.absolute().parents:
        if (pair := _PAIR.match(folder.name)) and pair[1] in by_suffix:
            return by_suffix[pair[1]]
    choices = " or ".join(f"text_suffix=.{each}" for each in by_suffix)
    raise SettingError(f"Which file beside {listing} has what is said? Give {choices}.")


def _read_split(listing: Path, text: Path) -> Iterator[Clip]:
    with open_text(text, "text") as file:
        lines = [line.strip() for line in file]
    segments = _segments(listing)
    while len(lines) > len(segments) and not lines[-1]:
        lines.pop()
    if len(lines) != len(segments):
        raise UserError(
            f"{text} has {counted(len(lines), 'line')}, and {listing} has "
            f"{counted(len(segments), 'segment')}. Each segment needs its line."
        )
    split = split_from_name(listing.stem.replace("tst", "test"))
    for number, (segment, line) in enumerate(zip(segments, lines, strict=True), 1):
        where = f"{listing}, segment {number}"
        match segment:
            case {"wav": str(name), "offset": str(offset), "duration": str(duration)}:
                start, _ = parse_segment(offset, "-1", where)
                _, seconds = parse_segment("0", duration, where)
            case _:
                raise UserError(f"{where}: it needs a wav, an offset and a duration.")
        path = listing.parent.parent / "wav" / name
        speaker = segment.get("speaker_id")
        speaker = speaker if isinstance(speaker, str) else None
        yield Clip(str(path), start, seconds, text=line, speaker=speaker or None, split=split)


def _segments(listing: Path) -> list[Any]:
    try:
        with open_text(listing, "list of segments") as file:
            segments = yaml.load(file, _LOADER)
    except yaml.YAMLError as error:
        raise UserError(f"{listing} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(segments, list):
        raise UserError(f"{listing} is not a list of segments.")
    return segments
