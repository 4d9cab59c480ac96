"""Packed data, and data in buckets."""

import math
import shutil
import signal
import tarfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import soundfile

from deepspeech_app.audio.decode import read_audio
from deepspeech_app.corpora import DEMO
from deepspeech_app.data.clips import load_clips
from deepspeech_app.data.fingerprints import take_fingerprint
from deepspeech_app.storage.store import get_bytes, open_store, put_bytes
from tests.support import faults, runs
from tests.support.loopback import wait_until
from tests.support.processes import Process, run
from tests.support.proxy import in_every_cloud, in_gcs_and_s3

SMALL = "shard_minutes=0.2"
SHARD = "deepspeech_app.corpora.pack:_write_shard"


def pack(corpus, root):
    """Returns the settings that train on it."""
    for split in ("train", "val"):
        run("pack", f"manifest={corpus}/{split}.jsonl", f"target={root}/{split}", SMALL)
    return [f"data.{split}_manifest={root}/{split}/manifest.jsonl" for split in ("train", "val")]


@pytest.fixture(scope="module")
def packed(corpus, tmp_path_factory):
    pack(corpus, folder := tmp_path_factory.mktemp("packed"))
    return folder


def upload(folder, address):
    store = open_store(address)
    for path in folder.rglob("*.*"):
        put_bytes(store, path.relative_to(folder).as_posix(), path.read_bytes())


@pytest.fixture
def remote(packed, cloud):
    upload(packed, root := f"{cloud.address}-data")
    manifests = [f"data.{name}_manifest={root}/{name}/manifest.jsonl" for name in ("train", "val")]
    return [*manifests, "data.cache_dir=cache"]


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("[!.]*")}


def test_shards_are_tar_files_in_webdatasets_layout(corpus, packed):
    found = {}
    for path in (shards := sorted(packed.glob("train/*.tar"))):
        with tarfile.open(path) as tar:
            found |= {member.name: tar.extractfile(member).read() for member in tar}
    assert len(shards) > 1
    for number, row in enumerate(runs.read_lines(corpus / "train.jsonl")):
        assert found.pop(f"{number:09d}.wav") == (corpus / row["audio_filepath"]).read_bytes()
        assert found.pop(f"{number:09d}.txt").decode() == row["text"]
    assert not found


def test_a_killed_pack_goes_on_where_it_stopped(corpus, packed):
    command = ["pack", f"manifest={corpus}/train.jsonl", "target=out", SMALL]
    run(*command, hooks=[partial(faults.signal_at, SHARD, 2)], code=-9)
    [first] = Path("out").glob("shard*.tar")
    inode = first.stat().st_ino
    assert "out/manifest.jsonl: 24 rows" in run(*command).out
    assert first.stat().st_ino == inode
    assert contents("out") == contents(packed / "train")
    assert "lists other data" in run(*command, f"manifest={corpus}/val.jsonl", code=1).err


def test_every_kind_of_row_keeps_its_samples_and_its_fingerprint():
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, (60_000, 2))
    soundfile.write("stereo.wav", noise, 22_050, "PCM_24")
    for name in ("mono.flac", "mono.mp3", "mono.ogg"):
        soundfile.write(name, noise[:, 0], 16_000)
    rows = [{"audio_filepath": "missing.wav", "text": "gone"}]
    for path in ("stereo.wav", "mono.flac", "mono.mp3", "mono.ogg", f"{DEMO}/clips/adam-00.opus"):
        for part in ({}, {"offset": 0.3}, {"offset": 0.1234, "duration": 0.5}):
            rows.append({"audio_filepath": path, "text": 'é "a"', **part})
    said = run("pack", f"manifest={runs.write_lines('a.jsonl', rows)}", "target=out").err
    assert "a.jsonl:1: missing.wav does not exist" in said
    loose, packed = (load_clips([path]) for path in ("a.jsonl", "out/manifest.jsonl"))
    assert packed.problems == loose.problems
    runs.assert_identical(take_fingerprint(packed), take_fingerprint(loose))
    for row in range(1, len(rows)):
        expected = read_audio(loose.clip(row), 16_000)
        np.testing.assert_array_equal(read_audio(packed.clip(row), 16_000), expected)


