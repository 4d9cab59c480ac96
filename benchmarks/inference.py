"""Speed of recognition from files, and the delay of streaming.

Usage: python -m benchmarks.inference MODEL LM [--streaming-model MODEL] [--manifest FILE]
"""

import argparse
from statistics import median

import numpy as np

import deepspeech_app
from benchmarks.measure import timed
from deepspeech_app.audio.decode import read_audio
from deepspeech_app.ctc.metrics import score_text
from deepspeech_app.data.clips import load_clips
from deepspeech_app.data.table import ClipTable
from deepspeech_app.inference.batching import recognise_all

RATE = 16_000


def from_files(model: str, manifest: str, **lm: object) -> tuple[float, float]:
    """Times real time, from reading the files to their text; and the WER."""
    recogniser, outcomes = deepspeech_app.load(model, **lm), []
    clips = recogniser.test_clips(manifest)

    def read(clip):
        return [recogniser.read_test_clip(clip)]

    passes = [
        timed(lambda: outcomes.extend(recognise_all(recogniser, clips, read, 20, 1, False)))
        for _ in range(4)
    ]
    normalise = recogniser.decoder.alphabet.normalise
    wer = score_text((normalise(each.clip.text), each.transcript.text) for each in outcomes)["wer"]
    return sum(each.seconds for each in clips) / median(passes[1:]), wer


def streaming(model: str, clips: ClipTable) -> str:
    recogniser = deepspeech_app.load(model)
    signal, stream = (
        np.concatenate([read_audio(clips.clip(row), RATE) for row in range(20)]),
        recogniser.stream(),
    )
    chunks = np.split(signal, range(RATE // 10, len(signal), RATE // 10))
    work = 1000 * median(timed(lambda chunk=chunk: stream.feed(chunk)) for chunk in chunks)
    ahead = 1000 * recogniser.model.frame_stream().delay_seconds
    return f"{ahead:.0f} ms of lookahead, and {work:.1f} ms of work for each 100 ms chunk"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("lm")
    parser.add_argument("--streaming-model")
    parser.add_argument("--manifest", default="data/an4/test.jsonl")
    options = parser.parse_args()
    model, clips = options.model, load_clips([options.manifest])
    for name, lm in (("Greedy", {}), ("Language model, beam 100", {"lm_path": options.lm})):
        speed, wer = from_files(model, options.manifest, **lm)
        print(f"{name}: {speed:.0f}x real time, WER {wer:.2f}%", flush=True)
    if options.streaming_model:
        print("Streaming:", streaming(options.streaming_model, clips))


if __name__ == "__main__":
    main()
