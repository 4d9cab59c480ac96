import os
import time
from pathlib import Path

import pytest

from deepspeech_app.storage import digests, files
from deepspeech_app.storage.store import open_store, put_bytes
from tests.support.proxy import BUCKET


@pytest.fixture
def reads(monkeypatch):
    calls, original = [], digests.content_digest
    monkeypatch.setattr(digests, "content_digest", lambda f: calls.append(f) or original(f))
    return calls


def settled(path, data):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_bytes(data)
    time.sleep(0.06)


def test_an_unchanged_file_is_read_once(reads):
    settled("a", bytes(100_000))
    assert files.file_digest("a") == files.file_digest(os.path.abspath("a"))
    assert len(reads) == 1


@pytest.mark.parametrize("place", [0, 30_000, 99_999])
def test_any_byte_counts_even_if_the_editor_restores_the_files_time(place):
    settled("a", data := bytearray(100_000))
    before, status = files.file_digest("a"), os.stat("a")
    data[place] = 1
    settled("a", data)
    os.utime("a", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert files.file_digest("a") != before


def test_folders_that_swap_names_swap_their_digests():
    for folder in "ab":
        Path(folder).mkdir()
        Path(folder, "clip").write_text(folder)
    time.sleep(0.06)
    _, second = files.file_digest("a/clip"), files.file_digest("b/clip")
    os.rename("a", "c")
    os.rename("b", "a")
    assert files.file_digest("a/clip") == second


def test_a_file_in_a_bucket_is_fetched_again_only_once_it_changes(cloud, reads):
    folder = f"gs://{BUCKET}/{cloud.folder}"
    for data in (b"first", b"other"):
        put_bytes(open_store(folder), "a", data)
        settled("a", data)
        assert files.file_digest(f"{folder}/a") == files.file_digest("a")
        files.configure()  # as in a new launch
        reads.clear()
        assert files.file_digest(f"{folder}/a") == files.file_digest("a")
        assert not reads
