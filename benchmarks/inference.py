"""Speed of recognition, an hour of audio, streaming delay, and the server under load.

Usage: python -m benchmarks.inference MODEL LM [--streaming-model MODEL] [--manifest FILE]
"""

import argparse
import itertools
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import numpy as np
import requests
import soundfile

import deepspeech_app
from benchmarks.measure import in_new_process, peak_gigabytes, timed
from deepspeech_app.audio.decode import read_audio
from deepspeech_app.ctc.metrics import score_text
from deepspeech_app.data.dataset import UtteranceTable
from deepspeech_app.data.utterances import load_utterances
from deepspeech_app.inference.batching import recognise_all

RATE = 16_000
CLIENTS, REQUESTS_EACH = 32, 8


def from_files(model: str, manifest: str, **lm: object) -> tuple[float, float]:
    """Times real time, from reading the files to their text; and the WER."""
    recogniser, outcomes = deepspeech_app.load(model, **lm), []
    recordings = list(recogniser.test_recordings(manifest))
    passes = [
        timed(lambda: outcomes.extend(recognise_all(recogniser, recordings, 20, 1, False)))
        for _ in range(4)
    ]
    wer = score_text((each.recording.reference, each.transcript.text) for each in outcomes)["wer"]
    return sum(each.seconds for each in recordings) / median(passes[1:]), wer


def transcribe_hour(model: str, path: str) -> tuple[str, float]:
    return deepspeech_app.load(model).transcribe(path).text, peak_gigabytes()


def an_hour(model: str, clips: UtteranceTable, shuffled: bool) -> str:
    """The clips over and over, with nothing between them."""
    rng, texts = np.random.default_rng(0), []
    with tempfile.NamedTemporaryFile(suffix=".wav") as file:
        with soundfile.SoundFile(file.name, "w", RATE, 1) as audio:
            while audio.frames < 3600 * RATE:
                for row in rng.permutation(len(clips)) if shuffled else range(len(clips)):
                    audio.write(read_audio(clips.source(row), RATE))
                    texts.append(clips.texts[row])
        text, memory = in_new_process(transcribe_hour, model, file.name)
    reference = deepspeech_app.load(model).decoder.alphabet.normalise(" ".join(texts))
    return f"WER {score_text([(reference, text)])['wer']:.2f}%, {memory:.2f} GB"


def streaming(model: str, clips: UtteranceTable) -> str:
    recogniser = deepspeech_app.load(model)
    signal, stream = (
        np.concatenate([read_audio(clips.source(row), RATE) for row in range(20)]),
        recogniser.stream(),
    )
    chunks = np.split(signal, range(RATE // 10, len(signal), RATE // 10))
    work = 1000 * median(timed(lambda chunk=chunk: stream.feed(chunk)) for chunk in chunks)
    ahead = 1000 * recogniser.model.frame_stream().delay_seconds
    return f"{ahead:.0f} ms of lookahead, and {work:.1f} ms of work for each 100 ms chunk"


def under_load(model: str, clips: UtteranceTable) -> str:
    command = [
        sys.executable,
        "-m",
        "deepspeech_app",
        "serve",
        f"model.model_path={model}",
        "port=0",
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url, statuses = re.findall(r"http://\S+", server.stderr.readline())[0], []

            def ask(path: str) -> float:
                request = {"url": f"{url}/transcribe", "files": {"file": Path(path).read_bytes()}}
                return timed(lambda: statuses.append(requests.post(**request)))

            paths = itertools.islice(itertools.cycle(clips.paths), CLIENTS * REQUESTS_EACH)
            with ThreadPoolExecutor(CLIENTS) as pool:
                waits = list(pool.map(ask, paths))
        finally:
            server.terminate()
    errors = sum(not reply.ok for reply in statuses)
    return f"{errors} errors in {len(waits)}; median {median(waits):.2f} s, most {max(waits):.2f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("lm")
    parser.add_argument("--streaming-model")
    parser.add_argument("--manifest", default="data/an4/test.jsonl")
    options = parser.parse_args()
    model, clips = options.model, load_utterances([options.manifest])
    for name, lm in (("Greedy", {}), ("Language model, beam 100", {"lm_path": options.lm})):
        speed, wer = from_files(model, options.manifest, **lm)
        print(f"{name}: {speed:.0f}x real time, WER {wer:.2f}%", flush=True)
    print("An hour, in order:", an_hour(model, clips, shuffled=False))
    print("An hour, shuffled:", an_hour(model, clips, shuffled=True))
    if options.streaming_model:
        print("Streaming:", streaming(options.streaming_model, clips))
    print(f"{CLIENTS} clients:", under_load(model, clips))


if __name__ == "__main__":
    main()
