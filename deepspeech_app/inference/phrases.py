"""Reading hotwords, and spelling them as the model would."""

from collections.abc import Iterable, Iterator

from deepspeech_app.config.decoding import LmConfig
from deepspeech_app.errors import UserError
from deepspeech_app.text.alphabet import Alphabet
from deepspeech_app.text.encoding import open_text

MAX_PHRASES, MAX_LETTERS = 10_000, 200

Placed = tuple[str, str]  # where a phrase was given, for messages, and the phrase


def configured_phrases(config: LmConfig) -> Iterator[Placed]:
    yield from (("lm.hotwords", phrase) for phrase in config.phrases)
    if path := config.hotwords_path:
        with open_text(path, "hotword list") as file:
            is_empty = True
            for number, line in enumerate(file, 1):
                is_empty &= not line.strip()
                yield f"{path}:{number}", line
        if is_empty:
            raise UserError(f"{path} holds no hotwords. Write one on each line.")


def spelled(phrases: Iterable[Placed], alphabet: Alphabet) -> tuple[str, ...]:
    """Under the model's text rules. A phrase that it could never write is an error."""
    found: dict[str, None] = {}
    for where, given in phrases:
        if not (phrase := given.strip()):
            continue
        if len(phrase) > MAX_LETTERS:
            raise UserError(f"{where}: a hotword may have {MAX_LETTERS} characters at most.")
        text = alphabet.normalise(phrase)
        if not text:
            raise UserError(f"{where}: this model's text rules leave nothing of {phrase!r}.")
        # The search ignores case, so a label in either case will do.
        missing = [
            token
            for token in alphabet.unknown(alphabet.split(text))
            if len(alphabet.unknown(forms := {token.lower(), token.upper()})) == len(forms)
        ]
        if missing:
            raise UserError(
                f"{where}: this model cannot write {phrase!r}, since it has no "
                f"{', '.join(map(repr, sorted(missing)))}. Respell it, or leave it out."
            )
        found[text] = None
        if len(found) > MAX_PHRASES:
            raise UserError(f"{where}: there may be {MAX_PHRASES} hotwords at most.")
    return tuple(found)
