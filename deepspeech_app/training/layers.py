"""Choosing which layer of a frozen encoder to read. The best one depends on the language."""

import logging
import math
import time
from collections.abc import Iterable

import numpy as np
import torch

from deepspeech_app.config.model import ModelConfig, PretrainedConfig
from deepspeech_app.config.train import TrainConfig
from deepspeech_app.data.dataset import Dataset, TrainingData
from deepspeech_app.models.pretrained.network import Pretrained
from deepspeech_app.terminal import progress_bar
from deepspeech_app.text.alphabet import Alphabet
from deepspeech_app.training.outages import DataWaiter
from deepspeech_app.training.probe import Sample, probe_loss
from deepspeech_app.training.ranks import Ranks

log = logging.getLogger(__name__)

_TRAIN_SECONDS = 300
_HELD_OUT_SECONDS = 180
_LEAST_TRAIN_SECONDS = 120
_LEAST_SPREAD = 1.04  # of the worst loss over the best; below it, the probes learned too little
_TOLERANCE = 1.03  # another sample moves the losses by as much, and a lower layer is quicker
# With `training.minutes`:
_PROBING_SHARE = 0.15
_ENCODING_SHARE = 0.5
_TIMED_SECONDS = 3

Rows = list[tuple[Dataset, int]]


def wants_probe(config: ModelConfig) -> bool:
    """Whether these settings leave a frozen encoder's layers open."""
    if not isinstance(config, PretrainedConfig):
        return False
    return bool(config.freeze_encoder) and not (config.encoder_layers or config.keep_output_layer)


def choose_layers(
    model: Pretrained, data: TrainingData, config: TrainConfig, ranks: Ranks
) -> list[int]:
    """Choose among the layers that `model` reads. Every rank calls this, and gets rank 0's answer.

    None are chosen if the data cannot tell, and the encoder's usual ones will do.
    """
    model.to(ranks.device).start_training()
    layers = model.encoder.outputs
    has_time = True
    if minutes := config.training.minutes:
        layer_cost = ranks.from_main(lambda: _time_a_layer(model))
        layers = _layers_that_fit(layers, layer_cost / ranks.size, data, minutes)
        probing = layer_cost * max(model.encoder.outputs) * (_TRAIN_SECONDS + _HELD_OUT_SECONDS)
        has_time = probing <= _PROBING_SHARE * 60 * minutes
    fallback = [] if layers == model.encoder.outputs else layers[-1:]
    if len(layers) < 2 or not has_time or data.train.durations.sum() < _LEAST_TRAIN_SECONDS:
        return fallback

    waiter = DataWaiter(config.data, ranks, rows=len(data.train.durations))
    losses = _probe_layers(model, layers, data, waiter)
    losses = ranks.from_main(lambda: losses)
    chosen = best_layer(losses)
    if ranks.is_main:
        scores = ", ".join(f"{layer}: {loss:.2f}" for layer, loss in losses.items())
        outcome = f"Reading layer {chosen}" if chosen else "That is too even to choose by"
        log.info("Each layer's loss: %s. %s.", scores, outcome)
    return [chosen] if chosen else fallback


def best_layer(losses: dict[int, float]) -> int | None:
    """The lowest layer that is about as good as the best, if they differ at all."""
    finite = {layer: loss for layer, loss in losses.items() if math.isfinite(loss)}
    if not finite or max(finite.values()) <= _LEAST_SPREAD * min(finite.values()):
        return None
    limit = _TOLERANCE * min(finite.values())
    return min(layer for layer, loss in finite.items() if loss <= limit)


def _probe_layers(
    model: Pretrained, layers: list[int], data: TrainingData, waiter: DataWaiter
) -> dict[int, float]:
    alphabet = data.alphabet
    train_rows = _sample([data.train], _TRAIN_SECONDS)
    held_out_rows = _sample(data.validation.values(), _HELD_OUT_SECONDS)
    samples = _encode(model, train_rows + held_out_rows, alphabet, waiter)
    train = [each for each in samples[: len(train_rows)] if each]
    held_out = [each for each in samples[len(train_rows) :] if each]
    losses = {}
    for layer in layers:
        waiter.ranks.stop_if_signalled()
        taught, scored = (_of_layer(each, layer, model) for each in (train, held_out))
        losses[layer] = probe_loss(taught, scored, len(alphabet), alphabet.blank)
    return losses


def _encode(
    model: Pretrained, rows: Rows, alphabet: Alphabet, waiter: DataWaiter
) -> list[Sample | None]:
    """A sample for each row, or None if its audio is skipped."""
    assert model.cached_encoder
    samples: list[Sample | None] = [None] * len(rows)
    signals = [waiter.signal(*row) for row in rows]
    # An empty clip for a skipped one, so that every rank looks for signals as often.
    clips = [torch.zeros(0) if each is None else torch.from_numpy(each) for each in signals]
    with progress_bar("Trying the encoder's layers on a few minutes of your speech") as show:
        for done, (place, outputs) in enumerate(model.cached_encoder.outputs(clips), 1):
            waiter.ranks.stop_if_signalled()
            if signals[place] is not None:
                dataset, index = rows[place]
                labels = alphabet.encode(alphabet.normalise(dataset.clip(index).text))
                samples[place] = Sample(torch.from_numpy(outputs), labels)
            show(done / len(rows))
    return samples


def _of_layer(samples: list[Sample], layer: int, model: Pretrained) -> list[Sample]:
    layers = model.encoder.outputs
    place = layers.index(layer)
    return [Sample(features.chunk(len(layers), 1)[place], labels) for features, labels in samples]


def _sample(datasets: Iterable[Dataset], seconds: float) -> Rows:
    """Clips that are drawn by their content, so that editing a manifest changes few of them."""
    keyed = []
    for dataset in datasets:
        keys = dataset.content_keys()
        order = np.argsort(keys, kind="stable")
        count = 1 + np.searchsorted(dataset.durations[order].cumsum(), seconds)
        keyed += [(keys[index], dataset, index) for index in order[:count].tolist()]
    rows: Rows = []
    total = 0.0
    for _, dataset, index in sorted(keyed, key=lambda each: each[0]):
        if total < seconds:
            rows.append((dataset, index))
            total += dataset.durations[index]
    return rows


def _time_a_layer(model: Pretrained) -> float:
    """The seconds that one layer takes for each second of speech."""
    assert model.cached_encoder
    clip = torch.zeros(_TIMED_SECONDS * model.spect.sample_rate)
    clips = [clip] * model.cached_encoder.batch_rows(len(clip))
    model.cached_encoder.encode(clips)  # the first call prepares the weights
    start = time.perf_counter()
    model.cached_encoder.encode(clips)
    seconds = time.perf_counter() - start
    return seconds / (len(clips) * _TIMED_SECONDS) / max(model.encoder.outputs)


def _layers_that_fit(
    layers: list[int], layer_cost: float, data: TrainingData, minutes: float
) -> list[int]:
    """Those that leave time to train, and in any case the lowest."""
    speech = sum(dataset.durations.sum() for dataset in (data.train, *data.validation.values()))
    deepest = _ENCODING_SHARE * 60 * minutes / (layer_cost * speech)
    return [layer for layer in layers if layer <= deepest] or layers[:1]
