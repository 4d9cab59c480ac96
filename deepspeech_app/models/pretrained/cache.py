"""A disk cache of a frozen encoder's outputs.

An entry is named by a hash of everything that its bits depend on, and has a checksum. So an entry
that is found equals what would be computed, and any other is a miss.
"""

import io
import logging
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from deepspeech_app.audio.samples import Samples
from deepspeech_app.storage.cache import BoundedCache

log = logging.getLogger(__name__)

Outputs = NDArray[np.float16]


class EncoderCache:
    def __init__(self, folder: Path, max_bytes: float, encoder_id: bytes) -> None:
        # Every epoch needs every entry, so evicting this run's own would only cause misses.
        self._files = BoundedCache(folder, max_bytes, evicts_own=False)
        self._encoder_id, self.can_write = encoder_id, max_bytes > 0

    def get(self, samples: Samples, encode: Callable[[], Outputs]) -> Outputs:
        """The flattened outputs for a clip."""
        key = self._encoder_id + samples.tobytes()
        if file := self._files.open(key):
            with file, suppress(OSError):
                checksum, outputs = file.read(4), np.fromfile(file, np.float16)
                if outputs.size and zlib.crc32(outputs.data).to_bytes(4) == checksum:
                    return outputs
        outputs = encode().ravel()
        if self.can_write:
            self._store(key, outputs.tobytes())
        return outputs

    def _store(self, key: bytes, data: bytes) -> None:
        try:
            self._files.add(key, io.BytesIO(zlib.crc32(data).to_bytes(4) + data))
        except OSError as error:
            self.can_write = False
            log.warning(
                "The encoder cache in %s takes no more clips: %s. The rest are encoded again in "
                "each epoch, which is slower. See model.cache_gb and model.cache_dir.",
                *(self._files.folder, error.strerror or error),
            )
