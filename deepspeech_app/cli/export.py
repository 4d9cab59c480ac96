"""The `export` command."""

import logging
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

from deepspeech_app.checkpoint.loading import model_files
from deepspeech_app.cli.parsing.hydra_app import Job
from deepspeech_app.config.inference import ExportConfig
from deepspeech_app.export.card import card_text
from deepspeech_app.export.formats import Files, files_of, write_draft
from deepspeech_app.export.measuring import Scores, clips_to_measure, measure
from deepspeech_app.export.onnx_files import weights_file
from deepspeech_app.export.source import open_source
from deepspeech_app.storage.outputs import Writer

log = logging.getLogger(__name__)


def run(config: ExportConfig, job: Job) -> None:
    """Write, check and measure a draft, and only then put it in place."""
    files = files_of(config)
    inputs = [config.manifest, config.val_manifest, config.lm.lm_path]
    writer = Writer("export", config.overwrite)
    outputs = {files.folder / name for name in files.names}
    writer.check({"output": outputs}, [*inputs, *model_files(config.model.model_path)])
    source = open_source(config)
    clips = clips_to_measure(source.recogniser, config.manifest) if config.manifest else []

    with tempfile.TemporaryDirectory() as temporary:
        drafts = Path(temporary)
        draft = write_draft(source, config, drafts / files.model)
        if source.arpa and files.arpa:
            (drafts / files.arpa).write_text(source.arpa, "utf-8", newline="\n")
        forms = {name: open_form() for name, open_form in draft.forms.items() if clips}
        measured = measure(source.recogniser, forms, clips) if clips else {}
        card = card_text(source, config, files, drafts, measured)
        (drafts / files.card).write_text(card, "utf-8")
        _put_in_place(drafts, files, writer)

    size = sum(path.stat().st_size for path in outputs if path.exists())
    print(f"{config.output}: {size / 1e6:.1f} MB, {draft.summary}")
    for name, scores in measured.items():
        print(f"{name}: {_describe(scores)}")
    if (weights := weights_file(files.folder / files.model)) in outputs and weights.exists():
        log.info("Its weights are in %s. Keep the two files together.", weights)
    if config.int8 and not clips:
        log.info("Add manifest=FILE to measure what 8 bits cost in accuracy.")
    log.info("%s describes it, and has code that runs it.", files.folder / files.card)


def _put_in_place(drafts: Path, files: Files, writer: Writer) -> None:
    """Copy all before any replaces an earlier export's file, so that a full disk loses nothing."""
    with ExitStack() as stack:
        for name in reversed(files.names):  # they are closed in the other order
            if (drafts / name).exists():
                with (drafts / name).open("rb") as draft:
                    shutil.copyfileobj(draft, stack.enter_context(writer.open(files.folder / name)))
        for name in files.names:  # the earlier model must not meet the new files
            if name == files.model or not (drafts / name).exists():
                writer.delete(files.folder / name)


def _describe(scores: Scores) -> str:
    rates = [f"{key} {scores[key]:.2f}%" for key in ("wer", "cer", "accuracy") if key in scores]
    return f"{', '.join(rates)}, {scores['speed']:.1f} times real time"
