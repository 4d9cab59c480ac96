"""`runs`."""

import csv
import json
import sys
from typing import Any

from deepspeech_app.checkpoint.survey import differing_keys, survey
from deepspeech_app.cli.hydra_app import Job
from deepspeech_app.config.commands import RunsConfig, TableFormat
from deepspeech_app.errors import UserError
from deepspeech_app.tracking.terminal import printable


def run(config: RunsConfig, job: Job) -> None:
    found = survey(config.folder)
    if not found:
        raise UserError(f"folder: there are no runs below {config.folder}.")
    keys = differing_keys(found)
    rows = [
        {"run": each.name, "status": each.status, "steps": each.steps}
        | {"monitor": each.monitor, "best": each.score}
        | {key.removesuffix(".kind"): (each.settings or {}).get(key) for key in keys}
        for each in found
    ]
    if config.format is TableFormat.json:
        print(json.dumps(rows, indent=2, ensure_ascii=False))
    elif config.format is TableFormat.csv:
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerows([rows[0], *(map(_spreadsheet_cell, row.values()) for row in rows)])
    else:
        table = [list(rows[0]), *([_text_cell(value) for value in row.values()] for row in rows)]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        for cells in table:
            print("  ".join(map(str.ljust, cells, widths)).rstrip())


def _text_cell(value: Any) -> str:
    return (
        "-" if value is None else printable(f"{value:.4g}" if type(value) is float else str(value))
    )


def _spreadsheet_cell(value: Any) -> Any:
    """A spreadsheet would run text that begins like a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value
