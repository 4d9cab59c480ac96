"""The output of `transcribe` and `align`: stdout, one file, or a file for each recording."""

import io
import logging
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field, replace
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from deepspeech_app.audio.decode import sound_delay
from deepspeech_app.audio.inspection import read_header
from deepspeech_app.clip import Clip
from deepspeech_app.config.inference import FILE_FORMATS, TimedOutputConfig
from deepspeech_app.corpora.annotation_writers import eaf_text, textgrid_text
from deepspeech_app.corpora.filling import Rows
from deepspeech_app.corpora.subtitle_writers import aligned_subtitles
from deepspeech_app.corpora.timed_clip import TimedClip
from deepspeech_app.data.manifests.own_columns import without_results
from deepspeech_app.data.manifests.writing import json_line, manifest_entry, seen_from
from deepspeech_app.errors import SettingError, UserError, warn_first_few
from deepspeech_app.storage.outputs import Place, Writer, check_places
from deepspeech_app.terminal import printable

log = logging.getLogger(__name__)

Segmented = tuple[Clip, list[TimedClip]]  # an input, and the rows that were found in it


def is_confident(row: TimedClip, min_confidence: float) -> bool:
    """Whether a row is kept. It is judged by its confidence as that is written."""
    return round(row.confidence, 4) >= min_confidence


class Output:
    """Where a command's results go. `names` are those of the audio files."""

    def __init__(
        self, command: str, config: TimedOutputConfig, form: str, names: list[str]
    ) -> None:
        self.form = form
        self._config = config
        self._names = list(dict.fromkeys(names))
        self._writer = Writer(command, config.overwrite)
        self._kept: set[str] = set()  # the recordings whose files hold corrections
        self._targets: dict[str, Path] = {}  # each recording's file
        if config.output_dir:
            self._targets = _files_in(config.output_dir, self._names, form)
        elif config.output:
            self._targets = dict.fromkeys(names, Path(config.output))

    def check(self, inputs: list[Place | None]) -> None:
        """Refuse, before any work is done, what could not be written after it."""
        inputs = [*inputs, *self._names]
        if self._config.output_dir:
            check_places({"output_dir": set(self._targets.values())}, inputs)
            self._kept = set(filter(self._is_kept, self._names))
        elif self.form in FILE_FORMATS and len(self._names) > 1:
            raise SettingError(
                f"format={self.form} for {len(self._names)} recordings needs output_dir=FOLDER."
            )
        else:
            self._writer.check({"output": self._config.output}, inputs)

    def due(self, clips: list[Clip]) -> list[Clip]:
        """The clips to work on. Those that go into one recording's file come together."""
        if self.form not in FILE_FORMATS:
            return clips
        places = {name: place for place, name in enumerate(self._names)}
        due = [clip for clip in clips if clip.path not in self._kept]
        return sorted(due, key=lambda clip: places[clip.path])

    def _is_kept(self, name: str) -> bool:
        """Whether a recording's file was corrected. That must not hold up the rest of a folder."""
        if not self._config.output_dir or self._writer.may_replace(self._targets[name]):
            return False
        template = "%s may hold corrections, so it is kept as it is. overwrite=true replaces it."
        warn_first_few(log, template, self._targets[name])
        if self.form == "textgrid":
            _link_recording(name, self._targets[name])
        return True

    def write_lines(self, lines: Iterable[str]) -> None:
        """Print the lines as they come, or write them all to the one output file."""
        if not self._config.output:
            for line in lines:
                print(line, flush=True)
        elif text := "".join(f"{line}\n" for line in lines):
            self._writer.write_text(self._config.output, text)
        else:
            raise UserError(f"There is nothing to write to {self._config.output}.")

    def write_file(self, name: str, text: str) -> None:
        """Write the file that belongs to one recording, or print it."""
        if not (target := self._targets.get(name)):
            print(text)
            return
        if self._is_kept(name):  # it was edited during the work
            return
        self._writer.write_text(target, text)
        print(printable(str(target)), flush=True)
        if self.form == "textgrid":
            _link_recording(name, target)

    def write_rows(self, results: Iterable[Segmented], with_words: bool) -> None:
        """Write the timed rows that are confident enough, and log a summary."""
        if isinstance(sys.stdout, io.TextIOWrapper):  # these formats are UTF-8 in any locale
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
        summary = _Summary(self._config.min_confidence)
        kept = ((clip, summary.choose(clip, rows)) for clip, rows in results)
        if self.form in FILE_FORMATS:
            for name, group in groupby(kept, lambda result: result[0].path):
                rows = [row for _, found in group for row in found if row.words]
                self.write_file(name, self._file_text(name, rows))
        else:
            folder = Path(self._config.output).parent if self._config.output else None
            entries = (_entry(row, folder, with_words) for _, rows in kept for row in rows)
            self.write_lines(map(json_line, entries))
        summary.report()

    def write_copy(self, results: Iterable[Segmented], text_with: Callable[[Rows], str]) -> None:
        """Write the user's ELAN or Praat file again, with the rows that are confident enough."""
        summary = _Summary(self._config.min_confidence)
        found = {clip.line: summary.choose(clip, rows) for clip, rows in results}
        self.write_file(self._names[0], text_with(found))
        summary.report()

    def _file_text(self, name: str, rows: list[TimedClip]) -> str:
        # A player's clock starts with the picture, and our offsets with the sound.
        delay = sound_delay(name)
        rows = [row.shifted(delay) for row in rows]
        if self.form == "eaf":
            target = self._targets.get(name)
            return eaf_text(rows, name, target.parent if target else None)
        if self.form == "textgrid":
            return textgrid_text(rows, read_header(name).seconds + delay)
        return aligned_subtitles(rows, self.form == "vtt")


