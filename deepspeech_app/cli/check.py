"""`check`."""

import numpy as np

from deepspeech_app.cli.hydra_app import Job
from deepspeech_app.config.commands import CheckConfig
from deepspeech_app.data import screening
from deepspeech_app.data.probe import Depth, probe_manifests
from deepspeech_app.data.report import describe
from deepspeech_app.errors import UserError
from deepspeech_app.text.building import build_alphabet, read_labels
from deepspeech_app.tracking.terminal import printable


def run(config: CheckConfig, job: Job) -> None:
    data, train = config.data, probe_manifests([config.manifest], Depth.EVERYTHING)
    if data.labels_path:
        alphabet = read_labels(data.labels_path, data.text)
    else:
        alphabet = build_alphabet(train.texts, data.text)
    speed, rows = data.fastest_speed, np.arange(len(train))
    screening.screen_for_training(train, rows, alphabet, config.time_stride, data.spect, speed)
    screening.note_duplicates(train)
    sets = [train]
    if config.val_manifest:
        sets.append(val := probe_manifests([config.val_manifest], Depth.EVERYTHING))
        screening.note_unknown_labels(val, np.arange(len(val)), alphabet)
        screening.note_overlap(val, train)

    problems = [line for found in sets for line in screening.describe_problems(found)]
    notes = [note for found in sets for note in found.notes]
    lines = list(describe(train, alphabet))
    for title, items in (("Warnings", notes), ("Problems", problems)):
        lines += ["", f"{title}: {len(items) or 'none'}", *items]
    print(printable("\n".join(lines)))
    if problems:
        raise UserError(f"{len(problems)} of {sum(map(len, sets))} rows cannot be used.")
