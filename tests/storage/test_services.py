"""Where real services differ from their emulators. The proxy imitates each habit."""

import datetime
import ipaddress
import math
import os
from functools import partial
from pathlib import Path

import boto3
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from google.cloud import storage
from google.oauth2.credentials import Credentials

from deepspeech_app.errors import DamagedFileError, StoreError, StoreUnavailableError
from deepspeech_app.storage import transfer
from deepspeech_app.storage.store import get_bytes, open_store, put_bytes
from tests.support.proxy import BUCKET, in_gcs_and_s3

DATA = os.urandom(50_000)

in_s3 = pytest.mark.parametrize("cloud", ["s3"], indirect=True)


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr(transfer, "PAUSE_SECONDS", 0)


def create(store, name, data=DATA):
    store.put(name, lambda file: file.write(data))


def replace_guarded(store, name, data):
    put_bytes(store, name, data, guard=lambda: None)


def count(cloud, action):
    return sum(request.startswith(action) for request in cloud.requests)


def assert_final(use, message):
    """A run would wait for ever after a StoreUnavailableError."""
    with pytest.raises(StoreError, match=message) as caught:
        use()
    assert not isinstance(caught.value, StoreUnavailableError)


@in_s3
@pytest.mark.parametrize("spelling", ["bare", "quoted"])
def test_a_replace_stays_conditional_with_either_spelling_of_an_etag(cloud, spelling):
    cloud.etag_spellings = [spelling]
    store = open_store(cloud.address)
    create(store, "a")
    replace_guarded(store, "a", b"second")
    cloud.requests.clear()
    replace_guarded(store, "a", b"third")
    assert count(cloud, "upload") == 1

    def overtake_once():
        if get_bytes(store, "a") == b"newer":
            raise ZeroDivisionError
        put_bytes(store, "a", b"newer")

    with pytest.raises(ZeroDivisionError):
        put_bytes(store, "a", b"older", overtake_once)
    assert get_bytes(store, "a") == b"newer"


@pytest.mark.parametrize(
    ("cloud", "status"), [("gcs", 412), ("s3", 412), ("s3", 409)], indirect=["cloud"]
)
def test_a_precondition_that_keeps_failing_is_an_error_and_no_outage(cloud, status):
    store = open_store(cloud.address)
    create(store, "a")
    cloud.add(status, "upload", times=math.inf)
    assert_final(partial(replace_guarded, store, "a", b"new"), "precondition keeps failing")
    assert_final(partial(create, store, "b"), "precondition keeps failing")


@in_s3
@pytest.mark.parametrize("headers", [["if-match", "if-none-match"], ["if-match"]])
def test_a_service_without_conditional_writes_is_handled_as_oss_is(cloud, headers):
    cloud.missing_headers = headers
    store = open_store(cloud.address)
    create(store, "a")
    with pytest.raises(FileExistsError):
        create(store, "a", b"other")
    replace_guarded(store, "a", b"new")
    assert not store.has_preconditions

    def refuse_once_the_data_is_sent():
        if count(cloud, "upload"):
            raise ZeroDivisionError

    cloud.requests.clear()
    with pytest.raises(ZeroDivisionError):
        put_bytes(store, "a", b"stale", refuse_once_the_data_is_sent)
    assert get_bytes(store, "a") == b"new"


@in_s3
def test_a_501_for_a_plain_write_is_an_error(cloud):
    cloud.add(501, "upload", times=math.inf)
    assert_final(partial(create, open_store(cloud.address), "a"), "501")


@in_s3
def test_an_etag_that_only_looks_like_an_md5_costs_one_download(cloud):
    cloud.has_md5_etags = False
    store = open_store(cloud.address)
    create(store, "a")
    create(store, "b")
    replace_guarded(store, "a", b"new")
    assert (count(cloud, "upload"), count(cloud, "download")) == (3, 1)
    assert get_bytes(store, "a") == b"new"
    cloud.add("corrupt", "download", times=math.inf)
    with pytest.raises(DamagedFileError):
        store.get("b")


@in_s3
def test_parts_may_have_such_etags_too(cloud):
    cloud.has_md5_etags = False
    store = open_store(cloud.address)
    store.has_preconditions = False  # so that even a small file goes in parts
    replace_guarded(store, "a", DATA)
    assert (count(cloud, "begin"), get_bytes(store, "a")) == (1, DATA)


