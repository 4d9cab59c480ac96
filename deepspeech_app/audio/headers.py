"""Comparing what a file's header says with its bytes, since libsndfile believes the header."""

import os
import re
from collections.abc import Iterator
from itertools import takewhile
from typing import IO, Any

_WRONG_SIZE = re.compile(r"(?:data|SSND) : (\d+) \(should be (\d+)\)")  # in libsndfile's log
_UNKNOWN_SIZE = 0x7FFF0000  # this size or more marks a file that was written to a pipe
_CHUNK_NAME = re.compile(rb"[A-Za-z_][\w ]{3}")
_TAGS = (b"ID3", b"TAG", b"APETAGEX")
_STARTS = {  # by libsndfile's name for the format
    "FLAC": re.compile(rb"fLaC[\0\x80]\0\0\x22"),
    "OGG": re.compile(rb"OggS\0\x02\0\0"),
    "AU": re.compile(rb"(?s)\.snd\0\0\0.....\0\0\0"),
    "CAF": re.compile(rb"caff\0\x01\0\0desc"),
    "RF64": re.compile(rb"(?s)RF64....WAVE"),
}
_START_BYTES = 16  # at most
_WAV_START = re.compile(rb"(?s)RIFF....WAVEfmt ")
_ASF = b"\x30\x26\xb2\x75\x8e\x66\xcf\x11"
_ASF_PROPERTIES = b"\xa1\xdc\xab\x8c\x47\xa9\xcf\x11"
_SCAN_BYTES = 1 << 20
_OGG_PAGE_BYTES = 65_307  # at most
_MATROSKA = b"\x1a\x45\xdf\xa3"
_SEGMENT = b"\x18\x53\x80\x67"
_MAX_CHUNKS = 10_000  # that are walked through to find a file's stated end
TOLERANCE_SECONDS = 0.1  # allows for rounding, codec delay and a last buffer that was not written


def _read(raw: IO[bytes], start: int, size: int) -> bytes:
    raw.seek(start)
    return raw.read(size)


