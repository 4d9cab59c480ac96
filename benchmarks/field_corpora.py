"""Write train.jsonl, val.jsonl and test.jsonl for the Mboshi or the Quechua corpus.

Usage: python -m benchmarks.field_corpora mboshi FULL_CORPUS_NEWSPLIT TARGET
       python -m benchmarks.field_corpora quechua QUE_SPA_CLEAN TARGET

Mboshi validates on every 25th training clip, and is tested on `dev`. Quechua validates on the
speakers who say least, and is tested on `valid`.
"""

import argparse
from collections import Counter
from pathlib import Path

from tests.support.runs import write_lines

Row = dict[str, str]

VALIDATION_SECONDS = 600  # of Quechua


def mboshi_rows(folder: Path) -> list[Row]:
    return [
        {
            "audio_filepath": str(clip),
            "text": " ".join(clip.with_suffix(".mb.cleaned").read_text("utf-8").split()),
        }
        for clip in sorted(folder.glob("*.wav"))
    ]


def mboshi(corpus: Path) -> dict[str, list[Row]]:
    rows = mboshi_rows(corpus / "train")
    train = [row for number, row in enumerate(rows) if number % 25]
    return {"train": train, "val": rows[::25], "test": mboshi_rows(corpus / "dev")}


def quechua_rows(folder: Path) -> tuple[list[Row], Counter[str]]:
    """A folder's rows, and each speaker's seconds."""
    segments = (folder / "txt/segments").read_text("utf-8").splitlines()
    texts = (folder / f"txt/{folder.name}.que").read_text("utf-8").splitlines()
    rows = []
    seconds = Counter()
    for segment, text in zip(segments, texts, strict=True):
        path, *names, start, end = segment.split()
        speaker = " ".join(names)
        rows.append({"audio_filepath": str(folder / path), "text": text, "speaker": speaker})
        seconds[speaker] += float(end) - float(start)
    return rows, seconds


def quechua(corpus: Path) -> dict[str, list[Row]]:
    rows, seconds = quechua_rows(corpus / "train")
    held_out = []
    for speaker in sorted(seconds, key=lambda speaker: (seconds[speaker], speaker)):
        if sum(seconds[each] for each in held_out) < VALIDATION_SECONDS:
            held_out.append(speaker)
    return {
        "train": [row for row in rows if row["speaker"] not in held_out],
        "val": [row for row in rows if row["speaker"] in held_out],
        "test": quechua_rows(corpus / "valid")[0],
    }


def main() -> None:
    corpora = {"mboshi": mboshi, "quechua": quechua}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=corpora)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("target", type=Path)
    options = parser.parse_args()
    options.target.mkdir(parents=True, exist_ok=True)
    for split, rows in corpora[options.name](options.corpus.resolve()).items():
        write_lines(options.target / f"{split}.jsonl", rows)
        print(f"{split}: {len(rows)} clips")


if __name__ == "__main__":
    main()
