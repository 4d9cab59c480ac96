"""Synthesise the bundled demo corpus with espeak-ng, which must be on PATH.

Usage: python scripts/make_demo_corpus.py [TARGET_DIR]
"""

import io
import json
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import soundfile
import soxr

RATE = 16_000
DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
COMMANDS = ["yes", "no", "go", "stop", "left", "right"]
ACCENTS = ["en-us", "en-gb", "en-gb-x-rp", "en-us-nyc"]
# One variant from each family (no steph2 beside steph), so a held-out voice has no twin.
VOICES = """
    adam Alex Alicia Andrea Andy Annie antonio aunty belinda benjamin boris caleb david Denis
    Diogo edward Gene gustave Henrique Hugo iven Jacky john Lee linda marcelo Mario max Michael
    michel miguel Mike Nguyen pablo paul pedro quincy rob robert steph zac anika grandma grandpa
    norbert sandro shelby travis victor f1 f2 f3 f4 f5 m1 m2 m3 m4 m5 m6 m7 m8
"""
HELD_OUT_EVERY = 7
CLIPS_PER_VOICE = 12


def choose_words(rng: random.Random) -> list[str]:
    digits = rng.choices(DIGITS, k=rng.randint(1, 4))
    return [rng.choice(COMMANDS), *digits[1:]] if rng.random() < 0.6 else digits


def speak(text: str, voice: str, rng: random.Random) -> np.ndarray:
    command = ["espeak-ng", "--stdout", "-v", f"{rng.choice(ACCENTS)}+{voice}"]
    command += ["-s", str(rng.randint(135, 185)), "-p", str(rng.randint(35, 65)), text]
    wav = subprocess.run(command, check=True, capture_output=True).stdout
    samples, rate = soundfile.read(io.BytesIO(wav), dtype="float32")
    samples = soxr.resample(samples, rate, RATE)
    samples *= 0.5 / np.abs(samples).max()
    end = np.flatnonzero(np.abs(samples) > 0.005)[-1]
    samples = np.pad(samples[:end], [rng.randint(RATE // 20, RATE // 5) for _ in range(2)])
    # Microphones never record digital silence.
    hiss = np.random.default_rng(rng.getrandbits(32)).normal(0, 1, len(samples))
    return np.asarray(samples + hiss * rng.uniform(0.0003, 0.003))


def main(target: Path) -> None:
    rng = random.Random(0)
    (target / "clips").mkdir(parents=True, exist_ok=True)
    manifests: dict[str, list[str]] = {"train": [], "val": []}
    for number, voice in enumerate(VOICES.split()):
        for clip in range(CLIPS_PER_VOICE):
            text = " ".join(choose_words(rng))
            samples = speak(text, voice, rng)
            name = f"clips/{voice.lower()}-{clip:02d}.opus"
            soundfile.write(
                target / name, samples, RATE, format="OGG", subtype="OPUS", compression_level=0.96
            )
            row = {"audio_filepath": name, "text": text, "duration": round(len(samples) / RATE, 3)}
            split = "val" if number % HELD_OUT_EVERY == 3 else "train"
            manifests[split].append(json.dumps(row | {"speaker": voice}) + "\n")
    for split, rows in manifests.items():
        (target / f"{split}.jsonl").write_text("".join(rows), encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "deepspeech_app/data/demo"))
