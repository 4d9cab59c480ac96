"""Alignment, long audio, wrong transcripts and confidence, on a test set's clips.

Usage: python -m benchmarks.archives align|joined|swaps|confidence MODEL MANIFEST [--minutes N]
Any further key=value goes to every command.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

import deepspeech_app
from deepspeech_app.audio.decode import read_audio
from deepspeech_app.ctc.metrics import score_text
from deepspeech_app.data.clips import AudioCheck, load_clips
from deepspeech_app.data.table import ClipTable
from tests.support.runs import write_lines

RATE = 16_000
LEFT_OUT = INVENTED = 0.05
SWAPPED, TOP = 0.02, 0.03


def command(*words: object) -> tuple[list[Any], str]:
    """Its lines of JSON, and what it cost."""
    start = time.perf_counter()
    arguments = [sys.executable, "-m", "deepspeech_app", *map(str, words), "model.cache_gb=0"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
        rows = list(map(json.loads, process.stdout))
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{words[0]} failed.")
    seconds, busy = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    return rows, f"{seconds:.0f} s ({busy:.0f} s of processor), {usage.ru_maxrss * 1024e-9:.2f} GB"


def speech_extent(samples: np.ndarray) -> np.ndarray:
    """From the first to the last 50 ms that stay within 25 dB of the clip's loud parts."""
    power = np.square(np.diff(samples, prepend=0) + 0.1 * samples)
    power = power[: len(power) // 160 * 160].reshape(-1, 160).mean(axis=1)
    is_loud = power > np.percentile(power, 95) * 10**-2.5
    lasting = np.flatnonzero(np.convolve(is_loud, np.ones(5), "valid") == 5)
    return np.array([lasting[0], lasting[-1] + 5]) / 100


def join(clips: ClipTable, path: Path, pause: float = 0.0) -> np.ndarray:
    """Write the clips end to end, and return where each one's speech starts and ends."""
    extents = []
    with soundfile.SoundFile(path, "w", RATE, 1) as audio:
        for row in range(len(clips)):
            samples = read_audio(clips.clip(row), RATE)
            extents.append(audio.frames / RATE + speech_extent(samples))
            audio.write(np.concatenate([samples, np.zeros(round(pause * RATE))]))
    return np.array(extents)


def align(model: list[str], clips: ClipTable, folder: Path, options: argparse.Namespace) -> None:
    truth, rng = join(clips, audio := folder / "joined.wav"), np.random.default_rng(0)
    count, words = len(clips), " ".join(clips.texts).split()
    left_out = rng.choice(count, round(LEFT_OUT * count), replace=False)
    lines = [(row, clips.texts[row]) for row in range(count) if row not in left_out]
    for row in rng.choice(count, round(INVENTED * count), replace=False):
        text = " ".join(rng.choice(words, len(clips.texts[row].split())))
        lines.insert(rng.integers(len(lines) + 1), (-1, text))
    audio.with_suffix(".txt").write_text("".join(f"{text}\n" for _, text in lines))
    rows, cost = command("align", *model, f"audio_path={audio}")
    by_line = [list(parts) for _, parts in groupby(rows, lambda row: row["line"])]
    print(f"align: {cost}; {sum(len(parts) > 1 for parts in by_line)} lines are in several rows")
    assert [" ".join(row["text"] for row in parts) for parts in by_line] == [t for _, t in lines]
    sources = np.array([row for row, _ in lines])
    times = np.array([(p[0]["offset"], p[-1]["offset"] + p[-1]["duration"]) for p in by_line])
    errors = np.abs(times - truth[sources]).max(axis=1)[sources >= 0]
    confidences = np.array([max(row["confidence"] for row in parts) for parts in by_line])
    true, invented = confidences[sources >= 0], confidences[sources < 0]
    print(
        f"{len(true)} true lines: {np.mean(errors <= 0.3):.1%} within 0.3 s at both ends, ", end=""
    )
    print(f"{np.mean(errors <= 0.5):.1%} within 0.5 s; lowest confidence {true.min():.3f}")
    print(
        f"{len(invented)} invented: {np.sum(invented == 0)} not found; highest {invented.max():.3f}"
    )
    if not options.only_align:
        [row], cost = command("transcribe", *model, f"audio_path={audio}", *GREEDY, "format=jsonl")
        print(f"transcribe: {cost}; {error_rates(options.model, [(clips.texts, [row])])}")


GREEDY = ("lm.decoder_type=greedy",)


def error_rates(model: str, groups: list[tuple[Any, list[Any]]]) -> str:
    """Each group is some references, and the rows that were written for them."""
    alphabet = deepspeech_app.load(model, decoder_type="greedy").decoder.alphabet
    scores = score_text(
        (alphabet.normalise(" ".join(texts)), " ".join(row["text"] for row in rows))
        for texts, rows in groups
    )
    return f"WER {scores['wer']:.2f}%, CER {scores['cer']:.2f}%"


def as_manifest(clips: ClipTable, texts: list[str], path: Path) -> Path:
    paths = map(os.path.abspath, clips.paths)
    write_lines(path, ({"audio_filepath": p, "text": t} for p, t in zip(paths, texts, strict=True)))
    return path


def joined(model: list[str], clips: ClipTable, folder: Path, options: argparse.Namespace) -> None:
    manifest = as_manifest(clips, list(clips.texts), folder / "clips.jsonl")
    rows, cost = command("transcribe", *model, f"manifest={manifest}", *GREEDY, "format=jsonl")
    print(f"Clips: {error_rates(options.model, [(clips.texts, rows)])}; {cost}")
    for pause in options.pauses:
        join(clips, audio := folder / "joined.wav", pause)
        rows, cost = command("transcribe", *model, f"audio_path={audio}", *GREEDY, "format=jsonl")
        print(f"Joined by {pause:g} s: {error_rates(options.model, [(clips.texts, rows)])}; {cost}")


def swaps(model: list[str], clips: ClipTable, folder: Path, options: argparse.Namespace) -> None:
    for seed in range(options.seeds):
        rng, texts = np.random.default_rng(seed), list(clips.texts)
        chosen = rng.choice(len(texts), round(SWAPPED * len(texts)), replace=False)
        for row, other in zip(chosen, np.roll(chosen, 1), strict=True):
            texts[row] = clips.texts[other]
        manifest, listing = (
            as_manifest(clips, texts, folder / "swapped.jsonl"),
            folder / "rows.jsonl",
        )
        keys = f"test_manifest={manifest}", f"rows={listing}", "format=json"
        command("evaluate", *model, *keys, *GREEDY)
        order = [json.loads(line)["line"] - 1 for line in listing.read_text().splitlines()]
        ranks = sorted(order.index(row) + 1 for row in chosen)
        top = int(TOP * len(texts))
        print(f"{sum(r <= top for r in ranks)} of {len(ranks)} swaps are in the top {top}: {ranks}")


def confidence(
    model: list[str], clips: ClipTable, folder: Path, options: argparse.Namespace
) -> None:
    manifest = as_manifest(clips, list(clips.texts), folder / "clips.jsonl")
    rows, _ = command(
        "transcribe", *model, f"manifest={manifest}", "format=manifest", "max_duration=40"
    )
    references = dict(zip(map(os.path.realpath, clips.paths), clips.texts, strict=True))
    rows.sort(key=lambda row: -row["confidence"])
    for fifth in np.array_split(np.array(rows), 5):
        groups = [([references[row["audio_filepath"]]], [row]) for row in fifth]
        limits = f"{fifth[0]['confidence']:.3f} to {fifth[-1]['confidence']:.3f}"
        print(f"Confidence {limits}: {error_rates(options.model, groups)}")


def main() -> None:
    parts = {part.__name__: part for part in (align, joined, swaps, confidence)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("model")
    parser.add_argument("manifest")
    parser.add_argument("--minutes", type=float, help="Use only the first clips.")
    parser.add_argument("--only-align", action="store_true", help="Do not time transcribe too.")
    parser.add_argument("--pauses", type=float, nargs="+", default=[0.0, 1.0])
    parser.add_argument("--seeds", type=int, default=3)
    options, more = parser.parse_known_args()
    clips = load_clips([options.manifest], AudioCheck.HEADERS)
    if options.minutes:
        count = int(np.searchsorted(clips.durations.cumsum(), 60 * options.minutes)) + 1
        clips = load_clips([options.manifest], AudioCheck.HEADERS, count)
    print(f"{len(clips)} clips, {clips.durations.sum() / 60:.1f} min", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        model = [f"model.model_path={options.model}", *more]
        parts[options.part](model, clips, Path(folder), options)


if __name__ == "__main__":
    main()
