"""Downloading and unpacking a corpus."""

import logging
import shutil
import tarfile
import urllib.request
import zipfile
from pathlib import Path

from deepspeech_app.errors import UserError
from deepspeech_app.files import replacing

log = logging.getLogger(__name__)


def download(url: str, folder: Path) -> Path:
    path = folder / url.rpartition("/")[2]
    if not path.exists():
        log.info("Downloading %s", url)
        try:
            with urllib.request.urlopen(url, timeout=60) as reply, replacing(path) as file:
                shutil.copyfileobj(reply, file)
        except OSError as error:
            raise UserError(
                f"Cannot download {url}: {error}. Fetch it yourself, and give it as source=FILE."
            ) from error
    return path


def unpack(archive: Path, folder: Path) -> Path:
    """Unpack once into a subfolder. No member can be written outside it."""
    target = folder / archive.name.partition(".")[0]
    if target.exists():
        return target
    partial = target.with_name(f".{target.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    try:
        if zipfile.is_zipfile(archive):
            with zipfile.ZipFile(archive) as zipped:
                zipped.extractall(partial)
        else:
            with tarfile.open(archive) as tar:
                tar.extractall(partial, filter="data")
    except (tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
        shutil.rmtree(partial, ignore_errors=True)
        reason = str(error).splitlines()[0].rstrip(":")
        raise UserError(f"Cannot unpack {archive}: {reason}.") from error
    return partial.rename(target)
