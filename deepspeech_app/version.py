"""The release's number, and a digest that changes with any change to the program."""

import hashlib
from functools import cache
from pathlib import Path

__version__ = "0.3.0"


@cache
def program_digest() -> str:
    """What stored work is keyed by. The number is not enough in a clone, between two releases."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()
