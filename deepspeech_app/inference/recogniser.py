"""A trained model, ready to turn audio into text."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from deepspeech_app.audio.decode import stream_audio
from deepspeech_app.audio.levels import LevelMeter
from deepspeech_app.audio.samples import Resampler, Samples, as_samples, resample
from deepspeech_app.checkpoint.contents import Contents
from deepspeech_app.checkpoint.loading import load_model_file
from deepspeech_app.checkpoint.restoring import restore_model, stored_alphabet, stored_heard
from deepspeech_app.clip import Clip
from deepspeech_app.config.decoding import LmConfig
from deepspeech_app.config.fields import flatten
from deepspeech_app.config.inference import LoadConfig
from deepspeech_app.config.train import Device, Precision
from deepspeech_app.ctc.greedy import LogProbs
from deepspeech_app.data.batch import pad_signals
from deepspeech_app.data.heard import Heard
from deepspeech_app.decoding.decoder import Decoder, IncrementalDecoder, build_decoder
from deepspeech_app.decoding.transcript import Transcript
from deepspeech_app.errors import AudioError, SettingError, UserError
from deepspeech_app.inference.long_audio import PauseSplitter, windowed
from deepspeech_app.inference.output_cache import OutputCache
from deepspeech_app.models.base import AcousticModel
from deepspeech_app.models.device import autocast, choose_device, half_precision
from deepspeech_app.models.frozen_linear import freeze_linear_layers
from deepspeech_app.models.processor import giving_memory_back, limit_kernel_caches
from deepspeech_app.tasks import TASKS
from deepspeech_app.tasks.task import Task
from deepspeech_app.tensors import digest_of, to_device
from deepspeech_app.version import program_digest

Audio = str | os.PathLike[str] | NDArray[Any] | Tensor

MAX_UNSPLIT_SECONDS = 40.0  # longer recordings go through the network in pieces
_MIN_WINDOW_FRAMES = 128


class Stream:
    """Takes chunks of any size, gives the text so far, and ends with the offline transcript."""

    def __init__(self, model: AcousticModel, decoder: IncrementalDecoder, sample_rate: int) -> None:
        if reason := model.why_no_streaming():
            raise UserError(f"This model cannot stream: {reason}.")
        self._frames = model.frame_stream()
        self._decoder = decoder
        self._resampler = Resampler(sample_rate, model.spect.sample_rate)
        self._result: Transcript | None = None
        self._odd_byte = b""

    def feed(self, chunk: NDArray[Any] | Tensor | bytes) -> str:
        """Take samples, or bytes of mono, 16-bit, little-endian PCM. Gives the text so far."""
        if self._result:
            raise UserError("This stream is finished. Start another.")
        if isinstance(chunk, bytes):
            data = self._odd_byte + chunk
            chunk = np.frombuffer(data, "<i2", len(data) // 2)
            self._odd_byte = data[chunk.nbytes :]
        self._decoder.feed(self._frames.feed(self._resampler.feed(as_samples(chunk))))
        return self._decoder.text_so_far()

    def finish(self) -> Transcript:
        """End the audio, and give the whole transcript."""
        if not self._result:
            self._decoder.feed(self._frames.feed(self._resampler.finish(), last=True))
            self._result = self._decoder.finish()
        return self._result


@dataclass(frozen=True)
class Recogniser:
    """A network with its decoder. `deepspeech_app.load` gives one."""

    model: AcousticModel
    decoder: Decoder
    clip_seconds: float  # the length of the longer training clips
    task: Task
    precision: Precision = Precision.fp32
    heard: Heard | None = None  # in training, if the run's folder tells
    cache: OutputCache | None = None  # only commands have one

    @property
    def sample_rate(self) -> int:
        """The rate of the samples that the network takes."""
        return self.model.spect.sample_rate

    @property
    def labels(self) -> tuple[str, ...]:
        """What each column of `log_probs` stands for. The blank is the empty string."""
        return self.decoder.alphabet.labels

    def transcribe(
        self, audio: Audio, sample_rate: int | None = None, hotwords: Iterable[str] | None = None
    ) -> Transcript:
        """Transcribe a path, or samples at `sample_rate` (by default, the model's)."""
        decoder = self.decoder.with_hotwords(hotwords)
        return decoder.decode_pieces(self.frames(self._blocks(audio, sample_rate)))

    def log_probs(self, audio: Audio, sample_rate: int | None = None) -> Tensor:
        """The network's output for a path or samples: [frames, labels], on the CPU."""
        return torch.from_numpy(np.concatenate([*self.frames(self._blocks(audio, sample_rate))]))

    def stream(
        self, sample_rate: int | None = None, hotwords: Iterable[str] | None = None
    ) -> Stream:
        """Begin to transcribe audio that is still arriving."""
        decoder = IncrementalDecoder(self.decoder.with_hotwords(hotwords))
        return Stream(self.model, decoder, sample_rate or self.sample_rate)

    def read(self, clip: Clip) -> Iterable[Samples]:
        """A clip's samples at the model's rate, in blocks of bounded size."""
        return self.task.read(clip, self.sample_rate)

    def test_clips(self, manifest: str) -> list[Clip]:
        """Every row of a test set."""
        return self.task.test_clips(manifest, self.sample_rate, self.decoder.alphabet)

    def read_test_clip(self, clip: Clip) -> Samples:
        """A test clip's samples. A failure is fatal, since a score without it would mislead."""
        try:
            return self.task.read_test_clip(clip, self.sample_rate)
        except AudioError as error:
            raise UserError(f"{clip.where}: {error}.") from error

    def level_meter(self) -> LevelMeter:
        """A meter whose frames are the network's."""
        return LevelMeter(self.model.frame_samples, self.sample_rate)

    def frames(self, blocks: Iterable[Samples]) -> Iterator[LogProbs]:
        """The log-probabilities of a recording of any length, in pieces of bounded size."""
        limit = int(MAX_UNSPLIT_SECONDS * self.sample_rate)
        rest = (block[at : at + limit] for block in blocks for at in range(0, len(block), limit))
        head: Samples = np.zeros(0, np.float32)
        while len(head) <= limit and (block := next(rest, None)) is not None:
            head = np.concatenate([head, block])
        if len(head) <= limit:
            yield self.run([head])[0]
        elif not self.model.why_no_streaming():
            stream = self.model.frame_stream()
            yield from map(stream.feed, chain([head], rest))
            yield stream.feed(head[:0], last=True)
        else:
            yield from self._in_pieces(chain([head], rest))

    def _in_pieces(self, blocks: Iterable[Samples]) -> Iterator[LogProbs]:
        step = self.model.frame_samples
        alphabet = self.decoder.alphabet
        rate = self.sample_rate / step
        # A network is most accurate on lengths like those it was trained on.
        size = max(int(min(self.clip_seconds, MAX_UNSPLIT_SECONDS) * rate), _MIN_WINDOW_FRAMES)
        if not self.task.is_speech:
            return windowed(self.run, blocks, step, size, alphabet.blank)
        return PauseSplitter(self.run, alphabet, step, self.sample_rate, size)(blocks)

    def network_digest(self) -> str:
        """A hash of all that the network's outputs depend on, besides the audio."""
        if self.cache:  # which spares reading the weights again
            return self.cache.network
        model = self.model
        settings = flatten(model.config), flatten(model.spect), model.architecture
        facts = settings, digest_of(model.state_dict()), self.precision, program_digest()
        return hashlib.sha256(ascii(facts).encode()).hexdigest()

    def run(self, signals: Sequence[Samples]) -> list[LogProbs]:
        """The outputs for whole clips, which go through the network as one batch."""
        return self.cache.run(signals, self._run) if self.cache else self._run(signals)

    @torch.no_grad()
    def _run(self, signals: Sequence[Samples]) -> list[LogProbs]:
        device = self.model.device
        lengths = torch.tensor([len(signal) for signal in signals])
        waveforms = to_device(pad_signals(signals, device), self.model.waveform_device)
        with giving_memory_back(), autocast(device, self.precision):
            output = self.model(waveforms, lengths)
        rows = output.log_probs.cpu().numpy()
        # Padding gives a frame even to an empty signal, and a label could be read into it.
        counts = zip(rows, output.lengths.tolist(), signals, strict=True)
        return [row[: count if len(signal) else 0] for row, count, signal in counts]

    def _blocks(self, audio: Audio, sample_rate: int | None) -> Iterable[Samples]:
        if isinstance(audio, str | os.PathLike):
            return stream_audio(Clip(os.fspath(audio)), self.sample_rate)
        return [resample(as_samples(audio), sample_rate or self.sample_rate, self.sample_rate)]


def load_recogniser(
    address: str,
    device: str | None = None,
    lm: LmConfig | None = None,
    half: bool = False,
    language: str | None = None,
) -> Recogniser:
    """Open a model for inference. `language` is one of a published model's."""
    contents = load_model_file(os.path.expanduser(address), language)
    return recogniser_of(contents, device, lm, half)


def recogniser_of(
    contents: Contents, device: str | None = None, lm: LmConfig | None = None, half: bool = False
) -> Recogniser:
    """The recogniser that a checkpoint holds."""
    model = restore_model(contents).to(_named_device(device)).eval()
    frame_seconds = model.frame_samples / model.spect.sample_rate
    own_lm = contents.get("language_model")
    decoder = build_decoder(stored_alphabet(contents), frame_seconds, lm or LmConfig(), own_lm)
    precision = half_precision(model.device) if half else Precision.fp32
    if precision is Precision.bf16:
        freeze_linear_layers(model, torch.bfloat16)
    task = TASKS[contents["task"]]
    return Recogniser(
        model, decoder, contents["clip_seconds"], task, precision, stored_heard(contents)
    )


def _named_device(name: str | None) -> torch.device:
    if name in (None, *Device):
        return choose_device(Device(name or "auto"), key="device")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:  # torch asserts that it was built for it
        raise SettingError(f"device={name} cannot be used: {error}") from error


def open_recogniser(config: LoadConfig, lm: LmConfig) -> Recogniser:
    """Open the model that a command's settings name."""
    limit_kernel_caches()
    wanted = Device.cpu if config.cuda is False else Device.auto
    if config.cuda:
        wanted = Device.mps if torch.backends.mps.is_available() else Device.cuda
    device = choose_device(wanted, key="model.cuda")
    found = load_recogniser(config.model_path, str(device), lm, config.use_half, config.language)
    if not (config.cache_gb and found.task.is_speech):
        return found
    return replace(found, cache=OutputCache(found.network_digest(), config.cache_gb))
