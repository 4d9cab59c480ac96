"""The results of finished recordings, so that a command that was stopped can carry on.

A journal is a file with one line of JSON for each result. Its key covers all that the result
depends on, so a changed recording, text, model or setting is worked on again.
"""

import hashlib
import io
import json
import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import IO, Any

from deepspeech_app.config.commands import AlignConfig, TranscribeConfig
from deepspeech_app.config.fields import flatten
from deepspeech_app.inference.recogniser import Recogniser
from deepspeech_app.storage.local import cache_folder
from deepspeech_app.tasks.task import Recording

log = logging.getLogger(__name__)

_NAME = ".deepspeech-progress"
_KEY_LENGTH = 32


def _digest(*facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:_KEY_LENGTH]


class Journal:
    def __init__(self, file: IO[bytes], job: str) -> None:
        self._file, self._job = file, job
        self._places: dict[str, tuple[IO[bytes], int]] = {}
        if not self.include(file):
            file.write(b"\n")

    def include(self, file: IO[bytes]) -> bool:
        """Take up a file's results. Returns whether its last line is whole."""
        file.seek(place := 0)
        line = b"\n"
        for line in file:
            with suppress(ValueError):  # a kill may have cut the line short
                key, _ = json.loads(line)
                self._places[key] = file, place
            place += len(line)
        return line.endswith(b"\n")

    def key(self, recording: Recording) -> str:
        """It leaves the path out, so the work survives a move to another machine."""
        segment = recording.offset, recording.seconds, recording.channel
        name = os.path.basename(recording.name)
        return _digest(self._job, name, recording.checksum, segment, recording.text)

    def unfinished(self, recordings: list[Recording]) -> list[Recording]:
        left = [each for each in recordings if self.key(each) not in self._places]
        if done := len(recordings) - len(left):
            log.info("%d of %d recordings were finished earlier.", done, len(recordings))
        return left

    def get(self, key: str) -> Any:
        if key not in self._places:
            return None
        file, place = self._places[key]
        file.seek(place)
        return json.loads(file.readline())[1]

    def put(self, key: str, value: object) -> None:
        line = json.dumps([key, value], separators=(",", ":")).encode() + b"\n"
        self._file.seek(0, os.SEEK_END)
        self._file.write(line)
        self._file.flush()
        self._places[key] = self._file, self._file.tell() - len(line)


@contextmanager
def open_journal(
    config: TranscribeConfig | AlignConfig,
    recogniser: Recogniser,
    recordings: list[Recording],
    *settings: object,
) -> Iterator[Journal]:
    """One for stdout or subtitles is deleted when the command succeeds. The others stay.

    So another `min_confidence`, or one more recording in a folder, costs next to nothing.
    """
    is_printed = not (config.output or config.output_dir)
    if is_printed and len(recordings) < 2:
        yield Journal(io.BytesIO(), "")
        return
    job = _digest(_model_facts(recogniser), settings, metadata.version("deepspeech-app"))
    stays = config.output or config.chosen_format in ("eaf", "textgrid")
    if config.output:
        path = Path(config.output).with_name(_NAME)
    elif config.output_dir:
        path = Path(config.output_dir, _NAME if stays else f"{_NAME}-subtitles")
    else:
        path = cache_folder() / "progress" / _digest(job, [each.name for each in recordings])
    with ExitStack() as stack:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            file: IO[bytes] = stack.enter_context(path.open("a+b"))
        except OSError as error:
            if not is_printed:
                raise
            log.warning("A stop will lose this work, since the cache is unusable: %s", error)
            file = io.BytesIO()
        journal = Journal(file, job)
        # The same recordings are often written as a manifest, and then into a folder beside it.
        if config.output_dir and (beside := path.absolute().parents[1] / _NAME).is_file():
            journal.include(stack.enter_context(beside.open("rb")))
        try:
            yield journal
            is_needed = stays and not is_printed
        except BaseException:
            is_needed = bool(file.seek(0, os.SEEK_END))
            raise
        finally:
            if not is_needed:
                with suppress(OSError):
                    path.unlink()


def _model_facts(recogniser: Recogniser) -> list[object]:
    weights, decoder = hashlib.sha256(), recogniser.decoder
    for tensor in recogniser.model.state_dict().values():
        weights.update(tensor.cpu().numpy().tobytes())
    search = flatten(decoder.config) | {"lm_workers": None, "hotwords_path": None}
    search |= {"lm_path": decoder.lm and decoder.lm.fingerprint, "hotwords": decoder.phrases}
    return [weights.hexdigest(), decoder.alphabet, recogniser.precision, search]
