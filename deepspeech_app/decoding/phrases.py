"""Reading hotwords, and spelling them as the model would."""

import re
from collections.abc import Iterable, Iterator

from deepspeech_app.config.decoding import LmConfig
from deepspeech_app.errors import UserError
from deepspeech_app.text.alphabet import Alphabet
from deepspeech_app.text.encoding import open_text

MAX_PHRASES = 10_000
MAX_LETTERS = 200
_SHOWN_PROBLEMS = 20
_SEPARATOR = re.compile("[,;\t\r\n\u3001\uff0c]")
_SENTENCE_END = re.compile("[.!?:\u3002]")

Placed = tuple[str, object]  # where some phrases were given, for messages, and their text


def configured_phrases(config: LmConfig) -> Iterator[Placed]:
    """The phrases of `lm.hotwords`, and then the lines of `lm.hotwords_path`."""
    for phrase in config.phrases:
        if str(phrase).endswith((".txt", ".csv")):
            raise UserError(
                f"lm.hotwords takes the words themselves. Use lm.hotwords_path={phrase}."
            )
        yield "lm.hotwords", phrase
    if path := config.hotwords_path:
        with open_text(path, "hotword list") as file:
            lines = list(file)
        if not any(map(str.strip, lines)):
            raise UserError(f"{path} holds no hotwords. Write one on each line.")
        for number, line in enumerate(lines, 1):
            yield f"{path}:{number}", line


def spelled(phrases: Iterable[Placed], alphabet: Alphabet) -> tuple[str, ...]:
    """The phrases under the model's text rules. One that it could never write is an error."""
    found: dict[str, None] = {}
    problems = []
    for where, given in phrases:
        if not isinstance(given, str):
            raise UserError(f"{where}: a hotword must be text, and {given!r} is not.")
        for phrase in _parts(given):
            text, problem = _spell(phrase, alphabet)
            found[text] = None
            if problem:
                problems.append(f"{where}: {problem}.")
            if len(found) > MAX_PHRASES:
                raise UserError(f"{where}: there may be {MAX_PHRASES} hotwords at most.")
            if len(problems) == _SHOWN_PROBLEMS:
                raise UserError("\n".join([*problems, "There may be more after these."]))
    if problems:
        raise UserError("\n".join([*problems, "Respell such hotwords, or leave them out."]))
    return tuple(found)


def from_prose(prose: str, alphabet: Alphabet) -> tuple[list[str], int]:
    """The clauses that can be hotwords, and the number of the others."""
    clauses = _parts(_SENTENCE_END.sub(",", prose))
    usable = [clause for clause in clauses if not _spell(clause, alphabet)[1]]
    return usable, len(clauses) - len(usable)


def _parts(text: str) -> list[str]:
    return [part.strip() for part in _SEPARATOR.split(text) if part.strip()]


def _spell(phrase: str, alphabet: Alphabet) -> tuple[str, str | None]:
    """The phrase as the model would write it, or else why it cannot."""
    if len(phrase) > MAX_LETTERS:
        return "", f"a hotword may have {MAX_LETTERS} characters at most"
    text = alphabet.normalise(phrase)
    if _missing(text, alphabet):  # perhaps the training text had no punctuation to remove
        table = dict.fromkeys(map(ord, alphabet.lacking_punctuation(phrase)), " ")
        if "'" in "".join(alphabet.labels):
            table[0x2019] = "'"
        text = alphabet.normalise(phrase.translate(table))
    if not text:
        return "", f"this model's text rules leave nothing of {phrase!r}"
    if missing := _missing(text, alphabet):
        return "", f"this model cannot write {phrase!r}, since it has no {', '.join(missing)}"
    return text, None


def _missing(text: str, alphabet: Alphabet) -> list[str]:
    """The tokens that have no label. The search ignores case, so one in either case will do."""
    unknown = sorted(alphabet.unknown(alphabet.split(text)))
    return [
        repr(token)
        for token in unknown
        if alphabet.unknown([token.lower()]) and alphabet.unknown([token.upper()])
    ]
