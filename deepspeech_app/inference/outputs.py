"""The output of `transcribe` and `align`: stdout, one file, or a file for each recording."""

import io
import logging
import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from deepspeech_app.audio.decode import sound_delay
from deepspeech_app.audio.inspection import read_header
from deepspeech_app.clip import Clip
from deepspeech_app.config.commands import FILE_FORMATS, TimedOutputConfig, TranscribeConfig
from deepspeech_app.corpora.annotation_writers import eaf_text, textgrid_text
from deepspeech_app.corpora.subtitle_writers import aligned_subtitles
from deepspeech_app.corpora.timed_clip import TimedClip
from deepspeech_app.data.manifests.own_columns import without_results
from deepspeech_app.data.manifests.writing import json_line, manifest_entry, seen_from
from deepspeech_app.errors import SettingError, UserError, warn_first_few
from deepspeech_app.storage.outputs import Place, Writer, check_places
from deepspeech_app.terminal import printable

log = logging.getLogger(__name__)

Segmented = tuple[Clip, list[TimedClip]]  # an input, and the rows that were found in it


def in_output_order(clips: list[Clip], form: str) -> list[Clip]:
    """The rows of a manifest that share a file must arrive together, if it gets its own output."""
    firsts = {each.path: number for number, each in reversed(list(enumerate(clips)))}
    return sorted(clips, key=lambda r: firsts[r.path]) if form in FILE_FORMATS else clips


@dataclass
class Output:
    config: TimedOutputConfig
    form: str
    names: list[str]  # of the audio files

    @cached_property
    def _writer(self) -> Writer:
        command = "transcribe" if isinstance(self.config, TranscribeConfig) else "align"
        return Writer(command, self.config.overwrite)

    def check(self, inputs: list[Place | None]) -> set[str]:
        """Before any work is done. Returns the recordings to pass over, as their files are kept."""
        if self.form in FILE_FORMATS and len(set(self.names)) > 1 and not self.config.output_dir:
            raise SettingError(
                f"format={self.form} for {len(set(self.names))} recordings needs output_dir=FOLDER."
            )
        if not self.config.output_dir:
            self._writer.check({"output": self.config.output}, [*inputs, *self.names])
            return set()
        check_places({"output_dir": set(self._targets.values())}, [*inputs, *self.names])
        return {name for name in self._targets if self._is_kept(name)}

    def _is_kept(self, name: str) -> bool:
        """One corrected file must not hold up the rest of a folder."""
        if self._writer.may_replace(self._targets[name]):
            return False
        template = "%s may hold corrections, so it is kept as it is. overwrite=true replaces it."
        warn_first_few(log, template, self._targets[name])
        if self.form == "textgrid":
            _link_recording(name, self._targets[name])
        return True

    @cached_property
    def _targets(self) -> dict[str, Path]:
        if not self.config.output_dir:
            return dict.fromkeys(self.names, Path(self.config.output)) if self.config.output else {}
        files = {name: Path(os.path.abspath(name)) for name in self.names}
        root = os.path.commonpath([file.parent for file in files.values()] or [Path()])
        stems = Counter(name for f in set(files.values()) for name in {f, f.with_suffix("")})
        suffix, targets = "TextGrid" if self.form == "textgrid" else self.form, {}
        for name, file in files.items():
            # Players look for a.srt, which a.wav and a.mp3 cannot share.
            stem = file if stems[file.with_suffix("")] > 1 else file.with_suffix("")
            targets[name] = Path(self.config.output_dir, f"{stem.relative_to(root)}.{suffix}")
        return targets

    def write_lines(self, lines: Iterable[str]) -> None:
        if not self.config.output:
            for line in lines:
                print(line, flush=True)
        elif text := "".join(f"{line}\n" for line in lines):
            self._writer.write_text(self.config.output, text)
        else:
            raise UserError(f"There is nothing to write to {self.config.output}.")

    def write_file(self, name: str, text: str) -> None:
        """The file that belongs to one recording."""
        if not (target := self._targets.get(name)):
            print(text)
            return
        if self.config.output_dir and self._is_kept(name):  # it was edited during the work
            return
        self._writer.write_text(target, text)
        print(printable(str(target)), flush=True)
        if self.form == "textgrid":
            _link_recording(name, target)

    def write_rows(self, results: Iterable[Segmented], with_words: bool) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):  # these formats are UTF-8 in any locale
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
        summary = _Summary(self.config.min_confidence)
        kept = ((clip, summary.choose(clip, rows)) for clip, rows in results)
        if self.form in FILE_FORMATS:
            for name, group in groupby(kept, lambda result: result[0].path):
                rows = [row for _, found in group for row in found if row.words]
                self.write_file(name, self._file_text(name, rows))
        else:
            folder = Path(self.config.output).parent if self.config.output else None
            entries = (_entry(row, folder, with_words) for _, rows in kept for row in rows)
            self.write_lines(map(json_line, entries))
        for line in summary.lines():
            log.info("%s", line)

    def _file_text(self, name: str, rows: list[TimedClip]) -> str:
        # A player's clock starts with the picture, and our offsets with the sound.
        delay, target = sound_delay(name), self._targets.get(name)
        rows = [row.shifted(delay) for row in rows]
        if self.form == "eaf":
            return eaf_text(rows, name, target.parent if target else None)
        if self.form == "textgrid":
            return textgrid_text(rows, read_header(name).seconds + delay)
        return aligned_subtitles(rows, self.form == "vtt")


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


@dataclass
class _Summary:
    min_confidence: float
    confidences: list[float] = field(default_factory=list)  # of all rows that were found
    seconds: float = 0.0
    kept: int = 0

    def choose(self, clip: Clip, rows: list[TimedClip]) -> list[TimedClip]:
        """The rows that are confident enough."""
        if not rows:
            warn_first_few(log, "%s has no row, since no word was heard in it.", clip.name)
        kept = [each for each in rows if round(each.confidence, 4) >= self.min_confidence]
        if rows and not kept:
            warn_first_few(log, "%s has no row that is confident enough.", clip.name)
        self.confidences += [each.confidence for each in rows if each.words]
        self.seconds += sum(each.clip.seconds for each in kept)
        self.kept += sum(bool(each.words) for each in kept)
        return kept

    def lines(self) -> Iterator[str]:
        kept, total = self.kept, len(self.confidences)
        yield f"Timed rows: {kept}, with {self.seconds / 60:.1f} min of speech."
        if kept < total:
            yield f"min_confidence={self.min_confidence:g} left out {total - kept} more."
        if total >= 10:
            low, middle, high = np.percentile(self.confidences, [20, 50, 80])
            yield f"Confidence: median {middle:.3f}; 20% below {low:.3f}, 20% above {high:.3f}."