@in_every_cloud
def test_a_killed_run_on_a_packed_bucket_ends_on_an_empty_disk_with_the_loose_files_bits(
    tiny, corpus, cloud, uninterrupted
):
    data = pack(corpus, f"{cloud.address}-data")
    upload(corpus / "noise", noise := f"{cloud.address}-noise")
    command = [*tiny, *data, *cloud.arguments(), f"data.augmentation.noise_dir={noise}"]
    command += ["data.cache_dir=run/cache"]
    process = Process(*command, hooks=[partial(faults.hang_at, faults.STEP, 15, Path("hangs"))])
    wait_until(lambda: any("metrics" in request for request in cloud.requests) or process.code)
    process.send(signal.SIGKILL)
    process.wait(-9)
    shutil.rmtree("run")
    assert "Resuming  step 10," in run(*command).err
    runs.assert_same_run(cloud.copy_folder("copy"), uninterrupted())


def test_a_run_moves_from_loose_files_to_a_bucket_and_on_to_shards(
    tiny, corpus, packed, cloud, uninterrupted
):
    stop = {"hooks": [partial(faults.signal_at, faults.STEP, 8, signal.SIGTERM)], "code": 143}
    upload(corpus, cloud.address)
    run(*tiny, **stop)
    names = ("train", "val")
    run(*tiny, *(f"data.{n}_manifest={cloud.address}/{n}.jsonl" for n in names), **stop)
    run(*tiny, *(f"data.{n}_manifest={packed}/{n}/manifest.jsonl" for n in names))
    runs.assert_same_run("run", uninterrupted())


def test_commands_take_manifests_by_address(corpus, cloud, remote, uninterrupted):
    upload(corpus, cloud.address)
    model = f"model.model_path={uninterrupted()}"
    expected = run("evaluate", model, f"test_manifest={corpus}/val.jsonl").out
    for manifest in (f"{cloud.address}/val.jsonl", remote[1].partition("=")[2]):
        assert run("evaluate", model, f"test_manifest={manifest}").out == expected
        run("check", f"manifest={manifest}")


@in_gcs_and_s3
def test_faulty_reads_and_a_tiny_cache_change_nothing(tiny, cloud, remote, uninterrupted):
    kinds = [503, "reset", "cut", "corrupt", 404]
    added = [cloud.add(kind, "download.*tar", skip=7 * n) for n, kind in enumerate(kinds)]
    run(*tiny, *remote, "data.cache_gb=0.0002")
    runs.assert_same_run("run", uninterrupted())
    assert all(fault.hits for fault in added)
    assert 0 < sum(path.stat().st_size for path in Path("cache").glob("*.cached")) <= 200_000


def test_a_row_is_fetched_once_and_a_damaged_copy_again(tiny, cloud, remote, uninterrupted):
    def fetches():
        return sum(r.startswith("download") and r.endswith(".tar") for r in cloud.requests)

    run(*tiny, *remote, hooks=[partial(faults.signal_at, faults.STEP, 15)], code=-9)
    assert fetches() == 29 + 2  # and one byte of each set, to see that its shards are there
    runs.flip_byte(next(Path("cache").glob("*.cached")))
    run(*tiny, *remote)
    assert fetches() == 29 + 2 + 1
    runs.assert_same_run("run", uninterrupted())


def test_a_signal_works_while_a_read_hangs(tiny, cloud, remote):
    hung = cloud.add("hold", "download.*val/shard", times=math.inf, skip=1)
    process = Process(*tiny, *remote)
    wait_until(lambda: hung.hits)
    process.send(signal.SIGTERM)
    assert "Saved at step 10" in process.wait(143, seconds=15).err


def test_a_damaged_shard_is_named_and_packing_again_mends_it(
    tiny, corpus, cloud, remote, uninterrupted
):
    store = open_store(f"{cloud.address}-data/val")
    name = next(name for name in store.list() if name.endswith(".tar"))
    data = bytearray(get_bytes(store, name))
    data[5000] ^= 1
    put_bytes(store, name, bytes(data))
    assert f"{name} is damaged in bytes 512 to" in run(*tiny, *remote, code=1).err
    assert "is damaged" in run("check", f"manifest={store.address}/manifest.jsonl", code=1).out
    store.delete(name)
    run("pack", f"manifest={corpus}/val.jsonl", f"target={store.address}", SMALL)
    assert "Resuming  step 10," in run(*tiny, *remote).err
    runs.assert_same_run("run", uninterrupted())


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ((403, "manifest"), "permission denied"),
        ((403, "shard"), "permission denied"),
        (None, "No such file"),
    ],
)
def test_data_that_was_never_readable_is_an_error_at_once(tiny, cloud, remote, fault, message):
    if fault:
        cloud.add(*fault, times=math.inf)
    else:
        remote.append(f"data.train_manifest={cloud.address}/typo.jsonl")
    assert message in Process(*tiny, *remote).wait(1, seconds=20).err
