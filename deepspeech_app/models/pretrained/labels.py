"""A published CTC model's labels, and the text rules that they imply."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from deepspeech_app.config.text import Punctuation, TextConfig, Tokens, UnicodeForm
from deepspeech_app.errors import SettingError, UserError
from deepspeech_app.models.pretrained import hub
from deepspeech_app.models.pretrained.published import Published
from deepspeech_app.text.alphabet import BLANK, Alphabet

_MARK = re.compile(r"<.+>|\[.+\]")  # such as <s> and [UNK], which no transcript holds
_SYLLABLES = re.compile("[\uac00-\ud7a3]")  # Hangul, in three spellings
_JOINING_JAMO = re.compile("[\u1100-\u11ff]")
_LONE_JAMO = re.compile("[\u3131-\u3163]")
_DECOMPOSED = {UnicodeForm.NFC: UnicodeForm.NFD, UnicodeForm.NFKC: UnicodeForm.NFKD}


class Labels(NamedTuple):
    """A model's labels as ours."""

    alphabet: Alphabet
    rows: list[int]  # of each label, in the published output layer


def published_labels(model: Published) -> Labels:
    """Read the model's tokenizer. Tokens that are not text are left out."""
    tokenizer = _tokenizer(model)
    count = max(tokenizer.decoder) + 1 if model.languages else model.settings["vocab_size"]
    tokens = tokenizer.convert_ids_to_tokens(list(range(count)))
    blank = _blank_row(model, tokenizer, tokens)
    special = {tokenizer.pad_token, tokenizer.bos_token, tokenizer.eos_token, tokenizer.unk_token}
    is_lowered = getattr(tokenizer, "do_lower_case", False)
    labels = {}
    for row, token in enumerate(tokens):
        if row == blank:
            labels[row] = BLANK
        elif token == tokenizer.word_delimiter_token:
            labels[row] = " "
        elif token and token not in special and not _MARK.fullmatch(token):
            labels[row] = token.lower() if is_lowered else token
    is_phonetic = isinstance(tokenizer, hub.transformers().Wav2Vec2PhonemeCTCTokenizer)
    rules = _text_rules(list(labels.values()), is_phonetic)
    spelled = tuple(unicodedata.normalize(rules.unicode.value, each) for each in labels.values())
    return Labels(Alphabet(spelled, rules), list(labels))


def fitted_rules(rules: TextConfig, published: TextConfig) -> TextConfig:
    """A run's text rules, changed so that they spell its text in the published labels."""
    form = rules.unicode
    if published.unicode is UnicodeForm.NFD:
        form = _DECOMPOSED.get(form, form)
    replacements = (published.replace or {}) | (rules.replace or {})
    return replace(rules, tokens=published.tokens, unicode=form, replace=replacements or None)


def _tokenizer(model: Published) -> Any:
    library = hub.transformers()
    source = model.source
    if not model.has_ctc_layer:
        raise UserError(
            f"{source.name} has no CTC output layer, which hf:// and model.keep_output_layer need. "
            "It can still be the model.encoder of +experiment=few_hours."
        )
    if not source.find("vocab.json"):
        raise UserError(f"{source.name} has no vocab.json, so its labels are unknown.")
    if model.languages and not model.language:
        raise SettingError(
            f"{source.name} has several languages. "
            f"Give model.language as one of {', '.join(model.languages)}."
        )
    options = {"target_lang": model.language} if model.language else {}
    tokenizer = source.read("tokenizer", library.AutoTokenizer.from_pretrained, **options)
    if not isinstance(
        tokenizer, (library.Wav2Vec2CTCTokenizer, library.Wav2Vec2PhonemeCTCTokenizer)
    ):
        raise UserError(
            f"{source.name} has a {type(tokenizer).__name__}. "
            "Only Wav2Vec2CTCTokenizer and Wav2Vec2PhonemeCTCTokenizer are supported."
        )
    if not tokenizer.decoder:
        raise UserError(f"The vocabulary of {source.name} is empty.")
    return tokenizer


def _blank_row(model: Published, tokenizer: Any, tokens: list[str]) -> int:
    """The config's `pad_token_id`, which is the blank of transformers' CTC loss.

    The tokenizer's pad stands in if that cannot be meant: a config has one id for all of its
    languages, and a converted model's may have been left at its default.
    """
    row = model.settings["pad_token_id"]
    has_row = row in range(len(tokens))
    token = tokenizer.decoder.get(row, "")
    is_text = bool(token) and token != "_" and not _MARK.fullmatch(token)
    is_special = token in (tokenizer.bos_token, tokenizer.eos_token)
    is_meant = has_row and token != tokenizer.unk_token and (is_special or not is_text)
    if not is_meant and tokenizer.pad_token in tokens:
        return tokens.index(tokenizer.pad_token)
    if not has_row:
        raise UserError(
            f"{model.source.name} has no blank: neither its pad_token_id, {row}, nor its "
            f"tokenizer's {tokenizer.pad_token} is among its {len(tokens)} labels."
        )
    return int(row)


def _text_rules(labels: Sequence[str], is_phonetic: bool) -> TextConfig:
    """The rules that spell a reference as the model would write it."""
    letters = "".join(labels)
    form = UnicodeForm.NFD if _writes_in_parts(letters) else UnicodeForm.NFC
    if is_phonetic:  # each phoneme is a word of the transcript
        return TextConfig(tokens=Tokens.word, unicode=form)
    punctuates = any(unicodedata.category(c)[0] == "P" for c in letters if c != "'")
    rules = TextConfig(punctuation=Punctuation.keep if punctuates else Punctuation.remove)
    has_other_hangul = _SYLLABLES.search(letters) or _JOINING_JAMO.search(letters)
    if _LONE_JAMO.search(letters) and not has_other_hangul:
        return replace(rules, unicode=UnicodeForm.NFD, replace=_lone_jamo())
    return replace(rules, unicode=form)


def _writes_in_parts(letters: str) -> bool:
    """Whether some accent or jamo is only ever a label of its own, though NFC would join it."""
    in_wholes: set[str] = set()
    for letter in letters:
        if len(parts := unicodedata.normalize("NFD", letter)) > 1:
            in_wholes.update(parts)
    marks = {c for c in letters if unicodedata.category(c)[0] == "M" or _JOINING_JAMO.match(c)}
    pairs = (letter + mark for mark in marks - in_wholes for letter in set(letters))
    return any(len(unicodedata.normalize("NFC", pair)) == 1 for pair in pairs)


def _lone_jamo() -> dict[str, str]:
    """From the jamo that NFD gives to those of a keyboard, which have the same names."""
    leads = range(0x1100, 0x1113)
    vowels = range(0x1161, 0x1176)
    tails = range(0x11A8, 0x11C3)
    return {
        jamo: unicodedata.lookup(f"HANGUL LETTER {unicodedata.name(jamo).split()[-1]}")
        for jamo in map(chr, [*leads, *vowels, *tails])
    }
