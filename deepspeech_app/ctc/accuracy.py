"""The accuracy of basecalls, as Bonito measures it."""

import statistics
from collections.abc import Iterable, Sequence

from deepspeech_app.extras import require

_GAP_OPEN, _GAP_EXTEND = 8, 4
_LEAST_COVERAGE = 0.5


def accuracy(reference: str, call: str) -> float:
    """Matches over the columns of the best local alignment, in percent."""
    parasail = require("parasail", "basecall", "Scoring basecalls")
    if not call or not reference:
        return 0.0
    found = parasail.sw_trace_striped_32(call, reference, _GAP_OPEN, _GAP_EXTEND, parasail.dnafull)
    if found.score <= 0:
        return 0.0
    ours, theirs = found.traceback.query, found.traceback.ref
    if len(theirs) - theirs.count("-") < _LEAST_COVERAGE * len(reference):
        return 0.0
    return 100 * sum(a == b for a, b in zip(ours, theirs, strict=True)) / len(theirs)


def score_calls(pairs: Iterable[tuple[str, str]]) -> dict[str, float]:
    """`accuracy` is the median. The pairs are a reference and a call."""
    scored = [(accuracy(reference, call), not call) for reference, call in pairs]
    values: Sequence[float] = [value for value, _ in scored]
    return {
        "accuracy": statistics.median(values),
        "mean_accuracy": statistics.fmean(values),
        "empty": 100 * statistics.fmean(is_empty for _, is_empty in scored),
    }
