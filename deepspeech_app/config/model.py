"""Settings of the features and the network."""

import math
from dataclasses import dataclass
from enum import StrEnum
from typing import ClassVar

from deepspeech_app.config.fields import Role, Section, setting

Window = StrEnum("Window", "hamming hann blackman bartlett")
Features = StrEnum("Features", "log_mel linear raw")
Normalization = StrEnum("Normalization", "utterance per_band causal none speech")
RnnType = StrEnum("RnnType", "lstm gru rnn")


@dataclass
class SpectConfig(Section):
    """How a waveform becomes frames of features."""

    prefix: ClassVar[str] = "data.spect"

    sample_rate: int = setting(16_000, "Audio is resampled to this rate, in Hz.", at_least=1000)
    window_size: float = setting(0.02, "Length of a frame, in seconds.", above=0, at_most=1)
    window_stride: float = setting(0.01, "Time between frames, in seconds.", above=0)
    window: Window = setting(Window.hamming, "Shape of the analysis window.")
    features: Features = setting(Features.log_mel, "Log-mel bands, log1p magnitudes, or samples.")
    mel_bands: int = setting(64, "Number of bands, with features=log_mel.", at_least=1)

    @property
    def window_samples(self) -> int:
        return self._samples(self.window_size)

    @property
    def hop_samples(self) -> int:
        return self._samples(self.window_stride)

    def _samples(self, seconds: float) -> int:
        if self.features is Features.raw:
            return 1
        return int(self.sample_rate * seconds + 1e-6)  # the product may fall just short

    @property
    def bands(self) -> int:
        return self.mel_bands if self.features is Features.log_mel else self.window_samples // 2 + 1

    def check(self) -> None:
        if self.features is Features.raw:
            for name in ("window_size", "window_stride", "window", "mel_bands"):
                if getattr(self, name) != getattr(SpectConfig, name):
                    self.refuse(name, "data.spect.features=raw has no spectrogram")
            return
        if self.window_samples < 4:
            self.refuse("window_size", "it must cover at least 4 samples")
        if self.hop_samples < 1:
            self.refuse("window_stride", "it must cover at least one sample")
        if self.window_stride > self.window_size:
            self.refuse("window_stride", f"it must be at most window_size, {self.window_size}")
        bins = self.window_samples // 2 + 1
        if self.bands > bins:
            self.refuse("mel_bands", f"it must be at most the window's {bins} frequency bins")
        if self.features is Features.linear and self.mel_bands != SpectConfig.mel_bands:
            self.refuse("mel_bands", "it needs data.spect.features=log_mel")


@dataclass
class ModelConfig(Section):
    """A network's settings. A subclass with a `kind` is an option of `model=`."""

    prefix: ClassVar[str] = "model"

    @property
    def trains_encoder(self) -> bool:
        """Whether a pretrained encoder is trained. `auto` has to be settled first."""
        return False

    @property
    def trains_twins(self) -> bool:
        """Whether training runs each clip twice, and draws the two outputs together."""
        return False

    @property
    def source(self) -> object:
        """What selects the published weights. If it changes, a stored architecture does not fit."""
        return None


@dataclass
class DeepSpeechConfig(ModelConfig):
    """Convolutions, and then recurrent layers."""

    rnn_type: RnnType = setting(RnnType.lstm, "The recurrent cell.")
    hidden_size: int = setting(128, "Width of each recurrent layer.", at_least=1)
    hidden_layers: int = setting(3, "Number of recurrent layers.", at_least=1)
    conv_channels: list[int] = setting([16, 16], "Channels of each convolution.", at_least=1)
    conv_kernels: list[list[int]] = setting(
        [[5, 5], [5, 5]], "[frequency, time] size of each convolution; odd numbers.", at_least=1
    )
    conv_strides: list[list[int]] = setting(
        [[2, 3], [2, 1]], "[frequency, time] stride of each convolution.", at_least=1
    )
    residual: bool = setting(True, "Add each recurrent layer's input to its output.")
    layer_norm: bool = setting(True, "LayerNorm around the recurrent layers; false is BatchNorm.")
    dropout: float = setting(0.1, "Dropout after each recurrent layer.", at_least=0, below=1)
    normalization: Normalization = setting(
        Normalization.speech,
        "Normalise features over the utterance, each band, the last 3 s, or only the speech.",
    )

    @property
    def time_stride(self) -> int:
        """Feature frames for each output frame."""
        return math.prod(time for _, time in self.conv_strides)

    def check(self) -> None:
        if not self.conv_channels:
            self.refuse("conv_channels", "the network needs at least one convolution")
        for name in ("conv_kernels", "conv_strides"):
            pairs = getattr(self, name)
            if len(pairs) != len(self.conv_channels) or any(len(pair) != 2 for pair in pairs):
                count = f"{len(self.conv_channels)} entries of model.conv_channels"
                self.refuse(name, f"it needs one [frequency, time] pair for each of the {count}")
        if any(size % 2 == 0 for pair in self.conv_kernels for size in pair):
            self.refuse("conv_kernels", "the sizes must be odd")


