"""Reading a published model from the Hugging Face hub or a folder: JSON and safetensors only."""

import json
import unicodedata
from pathlib import Path
from typing import Any

from deepspeech_app.config.text import Punctuation, TextConfig
from deepspeech_app.errors import UserError, require
from deepspeech_app.text.alphabet import BLANK, Alphabet


def _require(module: str) -> Any:
    return require(module, "pretrained", "model=pretrained")


def transformers() -> Any:
    library = _require("transformers")
    # It would report each decoder tensor that we leave out. Missing ones are checked below.
    library.logging.set_verbosity_error()
    library.logging.disable_progress_bar()
    return library


def read_json(name: str, file: str) -> dict[str, Any]:
    """A file of the model `name`, or an empty dictionary if the model has no such file."""
    path = Path(name).expanduser() / file
    if not path.parent.is_dir():
        if name.startswith((".", "/", "~")):
            raise UserError(f"There is no folder {name}.")
        hub = _require("huggingface_hub")
        try:
            path = Path(hub.hf_hub_download(name, file))
        except hub.errors.RemoteEntryNotFoundError:
            return {}
        except (hub.errors.RepositoryNotFoundError, hub.errors.HFValidationError) as error:
            raise UserError(
                f"{name} is neither a folder nor a model on the hub. Check the name. "
                "A private or gated model needs `hf auth login`."
            ) from error
        except (OSError, hub.errors.EntryNotFoundError) as error:
            cause = "the hub cannot be reached or does not serve it. Check the name and network"
            if hub.constants.HF_HUB_OFFLINE:
                cause = "HF_HUB_OFFLINE is set. Unset it"
            raise UserError(
                f"Cannot download {file} of {name}: {cause}, or give a folder that holds the model."
            ) from error
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} is not a JSON object.") from error


def load_weights(cls: Any, name: str, config: Any, **options: Any) -> Any:
    """An instance of a transformers class, with the published weights in float32."""
    source = str(Path(name).expanduser()) if Path(name).expanduser().is_dir() else name
    options |= {"use_safetensors": True, "dtype": "float32", "output_loading_info": True}
    unreadable = _require("safetensors").SafetensorError
    try:
        model, info = cls.from_pretrained(source, config=config, **options)
    except (OSError, RuntimeError, unreadable) as error:
        raise UserError(
            f"Cannot load the weights of {name}. They must be whole and in safetensors format, "
            f"because a pickle can run code. {str(error).splitlines()[0]}"
        ) from error
    if missing := sorted(info["missing_keys"]):
        raise UserError(f"{name} lacks {len(missing)} weights, such as {missing[0]}.")
    return model


def has_ctc_layer(config: dict[str, Any]) -> bool:
    return any(kind.endswith("ForCTC") for kind in config.get("architectures") or [])


def published_labels(name: str) -> dict[str, int]:
    """A published CTC model's labels, as ours, with the row of each in its output layer.

    Tokens such as <s> and <unk> are left out, because no transcript holds them.
    """
    vocabulary, tokenizer = read_json(name, "vocab.json"), read_json(name, "tokenizer_config.json")
    if not vocabulary or not has_ctc_layer(read_json(name, "config.json")):
        raise UserError(
            f"{name} has no CTC output layer, which hf:// and model.keep_output_layer need. "
            "It can still be the model.encoder of +experiment=few_hours."
        )
    vocabulary = vocabulary.get(tokenizer.get("target_lang", ""), vocabulary)  # MMS has many
    special = {tokenizer.get("pad_token", "<pad>"): BLANK}
    special[tokenizer.get("word_delimiter_token", "|")] = " "
    labels = {special.get(token, token): row for token, row in vocabulary.items()}
    others = {tokenizer.get(f"{role}_token") for role in ("bos", "eos", "unk")}
    labels = {k: v for k, v in labels.items() if k not in {*others, "<s>", "</s>", "<unk>"}}
    if BLANK not in labels or any(len(label) > 1 for label in labels):
        raise UserError(f"The labels of {name} are not single characters and a blank.")
    return dict(sorted(labels.items(), key=lambda item: item[1]))


def published_alphabet(name: str) -> Alphabet:
    """A model that writes no punctuation is scored without it."""
    labels = tuple(published_labels(name))
    punctuates = any(unicodedata.category(c)[0] == "P" for c in "".join(labels) if c != "'")
    rule = Punctuation.keep if punctuates else Punctuation.remove
    return Alphabet(labels, TextConfig(punctuation=rule))
