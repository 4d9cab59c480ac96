import json
import os
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
import transformers

from deepspeech_app.config.decoding import LmConfig
from deepspeech_app.config.model import Head, PretrainedConfig, SpectConfig
from deepspeech_app.config.train import Precision
from deepspeech_app.decoding.decoder import build_decoder
from deepspeech_app.errors import UserError
from deepspeech_app.export.graph import export
from deepspeech_app.export.onnx_model import OnnxModel
from deepspeech_app.export.quantisation import quantise
from deepspeech_app.inference.recogniser import Recogniser
from deepspeech_app.models.base import Audio
from deepspeech_app.models.padding import Padding
from deepspeech_app.models.pretrained import cached_encoder, network
from deepspeech_app.models.pretrained.labels import published_labels
from deepspeech_app.models.pretrained.pitch import Pitch
from deepspeech_app.models.pretrained.published import open_published
from deepspeech_app.models.registry import build_model
from deepspeech_app.tasks import TASKS
from deepspeech_app.tensors import padded_length
from tests.support.encoders import FAMILIES, TOKENS, save_encoder
from tests.support.media import speech_like
from tests.support.meta_device import META
from tests.support.models import ALPHABET


def build(family, labels=4, **options):
    published = save_encoder(family, Path(family))
    options = {"hidden_size": 8} | options
    return build_model(PretrainedConfig(family, **options), SpectConfig(), labels).eval(), published


def noise(*shape):
    return 0.1 * torch.randn(*shape, generator=torch.Generator().manual_seed(1))


@pytest.mark.parametrize("family", FAMILIES)
@torch.no_grad()
def test_the_layers_outputs_are_those_of_transformers(family):
    model, published = build(family, encoder_layers=[1, 3])
    wave = noise(32_000 - 1)
    if family == "whisper":
        extractor = transformers.WhisperFeatureExtractor(chunk_length=2)
        wave[-400:] = 0  # so that mirroring the end and padding it with zeros agree
        inputs, encoder = extractor(wave, sampling_rate=16_000), published.model.encoder
    else:
        extractor = transformers.Wav2Vec2FeatureExtractor()
        if family.startswith("w2v-bert"):
            extractor = transformers.SeamlessM4TFeatureExtractor()
        inputs, encoder = extractor(wave, sampling_rate=16_000), published.base_model
    theirs = encoder(torch.tensor(np.array(next(iter(inputs.values())))), output_hidden_states=True)
    expected = torch.cat([theirs.hidden_states[1], theirs.last_hidden_state], dim=2)
    actual = model.encoder(wave[None], torch.tensor([len(wave)]))
    torch.testing.assert_close(actual, expected, atol=2e-4, rtol=1e-3)


