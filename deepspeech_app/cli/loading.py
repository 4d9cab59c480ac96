"""The `model.*` keys that the commands for a trained model share."""

from deepspeech_app.config.commands import LoadConfig
from deepspeech_app.errors import SettingError
from deepspeech_app.inference.recogniser import Recogniser, load_recogniser
from deepspeech_app.model.device import choose_device


def open_recogniser(config: LoadConfig) -> Recogniser:
    device = choose_device(cpu_only=config.cuda is False)
    if config.cuda and device.type == "cpu":
        raise SettingError("model.cuda=true, but torch finds no accelerator here.")
    return load_recogniser(config.model_path, str(device), config.use_half)
