"""The `correct` command."""

import hashlib
import logging
import threading
from functools import partial
from pathlib import Path

from deepspeech_app.cli.parsing.hydra_app import Job
from deepspeech_app.config.inference import CorrectConfig
from deepspeech_app.correction.listing import stated
from deepspeech_app.correction.server import Server, Workshop
from deepspeech_app.correction.session import ACCEPTED, OPEN, REJECTED, Session, open_session
from deepspeech_app.errors import SettingError, UserError, counted, warn_first_few
from deepspeech_app.inference.inputs import Failures, manifest_clips
from deepspeech_app.launch.command_line import own_program
from deepspeech_app.storage.outputs import Writer
from deepspeech_app.training import signals

log = logging.getLogger(__name__)

_MAX_ROWS = 50_000  # each edit writes them all again


def run(config: CorrectConfig, job: Job) -> None:
    """Serve the page until its Finish button or a signal, and say what comes next."""
    output = Path(config.output).expanduser()
    writer = Writer("correct", config.overwrite)
    writer.check({"output": output}, [config.manifest, *config.lm.files])
    unreadable = Failures()
    clips = manifest_clips(config.manifest, True, unreadable)
    if not clips:
        raise UserError(f"{config.manifest} has no row that can be played.")
    if len(clips) > _MAX_ROWS:
        raise UserError(f"{config.manifest} is over the limit of {_MAX_ROWS:,} rows. Split it up.")
    with open_session(clips, output, writer, _stamp(config.model.model_path)) as session:
        for row in session.rows.values():
            if row.suspicion is None:
                row.suspicion = stated(row, "suspicion")
        with Server(workshop := Workshop(session, config.manifest), config.port) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            try:
                with signals.deferred("Ending. All that the page called saved is on disk."):
                    log.info("Open %s\nTo end, press Finish there or Ctrl-C here.", server.address)
                    _score_until_finished(workshop, config)
                    server.shutdown()
                    _say_what_is_next(session, config, unreadable.count)
            finally:
                server.shutdown()


def _stamp(model_path: str) -> str:
    """It changes when a model on this disk does."""
    path = Path(model_path).expanduser()
    files = [each for each in (path, *sorted(path.glob("*.pth"))) if each.is_file()]
    facts = [model_path, *(each.stat().st_mtime_ns for each in files)]
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:8]


def _score_until_finished(workshop: Workshop, config: CorrectConfig) -> None:
    """Load the model and rank the rows, while the page is already in use."""
    # Imported here, so that the page need not wait for torch.
    from deepspeech_app.correction.review import frames_of, review
    from deepspeech_app.evaluation.suspicion import fit_text
    from deepspeech_app.inference.recogniser import open_recogniser

    recogniser = open_recogniser(config.model, config.lm)
    if not recogniser.task.is_speech:
        raise SettingError("correct needs a speech model.")
    alphabet = recogniser.decoder.alphabet
    workshop.letters = list(alphabet.pieces)
    workshop.review = partial(review, recogniser)
    workshop.is_ready.set()

    def has_ended(seconds: float) -> bool:
        return workshop.is_finished.wait(seconds) or bool(signals.received())

    session = workshop.session
    unscored = [row for row in session.rows.values() if row.suspicion is None]
    for row in sorted(unscored, key=lambda row: stated(row, "confidence") or 0):
        if has_ended(0):
            return
        try:
            frames = frames_of(recogniser, row.original)
        except UserError as error:
            warn_first_few(log, "%s", error)
            continue
        fit = fit_text(frames, row.original.text, alphabet, row.original.is_draft)
        session.note_suspicion(row, round(fit.suspicion, 2))
    while not has_ended(0.1):
        pass


def _say_what_is_next(session: Session, config: CorrectConfig, unreadable: int) -> None:
    from deepspeech_app.launch.next_run import training_command

    session.write_output()
    rows = list(session.rows.values())
    checked = [row.edit for row in rows if row.edit.state == ACCEPTED]
    minutes = sum(edit.end - edit.start for edit in checked) / 60
    rejected = sum(row.edit.state == REJECTED for row in rows)
    print(
        f"{config.output}: {minutes:.1f} min checked, in {len(checked)} of "
        f"{counted(len(rows), 'row')}. Rejected: {rejected}."
    )
    if unreadable:
        print(f"Left out, as they could not be played: {counted(unreadable, 'row')}.")
    unconfirmed = [row for row in rows if row.is_edited and row.edit.state == OPEN]
    if unconfirmed:
        print(f"Edited and kept, but not accepted: {counted(len(unconfirmed), 'row')}.")
    if drafts := sum(row.original.is_draft for row in unconfirmed):
        print(f"Left out of the output until they are accepted: {counted(drafts, 'draft')}.")
    if checked or rejected or len(unconfirmed) > drafts:
        clips = [row.original for row in rows]
        command = training_command(own_program(), config.model.model_path, clips, config.output)
        print(f"Train on them with\n  {command}")
