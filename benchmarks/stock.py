"""The baselines: each model and its step, as plainly as torch and transformers write them."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from deepspeech_app.config.model import DeepSpeechConfig, Features, SpectConfig
from deepspeech_app.config.train import Precision, TrainConfig
from deepspeech_app.data.batch import Batch
from deepspeech_app.models.device import autocast
from deepspeech_app.models.features import feature_frames, mel_filters, strided
from deepspeech_app.models.pretrained import hub
from deepspeech_app.models.pretrained.network import Pretrained


class StockNetwork(nn.Module):
    """With `packed`, masked and packed as in the predecessor; without, padded and so inexact."""

    def __init__(
        self, config: DeepSpeechConfig, spect: SpectConfig, labels: int, packed: bool
    ) -> None:
        super().__init__()
        self.config = config
        self.spect = spect
        self.packed = packed
        self.register_buffer("window", torch.hamming_window(spect.window_samples))
        is_mel = spect.features is Features.log_mel
        self.register_buffer("mel", mel_filters(spect).T if is_mel else None)
        self.convs = nn.ModuleList()
        bands, channels, width = spect.bands, 1, config.hidden_size
        for outputs, kernel, stride in zip(
            config.conv_channels, config.conv_kernels, config.conv_strides, strict=True
        ):
            conv = nn.Conv2d(channels, outputs, kernel, stride, [size // 2 for size in kernel])
            self.convs.extend([conv, nn.BatchNorm2d(outputs), nn.Hardtanh(0, 20)])
            bands, channels = strided(bands, stride[0]), outputs
        cell = getattr(nn, config.rnn_type.upper())
        inputs = [bands * channels] + [width] * (config.hidden_layers - 1)
        self.rnns = nn.ModuleList(cell(size, width, bidirectional=True) for size in inputs)
        norm = nn.LayerNorm if config.layer_norm else nn.BatchNorm1d
        self.norms = nn.ModuleList(norm(width) for _ in inputs)
        self.dropout = nn.Dropout(config.dropout)
        self.output = nn.Linear(width, labels, bias=False)
        if not packed:
            self.convs.to(memory_format=torch.channels_last)

    def inputs(self, batch: Batch) -> tuple[Tensor, Tensor]:
        return batch.signals, batch.lengths

    def forward(self, waveforms: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        x = self._features(waveforms)[:, None]
        lengths = feature_frames(self.spect, lengths)
        for layer in self.convs:
            x = layer(x)
            if isinstance(layer, nn.Conv2d):
                lengths = strided(lengths, layer.stride[1])
            if self.packed:
                is_padding = torch.arange(x.shape[3]) >= lengths[:, None, None, None]
                x = x.masked_fill(is_padding.to(x.device), 0)
        x = stream = x.flatten(1, 2).permute(2, 0, 1).contiguous()  # [frames, batch, features]
        for number, (rnn, norm) in enumerate(zip(self.rnns, self.norms, strict=True)):
            if self.packed:
                packed = rnn(pack_padded_sequence(x, lengths, False, False))[0]
                x = pad_packed_sequence(packed, total_length=len(x))[0]
            else:
                x = rnn(x)[0]
            x = self.dropout(x.unflatten(2, (2, -1)).sum(2))
            stream = stream + x if self.config.residual and number else x
            x = norm(stream.flatten(0, 1)).view_as(stream)
        return self.output(x).transpose(0, 1), lengths

    def _features(self, waveforms: Tensor) -> Tensor:
        size, hop = self.spect.window_samples, self.spect.hop_samples
        with torch.autocast(waveforms.device.type, enabled=False):
            x = torch.stft(waveforms, size, hop, window=self.window, return_complex=True).abs()
            x = x.log1p() if self.mel is None else (self.mel @ x.square() + 1e-7).log()
            return (x - x.mean((1, 2), keepdim=True)) / x.std((1, 2), keepdim=True)


class StockEncoder(nn.Module):
    """transformers' w2v-BERT with a CTC layer, in the size of ours, and with no LayerDrop."""

    def __init__(self, ours: Pretrained) -> None:
        super().__init__()
        library = hub.transformers()
        more = {"vocab_size": ours.output.out_features, "layerdrop": 0.0, "add_adapter": False}
        config = library.Wav2Vec2BertConfig(**ours.encoder.settings.to_dict() | more)
        self.model = library.Wav2Vec2BertForCTC(config)
        if ours.encoder.recomputes_activations:
            self.model.gradient_checkpointing_enable()
        self.extractor = library.SeamlessM4TFeatureExtractor()

    def inputs(self, batch: Batch) -> tuple[Tensor, Tensor]:
        clips = [row[:n].numpy() for row, n in zip(batch.signals, batch.lengths, strict=True)]
        found = self.extractor(clips, sampling_rate=16_000, return_tensors="pt")
        return found["input_features"], found["attention_mask"]

    def forward(self, features: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        return self.model(features, mask.to(features.device)).logits, mask.sum(1)


class StockTrainer:
    """A model's usual step: torch's CTC loss, clipping, AdamW and a loss scaler."""

    def __init__(
        self,
        model: StockNetwork | StockEncoder,
        config: TrainConfig,
        device: torch.device,
        fused: bool = True,
    ) -> None:
        self.model = model.to(device).train()
        self.config = config
        self.device = device
        self.optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=fused or None)
        is_fp16 = config.training.precision is Precision.fp16
        self.scaler = torch.amp.GradScaler(device.type, 2.0**12, enabled=is_fp16)

    def prepare(self, batch: Batch) -> Callable[[], float]:
        """A step on this batch. What a loader's workers would do is done now."""
        inputs = self.model.inputs(batch)
        return lambda: self._step(*inputs, batch)

    def _step(self, inputs: Tensor, lengths: Tensor, batch: Batch) -> float:
        with autocast(self.device, self.config.training.precision):
            logits, frames = self.model(inputs.to(self.device, non_blocking=True), lengths)
        log_probs = logits.float().log_softmax(2).transpose(0, 1)
        targets = batch.targets.to(self.device)
        sizes = frames.tolist(), batch.target_lengths.tolist()
        loss = functional.ctc_loss(log_probs, targets, *sizes, reduction="sum", zero_infinity=True)
        self.optimizer.zero_grad()
        self.scaler.scale(loss / len(frames)).backward()
        self.scaler.unscale_(self.optimizer)
        nn.utils.clip_grad_norm_(self.model.parameters(), self.config.optim.max_norm)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        return loss.item()