def after_wav_data(raw: IO[bytes]) -> bytes:
    """The first bytes after a WAV file's stated audio, unless they are metadata or padding."""
    size = raw.seek(0, os.SEEK_END)
    at = _end_of_wav_data(raw)
    while at and len(rest := _read(raw, at, 4096)) >= 512:
        if rest.startswith(b"RIFF") and rest[8:12] == b"WAVE":
            return rest
        length = int.from_bytes(rest[4:8], "little")
        if _CHUNK_NAME.match(rest) and at + 8 + length <= size + 1:
            at += 8 + length + length % 2
        elif rest.startswith(_TAGS):
            second = _WAV_START.search(_read(raw, at, _SCAN_BYTES))
            return second[0] if second else b""
        else:
            is_zeros = not (rest + _read(raw, (at + size) // 2, 4096)).strip(b"\0")
            return b"" if is_zeros else rest
    return b""


def _end_of_wav_data(raw: IO[bytes]) -> int | None:
    if _read(raw, 0, 4) != b"RIFF":
        return None
    at = 12
    while len(header := _read(raw, at, 8)) == 8:
        length = int.from_bytes(header[4:], "little")
        at += 8 + length
        if length % 2 and _read(raw, at, 1) == b"\0":  # some writers leave out the padding
            at += 1
        if header.startswith(b"data"):
            return at
    return None


def xing_header(raw: IO[bytes]) -> tuple[int, int] | None:
    """The frames that an MP3 claims to have, and the bytes that come after those it claims."""
    size = raw.seek(0, os.SEEK_END)
    head = _read(raw, 0, 10)
    start = 0
    if head.startswith(b"ID3"):  # a tag's size has seven bits in each byte
        start = 10 + sum(byte << 7 * place for place, byte in enumerate(head[:5:-1]))
    header = re.search(rb"(?s)(?:Xing|Info)\0\0\0[\3\7\13\17](....)(....)", _read(raw, start, 56))
    return header and (int.from_bytes(header[1]), size - start - int.from_bytes(header[2]))


def is_one_ogg_stream(raw: IO[bytes]) -> bool:
    """Whether the last page has the first one's serial number, unlike joined files and videos."""
    size = raw.seek(0, os.SEEK_END)
    tail = _read(raw, max(size - _OGG_PAGE_BYTES, 0), _OGG_PAGE_BYTES)
    last = tail[max(tail.rfind(b"OggS\0"), 0) :]
    return len(last) < 18 or not last.startswith(b"OggS") or last[14:18] == _read(raw, 14, 4)


def is_joined(raw: IO[bytes], container: str) -> bool:
    """Whether a second file of the same kind starts inside this one. This reads all of it."""
    if container not in _STARTS:
        return False
    place = raw.tell()
    starts: set[int] = set()
    for at in range(0, raw.seek(0, os.SEEK_END), _SCAN_BYTES):
        data = _read(raw, at, _SCAN_BYTES + _START_BYTES)
        starts.update(at + found.start() for found in _STARTS[container].finditer(data))
    raw.seek(place)  # libsndfile may be reading from it
    return len(starts) > 1


def joined_container(raw: IO[bytes]) -> str | None:
    """The kind of an MP4, AIFF or ASF file, if a second one follows. It reads only headers."""
    head = _read(raw, 0, 4096)
    if head[4:8] == b"ftyp":
        names = takewhile(lambda name: name != b"moof", (name for name, _ in _boxes(raw)))
        return "MP4" if list(names).count(b"moov") > 1 else None
    if head.startswith(b"FORM"):
        end = 8 + int.from_bytes(head[4:8])
        return "AIFF" if b"FORM" in _read(raw, end, 5) else None  # there may be a byte of padding
    if head.startswith(_ASF) and _ASF_PROPERTIES in head:
        at = head.index(_ASF_PROPERTIES) + 40
        end = min(int.from_bytes(head[at : at + 8], "little"), raw.seek(0, os.SEEK_END))
        return "ASF" if end and _read(raw, end, len(_ASF)) == _ASF else None
    return None


def cut_short(seconds: float) -> str:
    """The warning, which completes a sentence that starts with the file's name."""
    return f"is cut short, after {seconds:.2f} s"


def is_cut_short(file: Any, raw: IO[bytes], seconds: float) -> bool:
    """Whether a file that libsndfile opened should last longer. It reports no such error."""
    head = _read(raw, 0, 1 << 16)
    log = file.extra_info
    if file.format == "NIST" and (count := re.search(rb"sample_count -i (\d+)", head)):
        stated = int(count[1]) / file.samplerate
    elif sizes := _WRONG_SIZE.search(log):
        if int(sizes[1]) >= _UNKNOWN_SIZE:
            return False
        if not seconds:
            return int(sizes[1]) > int(sizes[2])
        stated = seconds * int(sizes[1]) / max(int(sizes[2]), 1)
    elif lacks_its_end(raw, seconds):
        return True
    elif file.format == "OGG":
        return "Junk after the last page" in log and "end-of-stream" in log.lower()
    elif file.format == "MP3" and b"Xing" not in head and b"Info" not in head:
        return False  # its length is an estimate
    else:
        stated = file.frames / file.samplerate
    return bool(stated > seconds + TOLERANCE_SECONDS)


def lacks_its_end(raw: IO[bytes], seconds: float = 0.0) -> bool:
    """Whether a container has fewer bytes than it says, by more than the tolerance allows.

    `seconds` is what could be decoded. If nothing could, any missing byte counts.
    """
    size = raw.seek(0, os.SEEK_END)
    missing = _stated_size(raw, size) - size
    return missing > 0 and (not seconds or seconds * missing / size > TOLERANCE_SECONDS)


def _stated_size(raw: IO[bytes], size: int) -> int:
    """A container's size in bytes, by its own account. It is 0 if that was left open."""
    head = _read(raw, 0, 128)
    if head[4:8] == b"ftyp":
        return _end_of_boxes(raw, size)
    if head.startswith(_MATROSKA) and _SEGMENT in head:
        return _end_of_segment(head)
    if head.startswith(b"caff"):
        return _end_of_caf_data(raw)
    if head.startswith(b"RF64"):
        return 8 + int.from_bytes(head[20:28], "little", signed=True)
    if head.startswith(b"riff"):  # Wave64
        stated = int.from_bytes(head[16:24], "little")
    elif head.startswith(b"RIFF") and head[8:12] == b"AVI ":
        stated = 8 + int.from_bytes(head[4:8], "little")
    elif head.startswith(b".snd"):
        stated = int.from_bytes(head[4:8]) + int.from_bytes(head[8:12])
    else:
        return 0
    return stated if stated < _UNKNOWN_SIZE else 0


def _boxes(raw: IO[bytes]) -> Iterator[tuple[bytes, int]]:
    """The name and the stated end of each of an MP4 file's outer boxes."""
    size = raw.seek(0, os.SEEK_END)
    at = 0
    for _ in range(_MAX_CHUNKS):
        header = _read(raw, min(at, size), 16)
        length = int.from_bytes(header[:4])
        if length == 1:
            length = int.from_bytes(header[8:])
        if length < 8:  # the file has ended, or the box runs to its end
            return
        at += length
        yield header[4:8], at


def _end_of_boxes(raw: IO[bytes], size: int) -> int:
    """Where the box that an MP4 file breaks off in should end. Trailing junk does not count."""
    for name, end in _boxes(raw):
        if end > size and name in (b"mdat", b"moov", b"moof"):
            return end
    return 0


def _end_of_segment(head: bytes) -> int:
    """Where a Matroska file ends. A size's leading zeros give its width, and all ones no size."""
    at = head.index(_SEGMENT) + len(_SEGMENT)
    width = 9 - int.from_bytes(head[at : at + 1]).bit_length()
    ones = (1 << 7 * width) - 1
    length = int.from_bytes(head[at : at + width]) & ones
    return 0 if length == ones else at + width + length


def _end_of_caf_data(raw: IO[bytes]) -> int:
    at = 8
    for _ in range(_MAX_CHUNKS):
        header = _read(raw, at, 12)
        length = int.from_bytes(header[4:], signed=True)
        if len(header) < 12 or not 0 <= length < 1 << 48:
            break
        at += 12 + length
        if header.startswith(b"data"):
            return at
    return 0