def _files_in(folder: str, names: list[str], form: str) -> dict[str, Path]:
    """A file for each recording, in subfolders like those that the recordings are in."""
    files = {name: Path(os.path.abspath(name)) for name in names}
    root = os.path.commonpath([file.parent for file in files.values()] or [Path()])
    stems = Counter(name for file in set(files.values()) for name in {file, file.with_suffix("")})
    suffix = "TextGrid" if form == "textgrid" else form
    targets = {}
    for name, file in files.items():
        # Players look for a.srt, which a.wav and a.mp3 cannot share.
        stem = file if stems[file.with_suffix("")] > 1 else file.with_suffix("")
        targets[name] = Path(folder, f"{stem.relative_to(root)}.{suffix}")
    return targets


def _link_recording(name: str, grid: Path) -> None:
    """A TextGrid cannot name its recording. Praat and `prepare` look for one of the same name."""
    stem = grid.stem.removesuffix(Path(name).suffix)
    link = grid.with_name(stem + Path(name).suffix)
    if link.exists() or not os.path.exists(name):
        return
    try:
        if link.is_symlink():
            link.unlink()  # its recording has moved
        link.symlink_to(os.path.abspath(name))
    except OSError as error:
        warn_first_few(
            log, "Put %s beside %s, as it cannot be linked: %s.", name, grid, error.strerror
        )


def _entry(row: TimedClip, folder: Path | None, with_words: bool) -> dict[str, Any]:
    clip = row.clip._replace(own_columns=without_results(row.clip.own_columns or {}))
    words = [asdict(replace(word, confidence=round(word.confidence, 4))) for word in row.words]
    results: dict[str, Any] = {
        "confidence": round(row.confidence, 4),
        "line": clip.line,
        "words": words if with_words else None,
    }
    if row.written:
        results["written"] = row.written
    return manifest_entry(seen_from(folder, clip), **results)


def _named(clip: Clip) -> str:
    return clip.name if clip.offset is None else f"{clip.name} at {clip.offset:.2f} s"


@dataclass
class _Summary:
    min_confidence: float
    confidences: list[float] = field(default_factory=list)  # of all rows that were found
    seconds: float = 0.0
    kept: int = 0

    def choose(self, clip: Clip, rows: list[TimedClip]) -> list[TimedClip]:
        """The rows that are confident enough."""
        if not rows:
            warn_first_few(log, "%s has no row, since no word was heard in it.", _named(clip))
        kept = [each for each in rows if is_confident(each, self.min_confidence)]
        if rows and not kept:
            warn_first_few(log, "%s has no row that is confident enough.", _named(clip))
        self.confidences += [each.confidence for each in rows if each.words]
        self.seconds += sum(each.clip.seconds for each in kept)
        self.kept += sum(1 for each in kept if each.words)
        return kept

    def report(self) -> None:
        log.info("Timed rows: %d, with %.1f min of speech.", self.kept, self.seconds / 60)
        if left_out := len(self.confidences) - self.kept:
            log.info("min_confidence=%g left out %d more.", self.min_confidence, left_out)
        if len(self.confidences) >= 10:
            template = "Confidence: median %.3f; 20%% below %.3f, 20%% above %.3f."
            log.info(template, *np.percentile(self.confidences, [50, 20, 80]))
