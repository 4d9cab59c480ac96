"""The recordings in `data.augmentation.noise_dir`."""

from dataclasses import dataclass

from deepspeech_app.audio.decode import audio_seconds, read_twice_if_needed
from deepspeech_app.audio.samples import Samples
from deepspeech_app.audio.source import audio_digest, find_audio_by_address
from deepspeech_app.clip import Clip
from deepspeech_app.errors import SettingError


@dataclass(frozen=True)
class NoiseFile:
    """A `Noise` that is read from its file as it is needed."""

    path: str
    seconds: float
    checksum: int

    def read(self, offset: float, seconds: float, rate: int) -> Samples:
        """A stretch of it, at this sample rate."""
        return read_twice_if_needed(Clip(self.path, offset, seconds, digest=self.checksum), rate)


def find_noises(folder: str | None) -> list[NoiseFile]:
    """The recordings in a folder or a bucket that hold any audio."""
    if folder is None:
        return []
    paths = find_audio_by_address(str(folder))
    noises = [NoiseFile(path, audio_seconds(path), audio_digest(path)) for path in paths]
    if not any(noise.seconds for noise in noises):
        raise SettingError(f"data.augmentation.noise_dir: there is no audio in {folder}.")
    return [noise for noise in noises if noise.seconds]
