"""A bounded disk cache of a frozen encoder's outputs. Any number of jobs may share it.

An entry is named by a hash of everything that its bits depend on, and is renamed into place with a
checksum. So an entry that is found equals what would be computed, and any other is a miss.
"""

import hashlib
import logging
import os
import time
import uuid
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from deepspeech_app.audio.samples import Samples

log = logging.getLogger(__name__)

Outputs = NDArray[np.float16]

_SUFFIX = ".encoded"
_RECOUNT_SHARE = 0.02  # of the limit; other jobs' entries are counted after writing this much


class EncoderCache:
    def __init__(self, folder: Path, max_bytes: float, encoder_id: bytes) -> None:
        self._folder, self._max_bytes, self._encoder_id = folder, max_bytes, encoder_id
        self._opened, self._room, self.can_write = time.time(), 0.0, max_bytes > 0

    def get(self, samples: Samples, encode: Callable[[], Outputs]) -> Outputs:
        """The flattened outputs for a clip."""
        digest = hashlib.sha256(self._encoder_id)
        digest.update(np.ascontiguousarray(samples).data)
        path = self._folder / f"{digest.hexdigest()[:40]}{_SUFFIX}"
        with suppress(OSError):
            data = memoryview(path.read_bytes())
            if len(data) > 4 and zlib.crc32(data[4:]).to_bytes(4) == data[:4]:
                with suppress(OSError):
                    path.touch()  # marks it as in use
                return np.frombuffer(data[4:], np.float16)
        outputs = encode().ravel()
        if self.can_write:
            self._store(path, outputs.tobytes())
        return outputs

    def _store(self, path: Path, data: bytes) -> None:
        temporary = path.with_stem(uuid.uuid4().hex)  # if a kill leaves it, it is evicted in time
        try:
            if self._room < len(data) + 4:
                self._make_room(len(data) + 4)
            self._room -= len(data) + 4
            temporary.write_bytes(zlib.crc32(data).to_bytes(4) + data)
            temporary.replace(path)
        except OSError as error:
            self.can_write = False
            with suppress(OSError):
                temporary.unlink()
            log.warning(
                "The encoder cache in %s takes no more clips: %s. The rest are encoded again in "
                "each epoch, which is slower. See model.cache_gb and model.cache_dir.",
                *(self._folder, error.strerror or error),
            )

    def _make_room(self, needed: int) -> None:
        """Evict the oldest entries, but none that this launch has used: it will need them again."""
        self._folder.mkdir(parents=True, exist_ok=True)
        entries = []
        for entry in os.scandir(self._folder):
            with suppress(FileNotFoundError):  # another job evicted it
                if entry.name.endswith(_SUFFIX):
                    entries.append((entry.stat().st_mtime, entry.stat().st_size, entry.path))
        free = self._max_bytes - sum(size for _, size, _ in entries)
        wanted = max(needed, _RECOUNT_SHARE * self._max_bytes)
        for used_at, size, path in sorted(entries):
            if free >= wanted or used_at >= self._opened - 0.1:  # file times are coarse
                break
            Path(path).unlink(missing_ok=True)
            free += size
        if free < needed:
            raise OSError(f"it has reached {self._max_bytes / 1e9:g} GB")
        self._room = min(free, wanted)
