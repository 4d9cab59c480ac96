"""KenLM's binary files. The KenLM inside flashlight-text scores them, through a callback."""

import ctypes
import importlib
import mmap
import sys
from typing import Any

import numpy as np

from deepspeech_app.decoding.arpa import NATS, Scores
from deepspeech_app.errors import UserError, require

MAGIC = b"mmap lm "

# It takes a context and a word, writes the log-probability, and returns the next context.
_Callback = ctypes.CFUNCTYPE(
    ctypes.c_int64, ctypes.c_int64, ctypes.c_int64, ctypes.POINTER(ctypes.c_double)
)


class KenLm:
    """A model in KenLM's binary form."""

    def __init__(self, path: str) -> None:
        if sys.version_info >= (3, 13):
            raise UserError(
                f"lm.lm_path: {path} is in KenLM's binary form, which needs Python 3.12 or older. "
                "Give the ARPA file that it was built from."
            )
        kenlm = require("flashlight.lib.text.decoder.kenlm", "lm", "KenLM's binary form")
        dictionary = importlib.import_module("flashlight.lib.text.dictionary").Dictionary()
        self.words = _vocabulary(path)
        for word in self.words:
            dictionary.add_entry(word)
        self._model = kenlm.KenLM(path, dictionary)

    def unigrams(self) -> Scores:
        """Each word's log-probability without a context."""
        scores = (self._model.score(self._model.start(True), n)[1] for n in range(len(self.words)))
        return np.fromiter(scores, np.float32) * np.float32(NATS)

    def callback(self) -> Any:
        """A scorer for one search, whose first context is 0. Keep it alive for as long as that."""
        contexts = [self._model.start(False)]

        def score(context: int, word: int, log_prob: Any) -> int:
            following, log10 = self._model.score(contexts[context], word)
            log_prob[0] = log10 * NATS
            contexts.append(following)
            return len(contexts) - 1

        return _Callback(score)


def _vocabulary(path: str) -> list[bytes]:
    """The words at the file's end, which KenLM does not expose."""
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        start = data.rfind(b"<unk>\0")
        if start < 0:
            raise ValueError("it was built without its vocabulary")
        return data[start:].split(b"\0")[:-1]
