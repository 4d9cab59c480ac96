import math
import os

import pytest

from deepspeech_app.errors import DamagedCheckpointError, StoreError, StoreUnavailableError
from deepspeech_app.storage import gcs
from deepspeech_app.storage.gcs import GcsStore
from deepspeech_app.storage.store import get_bytes, open_store, put_bytes
from tests.support.gcs import BUCKET, PAGE_SIZE

DATA = os.urandom(50_000)


def put(store, name, data=DATA, **options):
    store.put(name, lambda file: file.write(data), **options)


def get(store, name):
    with store.get(name) as file:
        return file.read()


@pytest.fixture(params=["file", "gcs"])
def root(request, tmp_path):
    if request.param == "file":
        return str(tmp_path)
    return f"gs://{BUCKET}/{request.getfixturevalue('cloud').folder}"


def test_the_contract(root):
    store = open_store(f"{root}/run1")
    assert store.list() == []
    with pytest.raises(FileNotFoundError):
        store.get("a")
    put(store, "a")
    with pytest.raises(FileExistsError):
        put(store, "a", b"other")
    assert get(store, "a") == DATA
    put_bytes(store, "a", b"new")
    assert get_bytes(store, "a") == b"new"
    store.delete("a")
    store.delete("a")
    assert store.list() == []


def test_a_write_that_fails_leaves_what_was_there(root):
    store = open_store(root)
    put(store, "a")
    with pytest.raises(ZeroDivisionError):
        store.put("a", lambda file: file.write(b"half") / 0, replace=True)
    assert (store.list(), get(store, "a")) == (["a"], DATA)


def test_a_listing_is_whole_sorted_and_of_this_folder_alone(root):
    names = [f"file{number}" for number in range(2 * PAGE_SIZE + 1)]
    for name in reversed(names):
        put(open_store(f"{root}/run1/"), name, b"")
    put(open_store(f"{root}/run10"), "beside", b"")
    put(open_store(f"{root}/run1/inner"), "below", b"")
    assert open_store(f"{root}/run1").list() == names


@pytest.fixture
def bucket(cloud):
    return GcsStore(BUCKET, cloud.folder, timeout=0.7, deadline=10)


@pytest.mark.parametrize("kind", [429, 503, "reset", "stall", "lose_reply", "corrupt"])
@pytest.mark.parametrize("replace", [False, True])
def test_an_upload_gets_through(cloud, bucket, kind, replace):
    fault = cloud.add(kind, "upload")
    put(bucket, "a", replace=replace)
    assert fault.hits == 1
    assert get(bucket, "a") == DATA


@pytest.mark.parametrize("kind", [503, 410, "lose_reply"])
@pytest.mark.parametrize("chunk", [1, 3])
def test_a_large_upload_survives_a_failed_chunk(cloud, bucket, monkeypatch, kind, chunk):
    monkeypatch.setattr(gcs, "_CHUNK_BYTES", 4 << 20)
    data, fault = os.urandom(12 << 20), cloud.add(kind, "upload", skip=chunk)
    put(GcsStore(BUCKET, cloud.folder), "a", data)
    assert fault.hits == 1
    assert get(bucket, "a") == data


@pytest.mark.parametrize("kind", [503, "reset", "cut", "corrupt"])
def test_a_download_is_retried(cloud, bucket, kind):
    put(bucket, "a")
    fault = cloud.add(kind, "download", times=2)
    assert get(bucket, "a") == DATA
    assert fault.hits == 2


@pytest.mark.parametrize("kind", ["cut", "corrupt"])
def test_a_download_that_never_arrives_whole_counts_as_damaged(cloud, bucket, kind):
    put(bucket, "a")
    cloud.add(kind, "download", times=math.inf)
    with pytest.raises(DamagedCheckpointError):
        GcsStore(BUCKET, cloud.folder, deadline=0.3).get("a")


def test_a_lost_reply_to_a_delete_is_success(cloud, bucket):
    put(bucket, "a")
    cloud.add("lose_reply", "delete")
    bucket.delete("a")
    assert bucket.list() == []


@pytest.mark.parametrize("kind", [503, "reset"])
@pytest.mark.parametrize("use", [GcsStore.list, lambda s: put(s, "a"), lambda s: s.get("a")])
def test_retries_end_at_the_deadline(cloud, kind, use):
    cloud.add(kind, times=math.inf)
    with pytest.raises(StoreUnavailableError):
        use(GcsStore(BUCKET, cloud.folder, deadline=0.3))


def test_a_missing_bucket_is_not_a_missing_file(cloud):
    with pytest.raises(StoreError, match="no such bucket"):
        GcsStore("elsewhere", "run").get("a")


def test_a_byte_range_is_read_and_ends_with_the_file(root):
    store = open_store(root)
    put(store, "a")
    assert store.get_range("a", 0, 1) == DATA[:1]
    assert store.get_range("a", 1234, 5000) == DATA[1234:6234]
    assert store.get_range("a", 49_990, 100) == DATA[-10:]
    assert store.get_range("a", 60_000, 100) == b""
    with pytest.raises(FileNotFoundError):
        store.get_range("b", 0, 1)


def test_folders_with_a_file_are_found_at_any_depth(root):
    for folder, name in (("a", "x"), ("b/c", "x"), ("d", "xx")):
        put(open_store(f"{root}/{folder}"), name, b"")
    assert sorted(open_store(root).folders_with("x")) == ["a", "b/c"]


def test_an_unknown_scheme_is_named():
    with pytest.raises(StoreError, match="ftp://host/run: an address must start with gs://"):
        open_store("ftp://host/run")
