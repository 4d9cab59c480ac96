"""The cost of a segment of a two-hour file, and how `check` grows with a manifest's rows.

Usage: python -m benchmarks.reading [--rate 48000] [--rows 5000]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import av
import numpy as np
import soundfile

from deepspeech_app.audio.decode import read_audio
from deepspeech_app.clip import Clip
from tests.support.media import encode, speech_like
from tests.support.runs import write_lines

MINUTES = 120
CODECS = {"mp3": "libmp3lame", "m4a": "aac", "opus": "libopus", "flac": None}


def write_long_file(path: Path, codec: str | None, rate: int) -> None:
    """One minute is encoded, and its packets are repeated."""
    minute = speech_like(60, rate)
    if codec is None:
        with soundfile.SoundFile(path, "w", rate, 1) as file:
            for _ in range(MINUTES):
                file.write(minute)
        return
    encode(short := path.with_stem("short"), minute, codec, rate)
    with av.open(str(short)) as source, av.open(str(path), "w") as target:
        stream = target.add_stream_from_template(source.streams.audio[0])
        packets = [packet for packet in source.demux() if packet.size][2:-2]
        for number, old in enumerate(packets * MINUTES):
            new = av.Packet(bytes(old))
            new.stream, new.time_base, new.duration = stream, old.time_base, old.duration
            new.pts = new.dts = number * old.duration
            target.mux(new)


def milliseconds(path: Path, offset: float) -> float:
    start = time.perf_counter()
    assert len(read_audio(Clip(str(path), offset, 3), 16_000)) == 48_000
    return 1000 * (time.perf_counter() - start)


def time_check(folder: Path, rows: int) -> float:
    """Each row has a file of its own, which no earlier command has seen."""
    (folder := folder / str(rows)).mkdir()
    sound = speech_like(rows / 1000 + 1, 16_000)
    for number in range(rows):
        soundfile.write(folder / f"{number}.wav", sound[16 * number :][:16_000], 16_000)
    entries = ({"audio": f"{number}.wav", "text": f"row {number}"} for number in range(rows))
    write_lines(folder / "list.jsonl", entries)
    command = [sys.executable, "-m", "deepspeech_app", "check", f"manifest={folder}/list.jsonl"]
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=int, default=48_000)
    parser.add_argument("--rows", type=int, default=5000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        os.environ["XDG_CACHE_HOME"] = temporary
        for suffix, codec in CODECS.items():
            write_long_file(path := Path(temporary, f"a.{suffix}"), codec, options.rate)
            first, offsets = milliseconds(path, 10), np.linspace(0, 7100, 30)
            costs = [np.median([milliseconds(path, at) for _ in range(3)]) for at in offsets]
            print(
                f"{suffix}: median {np.median(costs):.1f} ms, and {max(costs):.1f} ms at the worst "
                f"offset; the first segment took {first / 1000:.1f} s",
                flush=True,
            )
        few, many = (time_check(Path(temporary), options.rows * n) for n in (1, 10))
        print(f"check: {few:.1f} s for {options.rows} rows, {many:.1f} s for ten times as many")


if __name__ == "__main__":
    main()
