"""The server under load, beside a long upload, and with an upload that is over its limit.

Usage: python -m benchmarks.server MODEL MANIFEST [--checkout FOLDER] [SERVE_OVERRIDE ...]
The clients share the machine with the server, so they are as light as they can be.
"""

import argparse
import io
import itertools
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from statistics import median

import numpy as np
import soundfile

from deepspeech_app.audio.decode import read_audio
from deepspeech_app.data.clips import load_clips

RATE, CLIENTS = 16_000, 32
_START = b'--x0x\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'


def body(samples: np.ndarray, kind: str = "WAV") -> bytes:
    soundfile.write(file := io.BytesIO(), samples, RATE, format=kind)
    return _START + file.getvalue() + b"\r\n--x0x--\r\n"


def ask(address: str, data: bytes, expected: int = 200) -> float:
    start = time.perf_counter()
    with closing(HTTPConnection(address)) as connection:
        headers = {"Content-Type": "multipart/form-data; boundary=x0x"}
        connection.request("POST", "/transcribe", data, headers)
        reply = connection.getresponse()
        text = reply.read()
        assert reply.status == expected, text
    return time.perf_counter() - start


def measure(address: str, signals: list[np.ndarray], requests: int, minutes: int) -> None:
    clips = list(itertools.islice(itertools.cycle(map(body, signals)), requests))
    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(lambda clip: ask(address, clip), clips[:CLIENTS]))
        start, waits = time.perf_counter(), list(pool.map(lambda clip: ask(address, clip), clips))
        rate = len(clips) / (time.perf_counter() - start)
        print(f"{CLIENTS} clients: {rate:.1f} requests a second; median wait {median(waits):.2f} s")
        speech = np.concatenate(signals)
        long = pool.submit(ask, address, body(np.resize(speech, 60 * minutes * RATE), "FLAC"))
        waits, short = [], body(speech[: 3 * RATE])
        while not long.done():
            time.sleep(0.5)
            waits.append(ask(address, short))
    print(
        f"{minutes} min take {long.result():.1f} s. Meanwhile, {len(waits)} clips of 3 s wait",
        end="",
    )
    print(f" {median(waits):.2f} s at the median, and {max(waits):.2f} s at most")
    refused = ask(address, body(np.resize(speech, 3660 * RATE), "FLAC"), 413)
    print(f"61 minutes are refused after {refused:.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("manifest")
    parser.add_argument("--checkout", default=".", help="Run this checkout's server.")
    parser.add_argument("--requests", type=int, default=512)
    parser.add_argument("--minutes", type=int, default=60, help="Of the long upload.")
    options, more = parser.parse_known_args()
    clips = load_clips([options.manifest])
    signals = [read_audio(clips.clip(row), RATE) for row in range(len(clips))]
    command = [sys.executable, "-m", "deepspeech_app", "serve", "port=0", *more]
    command.append(f"model.model_path={options.model.absolute()}")
    with subprocess.Popen(command, cwd=options.checkout, stderr=subprocess.PIPE, text=True) as run:
        try:
            address = next(filter(None, (re.search(r"http://(\S+)", x) for x in run.stderr)))[1]
            measure(address, signals, options.requests, options.minutes)
        finally:
            run.terminate()


if __name__ == "__main__":
    main()
