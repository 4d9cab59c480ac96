"""What people write in a transcript that nobody says: comments, sounds and speakers' names.

Such text is blanked with line breaks, so that the words around it keep their places.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable

from deepspeech_app.text.scripts import join_lines

BLANK = "\n"

_COMMENT = re.compile(r"\[[^\[\]]*\]")
ROUND_BRACKETS = re.compile(r"[(\uff08]([^()\uff08\uff09]*)[)\uff09]")
_ASIDE = r"(?:\[[^\[\]]*\]|\([^()]*\))"
_NAME_WORD = r"[^\s:\uff1a,;!?\"()\[\]<>]{1,30}"
_LABEL = re.compile(
    rf"(?P<turn>[-\u2013\u2014]|>>+)? *(?:{_ASIDE} *)?"
    rf"(?P<name>(?=[^\W\d_]){_NAME_WORD}(?: {_NAME_WORD}){{0,2}})(?: ?{_ASIDE})?"
    r"\s?(?::(?![\d:/])|\uff1a)"  # but not in 10:30, or in an address
)
_NOT_NAMES = ("OK", "O.K.")
_CLOSING_MARKS = re.compile(r"[,.;!?]+(?:\s|$)")
_MIN_TURNS = 3  # speech rarely begins so often with the same words and a colon
_MAX_SOUND_WORDS = 3  # inside a sentence; more are a remark in passing
_MAX_ENDING_LETTERS = 3  # as in friend(s)


def find_label(line: str) -> re.Match[str] | None:
    """What looks like `ANA:` or `- MAN 2 (softly):` at the start of a line. It has a `name`."""
    label = _LABEL.match(line)
    if not label or not label["name"].isupper() or label["name"] in _NOT_NAMES:
        return None
    # In A:ba, the colon marks a long sound.
    return None if line[label.end() : label.end() + 1].islower() else label


def find_speakers(passages: Iterable[str]) -> set[str]:
    """The names in a text's labels. A passage is a line, or several that may be one sentence.

    Where a label could be speech, it counts only if it follows `>>`, or begins several lines.
    """
    split = [[line.strip() for line in passage.split("\n")] for passage in passages]
    is_in_capitals = _is_in_capitals(line for lines in split for line in lines)
    names = set()
    turns: Counter[str] = Counter()
    for lines in split:
        for before, line in zip(["", *lines], lines, strict=False):
            label = find_label(line)
            if not label:
                continue
            turns[label["name"]] += 1
            is_doubtful = is_in_capitals or _reads_as_speech(label, before)
            if not is_doubtful or line.startswith(">>"):
                names.add(label["name"])
    return names | {name for name, count in turns.items() if count >= _MIN_TURNS}


def _is_in_capitals(lines: Iterable[str]) -> bool:
    capitals = 0
    letters = 0
    for line in lines:
        label = find_label(line)
        rest = ROUND_BRACKETS.sub("", blank_comments(line[label.end() :] if label else line))
        capitals += sum(map(str.isupper, rest))
        letters += sum(map(str.isalpha, rest))
    return capitals > letters / 2


def _reads_as_speech(label: re.Match[str], line_before: str) -> bool:
    """Whether the whole line is shouted, or is the middle of a sentence."""
    rest = label.string[label.end() :].strip()
    if rest.isupper() and " " in rest:
        return True
    if label["turn"] or find_label(line_before):
        return False
    return line_before[-1:].islower() and rest[:1].islower()


def blank_label(line: str, speakers: Collection[str]) -> tuple[str, str | None]:
    """The line with the label of one of these speakers blanked, and that speaker."""
    label = find_label(line)
    if not label or label["name"] not in speakers:
        return line, None
    return BLANK * label.end() + line[label.end() :], label["name"]


def blank_comments(text: str) -> str:
    """Blank all that is in square brackets."""
    return _COMMENT.sub(lambda comment: BLANK * len(comment[0]), text)


def blank_sounds(text: str) -> str:
    """Blank the round brackets that describe a sound. Subtitles put whispers in them too."""
    has_small_letters = not text.isupper()

    def blank(found: re.Match[str]) -> str:
        stands_out = has_small_letters and found[1].isupper()
        return BLANK * len(found[0]) if stands_out or _is_sound(found) else found[0]

    return ROUND_BRACKETS.sub(blank, text)


def _is_sound(found: re.Match[str]) -> bool:
    inside = found[1].strip()
    words = len(inside.split())
    if not any(map(str.isalpha, inside)):
        return False
    if words > 1 and inside.endswith((".", "?", "!")):
        return False
    before = found.string[max(found.start() - 2, 0) : found.start()]
    if before[-1:].islower() and inside.islower() and len(inside) <= _MAX_ENDING_LETTERS:
        return False
    is_in_sentence = any(each.isalnum() or each == "," for each in before)
    return words <= _MAX_SOUND_WORDS or not is_in_sentence


def close_blanks(text: str) -> str:
    """Make one line of what is left. Punctuation after a blank joins the word before it."""
    parts: list[str] = []
    for part in filter(None, map(str.strip, text.split(BLANK))):
        if parts and _CLOSING_MARKS.match(part):
            parts[-1] += part
        else:
            parts.append(part)
    return join_lines(parts)
