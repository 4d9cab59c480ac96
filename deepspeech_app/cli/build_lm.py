"""The `build-lm` command."""

import gzip
from collections.abc import Iterator
from contextlib import ExitStack

from deepspeech_app.cli.parsing.hydra_app import Job
from deepspeech_app.config.commands import BuildLmConfig, LmUnit
from deepspeech_app.data.manifests.files import read_manifest
from deepspeech_app.decoding.kneser_ney import estimate
from deepspeech_app.errors import UserError
from deepspeech_app.storage.outputs import Writer
from deepspeech_app.text.alphabet import is_unspaced
from deepspeech_app.text.encoding import open_text
from deepspeech_app.text.rules import normalise_text


def run(config: BuildLmConfig, job: Job) -> None:
    """Estimate a model from manifests and text files, and write it as ARPA."""
    writer = Writer("build-lm", config.overwrite)
    writer.check({"output": config.output}, config.manifests)
    rules = config.rules()
    written = (text for path in config.manifests for text in _texts(path))
    texts = list(filter(None, (normalise_text(text, rules) for text in written)))
    if not texts:
        raise UserError(f"manifest: {', '.join(config.manifests) or 'the list'} holds no words.")
    by_character = is_unspaced(texts) if config.unit is LmUnit.auto else config.unit == "character"
    with writer.open(config.output) as raw, ExitStack() as stack:
        is_zipped = config.output.endswith(".gz")
        file = stack.enter_context(gzip.GzipFile("", "wb", fileobj=raw)) if is_zipped else raw
        file.writelines(line.encode() for line in estimate(texts, by_character, config.order))
    count = len({unit for text in texts for unit in (text if by_character else text.split())})
    units = "characters" if by_character else "words"
    print(f"{config.output}: {count} different {units}, from {len(texts)} sentences")


def _texts(path: str) -> Iterator[str]:
    if path.lower().endswith(".txt"):
        with open_text(path, "text file") as file:
            yield from file
        return
    for clip in read_manifest(path):
        if clip.problem:
            raise UserError(f"{clip.where}: {clip.problem}.")
        yield clip.text
