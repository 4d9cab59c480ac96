"""What the page is told of the rows."""

from collections import Counter
from contextlib import suppress
from pathlib import PurePath
from typing import Any

from deepspeech_app.correction.session import Row, Session
from deepspeech_app.evaluation.comparison import readable

Json = dict[str, Any]

_MAX_LETTERS = 60  # a script with more needs an input method


def describe_row(row: Row) -> Json:
    """The part of a row that changes."""
    return {**row.edit._asdict(), "version": row.version, "isEdited": row.is_edited}


def listing(session: Session, title: str, model_letters: list[str]) -> Json:
    """All that the page needs to start."""
    rows = []
    recordings: dict[str, int] = {}
    for row in session.rows.values():
        clip = row.original
        facts = {
            "id": row.id,
            "name": PurePath(clip.path).name,
            "recording": recordings.setdefault(clip.path, len(recordings)),
            "line": clip.line,
            "speaker": clip.speaker,
            "isDraft": clip.is_draft,
            "isPacked": bool(clip.member),
            "suspicion": row.suspicion,
            "confidence": stated(row, "confidence"),
        }
        rows.append(facts | describe_row(row))
    letters = special_letters(session, model_letters)
    return {"title": title, "rows": rows, "place": session.place, "letters": letters}


def stated(row: Row, column: str) -> float | None:
    """A score that an earlier command wrote into the manifest."""
    with suppress(TypeError, ValueError):
        value = float((row.original.own_columns or {}).get(column))  # type: ignore[arg-type]
        if abs(value) < 1e9:  # and not NaN, which JSON lacks
            return value
    return None


def special_letters(session: Session, model_letters: list[str]) -> list[tuple[str, str]]:
    """The commonest letters that an English keyboard lacks, each with how to show it."""
    counts = Counter("".join([*model_letters, *(row.edit.text for row in session.rows.values())]))
    special = [each for each, _ in counts.most_common() if not (each.isascii() or each.isspace())]
    return [(letter, readable(letter)) for letter in sorted(special[:_MAX_LETTERS])]
