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
from deepspeech_app.config.commands import FILE_FORMATS, TimedOutputConfig, TranscribeConfig
from deepspeech_app.data.manifests.files import manifest_line, path_in_manifest
from deepspeech_app.data.manifests.own_columns import is_draft, with_own_columns, without_results
from deepspeech_app.errors import SettingError, UserError, warn_first_few
from deepspeech_app.inference.annotation_files import TimedRow, eaf_text, textgrid_text
from deepspeech_app.inference.segments import Segment
from deepspeech_app.inference.subtitles import aligned_subtitles
from deepspeech_app.storage.outputs import Place, Writer, check_places
from deepspeech_app.tasks.task import Recording
from deepspeech_app.terminal import printable

log = logging.getLogger(__name__)

Segmented = tuple[Recording, list[Segment]]  # the times count from the recording's own start


def in_output_order(recordings: list[Recording], form: str) -> list[Recording]:
    """The rows of a manifest that share a file must arrive together, if it gets its own output."""
    firsts = {each.name: number for number, each in reversed(list(enumerate(recordings)))}
    return sorted(recordings, key=lambda r: firsts[r.name]) if form in FILE_FORMATS else recordings


@dataclass
class Output:
    config: TimedOutputConfig
    form: str
    names: list[str]  # of the audio files

    @property
    def _is_draft(self) -> bool:
        return isinstance(self.config, TranscribeConfig)

    @cached_property
    def _writer(self) -> Writer:
        return Writer("transcribe" if self._is_draft else "align", self.config.overwrite)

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
        kept = ((recording, summary.choose(recording, rows)) for recording, rows in results)
        if self.form in FILE_FORMATS:
            for name, group in groupby(kept, lambda result: result[0].name):
                rows = [(each, row) for each, found in group for row in found if row.words]
                self.write_file(name, self._file_text(name, rows))
        else:
            folder = Path(self.config.output).parent if self.config.output else None
            entries = (
                _entry(each, row, folder, with_words, self._is_draft)
                for each, rows in kept
                for row in rows
            )
            self.write_lines(manifest_line(entry).removesuffix("\n") for entry in entries)
        for line in summary.lines():
            log.info("%s", line)

    def _file_text(self, name: str, rows: list[TimedRow]) -> str:
        # A player's clock starts with the picture, and our offsets with the sound.
        delay, target = sound_delay(name), self._targets.get(name)
        rows = [(recording, segment.shifted(delay)) for recording, segment in rows]
        if self.form == "eaf":
            return eaf_text(rows, name, target.parent if target else None)
        if self.form == "textgrid":
            return textgrid_text(rows, read_header(name).seconds + delay)
        return aligned_subtitles((segment for _, segment in rows), self.form == "vtt")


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


def _entry(
    recording: Recording, segment: Segment, folder: Path | None, with_words: bool, is_heard: bool
) -> dict[str, Any]:
    """A manifest's row. `is_heard` says that the model has just written its text."""
    is_models = is_heard or is_draft(recording.own_columns, recording.text)
    words = [replace(word, confidence=round(word.confidence, 4)) for word in segment.words]
    entry = {
        "audio_filepath": path_in_manifest(recording.name, folder),
        "offset": segment.start,
        "duration": round(segment.end - segment.start, 3),
        "text": segment.text,
        "confidence": round(segment.confidence, 4),
        "channel": recording.channel,
        "speaker": recording.speaker or segment.speaker,
        "line": segment.line and (recording.line or segment.line),
        "words": list(map(asdict, words)) if with_words else None,
        "draft": segment.text if is_models else None,  # so that a correction can be told from it
    }
    if segment.written:
        entry["written"] = segment.written
    return with_own_columns(entry, without_results(recording.own_columns))


@dataclass
class _Summary:
    min_confidence: float
    confidences: list[float] = field(default_factory=list)  # of all rows that were found
    seconds: float = 0.0
    kept: int = 0

    def choose(self, recording: Recording, segments: list[Segment]) -> list[Segment]:
        """The rows that are confident enough, with their times in the file."""
        if not segments:
            warn_first_few(log, "%s has no row, since no word was heard in it.", recording.name)
        kept = [each for each in segments if round(each.confidence, 4) >= self.min_confidence]
        if segments and not kept:
            warn_first_few(log, "%s has no row that is confident enough.", recording.name)
        self.confidences += [each.confidence for each in segments if each.words]
        self.seconds += sum(each.end - each.start for each in kept)
        self.kept += sum(bool(each.words) for each in kept)
        return [each.shifted(recording.offset or 0) for each in kept]

    def lines(self) -> Iterator[str]:
        kept, total = self.kept, len(self.confidences)
        yield f"Timed rows: {kept}, with {self.seconds / 60:.1f} min of speech."
        if kept < total:
            yield f"min_confidence={self.min_confidence:g} left out {total - kept} more."
        if total >= 10:
            low, middle, high = np.percentile(self.confidences, [20, 50, 80])
            yield f"Confidence: median {middle:.3f}; 20% below {low:.3f}, 20% above {high:.3f}."