@pytest.mark.parametrize("family", FAMILIES)
@torch.no_grad()
def test_padding_changes_no_output_and_the_frames_are_as_predicted(family):
    model, _ = build(family)
    batch, lengths = noise(5, 40_000), torch.tensor([40_000, 5119, 5120, 250, 33_333])
    output = model(batch, lengths)  # the padding is noise too
    logits, frames = output.logits, output.lengths
    assert frames.tolist() == model.output_frames(lengths.numpy()).tolist()
    for row, length in enumerate(lengths):
        alone = model(batch[row : row + 1, :length], length[None]).logits
        assert alone.shape[1] == frames[row]
        torch.testing.assert_close(logits[row, : frames[row]], alone[0], atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("family", ["whisper", "wav2vec2", "w2v-bert"])
def test_layers_above_the_last_one_read_are_not_built(family):
    assert len(build(family, encoder_layers=[1, 2])[0].encoder.layers) == 2


def test_a_frozen_encoder_is_read_in_the_middle_and_at_its_end():
    assert build("whisper")[0].encoder.outputs == [2, 3]


@pytest.mark.parametrize("family", FAMILIES)
@torch.no_grad()
def test_bf16_is_close_to_fp32_and_leaves_the_weights_alone(family):
    encoder, clip = build(family)[0].encoder, (noise(1, 8000), torch.tensor([8000]))
    exact = encoder(*clip)
    torch.testing.assert_close(
        encoder.forward_frozen(*clip, Precision.fp32), exact, atol=1e-4, rtol=1e-4
    )
    assert (
        1e-3 < (encoder.forward_frozen(*clip, Precision.bf16) - exact).norm() < 0.05 * exact.norm()
    )
    assert encoder(*clip).equal(exact)


def test_the_cache_is_filled_in_bf16_only_where_that_is_fast_and_allowed(monkeypatch):
    def cached(is_fast, allowed):
        monkeypatch.setattr("deepspeech_app.models.device.has_fast_bf16", lambda _: is_fast)
        model, _ = build("whisper", allow_bf16=allowed, cache_dir="cache")
        model.start_training()
        return model.encode(noise(1, 8000), torch.tensor([8000])).tolist()

    assert cached(True, True) != cached(True, False) == cached(False, True)


def test_the_cache_is_keyed_by_the_clip_and_the_encoder():
    def entries_after(model, samples):
        model.start_training()
        model.precompute([Audio(torch.full((1, samples), 0.1), torch.tensor([samples]))])
        return len(list(Path("cache").glob("*.cached")))

    model, _ = build("whisper", cache_dir="cache")
    assert [entries_after(model, samples) for samples in (800, 900, 800)] == [1, 2, 2]
    other, _ = build("whisper", cache_dir="cache")
    next(other.encoder.parameters()).data += 1
    assert entries_after(other, 800) == 3


@pytest.mark.parametrize("family", ["whisper", "wav2vec2", "w2v-bert"])
def test_in_an_accelerators_batches_a_clips_bits_do_not_depend_on_its_neighbours(
    family, monkeypatch
):
    model, _ = build(family, cache_gb=0, allow_bf16=False)
    model.start_training()
    encoder = model.cached_encoder
    clips = [noise(1, samples)[0].roll(samples) for samples in (8100, 300, 7800, 8000, 7700)]
    one_by_one = dict(encoder.outputs(clips))

    monkeypatch.setattr(cached_encoder, "padded_length", lambda n, _: padded_length(n, META))
    monkeypatch.setattr(encoder, "batch_rows", lambda _: 3)
    shapes = []
    model.encoder.register_forward_pre_hook(lambda _, args: shapes.append(tuple(args[0].shape)))
    together = dict(encoder.outputs(clips))
    assert sorted(shapes) == [(3, 320), (3, 8192), (3, 8192)]
    for number, clip in enumerate(clips):
        [(_, alone)] = encoder.outputs([clip])
        assert alone.tobytes() == together[number].tobytes()
        torch.testing.assert_close(alone, one_by_one[number], atol=4e-3, rtol=2e-3)


def test_an_encoder_cache_that_cannot_be_written_costs_one_warning(caplog):
    Path("cache").write_text("a file")
    model, _ = build("whisper", cache_dir="cache")
    model.start_training()
    model.precompute([Audio(noise(2, 8000), torch.tensor([8000, 7000]))])
    assert not model.can_precompute
    assert caplog.text.count("takes no more clips") == 1


def test_a_trained_encoder_uses_bf16_in_training_alone(monkeypatch):
    def encoded(allowed, training):
        model, _ = build("whisper", allow_bf16=allowed, freeze_encoder=False)
        return model.train(training).encode(noise(1, 8000), torch.tensor([8000]))

    monkeypatch.setattr(network, "has_fast_bf16", lambda _: True)
    exact = encoded(False, True)
    assert 0 < (encoded(True, True) - exact).norm() < 0.05 * exact.norm()
    assert encoded(True, False).equal(encoded(False, False))


@pytest.mark.parametrize("head", [Head.convolutional, Head.recurrent])
@torch.no_grad()
def test_of_the_heads_only_the_convolutional_one_trains_in_bf16(head, monkeypatch):
    def logits(is_fast, training):
        monkeypatch.setattr(network, "has_fast_bf16", lambda _: is_fast)
        torch.manual_seed(0)
        model, _ = build("whisper", head=head, allow_bf16=True)
        return model.train(training)(noise(1, 8000), torch.tensor([8000])).logits

    exact = logits(False, True)
    error = (logits(True, True) - exact).norm() / exact.norm()
    assert error == 0 if head is Head.recurrent else 0 < error < 0.05
    assert logits(True, False).equal(logits(False, False))


@torch.no_grad()
def test_only_training_changes_the_tempo_and_within_its_limit():
    model, _ = build("whisper", time_stretch=0.2)
    batch, lengths = noise(2, 32_000), torch.tensor([32_000, 16_000])
    plain = model(batch, lengths).lengths
    assert plain.equal(model.output_frames(lengths))
    stretched = torch.stack([model.train()(batch, lengths).lengths for _ in range(30)])
    assert stretched[:, 0].min() < plain[0] < stretched[:, 0].max()
    assert ((plain / 1.2 - 1 <= stretched) & (stretched <= plain / 0.8 + 1)).all()


@pytest.mark.parametrize("family", ["whisper", "wav2vec2", "w2v-bert"])
def test_empty_and_silent_clips_stay_finite(family):
    model, _ = build(family)
    for samples in (0, 1, 4000):
        logits = model(torch.zeros(1, max(samples, 1)), torch.tensor([samples])).logits
        assert logits.isfinite().all()


@pytest.mark.parametrize("family", ["wav2vec2", "mms"])
@torch.no_grad()
def test_a_kept_output_layer_gives_the_published_logits(family):
    save_encoder(family, Path(family))
    labels = published_labels(open_published(family)).alphabet.labels
    assert labels == ("", " ", *TOKENS[5:])
    model, published = build(family, len(labels) + 1, keep_output_layer=True)
    wave = noise(1, 9000)
    expected = published((wave - wave.mean()) / wave.std(correction=0)).logits
    logits = model(wave, torch.tensor([9000])).logits
    torch.testing.assert_close(
        logits[..., :-1], expected[..., [0, *range(4, 24)]], atol=1e-3, rtol=0
    )


@pytest.mark.parametrize("family", ["whisper", "wav2vec2", "wavlm-large", "w2v-bert"])
def test_int8_stays_close_to_pytorch(family):
    decoder = build_decoder(ALPHABET, 0.02, LmConfig())
    recogniser = Recogniser(build(family, len(ALPHABET))[0], decoder, 4, TASKS["speech"])
    signal = speech_like(2, 16_000)
    export(recogniser, Path("model.onnx"))
    quantise(Path("model.onnx"), Path("small.onnx"))
    [found] = OnnxModel(Path("small.onnx")).run([signal])
    [expected] = recogniser.run([signal])
    assert 0 < np.abs(found - expected).mean() < 0.2 * expected.std(0).mean()


@pytest.mark.parametrize("family", ["whisper", "wav2vec2", "wavlm-large", "w2v-bert"])
def test_onnx_matches_pytorch_at_other_sizes(family):
    decoder = build_decoder(ALPHABET, 0.02, LmConfig())
    recogniser = Recogniser(build(family)[0], decoder, 4, TASKS["speech"])
    export(recogniser, Path("model.onnx"))
    session = onnxruntime.InferenceSession("model.onnx")
    batch, lengths = noise(3, 41_001).numpy(), np.array([41_001, 300, 9000])
    rows, frames = session.run(None, {"waveforms": batch, "lengths": lengths})
    signals = [row[:length] for row, length in zip(batch, lengths, strict=True)]
    for row, count, expected in zip(rows, frames, recogniser.run(signals), strict=True):
        np.testing.assert_allclose(row[:count], expected, atol=1e-3)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda: Path("hubert/config.json").unlink(), "hubert has no config.json"),
        (lambda: Path("hubert/config.json").write_text("["), "config.json.* not a valid JSON"),
        (
            lambda: Path("hubert/config.json").write_text('{"model_type": "bert"}'),
            "is a bert model",
        ),
        (
            lambda: os.truncate("hubert/model.safetensors", 5000),
            "Cannot load the weights of hubert",
        ),
        (lambda: os.rename("hubert/model.safetensors", "hubert/other"), "no file named"),
        (
            lambda: os.replace("whisper/model.safetensors", "hubert/model.safetensors"),
            "hubert lacks",
        ),
    ],
)
def test_a_folder_that_is_not_a_supported_encoder_is_explained(damage, message):
    for family in ("hubert", "whisper"):
        save_encoder(family, Path(family))
    damage()
    with pytest.raises(UserError, match=message):
        build_model(PretrainedConfig("hubert"), SpectConfig(), 4)


