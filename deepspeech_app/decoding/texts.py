"""Reading the sentences that a language model is estimated from."""

from collections.abc import Iterator

from deepspeech_app.data.manifests.files import read_manifest
from deepspeech_app.errors import UserError
from deepspeech_app.text.encoding import open_text


def read_sentences(path: str) -> Iterator[str]:
    """The lines of a .txt file, or the transcripts of a manifest, as they are written."""
    if path.lower().endswith(".txt"):
        with open_text(path, "text file") as file:
            yield from file
        return
    for clip in read_manifest(path):
        if clip.problem:
            raise UserError(f"{clip.where}: {clip.problem}.")
        yield clip.text
