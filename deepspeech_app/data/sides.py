"""Which rows of its training manifests a run trains on, validates on, or leaves out."""

import numpy as np

from deepspeech_app.data.heard import Heard
from deepspeech_app.data.spans import Indices, replaced_drafts
from deepspeech_app.data.splitting import SIDE_NAMES, UNKNOWN_SPLIT, Side, split
from deepspeech_app.data.table import ClipTable
from deepspeech_app.errors import UserError


def choose_sides(
    table: ClipTable, held_share: float | None, seed: int, earlier: Heard | None
) -> Indices:
    """Each row's side. Without `held_share`, the run has other rows to validate on.

    `earlier` is what the run that this one continues has heard.
    """
    sides = _stated_sides(table)
    usable = table.usable()
    is_replaced = replaced_drafts(table.spans().take(usable), table.is_draft[usable])
    sides[usable[is_replaced]] = Side.UNUSED
    if not held_share:
        sides[sides == Side.VAL] = Side.TEST  # it stays unheard
    elif not (sides == Side.VAL).any():
        pool = usable[sides[usable] == Side.TRAIN]
        if len(pool) and table.is_draft[pool].all():
            raise UserError(
                f"All rows of {table.manifests[0]} are a model's own, so none can be validated on. "
                "Correct some, or give a data.val_manifest."
            )
        spans = table.spans().take(pool)
        before = np.full(len(pool), Side.UNDECIDED, np.int64)
        if earlier:
            before = earlier.sides_of(spans, table.text_checksums[pool])
        sides[pool] = split(spans, {Side.VAL: held_share}, seed, before, table.is_draft[pool])
    return sides


def _stated_sides(table: ClipTable) -> Indices:
    """A `split` column counts if it has a name that we know, and leaves rows to train on."""
    stated = table.stated_sides()
    sides = np.maximum(stated, Side.TRAIN)
    manifests = np.array(table.manifests, object)
    for manifest in dict.fromkeys(manifests[stated == Side.UNUSED]):
        is_here = manifests == manifest
        unknown = np.flatnonzero(is_here & (stated == Side.UNUSED))
        if np.isin(stated[is_here], list(SIDE_NAMES.values())).any():
            sides[unknown] = Side.TEST  # it may be a mistyped "test"
            rows = unknown.tolist()
            table.warnings += [f"{table.where(r)}: {UNKNOWN_SPLIT}. Left out." for r in rows]
        else:
            sides[unknown] = Side.TRAIN
    return sides if (sides == Side.TRAIN).any() else np.full_like(sides, Side.TRAIN)


def describe_unused(sides: Indices) -> list[str]:
    """A line for each reason for which usable rows are left out."""
    lines = []
    if count := np.count_nonzero(sides == Side.TEST):
        lines.append(f"Rows that the split column keeps out of training: {count}.")
    if count := np.count_nonzero(sides == Side.UNUSED):
        lines.append(f"A model's own rows that are left out for a corrected one: {count}.")
    return lines
