import io
import os
import tarfile
import threading
import zipfile
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from deepspeech_app.corpora.archives import unpack
from deepspeech_app.corpora.download import download
from deepspeech_app.errors import UserError

DATA = os.urandom(300_000)


@contextmanager
def serving(handler):
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def write_tar(name, members, **attributes):
    """`members` are contents by name."""
    with tarfile.open(name, "w:gz", compresslevel=0) as tar:
        for path, data in members.items():
            member = tarfile.TarInfo(path)
            member.size = len(data)
            for key, value in attributes.items():
                setattr(member, key, value)
            tar.addfile(member, io.BytesIO(data))
    return Path(name)


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_a_download_goes_on_after_a_cut(honours_ranges):
    starts = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            start = int(self.headers.get("Range", "bytes=0-")[6:-1])
            starts.append(start)
            start *= honours_ranges
            self.send_response_only(206 if start else 200)
            self.send_header("Content-Length", str(len(DATA) - start))
            self.end_headers()
            self.wfile.write(DATA[start : 200_000 if len(starts) == 1 else None])

    with serving(Handler) as url:
        path = download(f"{url}/a.tar", Path("into"))
    assert path.read_bytes() == DATA
    assert starts[1] > 100_000


@pytest.mark.parametrize("kind", ["parent", "absolute", "link", "zip"])
def test_an_archive_cannot_write_outside_the_target(kind, tmp_path):
    name = {"absolute": f"{tmp_path}/escaped", "link": "out/escaped"}.get(kind, "../../escaped")
    archive = Path("a.zip" if kind == "zip" else "a.tar")
    if kind == "zip":
        with zipfile.ZipFile(archive, "w") as zipped:
            zipped.writestr(name, "")
    else:
        with tarfile.open(archive, "w") as tar:
            if kind == "link":
                link = tarfile.TarInfo("out")
                link.type, link.linkname = tarfile.SYMTYPE, "../.."
                tar.addfile(link)
            tar.addfile(tarfile.TarInfo(name), io.BytesIO())
    with suppress(UserError):
        unpack(archive, Path("into"))
    assert not Path("escaped").exists()


def test_a_tar_file_is_unpacked_without_the_filters_that_python_3_11_2_lacks(monkeypatch):
    for name in ("data_filter", "tar_filter"):
        monkeypatch.delattr(tarfile, name, raising=False)
    archive = write_tar("a.tgz", {"./b/../c/d.wav": DATA, "/e.txt": b"e"}, mode=0o6777)
    root = unpack(archive, Path("into"))
    assert (root / "c/d.wav").read_bytes() == DATA
    assert (root / "e.txt").stat().st_mode & 0o7111 == 0


@pytest.mark.parametrize(
    ("members", "attributes", "reason"),
    [
        ({"a/../../b": b""}, {}, "a/../../b would be written outside"),
        ({"pipe": b""}, {"type": tarfile.FIFOTYPE}, "pipe is a device or a pipe"),
        ({"a": b"", "a/b": b""}, {}, "File exists"),
    ],
)
def test_a_member_that_cannot_be_written_is_named_and_nothing_is_left(members, attributes, reason):
    with pytest.raises(UserError, match=f"Cannot unpack a.tgz: .*{reason}"):
        unpack(write_tar("a.tgz", members, **attributes), Path("into"))
    assert list(Path("into").rglob("*")) == []


def test_a_changed_byte_in_a_compressed_tar_file_is_found():
    archive = write_tar("a.tgz", {"a.wav": DATA})
    archive.write_bytes(archive.read_bytes().replace(DATA[:16], bytes(16)))
    with pytest.raises(UserError, match="CRC check failed"):
        unpack(archive, Path("into"))


def test_a_zip_member_that_ends_early_is_a_message(monkeypatch):
    def end_early(*_):
        raise EOFError  # as zipfile does, with no words

    zipfile.ZipFile("a.zip", "w").close()
    monkeypatch.setattr(zipfile.ZipFile, "extractall", end_early)
    with pytest.raises(UserError, match=r"Cannot unpack a\.zip: it is cut short"):
        unpack(Path("a.zip"), Path("into"))


def test_fetching_replaces_no_file_of_the_users_and_keeps_their_edits():
    write_tar("corpus.tgz", {"a.txt": b"theirs", "b.txt": b"theirs"})
    own = [
        Path("into", name) for name in ("corpus.tgz", "corpus.tgz.part", "corpus/a.txt", "a.txt")
    ]
    for path in own:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")

    def fetch():
        return unpack(download(f"{url}/corpus.tgz", Path("into")), Path("into"))

    with serving(SimpleHTTPRequestHandler) as url:
        root = fetch()
        for name in ("a.txt", "added.txt"):
            (root / name).write_text("mine")
            own.append(root / name)
        for mark in Path("into").glob(".*"):  # as after a copy that leaves out hidden files
            mark.unlink()
        assert fetch() == root
    assert {path.read_text() for path in own} == {"mine"}
    assert (root / "b.txt").read_text() == "theirs"
