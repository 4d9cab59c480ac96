"""CMU AN4: people spelling out names, addresses and numbers."""

import re
from collections.abc import Iterator
from pathlib import Path

from deepspeech_app.data.corpora.recording import Recording, find_root
from deepspeech_app.errors import UserError

URL = "https://huggingface.co/datasets/espnet/an4/resolve/main/an4_sphere.tar.gz"

_LINE = re.compile(r"(?:<s>)?(?P<text>.*?)(?:</s>)?\s*\((?P<name>[^()]+)\)")


def read_an4(source: Path) -> dict[str, list[Recording]]:
    root = find_root(source, "etc/an4_train.fileids", "AN4")
    return {split: list(_read_split(root, split)) for split in ("train", "test")}


def _read_split(root: Path, split: str) -> Iterator[Recording]:
    listed = (root / f"etc/an4_{split}.fileids").read_text().split()
    files = {Path(name).name: root / "wav" / name for name in listed}
    transcription = root / f"etc/an4_{split}.transcription"
    for number, line in enumerate(transcription.read_text().splitlines(), 1):
        if not line.strip():
            continue
        match = _LINE.fullmatch(line.strip())
        if not match or match["name"] not in files:
            raise UserError(f"{transcription}:{number}: expected `TEXT (a listed file's name)`.")
        stem = files[match["name"]]
        sphere = stem.with_suffix(".sph")
        path = sphere if sphere.exists() else stem.with_suffix(".wav")
        yield Recording(path, match["text"].strip(), speaker=stem.parent.name)