@in_s3
@pytest.mark.parametrize("has_md5_etags", [True, False])
def test_another_programs_file_is_read_whatever_its_etag(cloud, has_md5_etags):
    cloud.has_md5_etags = has_md5_etags
    theirs = {"Key": f"{cloud.folder}/a", "Body": DATA, "Metadata": {"md5": "in+base64=="}}
    boto3.Session().client("s3").put_object(Bucket=BUCKET, **theirs)
    cloud.add("corrupt", "download")
    assert get_bytes(open_store(cloud.address), "a") == DATA


@in_s3
def test_damage_is_found_on_a_service_that_ignores_content_md5(cloud):
    cloud.checks_content_md5 = False
    fault = cloud.add("corrupt", "upload")
    store = open_store(cloud.address)
    create(store, "a")
    assert (fault.hits, get_bytes(store, "a")) == (1, DATA)


@in_s3
def test_a_range_is_cut_out_of_a_reply_with_the_whole_object(cloud):
    cloud.has_ranges = False
    store = open_store(cloud.address)
    data = os.urandom(1_200_000)
    create(store, "a", data)
    for start, size in ((0, 1), (1_048_000, 2000), (1_199_990, 100), (1_300_000, 100)):
        assert store.get_range("a", start, size) == data[start : start + size]


def write_keys(key):
    text = f"[default]\naws_access_key_id = {key}\naws_secret_access_key = made-up\n"
    Path("credentials").write_text(text)


@pytest.fixture
def store_with_old_keys(cloud, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", "credentials")
    write_keys("old")

    def open_and_expire(deadline):
        store = open_store(cloud.address, deadline=deadline)
        create(store, "a")
        cloud.expired_keys = ["old"]
        return store

    return open_and_expire


@in_s3
@pytest.mark.parametrize("first", ["list", "stamp"])  # the reply to a HEAD names no reason
def test_expired_keys_are_read_again_from_their_file(store_with_old_keys, first):
    store = store_with_old_keys(deadline=10)
    write_keys("new")
    assert store.list() if first == "list" else store.stamp("a")
    assert get_bytes(store, "a") == DATA


@in_s3
def test_keys_that_stay_expired_are_an_error_that_says_so(cloud, store_with_old_keys):
    store = store_with_old_keys(deadline=0.1)
    assert_final(partial(create, store, "b"), "credentials have expired")
    assert_final(partial(replace_guarded, store, "a", b"new"), "credentials have expired")
    cloud.requests.clear()
    assert_final(open_store(cloud.address).list, "credentials have expired")
    assert len(cloud.requests) == 2  # keys that never worked are not waited for


@in_s3
def test_keys_past_their_stated_expiry_are_an_error_that_says_so(cloud, monkeypatch):
    monkeypatch.setenv("AWS_CREDENTIAL_EXPIRATION", "2020-01-01T00:00:00Z")
    assert_final(open_store(cloud.address).list, "credentials have expired")


@pytest.mark.parametrize(("fault", "is_outage"), [(400, False), ("reset", True)])
def test_only_a_refusal_to_renew_googles_token_ends_the_waiting(
    cloud, monkeypatch, fault, is_outage
):
    client = {"client_id": "made-up", "client_secret": "made-up", "refresh_token": "made-up"}
    credentials = Credentials(None, token_uri=f"{cloud.url}/token", **client)
    monkeypatch.setattr(storage, "Client", partial(storage.Client, credentials=credentials))
    store = open_store(cloud.address, deadline=0.1)
    create(store, "a")
    credentials.token = None
    cloud.add(fault, "token", times=math.inf)
    for use in (store.list, partial(create, store, "b"), partial(store.get_range, "a", 0, 1)):
        if is_outage:
            with pytest.raises(StoreUnavailableError):
                use()
        else:
            assert_final(use, "have expired")


def write_certificate(path):
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=loopback")
    now = datetime.datetime.now(datetime.UTC)
    day = datetime.timedelta(days=1)
    host = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(host, critical=False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(certificate.public_bytes(pem) + secret)


@in_gcs_and_s3
def test_a_tls_error_in_the_middle_of_a_download_is_retried(cloud, monkeypatch, tmp_path):
    create(open_store(cloud.address), "a")
    certificate = tmp_path / "loopback.pem"
    write_certificate(certificate)
    cloud.use_tls(certificate)
    trust = dict.fromkeys(("AWS_CA_BUNDLE", "REQUESTS_CA_BUNDLE"), str(certificate))
    for name, value in (cloud.environment | trust).items():
        monkeypatch.setenv(name, value)
    store = open_store(cloud.address)
    fault = cloud.add("break_tls", "download")
    assert (get_bytes(store, "a"), fault.hits) == (DATA, 1)
    fault = cloud.add("break_tls", "download")
    assert (store.get_range("a", 100, 40_000), fault.hits) == (DATA[100:40_100], 1)
