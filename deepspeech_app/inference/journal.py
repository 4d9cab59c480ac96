"""The results of finished recordings, so that a command that was stopped can carry on.

A journal is a file with one line of JSON for each result. Its key covers all that the result
depends on, so a changed recording, text, model, setting or program is worked on again. A result
is deleted once its recording is gone or changed, because people do that to withdraw what was said.
"""

import hashlib
import io
import json
import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from itertools import compress
from pathlib import Path
from typing import IO, Any, NamedTuple

from deepspeech_app.audio.source import is_unchanged
from deepspeech_app.clip import Clip
from deepspeech_app.config.fields import flatten
from deepspeech_app.config.inference import AlignConfig, TranscribeConfig
from deepspeech_app.inference.recogniser import Recogniser
from deepspeech_app.storage.local import atomic_write, cache_folder, remove_partial_files

log = logging.getLogger(__name__)

_NAME = ".deepspeech-progress"
_KEY_LENGTH = 32


def _digest(*facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:_KEY_LENGTH]


def _checksum(clip: Clip) -> int:
    """A checksum of the bytes that a clip is read from."""
    return clip.member.crc32 if clip.member else clip.digest or 0


def _key(job: str, clip: Clip) -> str:
    """A hash of all that a result depends on. Without the path, the work survives a move."""
    segment = clip.offset, clip.seconds, clip.channel
    name = os.path.basename(clip.path)
    return _digest(job, name, _checksum(clip), segment, clip.text)


class _Entry(NamedTuple):
    key: str
    job: str
    path: str  # of the recording, from the journal's folder
    checksum: int
    result: Any


def _parse(line: bytes) -> _Entry | None:
    with suppress(ValueError, TypeError):  # a kill may have cut the line short
        return _Entry(*json.loads(line))
    return None


class Journal:
    """Results by clip. `job` is a hash of the model, the settings and the program."""

    def __init__(self, file: IO[bytes], job: str, folder: Path = Path()) -> None:
        self._file = file
        self._job = job
        self._folder = folder
        self._places: dict[str, tuple[IO[bytes], int]] = {}  # results stay on disk until asked for
        if not self.include(file):
            file.write(b"\n")

    def include(self, file: IO[bytes]) -> bool:
        """Take up a file's results. Returns whether its last line is whole."""
        file.seek(0)
        place = 0
        line = b"\n"
        for line in file:
            if entry := _parse(line):
                self._places[entry.key] = file, place
            place += len(line)
        return line.endswith(b"\n")

    def unfinished(self, clips: list[Clip]) -> list[Clip]:
        """The clips that have no result yet. It says how many others have one."""
        left = [each for each in clips if _key(self._job, each) not in self._places]
        if done := len(clips) - len(left):
            kind = "recordings" if all(each.offset is None for each in clips) else "segments"
            log.info("%d of %d %s were finished earlier.", done, len(clips), kind)
        return left

    def get(self, clip: Clip) -> Any:
        """A clip's result, or None."""
        if (key := _key(self._job, clip)) not in self._places:
            return None
        file, place = self._places[key]
        file.seek(place)
        return _Entry(*json.loads(file.readline())).result

    def put(self, clip: Clip, result: object) -> None:
        """Add a clip's result, which must be fit for JSON."""
        key = _key(self._job, clip)
        path = os.path.relpath(clip.path, self._folder)
        entry = _Entry(key, self._job, path, _checksum(clip), result)
        line = json.dumps(entry, separators=(",", ":")).encode() + b"\n"
        self._file.seek(0, os.SEEK_END)
        self._file.write(line)
        self._file.flush()
        self._places[key] = self._file, self._file.tell() - len(line)


@contextmanager
def open_journal(
    config: TranscribeConfig | AlignConfig,
    recogniser: Recogniser,
    clips: list[Clip],
    *settings: object,
) -> Iterator[Journal]:
    """Open the journal that belongs to a command's output.

    One for stdout or subtitles is deleted when the command succeeds. The others stay, so another
    `min_confidence`, or one more recording in a folder, costs next to nothing.
    """
    is_printed = not (config.output or config.output_dir)
    if is_printed and len(clips) < 2:
        yield Journal(io.BytesIO(), "")
        return
    job = _digest(_model_facts(recogniser), settings)
    stays = bool(config.output)
    if config.output:
        path = Path(config.output).with_name(_NAME)
    elif config.output_dir:
        stays = config.chosen_format in ("eaf", "textgrid")
        path = Path(config.output_dir, _NAME if stays else f"{_NAME}-subtitles")
    else:
        path = cache_folder() / "progress" / _digest(job, [each.path for each in clips])
    # The same recordings are often written as a manifest, and then into a folder beside it.
    beside = path.absolute().parents[1] / _NAME
    others = [beside] if config.output_dir and beside.is_file() else []
    for each in [*path.parent.glob("[!.]*" if is_printed else f"{_NAME}*"), *others]:
        _forget_outdated(each, job, clips)
    with ExitStack() as stack:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            file: IO[bytes] = stack.enter_context(path.open("a+b"))
        except OSError as error:
            if not is_printed:
                raise
            log.warning("A stop will lose this work, since the cache is unusable: %s", error)
            file = io.BytesIO()
        journal = Journal(file, job, path.parent)
        for other in others:
            journal.include(stack.enter_context(other.open("rb")))
        try:
            yield journal
        except BaseException:
            stays = file.seek(0, os.SEEK_END) > 0  # if it holds any work
            raise
        finally:
            if not stays:
                with suppress(OSError):
                    path.unlink()


def _forget_outdated(path: Path, job: str, clips: list[Clip]) -> None:
    """Delete outdated results. Those of other commands stay for as long as their audio does."""
    wanted = {_key(job, each) for each in clips}
    names = {os.path.relpath(each.path, path.parent) for each in clips}
    is_there = cache(is_unchanged)

    def is_current(line: bytes) -> bool:
        if not (entry := _parse(line)):
            return False
        if entry.key in wanted:
            return True
        if entry.job == job and entry.path in names:  # its text or its times have changed
            return False
        return is_there(os.path.abspath(path.parent / entry.path), entry.checksum)

    remove_partial_files({path})
    with suppress(FileNotFoundError), path.open("rb") as old:  # another command may just finish
        verdicts = list(map(is_current, old))
        if not all(verdicts):
            old.seek(0)
            with atomic_write(path) as new:
                new.writelines(compress(old, verdicts))


def _model_facts(recogniser: Recogniser) -> list[object]:
    """All that a result depends on in the program, the model and its decoder."""
    decoder = recogniser.decoder
    # Files count by their contents, and threads change nothing.
    search = flatten(decoder.config) | {"lm_workers": None, "hotwords_path": None}
    search |= {"lm_path": decoder.lm and decoder.lm.fingerprint, "hotwords": decoder.phrases}
    return [recogniser.network_digest(), recogniser.clip_seconds, decoder.alphabet, search]
