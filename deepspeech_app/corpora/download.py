"""Downloading a corpus."""

import logging
import time
import zlib
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import requests

from deepspeech_app.errors import UserError
from deepspeech_app.terminal import ProgressBar

log = logging.getLogger(__name__)

_ATTEMPTS = 4  # failures in a row without a new byte
_TIMEOUT_SECONDS = 60
_PAUSE_SECONDS = 1.0


def download(url: str, folder: Path) -> Path:
    """Fetch a URL into a folder, once. It resumes a partial download, also an earlier command's."""
    path = folder / f"{zlib.crc32(url.encode()):08x}-{Path(urlsplit(url).path).name}"
    if path.is_file():
        return path
    folder.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.part")
    failures = 0
    partial.touch()
    log.info("Downloading %s", url)
    while True:
        size = partial.stat().st_size
        try:
            _fetch_rest(url, partial, size)
            return partial.rename(path)
        except requests.RequestException as error:
            failures = 1 if partial.stat().st_size > size else failures + 1
            status = error.response.status_code if error.response is not None else None
            if failures >= _ATTEMPTS or status in (401, 403, 404):
                raise UserError(
                    f"Cannot download {url} ({status or type(error).__name__}). Repeat the command "
                    "to resume, or fetch it yourself and give it as source=FILE."
                ) from error
            time.sleep(_PAUSE_SECONDS * (failures - 1))


def _fetch_rest(url: str, partial: Path, size: int) -> None:
    headers = {"Accept-Encoding": "identity"}
    if size:
        headers["Range"] = f"bytes={size}-"
    with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as reply:
        if reply.status_code == 416:  # the file is already complete
            return
        reply.raise_for_status()
        if reply.status_code != 206:  # some servers ignore the range
            size = 0
        total = size + int(reply.headers.get("Content-Length", 0))
        with partial.open("ab" if size else "wb") as file, closing(ProgressBar()) as bar:
            for chunk in reply.iter_content(1 << 16):
                file.write(chunk)
                share = file.tell() / total if total > size else 0  # the length may be unknown
                bar.show(share, f"{file.tell() / 1e6:.0f} MB downloaded")
