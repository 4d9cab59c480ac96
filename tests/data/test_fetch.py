import io
import os
import tarfile
import threading
import zipfile
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from deepspeech_app.corpora.archives import unpack
from deepspeech_app.corpora.download import download
from deepspeech_app.errors import UserError

DATA = os.urandom(300_000)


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

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            path = download(f"http://127.0.0.1:{server.server_port}/a.tar", Path("into"))
        finally:
            server.shutdown()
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
