"""The `model.*` and `lm.*` keys that the commands for a trained model share."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from deepspeech_app.config.commands import LoadConfig
from deepspeech_app.config.decoding import LmConfig
from deepspeech_app.errors import SettingError
from deepspeech_app.inference.recogniser import Recogniser, load_recogniser
from deepspeech_app.model.device import choose_device


@contextmanager
def open_recogniser(config: LoadConfig, lm: LmConfig) -> Iterator[Recogniser]:
    device = choose_device(cpu_only=config.cuda is False)
    if config.cuda and device.type == "cpu":
        raise SettingError("model.cuda=true, but torch finds no accelerator here.")
    recogniser = load_recogniser(config.model_path, str(device), lm, config.use_half)
    with closing(recogniser.decoder):
        yield recogniser
