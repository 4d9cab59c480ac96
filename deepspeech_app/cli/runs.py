"""The `runs` command."""

import csv
import json
import sys
from typing import Any

from deepspeech_app.cli.parsing.hydra_app import Job
from deepspeech_app.config.commands import RunsConfig, TableFormat
from deepspeech_app.errors import UserError
from deepspeech_app.terminal import format_duration, printable
from deepspeech_app.text.spreadsheet import escape_cell
from deepspeech_app.tracking.run_listing import RunSummary, differing_keys, list_runs


def run(config: RunsConfig, job: Job) -> None:
    """Print a table of the runs below a folder, best first."""
    found = list_runs(config.folder)
    if not found:
        raise UserError(f"folder: there are no runs below {config.folder}.")
    keys = differing_keys(found)
    rows = [_row(each, keys, config.format) for each in found]
    if config.format is TableFormat.json:
        print(json.dumps(rows, indent=2, ensure_ascii=False))
    elif config.format is TableFormat.csv:
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow(rows[0])
        writer.writerows(map(escape_cell, row.values()) for row in rows)
    else:
        table = [list(rows[0]), *([_text_cell(value) for value in row.values()] for row in rows)]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        for cells in table:
            print("  ".join(map(str.ljust, cells, widths)).rstrip())


def _row(run: RunSummary, keys: list[str], form: TableFormat) -> dict[str, Any]:
    row: dict[str, Any] = {"run": run.name or ".", "status": run.status, "steps": run.steps}
    row |= {"monitor": run.monitor, "best": run.score, "cer": run.cer}
    if form is TableFormat.text:
        row["time"] = run.activity.seconds and format_duration(run.activity.seconds)
        if run.activity.is_running:
            row["status"] = "running"
    else:
        row |= {"seconds": run.activity.seconds, "running": run.activity.is_running}
    return row | {key.removesuffix(".kind"): run.settings.get(key) for key in keys}


def _text_cell(value: Any) -> str:
    if value is None:
        return "-"
    return f"{value:.4g}" if isinstance(value, float) else printable(str(value))
