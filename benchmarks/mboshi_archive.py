"""Make an archive of long recordings from the Mboshi corpus, for running docs/archives.md.

Usage: python -m benchmarks.mboshi_archive FULL_CORPUS_NEWSPLIT TARGET

The training clips of each sitting are joined into one recording. Every fourth sitting, which makes
about an hour, goes into `transcribed` with its text. The others go into `untranscribed`. Every 25th
clip is left out, since the other benchmarks validate on those.
"""

import argparse
from itertools import groupby
from pathlib import Path

import soundfile

from tests.support.runs import write_lines


def text_of(clip: Path, suffix: str) -> str:
    return " ".join(clip.with_suffix(suffix).read_text(encoding="utf-8").split())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("target", type=Path)
    options = parser.parse_args()
    clips = [clip for n, clip in enumerate(sorted(options.corpus.glob("train/*.wav"))) if n % 25]
    sittings = groupby(clips, lambda clip: clip.stem.rpartition("_")[0])
    for number, (name, group) in enumerate(sittings):
        folder = options.target / ("untranscribed" if number % 4 else "transcribed")
        folder.mkdir(parents=True, exist_ok=True)
        lines = []
        with soundfile.SoundFile(folder / f"{name}.wav", "w", 16_000, 1) as audio:
            for clip in group:
                audio.write(soundfile.read(clip)[0])
                lines.append(text_of(clip, ".mb"))  # with its capitals and punctuation
        if not number % 4:
            (folder / f"{name}.txt").write_text("\n".join([*lines, ""]), encoding="utf-8")
    dev = sorted(options.corpus.resolve().glob("dev/*.wav"))
    rows = ({"audio_filepath": str(clip), "text": text_of(clip, ".mb.cleaned")} for clip in dev)
    write_lines(options.target / "dev.jsonl", rows)


if __name__ == "__main__":
    main()
