"""Listening to a whole file, to find what its header does not tell."""

import re
from typing import NamedTuple

import numpy as np

from deepspeech_app.audio.decode import audio_seconds, native_blocks, opened
from deepspeech_app.errors import AudioError

_SILENT_PEAK = 1e-4  # three steps of 16-bit audio
_SLACK_SECONDS = 0.1
_WRONG_SIZE = re.compile(r"(?:data|SSND) : (\d+) \(should be (\d+)\)")  # in libsndfile's log
_UNKNOWN_SIZE = 0x7FFF0000  # and above: written to a pipe, which could not go back to fill it in


class Finding(NamedTuple):
    seconds: float = 0.0
    problem: str | None = None  # to follow the file's name


def glance(path: str) -> Finding:
    """The header alone."""
    try:
        return Finding(audio_seconds(path))
    except AudioError as error:
        return Finding(problem=str(error).removeprefix(f"{path} "))


def examine(path: str) -> Finding:
    samples, rate, peak = 0, 1, 0.0
    try:
        for block, rate in native_blocks(path):  # noqa: B007
            samples, peak = samples + len(block), max(peak, float(np.abs(block).max(initial=0)))
        is_cut = _is_cut_short(path, samples / rate)
    except AudioError as error:
        problem = str(error).removeprefix(f"{path} ")
        return Finding(problem="is cut short or damaged" if "lost sync" in problem else problem)
    if is_cut:
        return Finding(samples / rate, f"is cut short, after {samples / rate:.2f} s")
    return Finding(samples / rate, "is silent" if samples and peak < _SILENT_PEAK else None)


def _is_cut_short(path: str, seconds: float) -> bool:
    """libsndfile reads what there is of most formats without complaint."""
    with opened(path) as file, open(path, "rb") as raw:
        if isinstance(file, str):
            return False
        head, log = raw.read(1 << 16), file.extra_info
        if file.format == "NIST" and (count := re.search(rb"sample_count -i (\d+)", head)):
            return bool(int(count[1]) > file.frames)
        if sizes := _WRONG_SIZE.search(log):
            return int(sizes[2]) + 1 < int(sizes[1]) < _UNKNOWN_SIZE
        if file.format == "OGG":
            return "Junk after the last page" in log and "end-of-stream" in log.lower()
        is_stated = file.format != "MP3" or b"Xing" in head or b"Info" in head  # or else a guess
        return bool(is_stated and file.frames / file.samplerate > seconds + _SLACK_SECONDS)
