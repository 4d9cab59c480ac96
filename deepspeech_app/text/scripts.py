"""Where text may be cut, and how its lines are joined, in any script."""

import re
import unicodedata
from collections.abc import Iterable

UNSPACED = re.compile(
    "["
    "\u0e00-\u109f\ua9e0-\ua9ff\uaa60-\uaa7f"  # Thai, Lao, Tibetan and Myanmar
    "\u1780-\u17ff\u1950-\u1aaf\uaa80-\uaadf"  # Khmer, Buginese and the Tai scripts
    "\u1b00-\u1b7f\ua980-\ua9df"  # Balinese and Javanese
    "\u3005-\u3007\u3040-\u312f\u31a0-\u31ff\uff66-\uff9f"  # kana and Bopomofo
    "\u3400-\ua4cf\uf900-\ufaff\U00020000-\U0003ffff"  # Han and Yi
    "]"
)
# Unicode does not count these as marks, but they cannot stand without the character before.
_TRAILING = re.compile(
    "["
    "\u200c\u200d\U0001f3fb-\U0001f3ff\U000e0020-\U000e007f"  # joiners, and parts of emoji
    "\u1160-\u11ff\ud7b0-\ud7ff"  # the vowels and finals of decomposed Hangul
    "\u0e2f\u0e30\u0e32\u0e33\u0e45\u0e46\u0eb0\u0eb2\u0eb3\u0ec6\u17d7"  # Thai, Lao and Khmer
    "ぁぃぅぇぉっゃゅょゎァィゥェォッャュョヮー々ゝゞヽヾ\uff67-\uff70\uff9e\uff9f"
    "]"
)
# Thai and Lao vowels that need the consonant after them, and the joiner.
_LEADING = re.compile("[\u0e31\u0e40-\u0e44\u0eb1\u0ec0-\u0ec4\u200d]")
_VIRAMA = 9  # its combining class; it stacks the next consonant
_BURMESE_ASAT = "\u103a"  # of that class too, but it closes a syllable
_TIBETAN_SYLLABLE = re.compile("[\u0f40-\u0fbc]{2}")
_FLAG = re.compile("[\U0001f1e6-\U0001f1ff]{2}")


def is_written_without_spaces(character: str) -> bool:
    """Whether the character's script puts no spaces between words."""
    return bool(UNSPACED.match(character))


def can_cut(text: str, place: int) -> bool:
    """Whether `text[place]` may begin a line, so that no written unit is cut in two."""
    before = text[place - 1]
    after = text[place]
    if unicodedata.category(after).startswith("M") or _TRAILING.match(after):
        return False
    if _LEADING.match(before) or text.startswith(_BURMESE_ASAT, place + 1):
        return False
    if unicodedata.combining(before) == _VIRAMA and before != _BURMESE_ASAT:
        return False
    return not (_TIBETAN_SYLLABLE.match(before + after) or _FLAG.match(before + after))


def join_lines(lines: Iterable[str]) -> str:
    """Make one line. A line break stands for a space only in a script that has spaces."""
    parts: list[str] = []
    for line in lines:
        line = " ".join(line.split())
        if not line:
            continue
        if parts and _needs_space(parts[-1], line):
            parts.append(" ")
        parts.append(line)
    return "".join(parts)


def _needs_space(first: str, second: str) -> bool:
    if first[-1].isdecimal() and second[0].isdecimal():
        return True
    # Digits and punctuation belong to no script, so the nearest letters decide.
    nearest = [next(filter(str.isalpha, side), "") for side in (reversed(first), second)]
    letters = "".join(nearest)
    return not letters or not all(map(is_written_without_spaces, letters))
