"""Finding annotation files, and the recording that each one describes."""

import logging
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import NamedTuple
from urllib.parse import unquote

from deepspeech_app.audio.decode import sound_delay
from deepspeech_app.audio.source import SUFFIXES, is_audio
from deepspeech_app.clip import Clip
from deepspeech_app.corpora.split_names import split_of_folder
from deepspeech_app.errors import UserError, warn_first_few
from deepspeech_app.storage.folders import walk_files
from deepspeech_app.storage.outputs import Writer

log = logging.getLogger(__name__)

MAX_BYTES = 50_000_000  # of one annotation file; ten hours of dense ELAN tiers are less
_MAX_LEAD_SECONDS = 2  # an annotation that starts earlier has words that were not recorded
# A relative address may be written as file:/./a.wav.
_FILE_SCHEME = re.compile(r"^file:(?://localhost(?=/)|/+(?=\.\.?/))?", re.IGNORECASE)


class Link(NamedTuple):
    """A recording that an annotation file names."""

    address: str
    origin: float = 0.0  # the second in it that the annotations count from

    def paths(self) -> list[Path]:
        """The files that it may mean. ELAN writes a name as it is, and other programs escape it."""
        address = _FILE_SCHEME.sub("", self.address.replace("\\", "/"))
        return [Path(address), Path(unquote(address))]


class Match(NamedTuple):
    """The recording that an annotation file describes."""

    path: Path
    linked_origin: float  # as in a link
    is_far: bool = False  # it was found in another folder, by its name alone
    split: str = "train"
    is_draft: bool = False  # the annotation file is still as `transcribe` wrote it
    delay: float = 0.0  # a player's clock starts with the picture, and our offsets with the sound

    @property
    def origin(self) -> float:
        """The offset that the annotations count from. It is negative if the sound starts later."""
        return self.linked_origin - self.delay

    def clip(self, start: float, end: float, text: str) -> Clip | None:
        """An annotation's clip, unless its speech lies before the sound starts."""
        offset = max(start + self.origin, 0.0)
        stop = end + self.origin
        if stop <= offset or start + max(self.origin, 0.0) < -_MAX_LEAD_SECONDS:
            return None
        times = round(offset, 6), round(stop - offset, 6)
        return Clip(str(self.path), *times, text=text, is_draft=self.is_draft, split=self.split)


def annotation_files(source: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """`source` itself if it is a file, or else the files below it with these suffixes."""
    endings = tuple(suffix.lower() for suffix in suffixes)
    if source.is_file():
        return [source]
    if found := [path for path in walk_files(source) if path.name.lower().endswith(endings)]:
        return found
    raise UserError(f"source: {source} has no {' or '.join(suffixes)} file.")


def check_size(path: Path) -> None:
    """Refuse an annotation file that is too large to parse in memory."""
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is over the limit of {MAX_BYTES // 10**6} MB. Split it up.")


def folded(stem: str) -> str:
    """A name in a form that ignores its case, and how a file system stores its accents."""
    return unicodedata.normalize("NFC", stem).casefold()


def find_recordings(source: Path, links: Mapping[Path, Sequence[Link]]) -> dict[Path, Match]:
    """Each annotation file's recording. Where that is unclear, a warning says so."""
    recordings = _Recordings(source, list(links))
    found = {path: match for path in links if (match := recordings.find(path, links[path]))}
    claims: defaultdict[Path, list[Path]] = defaultdict(list)
    for path, match in found.items():
        claims[match.path.resolve()].append(path)
    transcribe = Writer("transcribe")
    kept = {}
    for path, match in found.items():
        if match.is_far:
            # Sessions often reuse names, so one whose recording is lost must not take another's.
            rivals = [each for each in claims[match.path.resolve()] if each.parent != path.parent]
            if rivals:
                template = "%s has no recording beside it, and %s may belong to %s. Left out."
                warn_first_few(log, template, path, match.path, rivals[0])
                continue
            warn_first_few(log, "%s is taken to describe %s, by its name.", path, match.path)
        split, _ = split_of_folder(path, source)
        is_draft = transcribe.wrote(path.resolve())
        delay = sound_delay(str(match.path))
        kept[path] = match._replace(delay=delay, split=split, is_draft=is_draft)
    return kept


def is_held_out_draft(path: Path, recording: Match) -> bool:
    """Whether a model's text would become a reference. If so, a warning says that it is unused."""
    if not recording.is_draft or recording.split == "train":
        return False
    template = "%s is in a held-out folder, but is a model's uncorrected text. Left out."
    warn_first_few(log, template, path)
    return True


class _Recordings:
    """The recordings under a source. They have often been moved, renamed or converted."""

    def __init__(self, source: Path, annotations: list[Path]) -> None:
        self._by_stem: defaultdict[str, list[Path]] = defaultdict(list)
        self._by_folder: defaultdict[Path, list[Path]] = defaultdict(list)
        self._annotations = Counter(path.parent for path in annotations)
        folder = source if source.is_dir() else source.parent
        for path in sorted(filter(is_audio, walk_files(folder)), key=format_rank):
            self._by_stem[folded(path.stem)].append(path)
            self._by_folder[path.parent].append(path)

    def find(self, annotation: Path, links: Sequence[Link]) -> Match | None:
        """The recording that a file links to, or else the likeliest one by name or place."""
        named = [(path, link.origin) for link in links for path in link.paths()]
        named.sort(key=lambda pair: format_rank(pair[0]))
        for path, origin in named:
            if is_audio(path) and os.path.isfile(annotation.parent / path):
                return Match(annotation.parent / path, origin)
        origin = named[0][1] if named else 0.0
        stems = [(PureWindowsPath(path).stem, start) for path, start in named]
        # A name may end in a language, as in talk.en.srt.
        stems += [(annotation.stem, origin), (Path(annotation.stem).stem, origin)]
        candidates = [(self._by_stem.get(folded(stem), []), start) for stem, start in stems]
        for paths, start in candidates:
            if beside := [path for path in paths if path.parent == annotation.parent]:
                return Match(beside[0], start)
        beside = self._by_folder.get(annotation.parent, [])
        if len(beside) == self._annotations[annotation.parent] == 1:
            template = "%s is taken to describe %s, the only recording beside it."
            warn_first_few(log, template, annotation, beside[0].name)
            return Match(beside[0], origin)
        for paths, start in candidates:
            if len({path.parent for path in paths}) > 1:
                template = "%s could describe %s or %s. Put it beside the right one. Left out."
                warn_first_few(log, template, annotation, paths[0], paths[-1])
                return None
            if paths:
                return Match(paths[0], start, is_far=True)
        names = f" It names {links[-1].address}." if links else ""
        template = "%s has no recording.%s Put one beside it, such as %s.wav. Left out."
        warn_first_few(log, template, annotation, names, annotation.stem)
        return None


def format_rank(path: Path) -> int:
    """A key that sorts lossless formats first, then lossy ones, videos and other files."""
    return SUFFIXES.index(path.suffix.lower()) if is_audio(path) else len(SUFFIXES)
