"""Small facts that took long to find, kept between commands. Losing them costs only time.

They are in SQLite and not in a `Cache`, since a start may look up two for each of a million files.
"""

import atexit
import os
import sqlite3
import threading
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

from deepspeech_app.storage.local import cache_folder

_COMMIT_SECONDS = 1.0  # so that an interrupted command keeps its work


class Memory:
    """Texts by key. Any number of threads and processes may share it."""

    def __init__(self, path: Path) -> None:
        self._lock = threading.Lock()
        self._unsaved: dict[bytes, str] = {}
        self._committed_at = 0.0
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._database = _connect(path)
        except (OSError, sqlite3.Error):
            self._database = _connect(":memory:")

    def get(self, key: str) -> str | None:
        name = os.fsencode(key)
        with self._lock, suppress(sqlite3.Error):
            if name in self._unsaved:
                return self._unsaved[name]
            row = self._database.execute("SELECT fact FROM facts WHERE key = ?", [name]).fetchone()
            return row[0] if row else None
        return None

    def put(self, key: str, fact: str) -> None:
        """Note a fact. It is written with others, within a second or so."""
        with self._lock:
            self._unsaved[os.fsencode(key)] = fact
        if time.monotonic() - self._committed_at > _COMMIT_SECONDS:
            self.commit()

    def commit(self) -> None:
        """Write the facts that are still only in memory."""
        with self._lock:
            with suppress(sqlite3.Error), self._database:
                self._database.executemany(
                    "REPLACE INTO facts VALUES (?, ?)", self._unsaved.items()
                )
                self._unsaved = {}
            self._committed_at = time.monotonic()


def _connect(path: Path | str) -> sqlite3.Connection:
    database = sqlite3.connect(path, timeout=1, check_same_thread=False)
    database.execute("CREATE TABLE IF NOT EXISTS facts (key BLOB PRIMARY KEY, fact TEXT)")
    return database


@cache
def memory() -> Memory:
    """The user's facts, opened once in each process."""
    opened = Memory(cache_folder() / "files.sqlite")
    atexit.register(opened.commit)
    return opened


if hasattr(os, "register_at_fork"):  # SQLite's connections must not cross a fork
    os.register_at_fork(after_in_child=memory.cache_clear)
