"""The kinds of audio file, by suffix."""

from pathlib import Path

LOSSY_SUFFIXES = (".mp3", ".ogg", ".oga", ".opus", ".m4a", ".mp4", ".webm")
SUFFIXES = (".wav", ".flac", ".sph", ".aif", ".aiff", *LOSSY_SUFFIXES)


def find_audio(folder: Path) -> list[Path]:
    """The recordings in a folder and below it, in a fixed order."""
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in SUFFIXES and not path.name.startswith(".") and path.is_file()
    )
