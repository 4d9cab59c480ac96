"""The `runs` command."""

import csv
import json
import sys
from typing import Any

from deepspeech_app.checkpoint.activity import Activity
from deepspeech_app.checkpoint.run_listing import differing_keys, list_runs
from deepspeech_app.cli.parsing.hydra_app import Job
from deepspeech_app.config.commands import RunsConfig, TableFormat
from deepspeech_app.errors import UserError
from deepspeech_app.terminal import format_duration, printable
from deepspeech_app.text.spreadsheet import escape_cell


def run(config: RunsConfig, job: Job) -> None:
    found = list_runs(config.folder)
    if not found:
        raise UserError(f"folder: there are no runs below {config.folder}.")
    keys = differing_keys(found)
    rows = []
    for each in found:
        row: dict[str, Any] = {"run": each.name or ".", "status": each.status, "steps": each.steps}
        settings = {key.removesuffix(".kind"): (each.settings or {}).get(key) for key in keys}
        row |= {"monitor": each.monitor, "best": each.score, "cer": each.cer}
        rows.append(row | _activity(each.activity, config.format) | settings)
    if config.format is TableFormat.json:
        print(json.dumps(rows, indent=2, ensure_ascii=False))
    elif config.format is TableFormat.csv:
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerows([rows[0], *(map(escape_cell, row.values()) for row in rows)])
    else:
        table = [list(rows[0]), *([_text_cell(value) for value in row.values()] for row in rows)]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        for cells in table:
            print("  ".join(map(str.ljust, cells, widths)).rstrip())


def _activity(activity: Activity, form: TableFormat) -> dict[str, Any]:
    if form is not TableFormat.text:
        return {"seconds": activity.seconds, "running": activity.is_running}
    time = {"time": activity.seconds and format_duration(activity.seconds)}
    return time | {"status": "running"} if activity.is_running else time


def _text_cell(value: Any) -> str:
    text = f"{value:.4g}" if type(value) is float else str(value)
    return "-" if value is None else printable(text)
