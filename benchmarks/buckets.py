"""Training on packed data in an emulated bucket that adds 50 ms to every request.

Usage: python -m benchmarks.buckets [--manifest data/an4/train.jsonl] [--stores gcs s3]
Needs the packages that `make test` installs. The manifest's audio must be wav files.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO

from benchmarks.measure import time_to_first_step
from deepspeech_app.config.commands import PackConfig
from deepspeech_app.corpora.pack import MANIFEST, pack
from deepspeech_app.storage import files
from deepspeech_app.storage.store import Store, get_bytes, open_store
from tests.support import gcs, runs, s3
from tests.support.loopback import stay_on_loopback
from tests.support.proxy import Proxy

LATENCY, ROWS = 0.05, 1_000_000


@contextmanager
def open_bucket(kind: str) -> Iterator[Proxy]:
    cls = {"gcs": gcs.GcsProxy, "s3": s3.S3Proxy, "oss": s3.OssProxy}[kind]
    with (gcs if kind == "gcs" else s3).emulator() as port, cls(port) as proxy:
        os.environ.update(proxy.environment)
        files.configure()
        yield proxy


def pack_into(proxy: Proxy, manifest: Path) -> str:
    target = f"{proxy.address}-{manifest.stem}"
    pack(PackConfig(str(manifest), target, shard_minutes=10), lambda _: None)
    return f"{target}/{MANIFEST}"


def folder_bytes(folder: Path) -> int:
    total = 0
    for path in folder.glob("*"):
        with suppress(FileNotFoundError):
            total += path.stat().st_size
    return total


def waiting_and_cache(manifest: str, corpus_bytes: int, folder: Path) -> str:
    """Two epochs of the default model, with a cache of a tenth of the corpus."""
    limit, peak = corpus_bytes / 10, 0
    command = [sys.executable, "train.py", f"data.train_manifest={manifest}", "training.epochs=2"]
    command += [f"data.cache_dir={folder}/cache", f"data.cache_gb={limit / 1e9}"]
    command += [f"checkpointing.save_folder={folder}/run", "visualization.log_every=1"]
    # The emulator and the proxy have the other core.
    with subprocess.Popen([*command, "training.threads=1"], stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, folder_bytes(folder / "cache"))
            time.sleep(0.1)
    assert process.returncode == 0
    steps = runs.events(folder / "run", "step")
    waited, seconds, audio = (
        sum(row[key] for row in steps) for key in ("wait_seconds", "seconds", "audio_seconds")
    )
    return (
        f"{audio / seconds:.0f} audio s/s, waits {waited / seconds:.1%}; the cache peaks at "
        f"{peak / 1e6:.2f} MB of {limit / 1e6:.2f}, for a corpus of {corpus_bytes / 1e6:.0f}"
    )


def write_huge_manifest(store: Store, rows: list[dict], file: IO[bytes]) -> None:
    """So that no two rows are the same, each repeat takes in one more of the bytes that follow."""
    shard = cache(lambda name: get_bytes(store, name))
    rows = [dict(row) for row in rows]
    for number in range(ROWS):
        row = rows[number % len(rows)]
        file.write(json.dumps(row).encode() + b"\n")
        end = row["byte_offset"] + row["bytes"]
        row["crc32"] = zlib.crc32(shard(row["shard"])[end : end + 1], row["crc32"])
        row["bytes"] += 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--manifest", type=Path, default="data/an4/train.jsonl")
    parser.add_argument("--stores", nargs="+", choices=["gcs", "s3", "oss"], default=["gcs", "s3"])
    options = parser.parse_args()
    stay_on_loopback()
    for kind in options.stores:
        with open_bucket(kind) as proxy, tempfile.TemporaryDirectory() as temporary:
            manifest, folder = pack_into(proxy, options.manifest), Path(temporary)
            store = open_store(manifest.removesuffix(MANIFEST), timeout=120, deadline=600)
            rows = [json.loads(line) for line in get_bytes(store, MANIFEST).splitlines()]
            store.put("huge.jsonl", lambda file, s=store, r=rows: write_huge_manifest(s, r, file))
            proxy.latency, size = LATENCY, sum(row["bytes"] for row in rows)
            print(f"{kind}: {waiting_and_cache(manifest, size, folder)}", flush=True)
            huge = f"data.train_manifest={store.address}/huge.jsonl", f"data.cache_dir={folder}/new"
            print(
                f"{kind}, {ROWS:,} rows: {time_to_first_step(folder / 'huge', *huge)}", flush=True
            )


if __name__ == "__main__":
    main()
