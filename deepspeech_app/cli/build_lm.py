"""The `build-lm` command."""

import gzip
from contextlib import ExitStack

from deepspeech_app.cli.parsing.hydra_app import Job
from deepspeech_app.config.commands import BuildLmConfig, LmUnit
from deepspeech_app.decoding.texts import read_sentences
from deepspeech_app.decoding.units import Unit, estimate
from deepspeech_app.errors import UserError
from deepspeech_app.storage.outputs import Writer
from deepspeech_app.text.alphabet import is_unspaced
from deepspeech_app.text.rules import normalise_text


def run(config: BuildLmConfig, job: Job) -> None:
    """Estimate a model from manifests and text files, and write it as ARPA."""
    writer = Writer("build-lm", config.overwrite)
    writer.check({"output": config.output}, config.manifests)
    rules = config.rules()
    written = (text for path in config.manifests for text in read_sentences(path))
    texts = list(filter(None, (normalise_text(text, rules) for text in written)))
    if not texts:
        raise UserError(f"manifest: {', '.join(config.manifests) or 'the list'} holds no words.")
    by_character = is_unspaced(texts) if config.unit is LmUnit.auto else config.unit == "character"
    unit = Unit.character if by_character else Unit.word
    with writer.open(config.output) as raw, ExitStack() as stack:
        is_zipped = config.output.endswith(".gz")
        file = stack.enter_context(gzip.GzipFile("", "wb", fileobj=raw)) if is_zipped else raw
        file.writelines(line.encode() for line in estimate(texts, unit, config.order))
    count = len({token for text in texts for token in (text if by_character else text.split())})
    print(f"{config.output}: {count} different {unit}s, from {len(texts)} sentences")
