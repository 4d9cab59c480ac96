"""Unpacking an archive, with the links that stay inside it."""

import hashlib
import logging
import lzma
import os
import shutil
import stat
import tarfile
import zipfile
import zlib
from pathlib import Path

from deepspeech_app.errors import UserError, warn_first_few

log = logging.getLogger(__name__)

_MAX_CHAIN = 10  # links that lead to links
_BLOCK_BYTES = 1 << 20
_UNPACKING_ERRORS = (
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    OSError,  # a wrong checksum of gzip or bzip2, a name that is taken, or a full disk
    RuntimeError,  # a zip file with a password, or with a compression that Python lacks
    ValueError,
)

Links = dict[str, str]  # a member's name, and the name that it leads to


def is_archive(path: Path) -> bool:
    """Whether its name is that of a zip or tar file."""
    return path.name.lower().endswith((".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz"))


def unpack(archive: Path, folder: Path) -> Path:
    """Unpack once into a subfolder. No member can be written outside it."""
    with archive.open("rb") as file:  # distinguishes archives with the same name
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    target = folder / f"{archive.name.partition('.')[0]}-{digest[:8]}"
    if target.exists():
        return target
    partial = target.with_name(f".{target.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    extract = _extract_zip if archive.suffix.lower() == ".zip" else _extract_tar
    try:
        links = extract(archive, partial)
    except _UNPACKING_ERRORS as error:
        shutil.rmtree(partial, ignore_errors=True)
        reason = str(error).partition("\n")[0].rstrip(":") or "it is cut short"  # a bare EOFError
        raise UserError(f"Cannot unpack {archive}: {reason}.") from error
    partial.mkdir(parents=True, exist_ok=True)  # the archive may be empty
    for name in _make_links(partial.resolve(), links):
        warn_first_few(log, "%s: the link %s leads to nothing inside it. Left out.", archive, name)
    partial.rename(target)
    return target


def _extract_tar(archive: Path, folder: Path) -> Links:
    """Write the files into `folder`, and return the links.

    Not by `extractall`: Python 3.11.2 has no filter for it, and chains of links have got past the
    filter of later ones. Here no link exists while files are written, and no mode is copied.
    """
    with tarfile.open(archive) as tar:
        for member in tar:
            if not (member.issym() or member.islnk()):
                _write_member(tar, member, folder)
        while tar.fileobj.read(_BLOCK_BYTES):  # a compressed file's checksum is at its end
            pass
        links = {member.name: member.linkname for member in tar if member.islnk()}
        return links | {m.name: _beside(m.name, m.linkname) for m in tar if m.issym()}


def _write_member(tar: tarfile.TarFile, member: tarfile.TarInfo, folder: Path) -> None:
    root = os.path.abspath(folder)
    path = Path(os.path.abspath(os.path.join(root, member.name.lstrip("/"))))
    if not path.is_relative_to(root):
        raise tarfile.TarError(f"{member.name} would be written outside the target")
    if member.isdir():
        path.mkdir(parents=True, exist_ok=True)
        return
    contents = tar.extractfile(member)
    if contents is None:
        raise tarfile.TarError(f"{member.name} is a device or a pipe")
    path.parent.mkdir(parents=True, exist_ok=True)
    with contents, path.open("wb") as file:
        shutil.copyfileobj(contents, file, _BLOCK_BYTES)


def _extract_zip(archive: Path, folder: Path) -> Links:
    with zipfile.ZipFile(archive) as zipped:
        members = zipped.infolist()
        links = {m for m in members if stat.S_ISLNK(m.external_attr >> 16) and m.file_size < 4096}
        # This strips .. and leading slashes.
        zipped.extractall(folder, [member for member in members if member not in links])
        return {m.filename: _beside(m.filename, os.fsdecode(zipped.read(m))) for m in links}


def _beside(name: str, destination: str) -> str:
    return os.path.join(os.path.dirname(name), destination)


def _make_links(root: Path, links: Links) -> list[str]:
    """Link each name straight to a real path inside `root`. Returns those that have none."""
    for _ in range(_MAX_CHAIN):
        links = {name: goal for name, goal in links.items() if not _make_link(root, name, goal)}
    return sorted(links)


def _make_link(root: Path, name: str, goal: str) -> bool:
    try:
        folder = Path(os.path.realpath((root / name).parent))
        link = folder / Path(name).name
        real = Path(os.path.realpath(root / goal))
        if not (folder.is_relative_to(root) and real.is_relative_to(root) and real.exists()):
            return False
        folder.mkdir(parents=True, exist_ok=True)
        if not link.is_symlink():
            link.symlink_to(os.path.relpath(real, folder))
    except (OSError, ValueError):
        return False
    return True
