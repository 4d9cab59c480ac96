"""Building an alphabet from transcripts, a labels file, a lexicon, or another model's alphabet."""

import base64
import io
import json
import logging
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace

from deepspeech_app.config.text import TextConfig, Tokens
from deepspeech_app.errors import SettingError, UserError
from deepspeech_app.text.alphabet import BLANK, Alphabet
from deepspeech_app.text.encoding import open_text
from deepspeech_app.text.g2p import pronounce
from deepspeech_app.text.rules import normalise_text

log = logging.getLogger(__name__)

_MAX_BPE_SENTENCES = 200_000


def build_alphabet(texts: Sequence[str], config: TextConfig) -> Alphabet:
    """An alphabet of the configured kind of token, which can write these texts."""
    if config.tokens is Tokens.phoneme:
        lexicon = {} if config.g2p and not config.lexicon_path else read_lexicon(config)
        if config.g2p:
            lexicon |= _guessed(texts, lexicon, config)
        return Alphabet((BLANK, *sorted(_phonemes(lexicon))), config, lexicon=lexicon)
    if config.tokens is Tokens.bpe:
        return _train_bpe(texts[:: len(texts) // _MAX_BPE_SENTENCES + 1], config)
    return _extended(Alphabet((BLANK,), config), texts)


def _phonemes(lexicon: dict[str, str]) -> set[str]:
    return {phoneme for spoken in lexicon.values() for phoneme in spoken.split()}


def _guessed(texts: Sequence[str], lexicon: dict[str, str], config: TextConfig) -> dict[str, str]:
    """Pronounce the words that the lexicon lacks.

    They are stored with the model, so that another version of eSpeak cannot change a run.
    """
    known = Alphabet((BLANK,), config, lexicon=lexicon)
    missing = sorted({word for text in texts for word in known.words(text)} - lexicon.keys())
    guessed = {word: spoken for word in missing if (spoken := pronounce(word, config))}
    new = _phonemes(guessed) - _phonemes(lexicon)
    if lexicon and new:
        log.warning(
            "data.text.g2p writes IPA, and adds phonemes that %s does not use: %s",
            config.lexicon_path,
            " ".join(sorted(new)),
        )
    return guessed


def adapt_alphabet(old: Alphabet, texts: Sequence[str], config: TextConfig) -> Alphabet:
    """For fine-tuning: keep the old labels and append new ones, if the kind of token allows."""
    if old.config.tokens is not config.tokens:
        return build_alphabet(texts, config)
    if config.tokens in (Tokens.character, Tokens.word):
        return _extended(replace(old, config=config), texts)
    covers_texts = not any(old.unknown(old.split(old.normalise(text))) for text in texts)
    has_same_config = replace(old.config, lexicon_path=None) == config
    if has_same_config and (covers_texts or config.tokens is Tokens.phoneme):
        return old
    return build_alphabet(texts, config)


def _extended(alphabet: Alphabet, texts: Sequence[str]) -> Alphabet:
    seen: set[str] = set()
    for text in texts:
        seen.update(alphabet.split(alphabet.normalise(text)))
    return replace(alphabet, labels=(*alphabet.labels, *sorted(alphabet.unknown(seen))))


def _train_bpe(texts: Sequence[str], config: TextConfig) -> Alphabet:
    import sentencepiece

    sentences = [normalise_text(text, config) for text in texts]
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(sentences),
            model_writer=model,
            model_type="bpe",
            vocab_size=config.vocabulary_size,
            hard_vocab_limit=False,
            character_coverage=1.0,
            normalization_rule_name="identity",  # our own rules are already applied
            max_sentence_length=1 << 20,
            bos_id=-1,
            eos_id=-1,
            num_threads=1,
            minloglevel=2,
        )
    except (RuntimeError, ValueError) as error:
        raise SettingError(
            f"data.text.vocabulary_size={config.vocabulary_size}: cannot learn pieces. It must be "
            f"above the transcripts' {len(set(''.join(sentences)))} different characters."
        ) from error
    learned = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    pieces = [learned.id_to_piece(number) for number in range(1, len(learned))]  # 0 is <unk>
    return Alphabet((BLANK, *pieces), config, base64.b64encode(model.getvalue()).decode())


def read_lexicon(config: TextConfig) -> dict[str, str]:
    """Read CMUdict's or Kaldi's format. Only a word's first pronunciation is used."""
    if config.lexicon_path is None:
        raise SettingError(
            "data.text.tokens=phoneme needs data.text.lexicon_path or data.text.g2p."
        )
    lexicon: dict[str, str] = {}
    with open_text(config.lexicon_path, "lexicon") as file:
        for number, line in enumerate(file, 1):
            if not line.strip() or line.startswith(";;;"):
                continue
            word, *phonemes = line.partition(" #")[0].split() or [""]
            if not phonemes:
                raise UserError(f"{config.lexicon_path}:{number}: {word} has no phonemes.")
            word = normalise_text(re.sub(r"\(\d+\)$", "", word), config)
            lexicon.setdefault(word, " ".join(phonemes))
    if not lexicon:
        raise UserError(f"The lexicon {config.lexicon_path} is empty.")
    return lexicon


def read_labels(path: str, config: TextConfig) -> Alphabet:
    """Read a JSON list of labels. `_` is the blank; one is put first if there is none."""
    if config.tokens not in (Tokens.character, Tokens.word):
        raise SettingError(f"data.labels_path has no effect with data.text.tokens={config.tokens}.")
    try:
        with open_text(path, "labels file") as file:
            labels = json.load(file)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON: {error}.") from error
    if not isinstance(labels, list) or not all(isinstance(label, str) for label in labels):
        raise UserError(f'{path} must hold a list of characters, as in ["_", "A", "B", " "].')
    labels = [unicodedata.normalize(config.unicode.value, label) for label in labels]
    seen: set[str] = set()
    for position, label in enumerate(labels, 1):
        parts = label.split() if config.tokens is Tokens.word else list(label)
        if parts != [label]:
            raise UserError(f"{path}: entry {position}, {label!r}, is not one {config.tokens}.")
        if label in seen:
            raise UserError(f"{path}: entry {position}, {label!r}, appears twice.")
        seen.add(label)
    return Alphabet(with_blank(labels), config)


def with_blank(labels: Sequence[str]) -> tuple[str, ...]:
    """Convert deepspeech.pytorch's labels, in which `_` is the blank."""
    marked = labels if "_" in labels else ["_", *labels]
    return tuple(BLANK if label == "_" else label for label in marked)