def test_code_that_a_config_names_is_never_run():
    save_encoder("wav2vec2", Path("model"))
    Path("model/own.py").write_text("open('ran', 'w')")
    config = json.loads(Path("model/config.json").read_text())
    config["auto_map"] = dict.fromkeys(("AutoConfig", "AutoModel"), "own.Model")
    Path("model/config.json").write_text(json.dumps(config))
    build_model(PretrainedConfig("model"), SpectConfig(), 4)
    assert not Path("ran").exists()


@pytest.mark.parametrize("rate", [16_000, 8000])
def test_pitch_is_relative_to_the_clips_mean_and_absent_from_noise(rate):
    def voice(hertz):
        time = torch.arange(rate // 2) / rate
        return sum(0.1 * torch.sin(2 * torch.pi * hertz * n * time) / n for n in range(1, 9))

    for low in (100, 210):
        clip = torch.cat([voice(low), voice(low * 2**0.5), noise(rate // 2)])[None]
        padding = Padding(torch.tensor([76]), 76, clip.device)
        features = Pitch(rate // 50, rate)(clip, torch.tensor([clip.shape[1]]), padding)
        relative, voicing = features[0, :, 13:15].T / 2
        # In quarters of an octave.
        assert relative[[12, 37]].tolist() == pytest.approx([-1, 1], abs=0.15)
        assert voicing[[12, 37]].tolist() == [1, 1]
        assert voicing[55:].mean() < 0.1
