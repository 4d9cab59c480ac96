import math
import os
import time
from functools import partial

import pytest
from google.cloud import storage
from google.oauth2.credentials import Credentials

from deepspeech_app.errors import DamagedFileError, StoreError, StoreUnavailableError
from deepspeech_app.storage import transfer
from deepspeech_app.storage.store import folders_with, get_bytes, open_store, put_bytes
from tests.support.proxy import BUCKET, PAGE_SIZE, in_every_cloud, in_gcs_and_s3

DATA = os.urandom(50_000)


def put(store, name, data=DATA, **options):
    store.put(name, lambda file: file.write(data), **options)


def get(store, name):
    with store.get(name) as file:
        return file.read()


@pytest.fixture(params=["file", "gcs", "s3", "oss"])
def root(request, tmp_path, open_cloud):
    return str(tmp_path) if request.param == "file" else open_cloud(request.param).address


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


def test_a_guard_that_refuses_leaves_what_was_there(root):
    store = open_store(root)
    put(store, "a")
    with pytest.raises(ZeroDivisionError):
        put(store, "a", b"new", replace=True, guard=lambda: 1 / 0)
    assert get(store, "a") == DATA
    put(store, "a", b"new", replace=True, guard=lambda: None)
    assert get(store, "a") == b"new"


def test_any_name_and_an_empty_file_are_kept(root):
    store, name = open_store(root), "é +%20#?&.wav"
    put(store, name, b"", replace=True, guard=lambda: None)
    assert (store.list(), get(store, name)) == ([name], b"")


@pytest.fixture
def bucket(cloud):
    return open_store(cloud.address, timeout=0.5, deadline=10)


@in_every_cloud
@pytest.mark.parametrize("kind", [429, 503, "reset", "stall", "lose_reply", "corrupt"])
def test_an_upload_gets_through(cloud, bucket, kind):
    for replace, data in ((False, DATA), (True, DATA[::-1])):
        fault = cloud.add(kind, "upload")
        put(bucket, "a", data, replace=replace)
        assert fault.hits == 1
        assert get(bucket, "a") == data


@in_gcs_and_s3
@pytest.mark.parametrize(
    ("kind", "chunk"), [(503, 1), (404, 1), (404, 2), ("lose_reply", 1), ("lose_reply", 2)]
)
def test_a_large_upload_survives_a_failed_chunk(cloud, monkeypatch, kind, chunk):
    monkeypatch.setattr(transfer, "CHUNK_BYTES", 5 << 20)
    data, fault = os.urandom(9 << 20), cloud.add(kind, "upload", skip=chunk)
    put(store := open_store(cloud.address), "a", data)
    assert fault.hits == 1
    assert get(store, "a") == data


@in_every_cloud
def test_a_large_upload_is_create_only_too(cloud, monkeypatch):
    monkeypatch.setattr(transfer, "CHUNK_BYTES", 5 << 20)
    put(store := open_store(cloud.address), "a")
    with pytest.raises(FileExistsError):
        put(store, "a", bytes(9 << 20))
    assert get(store, "a") == DATA


@pytest.mark.parametrize("cloud", ["s3"], indirect=True)
def test_an_upload_begins_again_after_s3_reports_a_race(cloud, bucket):
    fault = cloud.add(409, "upload")
    put(bucket, "a")
    assert (fault.hits, get(bucket, "a")) == (1, DATA)


@in_gcs_and_s3
def test_a_write_that_comes_between_makes_the_guard_run_again(bucket):
    calls = []

    def guard():
        calls.append(1)
        if len(calls) > 1:
            raise ZeroDivisionError
        put_bytes(bucket, "a", b"newer")

    put(bucket, "a")
    with pytest.raises(ZeroDivisionError):
        put_bytes(bucket, "a", b"older", guard)
    assert get(bucket, "a") == b"newer"


@in_every_cloud
@pytest.mark.parametrize("kind", [503, "reset", "cut", "corrupt"])
def test_a_download_is_retried(cloud, bucket, kind):
    put(bucket, "a")
    fault = cloud.add(kind, "download", times=2)
    assert get(bucket, "a") == DATA
    assert fault.hits == 2


@in_gcs_and_s3
@pytest.mark.parametrize("kind", [503, "reset", "cut"])
def test_a_range_is_retried(cloud, bucket, kind):
    put(bucket, "a")
    fault = cloud.add(kind, "download", times=2)
    assert (bucket.get_range("a", 100, 9000), fault.hits) == (DATA[100:9100], 2)


