"""Pronunciations from eSpeak NG, for words that a lexicon lacks."""

import logging
import threading
from functools import cache, lru_cache
from typing import Any

from deepspeech_app.config.text import TextConfig
from deepspeech_app.errors import SettingError, nearest, require

_lock = threading.Lock()  # eSpeak keeps its state in globals
_quiet = logging.Logger("phonemizer", logging.ERROR)


def pronounce(word: str, config: TextConfig) -> str:
    """IPA phonemes with spaces between them. Empty if the word has no sound."""
    voice = config.language if config.g2p == "espeak" else config.g2p
    with _lock:
        return _pronounce(word, str(voice))


@lru_cache(maxsize=100_000)
def _pronounce(word: str, voice: str) -> str:
    separators = require("phonemizer.separator", "g2p", "data.text.g2p")
    separator = separators.Separator(phone=" ", word="\t")
    lines = _backend(voice).phonemize([word], separator, strip=True)
    return " ".join(" ".join(lines).split())


@cache
def _backend(voice: str) -> Any:
    espeak = require("phonemizer.backend", "g2p", "data.text.g2p").EspeakBackend
    if not espeak.is_available():
        raise SettingError("data.text.g2p needs eSpeak NG, as from `apt install espeak-ng`.")
    voices = espeak.supported_languages()
    voice = voice.lower().replace("_", "-")
    for name in (voice, f"{voice}-{voice}", f"{voice}-us", voice.partition("-")[0]):
        if name in voices:
            return espeak(name, language_switch="remove-flags", logger=_quiet)
    raise SettingError(
        f"data.text.g2p: eSpeak NG has no voice {voice}. Did you mean {nearest(voice, voices)}? "
        "`espeak-ng --voices` lists them."
    )
