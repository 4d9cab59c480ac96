"""A manifest that is being corrected: its rows, their edits, and the two files that keep those.

Each edit is added to a log, and then the output manifest is written again. The log is the record,
since the manifest lacks the rejected rows and those drafts that nobody has accepted.
"""

import hashlib
import json
import os
import secrets
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import IO, Any, NamedTuple

from deepspeech_app.clip import Clip
from deepspeech_app.data.manifests.own_columns import CHECKED, is_checked, without_results
from deepspeech_app.data.manifests.writing import (
    address_in,
    manifest_entry,
    under_own_names,
    write_manifest,
)
from deepspeech_app.errors import SettingError, UserError, counted
from deepspeech_app.storage.locks import try_lock
from deepspeech_app.storage.outputs import Writer

OPEN, ACCEPTED, REJECTED = STATES = "open", "checked", "rejected"


class Edit(NamedTuple):
    """What the page can change of a row. Its times are seconds in the recording."""

    text: str
    start: float
    end: float
    state: str


class ConflictError(Exception):
    """The row was changed elsewhere, after the edit's author last saw it."""


@dataclass
class Row:
    """A row of the input, and what has become of it."""

    id: str
    original: Clip
    listed: Clip  # with the address that the output gives for its audio
    edit: Edit
    version: int = 0  # the number of its edits
    suspicion: float | None = None

    @property
    def is_edited(self) -> bool:
        return self.edit[:3] != _unedited(self.original)[:3]

    def edited(self, clip: Clip) -> Clip:
        """One of its two clips with the edit. Times that nobody moved stay exactly as they were."""
        text, start, end, state = self.edit
        clip = clip._replace(text=text, is_draft=clip.is_draft and state != ACCEPTED)
        if (start, end) == _unedited(self.original)[1:3]:
            return clip
        return clip._replace(offset=start, duration=round(end - start, 6))


def _unedited(clip: Clip) -> Edit:
    start, _ = clip.cut
    state = ACCEPTED if is_checked(clip.own_columns or {}) else OPEN
    return Edit(clip.text, start, round(start + clip.seconds, 6), state)


def log_of(output: Path) -> Path:
    """The file with the edits that `output` is made from."""
    return output.with_name(f".{output.name}.edits")


class Session:
    """The rows, with the log open. Threads may share it."""

    def __init__(
        self, clips: list[Clip], output: Path, writer: Writer, log: IO[bytes], model: str
    ) -> None:
        """`model` changes with the model, whose scores the log holds too."""
        self.output = output
        self.rows = {row.id: row for row in _rows_of(clips, output.parent)}
        self.place: dict[str, Any] = {}  # where the user was, as the page says it
        self.secret = ""  # in the page's address. It lasts, so that an open tab can go on.
        self._writer = writer
        self._log = log
        self._model = model
        self._lock = threading.Lock()
        self._entries: dict[str, dict[str, Any] | None] = {}
        self._read_log()
        if not self.secret:
            self.secret = secrets.token_urlsafe(12)
            self._append({"secret": self.secret})
        self._entries = {row.id: _entry(row) for row in self.rows.values()}

    def save(self, row: Row, edit: Edit, version: int) -> None:
        """Keep an edit that was made to this version of the row. Raises OSError or UserError."""
        with self._lock:
            if edit != row.edit:  # or else it is sent again, after its answer was lost
                if version != row.version:
                    raise ConflictError
                self._append({"row": row.id, "edit": edit})
                os.fsync(self._log.fileno())
                row.edit = edit
                row.version += 1
                self._entries[row.id] = _entry(row)
            self._write_output()

    def write_output(self) -> None:
        """Write the manifest as it now stands."""
        with self._lock:
            self._write_output()

    def note_place(self, place: dict[str, Any]) -> None:
        """Remember where the user is. It is no loss if that fails."""
        with self._lock, suppress(OSError):
            self.place = place
            self._append({"place": place})

    def note_suspicion(self, row: Row, suspicion: float) -> None:
        """Remember a row's score, so that the next launch has the order at once."""
        with self._lock, suppress(OSError):
            row.suspicion = suspicion
            self._append({"row": row.id, "model": self._model, "suspicion": suspicion})

    def _write_output(self) -> None:
        write_manifest(self.output, filter(None, self._entries.values()), self._writer)

    def _append(self, event: dict[str, Any]) -> None:
        """A line begins with its break, so one that a full disk cut short spoils no other."""
        line = memoryview(b"\n" + json.dumps(event).encode())
        while line:
            line = line[self._log.write(line) :]

    def _read_log(self) -> None:
        self._log.seek(0)
        lost = set()
        for line in self._log.read().splitlines():
            try:
                event = json.loads(line)
            except ValueError:
                continue
            self.secret = event.get("secret", self.secret)
            self.place = event.get("place", self.place)
            row = self.rows.get(event.get("row"))
            if "edit" in event and not row:
                lost.add(event["row"])
            elif "edit" in event and row:
                row.edit = Edit(*event["edit"])
                row.version += 1
            elif row and event["model"] == self._model:
                row.suspicion = event["suspicion"]
        if lost:
            raise SettingError(
                f"output: {self.output} holds corrections of {counted(len(lost), 'row')} that the "
                "manifest lacks, or whose audio has changed. Choose another name."
            )


def _rows_of(clips: list[Clip], folder: Path) -> Iterator[Row]:
    """A row is known by its audio, so its edits outlast a move or a new order of the manifest."""
    seen: Counter[object] = Counter()
    listed_address = cache(partial(address_in, folder))  # one recording may have all the rows
    for clip in clips:
        audio = clip.digest, clip.offset, round(clip.seconds, 3), clip.channel
        seen[audio] += 1
        name = hashlib.sha256(repr([audio, seen[audio]]).encode()).hexdigest()[:12]
        yield Row(name, clip, clip.with_address(listed_address(clip.address)), _unedited(clip))


def _entry(row: Row) -> dict[str, Any] | None:
    is_accepted = row.edit.state == ACCEPTED
    if row.edit.state == REJECTED or (row.original.is_draft and not is_accepted):
        return None
    own = dict(without_results(row.original.own_columns or {}))
    if str(own.get(CHECKED)).lower() in ("true", "false", ""):  # and not a column of the user's
        del own[CHECKED]
    clip = row.edited(row.listed)._replace(own_columns=own)
    return under_own_names(manifest_entry(clip, **{CHECKED: is_accepted}), clip)


@contextmanager
def open_session(clips: list[Clip], output: Path, writer: Writer, model: str) -> Iterator[Session]:
    """Go on with the edits that `output` has, and keep other processes from it."""
    path = log_of(output)
    if output.exists() and output.stat().st_size and not (path.exists() or writer.overwrite):
        raise SettingError(
            f"output: {output} holds corrections, but their record, {path.name}, is not beside it. "
            "To go on with them, give it as the manifest, with another output."
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
    with open(descriptor, "a+b", buffering=0) as log:
        try:
            try_lock(descriptor)
        except (PermissionError, BlockingIOError):
            raise UserError(f"Another `correct` is writing {output}. Use its page.") from None
        session = Session(clips, output, writer, log, model)
        session.write_output()
        yield session