@in_gcs_and_s3
@pytest.mark.parametrize(
    ("kind", "error"), [("cut", StoreUnavailableError), ("corrupt", DamagedFileError)]
)
def test_only_a_whole_download_can_count_as_damaged(cloud, bucket, kind, error):
    put(bucket, "a")
    cloud.add(kind, "download", times=math.inf)
    with pytest.raises(error):
        open_store(cloud.address, deadline=0.2).get("a")


@in_gcs_and_s3
def test_a_lost_reply_to_a_delete_is_success(cloud, bucket):
    put(bucket, "a")
    cloud.add("lose_reply", "delete")
    bucket.delete("a")
    assert bucket.list() == []


@in_gcs_and_s3
@pytest.mark.parametrize("kind", [503, "reset"])
def test_retries_end_at_the_deadline(cloud, kind):
    store = open_store(cloud.address, deadline=0.2)
    cloud.add(kind, times=math.inf)
    for use in (store.list, partial(put, store, "a"), partial(store.get, "a")):
        with pytest.raises(StoreUnavailableError):
            use()


@in_every_cloud
def test_a_missing_bucket_is_not_a_missing_file(cloud):
    with pytest.raises(StoreError, match="no such bucket"):
        open_store(f"{cloud.scheme}://elsewhere/run").get("a")


@in_every_cloud
def test_a_403_shows_its_reason(cloud, bucket):
    cloud.add(403, times=math.inf)
    for use in (bucket.list, partial(put, bucket, "a"), partial(bucket.get_range, "a", 0, 1)):
        with pytest.raises(StoreError, match=r"permission denied \(403: Injected\)"):
            use()


@pytest.mark.parametrize("kind", [400, "reset"])
def test_a_failed_refresh_of_the_access_token_is_retried(cloud, monkeypatch, kind):
    client = {"client_id": "made-up", "client_secret": "made-up", "refresh_token": "made-up"}
    credentials = Credentials(None, token_uri=f"{cloud.url}/token", **client)
    monkeypatch.setattr(storage, "Client", partial(storage.Client, credentials=credentials))
    put(store := open_store(cloud.address), "a")
    credentials.token, fault = None, cloud.add(kind, "token")
    put(store, "b")
    assert (fault.hits, store.list()) == (1, ["a", "b"])


@in_every_cloud
def test_a_bucket_that_bills_deleted_files_is_pointed_out(cloud, bucket):
    assert bucket.retention_warning() is None
    cloud.keeps_deleted = True
    assert f"{cloud.scheme}://{BUCKET} " in bucket.retention_warning()
    cloud.add(403, times=math.inf)
    assert bucket.retention_warning() is None


def test_a_byte_range_is_read_and_ends_with_the_file(root):
    store = open_store(root)
    put(store, "a")
    assert store.get_range("a", 0, 1) == DATA[:1]
    assert store.get_range("a", 1234, 5000) == DATA[1234:6234]
    assert store.get_range("a", 49_990, 100) == DATA[-10:]
    assert store.get_range("a", 60_000, 100) == b""
    with pytest.raises(FileNotFoundError):
        store.get_range("b", 0, 1)


def test_a_stamp_changes_with_the_content_alone(root):
    store = open_store(root)
    with pytest.raises(FileNotFoundError):
        store.stamp("a")
    put(store, "a")
    before = store.stamp("a")
    get(store, "a")
    assert open_store(root).stamp("a") == before
    put(store, "a", DATA[::-1], replace=True)
    assert store.stamp("a") != before


@in_every_cloud
def test_a_stamp_takes_one_request_and_no_download(cloud, bucket):
    put(bucket, "a")
    cloud.requests.clear()
    bucket.stamp("a")
    assert cloud.requests == [f"get {cloud.folder}/a"]


def test_a_stamp_sees_an_edit_that_keeps_the_size_and_the_date(tmp_path):
    path = tmp_path / "a"
    path.write_bytes(b"one")
    written = path.stat()
    before = open_store(str(tmp_path)).stamp("a")
    time.sleep(0.02)  # the clock of a file system ticks coarsely
    path.write_bytes(b"two")
    os.utime(path, ns=(written.st_atime_ns, written.st_mtime_ns))
    assert open_store(str(tmp_path)).stamp("a") != before


def test_folders_with_a_file_are_found_at_any_depth(root):
    for folder, name in (("a", "x"), ("b/c", "x"), ("d", "xx")):
        put(open_store(f"{root}/{folder}"), name, b"")
    assert sorted(folders_with(open_store(root), "x")) == ["a", "b/c"]


def test_an_unknown_scheme_is_named():
    with pytest.raises(StoreError, match="ftp://host/run: an address must start with one of gs://"):
        open_store("ftp://host/run")
