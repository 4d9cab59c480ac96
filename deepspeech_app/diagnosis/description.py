"""The statistics that `check` prints: hours, a histogram of lengths, and the alphabet."""

import re
import shlex
import unicodedata
from collections import Counter
from collections.abc import Iterator

import numpy as np

from deepspeech_app.config.text import Case, TextConfig, Tokens
from deepspeech_app.data.spans import Seconds
from deepspeech_app.data.table import ClipTable
from deepspeech_app.text.alphabet import Alphabet, case_of

_BAR_WIDTH = 40
_MAX_SHOWN = 120
# Between two letters; or an apostrophe at either end, which is a glottal stop in many languages.
_MARK_IN_A_WORD = re.compile(
    r"(?<=[^\W\d])([^\w\s])(?=[^\W\d])|(^['\u2019](?=\w)|(?<=\w)['\u2019](?!\w))"
)
_SPOKEN_SIGN = re.compile("[%‰&@#§]")  # Unicode counts them as punctuation
# A label is rare below both.
_RARE_COUNT = 10
_RARE_SHARE = 1e-3


def describe(table: ClipTable, alphabet: Alphabet) -> Iterator[str]:
    """The lines of the report, on the rows that can be used."""
    rows = table.usable().tolist()
    durations = table.durations[rows]
    hours = durations.sum() / 3600
    yield f"{len(rows)} usable rows of {len(table)}: {hours:.2f} hours ({60 * hours:.1f} min)"
    if table.unused_columns:
        yield f"Columns that are not used: {_listed(table.unused_columns, ', ')}"
    if not rows:
        return
    yield ""
    shortest, median, longest = np.percentile(durations, [0, 50, 100])
    yield f"Lengths: {shortest:.2f} to {longest:.2f} s, median {median:.2f} s"
    yield from _histogram(durations)
    texts = [table.texts[row] for row in rows]
    counts = Counter(label for text in texts for label in alphabet.split(alphabet.normalise(text)))
    yield ""
    yield f"Alphabet ({len(counts)}): {_listed(sorted(counts))}"
    limit = min(_RARE_COUNT, max(2, _RARE_SHARE * counts.total()))
    if rare := sorted((count, label) for label, count in counts.items() if count < limit):
        yield f"Rare: {_listed([f'{label} ({count})' for count, label in rare], ', ')}"
    letters = "" if alphabet.config.tokens is Tokens.phoneme else "".join(counts)
    yield from _text_advice(texts, letters, alphabet.config)


def _text_advice(texts: list[str], letters: str, rules: TextConfig) -> Iterator[str]:
    """The text rules that may be needed. `letters` are those that the present rules leave."""
    if case_of(letters) is Case.keep and letters.lower() != letters:
        yield "Both letter cases occur; data.text.case=lowercase would merge them."
    if any(map(_is_punctuation, set(letters) - {"'", *rules.letters})):
        yield "Punctuation occurs; data.text.punctuation=remove would leave it out."
    examples: dict[str, str] = {}
    for word in dict.fromkeys(word for text in texts for word in text.split()):
        for inner, edge in _MARK_IN_A_WORD.findall(word):
            mark = (inner or edge).replace("\u2019", "'")
            is_kept = mark in rules.letters.replace("\u2019", "'") or (inner and mark == "'")
            if _is_punctuation(mark) and not is_kept:
                examples.setdefault(mark, word)
    if examples:
        shown = _listed([f"{mark} in {word[:30]}" for mark, word in examples.items()], ", ")
        typed = f"data.text.letters={''.join(examples)}"
        # Double quotes are easier to read around an apostrophe, where a shell leaves them alone.
        typed = f'"{typed}"' if set(examples).isdisjoint('"!\\') else shlex.quote(typed)
        yield f"Marks occur in words: {shown}"
        yield f"  data.text.punctuation=remove drops them. If they are letters, add {typed}"
    signs = {sign for text in texts for sign in _SPOKEN_SIGN.findall(text)}
    if signs := signs - {*rules.letters, *"".join(rules.replace or ())}:
        yield f"Signs that may be spoken occur: {_listed(sorted(signs))}"
        yield "  data.text.punctuation=remove drops them. Spell them out in data.text.replace."
    if any(map(str.isdecimal, letters)) and rules.numbers:
        yield "Some numerals could not be spelled out; list them in data.text.replace."
    elif any(map(str.isdecimal, letters)):
        yield "Numerals occur; data.text.numbers=true data.text.language=CODE would spell them out."
    if not rules.language and any("\u0130" in text or "\u0131" in text for text in texts):
        yield "A dotted or dotless I occurs; data.text.language=tr gives them Turkish case rules."


def _is_punctuation(character: str) -> bool:
    return unicodedata.category(character).startswith("P")


def _histogram(durations: Seconds) -> Iterator[str]:
    counts, edges = np.histogram(durations, bins=min(10, len(np.unique(durations))))
    for count, low, high in zip(counts, edges, edges[1:], strict=False):
        bar = "#" * int(np.ceil(_BAR_WIDTH * count / counts.max()))
        yield f"  {low:6.1f} - {high:6.1f} s {count:7d} {bar}".rstrip()


def _listed(items: list[str], separator: str = " ") -> str:
    shown = separator.join("<space>" if item == " " else item for item in items[:_MAX_SHOWN])
    return f"{shown} ..." if len(items) > _MAX_SHOWN else shown