@dataclass
class BidirectionalConfig(DeepSpeechConfig):
    """DeepSpeech2 that hears the whole clip."""

    kind: ClassVar[str] = "bidirectional"


@dataclass
class UnidirectionalConfig(DeepSpeechConfig):
    """DeepSpeech2 that hears only a little ahead, and so can stream."""

    kind: ClassVar[str] = "unidirectional"

    normalization: Normalization = setting(
        Normalization.causal, "Only causal and none allow streaming."
    )
    lookahead_context: int = setting(20, "Width of the lookahead, in output frames.", at_least=1)


Head = StrEnum("Head", "auto convolutional recurrent linear")


@dataclass
class PretrainedConfig(ModelConfig):
    """A published encoder, under a small head or a linear output layer."""

    kind: ClassVar[str] = "pretrained"

    encoder: str = setting("facebook/w2v-bert-2.0", "A model on the Hugging Face hub, or a folder.")
    freeze_encoder: bool | str = setting(
        True, "Run the encoder once per clip, and cache its outputs. auto trains it on a GPU."
    )
    encoder_rate_scale: float | int | str = setting(
        "auto", "A trained encoder's share of the learning rate, or auto.", above=0
    )
    encoder_layers: list[int] = setting(
        [],
        "The layers to read, from 1. Default: by a probe, or a trained encoder's last.",
        at_least=1,
    )
    head: Head = setting(
        Head.convolutional,
        "What reads the encoder. auto is linear if freeze_encoder=auto trains it.",
        older=Head.recurrent,
    )
    keep_output_layer: bool = setting(False, "Use the encoder's published CTC layer and labels.")
    hidden_size: int = setting(192, "Width of each of the head's layers.", at_least=1)
    hidden_layers: int = setting(4, "Number of those layers.", at_least=0)
    dropout: float = setting(0.2, "Dropout after each of them.", at_least=0, below=1)
    pitch: bool = setting(True, "Give the head pitch features too.")
    time_stretch: float = setting(
        0.2, "Largest random change of the encoded frames' tempo.", at_least=0, at_most=0.5
    )
    allow_bf16: bool = setting(True, "In training, use 16 bits where that is faster.")
    variants: int = setting(1, "Augmented versions of each clip, for a frozen encoder.", at_least=1)
    cache_dir: str | None = setting(
        None, "Default: ~/.cache/deepspeech_app/encoder.", Role.FREE, local=True
    )
    cache_gb: float = setting(20.0, "Size limit of that cache; 0 for none.", Role.FREE, at_least=0)
    language: str | None = setting(
        None,
        "The language of an encoder that has several, as in tur. Default: its own.",
        older=None,
    )

    @property
    def source(self) -> object:
        return self.encoder, self.encoder_layers, self.keep_output_layer

    @property
    def trains_encoder(self) -> bool:
        return not self.freeze_encoder

    @property
    def has_hidden_layers(self) -> bool:
        return not self.keep_output_layer and self.head is not Head.linear

    @property
    def trains_twins(self) -> bool:
        return self.has_hidden_layers and self.head is not Head.recurrent

    @property
    def encoder_rate(self) -> float:
        """A trained encoder's share of the learning rate."""
        if self.encoder_rate_scale != "auto":
            return float(self.encoder_rate_scale)
        # With `few_hours`, the first gives the 5e-5 at which w2v-BERT is usually fine-tuned.
        return 0.008 if self.head is Head.linear else 0.02

    def check(self) -> None:
        if self.freeze_encoder not in (True, False, "auto"):
            self.refuse("freeze_encoder", "it must be true, false or auto")
        if self.keep_output_layer and self.encoder_layers:
            self.refuse("encoder_layers", "the published output layer reads the last layer")
