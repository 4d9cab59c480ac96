"""The statistics that `check` prints: hours, a histogram of lengths, and the alphabet."""

import unicodedata
from collections import Counter
from collections.abc import Iterator

import numpy as np

from deepspeech_app.config.text import Case, Tokens
from deepspeech_app.data.dataset import Seconds, UtteranceTable
from deepspeech_app.text.alphabet import Alphabet, case_of

_BAR_WIDTH = 40
_MAX_SHOWN = 120
_RARE_COUNT, _RARE_SHARE = 10, 1e-3  # a label is rare below both


def describe(table: UtteranceTable, alphabet: Alphabet) -> Iterator[str]:
    rows = [row for row in range(len(table)) if row not in table.problems]
    durations = table.durations[rows]
    hours = durations.sum() / 3600
    yield f"{len(rows)} usable rows of {len(table)}: {hours:.2f} hours ({60 * hours:.1f} min)"
    if not rows:
        return
    yield ""
    shortest, median, longest = np.percentile(durations, [0, 50, 100])
    yield f"Lengths: {shortest:.2f} to {longest:.2f} s, median {median:.2f} s"
    yield from _histogram(durations)
    counts = Counter(
        t for row in rows for t in alphabet.split(alphabet.normalise(table.texts[row]))
    )
    yield ""
    yield f"Alphabet ({len(counts)}): {_listed(sorted(counts))}"
    limit = min(_RARE_COUNT, max(2, _RARE_SHARE * counts.total()))
    if rare := sorted((count, label) for label, count in counts.items() if count < limit):
        yield f"Rare: {_listed([f'{label} ({count})' for count, label in rare], ', ')}"
    letters = "".join(counts) * (alphabet.config.tokens is not Tokens.phoneme)
    if case_of(letters) is Case.keep and letters.lower() != letters:
        yield "Both letter cases occur; data.text.case=lowercase would merge them."
    if any(unicodedata.category(letter).startswith("P") and letter != "'" for letter in letters):
        yield "Punctuation occurs; data.text.punctuation=remove would leave it out."


def _histogram(durations: Seconds) -> Iterator[str]:
    counts, edges = np.histogram(durations, bins=min(10, len(np.unique(durations))))
    for count, low, high in zip(counts, edges, edges[1:], strict=False):
        bar = "#" * int(np.ceil(_BAR_WIDTH * count / counts.max()))
        yield f"  {low:6.1f} - {high:6.1f} s {count:7d} {bar}".rstrip()


def _listed(items: list[str], separator: str = " ") -> str:
    shown = separator.join("<space>" if item == " " else item for item in items[:_MAX_SHOWN])
    return shown + " ..." * (len(items) > _MAX_SHOWN)
