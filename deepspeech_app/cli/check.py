"""The `check` command."""

from functools import partial

import numpy as np

from deepspeech_app.cli.parsing.hydra_app import Job
from deepspeech_app.config.commands import CheckConfig, as_strings
from deepspeech_app.data import screening
from deepspeech_app.data.clips import AudioCheck, load_clips
from deepspeech_app.data.heard import describe_overlap, describe_voices
from deepspeech_app.data.sides import choose_sides, describe_unused
from deepspeech_app.data.splitting import Side
from deepspeech_app.diagnosis.description import describe
from deepspeech_app.diagnosis.spelling import spelling_differences
from deepspeech_app.errors import UserError
from deepspeech_app.models.deepspeech.network import deepspeech_frames
from deepspeech_app.terminal import printable
from deepspeech_app.text.vocabulary import build_alphabet, read_labels


def run(config: CheckConfig, job: Job) -> None:
    """Print a manifest's statistics, warnings and problems. It fails if a row cannot be used."""
    data = config.data
    train = load_clips(as_strings(config.manifest), AudioCheck.EVERYTHING)
    if data.labels_path:
        alphabet = read_labels(data.labels_path, data.text)
    else:
        alphabet = build_alphabet(train.texts, data.text)
    rows = np.arange(len(train))
    frames = partial(deepspeech_frames, data.spect, config.time_stride)
    rate = data.spect.sample_rate
    screening.screen_for_training(train, rows, alphabet, frames, rate, data.fastest_speed)
    sides = choose_sides(train, None, 0, None)
    trained = np.intersect1d(train.usable(), np.flatnonzero(sides == Side.TRAIN))
    screening.warn_of_duplicates(train, trained)
    sets = [train]
    warnings = describe_unused(sides)
    if config.val_manifest:
        val = load_clips(as_strings(config.val_manifest), AudioCheck.EVERYTHING)
        sets.append(val)
        screening.warn_of_unknown_labels(val, np.arange(len(val)), alphabet)
        screening.warn_of_overlap(val, train, trained)
        held = val.spans().take(val.usable())
        warnings += describe_overlap(held, train.spans().take(trained), "validation")
        warnings += describe_voices(held, "validation")
        texts = ([alphabet.normalise(text) for text in table.texts] for table in sets)
        warnings += spelling_differences(*texts)

    problems = [line for table in sets for line in screening.describe_problems(table)]
    warnings += [line for table in sets for line in table.warnings]
    lines = list(describe(train, alphabet))
    for title, items in (("Warnings", warnings), ("Problems", problems)):
        lines += ["", f"{title}: {len(items) or 'none'}", *items]
    print(printable("\n".join(lines)))
    if problems:
        raise UserError(
            f"{len(problems)} of {sum(map(len, sets))} rows cannot be used. "
            "Training leaves such rows out, up to data.max_bad_share."
        )
