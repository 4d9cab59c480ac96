"""Reaching a published model's files, on the Hugging Face hub or in a folder.

transformers reads them. No code that they hold or name is ever run.
"""

import os
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from deepspeech_app.errors import UserError, require


def _require(module: str) -> Any:
    return require(module, "pretrained", "model=pretrained")


def transformers() -> Any:
    """The library, made quiet."""
    library = _require("transformers")
    # It would report each decoder tensor that we leave out. Missing ones are checked below.
    library.logging.set_verbosity_error()
    library.logging.disable_progress_bar()
    # Or it would ask a service on the web to convert each pytorch_model.bin that it meets.
    os.environ["DISABLE_SAFETENSORS_CONVERSION"] = "1"
    return library


@dataclass(frozen=True)
class Source:
    """A folder, or one commit of a model on the hub."""

    name: str
    revision: str | None = None  # a folder has none
    is_offline: bool = False  # only the hub's cache is read

    @property
    def _where(self) -> dict[str, Any]:
        return {"revision": self.revision, "local_files_only": self.is_offline}

    def read(self, what: str, reader: Any, **options: Any) -> Any:
        """Call one of transformers' readers, such as `AutoConfig.from_pretrained`, on the model."""
        with _explained(f"the {what} of {self.name}"):
            return reader(self.name, trust_remote_code=False, **self._where, **options)

    def find(self, file: str) -> Path | None:
        """A local copy of one of the model's files, if it has that file."""
        with _explained(f"{file} of {self.name}"):
            path = transformers().utils.cached_file(
                self.name, file, _raise_exceptions_for_missing_entries=False, **self._where
            )
        return Path(path) if path else None

    def load_weights(self, cls: Any, config: Any, **options: Any) -> Any:
        """An instance of a transformers class, with the published weights in float32."""
        options |= {"dtype": "float32", "weights_only": True, "output_loading_info": True}
        with _explained(f"the weights of {self.name}"):
            model, info = cls.from_pretrained(self.name, config=config, **self._where, **options)
        if missing := sorted(info["missing_keys"]):
            raise UserError(f"{self.name} lacks {len(missing)} weights, such as {missing[0]}.")
        return model

    def load_adapter(self, model: Any, language: str) -> None:
        """Give a model from `load_weights` one language's adapter and output layer."""
        with _explained(f"the {language} adapter of {self.name}"):
            model.load_adapter(language, **self._where)


def locate(name: str, revision: str | None = None) -> Source:
    """Find a model. One on the hub is pinned to a commit, by default its newest."""
    if not name:
        raise UserError("No published model is named. Give a folder, or a name on the hub.")
    folder = Path(name).expanduser()
    if folder.is_dir():
        if not (folder / "config.json").is_file():
            raise _not_a_model(name)
        return Source(str(folder))
    if name.startswith((".", "/", "~")):
        raise UserError(f"There is no folder {name}.")
    commit = _download_config(name, revision).parent.name
    return Source(name, commit, is_offline=not _is_served(name, commit))


def _is_served(name: str, commit: str) -> bool:
    """Ask once. Otherwise, with no network, each file that a model may have is tried for 23 s."""
    hub = _require("huggingface_hub")
    try:
        hub.get_hf_file_metadata(hub.hf_hub_url(name, "config.json", revision=commit))
    except Exception:  # the errors are those of the hub's HTTP client, which varies by release
        return False
    return True


def _download_config(name: str, revision: str | None) -> Path:
    """The hub's cache keeps the file in a folder that is named after the commit."""
    hub = _require("huggingface_hub")
    try:
        return Path(hub.hf_hub_download(name, "config.json", revision=revision))
    except hub.errors.RemoteEntryNotFoundError as error:
        raise _not_a_model(name) from error
    except hub.errors.RevisionNotFoundError as error:
        raise UserError(f"The hub no longer has revision {revision} of {name}.") from error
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
            f"Cannot download config.json of {name}: {cause}, "
            "or give a folder that holds the model."
        ) from error


def _not_a_model(name: str) -> UserError:
    return UserError(f"{name} has no config.json, so it is not a transformers model.")


@contextmanager
def _explained(what: str) -> Iterator[None]:
    try:
        yield
    except pickle.UnpicklingError as error:  # torch's own message advises running the code
        raise UserError(
            f"Cannot load {what}: the file is damaged, or holds more than tensors."
        ) from error
    except Exception as error:  # transformers answers a faulty file with any kind of error
        cause = " ".join(str(error).split("\n\n")[0].split()) or type(error).__name__
        raise UserError(f"Cannot load {what}: {cause.rstrip('.')}.") from error
