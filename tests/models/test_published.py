"""Published models in each form that their files take. transformers gives the expected values."""

import json
import shutil
import threading
import time
import unicodedata
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import transformers
from huggingface_hub import constants

import deepspeech_app
from deepspeech_app.checkpoint.contents import describe_model
from deepspeech_app.checkpoint.loading import load_model_file
from deepspeech_app.checkpoint.restoring import restore_model
from deepspeech_app.config.model import PretrainedConfig, SpectConfig
from deepspeech_app.config.train import Precision, TrainConfig
from deepspeech_app.errors import SettingError, UserError
from deepspeech_app.inference.recogniser import load_recogniser
from deepspeech_app.models import device
from deepspeech_app.models.registry import build_model
from deepspeech_app.text.vocabulary import adapt_alphabet
from deepspeech_app.training.inheritance import inherit
from deepspeech_app.training.settling import StartingPoint
from tests.support.encoders import (
    FAMILIES,
    TOKENS,
    edit_json,
    pickle_weights,
    save_ctc_model,
    save_encoder,
    save_multilingual,
)
from tests.support.model_hub import NAME, serving_hub
from tests.support.models import ALPHABET

MODEL = Path("model")
SPECIAL = TOKENS[:4]
TEXT_ROWS = [0, *range(4, len(TOKENS))]
WAVE = 0.1 * torch.randn(6000, generator=torch.Generator().manual_seed(1)) + 0.05
# Each language has its blank at the end, so the config's one id fits only the first.
LANGUAGES = {"eng": [*"|ab", "<unk>", "<pad>"], "tur": [*"|çşg", "<unk>", "<pad>"]}


@torch.no_grad()
def assert_same_frames(recogniser, published, rows=TEXT_ROWS, normalise=True):
    extractor = transformers.Wav2Vec2FeatureExtractor(do_normalize=normalise)
    inputs = extractor(WAVE, sampling_rate=16_000, return_tensors="pt").input_values
    expected = published(inputs).logits[0, :, rows].log_softmax(1)
    torch.testing.assert_close(recogniser.log_probs(WAVE), expected, atol=1e-3, rtol=0)


def alphabet_of(tokens, tokenizer=None):
    save_ctc_model(MODEL, [*SPECIAL, *tokens], tokenizer)
    return deepspeech_app.load("hf://model").decoder.alphabet


def as_encoder(name, **options):
    config = PretrainedConfig(name, hidden_size=8, **options)
    model = build_model(config, SpectConfig(), len(ALPHABET))
    return describe_model(model, ALPHABET, "speech", 4) | {"state_dict": model.state_dict()}


@pytest.mark.parametrize(
    ("tokens", "pad_token_id", "tokenizer", "rows", "labels"),
    [
        (["<s>", "<pad>", "</s>", "<unk>", "|", "a"], 0, {}, [0, 4, 5], ("", " ", "a")),
        (["a", "<pad>", "<blank>"], 2, {}, [0, 2], ("a", "")),
        (["a", "[UNK]", "[PAD]"], 0, {"pad_token": "[PAD]"}, [0, 2], ("a", "")),
        (["<pad>", "A", "[noise]", "CH"], 0, {"do_lower_case": True}, [0, 1, 3], ("", "a", "ch")),
        (
            ["PAD", "a", "/"],
            0,
            {
                "pad_token": {"__type": "AddedToken", "content": "PAD", "lstrip": True},
                "word_delimiter_token": {"__type": "AddedToken", "content": "/"},
            },
            [0, 1, 2],
            ("", "a", " "),
        ),
    ],
)
def test_the_blank_and_the_labels_are_found(tokens, pad_token_id, tokenizer, rows, labels):
    published = save_ctc_model(MODEL, tokens, tokenizer, pad_token_id=pad_token_id)
    recogniser = deepspeech_app.load("hf://model")
    assert recogniser.labels == labels
    assert_same_frames(recogniser, published, rows)


@pytest.mark.parametrize(
    ("tokens", "reference", "written"),
    [
        (unicodedata.normalize("NFD", "한구"), "한구", unicodedata.normalize("NFD", "한구")),
        ("ㅎㅏㄴㄱㅜ", "한구", "ㅎㅏㄴㄱㅜ"),
        ("한구", unicodedata.normalize("NFD", "한구"), "한구"),
        (["e", "\u0323", "\u00e9"], "\u1eb9\u00e9", ["e", "\u0323", "\u00e9"]),
        (["\u00e0", "\u1eb9", "\u0300"], "a\u0300\u1eb9\u0300", "\u00e0\u1eb9\u0300"),
        (["c", "ch", "a"], "chac", ["ch", "a", "c"]),
    ],
)
def test_a_reference_is_spelled_as_the_model_writes_it(tokens, reference, written):
    alphabet = alphabet_of(tokens)
    labels = [1 + list(tokens).index(token) for token in written]
    assert alphabet.normalise(reference) == alphabet.decode(labels)
    assert alphabet.encode(alphabet.normalise(reference)) == labels


@pytest.mark.parametrize("delimiter", [None, "|"])
def test_phonemes_are_written_with_spaces_between(delimiter):
    kind = {"tokenizer_class": "Wav2Vec2PhonemeCTCTokenizer", "word_delimiter_token": delimiter}
    alphabet = alphabet_of(["t", "tʃ", "a:", "|"], kind)
    theirs = transformers.AutoTokenizer.from_pretrained(MODEL)
    assert alphabet.decode([2, 3, 4, 1]) == " ".join(theirs.decode([5, 6, 7, 4]).split())
    assert alphabet.encode(alphabet.normalise("tʃ a: t")) == [2, 3, 1]


@pytest.mark.parametrize(
    ("tokens", "tokenizer", "text"),
    [
        (unicodedata.normalize("NFD", "한구"), {}, "구한"),
        ("ㅎㅏㄴㄱㅜ", {}, "구한"),
        (["t", "tʃ"], {"tokenizer_class": "Wav2Vec2PhonemeCTCTokenizer"}, "tʃ t"),
    ],
)
def test_training_a_kept_output_layer_spells_its_text_in_those_labels(tokens, tokenizer, text):
    published = alphabet_of(tokens, tokenizer)
    given = inherit(TrainConfig(model=PretrainedConfig("model", keep_output_layer=True)), None)
    adapted = adapt_alphabet(given.inherited.alphabet, [text], given.data.text)
    assert adapted.labels == published.labels


def test_the_processors_normalisation_and_rate_are_followed():
    published = save_ctc_model(MODEL)
    extractor = transformers.Wav2Vec2FeatureExtractor(sampling_rate=8000, do_normalize=False)
    edit_json(MODEL / "processor_config.json", feature_extractor=extractor.to_dict())
    recogniser = deepspeech_app.load("hf://model")
    assert (recogniser.sample_rate, recogniser.decoder.frame_seconds) == (8000, 0.04)
    assert_same_frames(recogniser, published, normalise=False)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_weights_are_run_and_restored_in_fp32(dtype):
    published = save_ctc_model(MODEL).to(dtype)
    published.save_pretrained(MODEL)
    assert_same_frames(deepspeech_app.load("hf://model"), published.float())
    logits = restore_model(as_encoder("model")).eval()(WAVE[None], torch.tensor([6000])).logits
    assert logits.dtype is torch.float32


def test_a_language_brings_its_adapter_and_its_labels(caplog):
    caplog.set_level("INFO")
    models = save_multilingual(MODEL, LANGUAGES, target_lang="tur")
    default = deepspeech_app.load("hf://model")
    assert "Using tur, one of the 2 languages" in caplog.text
    assert default.labels == (*" çşg", "")
    assert_same_frames(default, models["tur"], [0, 1, 2, 3, 5])
    english = deepspeech_app.load("hf://model", language="eng")
    assert_same_frames(english, models["eng"], [0, 1, 2, 4])
    lower = as_encoder("model", language="tur", encoder_layers=[1])["state_dict"]
    name = "encoder.layers.0.adapter_layer.linear_1.weight"
    assert lower[name].equal(models["tur"].wav2vec2.state_dict()[name])


def test_a_language_that_cannot_take_effect_is_refused_with_the_choices():
    save_multilingual(MODEL, LANGUAGES)
    save_ctc_model(Path("single"))
    (MODEL / "adapter.tur.safetensors").unlink()
    for address, language, message in [
        ("hf://model", None, "Give model.language as one of eng, tur"),
        ("hf://model", "tr", "Did you mean tur. Its languages are eng, tur"),
        ("hf://model", "tur", "Cannot load the tur adapter of model"),
        ("hf://single", "eng", "single has no languages to choose from"),
        ("run", "eng", "only a published model"),
    ]:
        with pytest.raises(UserError, match=message):
            deepspeech_app.load(address, language=language)
    start = StartingPoint("first", as_encoder("model", language="eng"), is_resume=False)
    with pytest.raises(SettingError, match="the weights of first would replace"):
        inherit(TrainConfig(model=PretrainedConfig("model", language="tur")), start)


@pytest.mark.parametrize(
    ("file", "values", "message"),
    [
        ("config.json", {"quantization_config": {"bits": 8}}, "is quantised"),
        ("config.json", {"add_adapter": True}, "subsampling adapter"),
        ("config.json", {"vocab_size": 30}, "Cannot load the weights of model"),
        ("config.json", {"model_type": "own", "auto_map": {"AutoConfig": "a.B"}}, "custom code"),
        ("preprocessor_config.json", {"sampling_rate": None}, "sampling_rate=None"),
        (
            "preprocessor_config.json",
            {"feature_extractor_type": "WhisperFeatureExtractor"},
            "has a WhisperFeatureExtractor",
        ),
        ("tokenizer_config.json", {"target_lang": "eng"}, "Cannot load the tokenizer of model"),
    ],
)
def test_what_cannot_be_followed_is_refused_with_the_cause(file, values, message):
    save_ctc_model(MODEL)
    edit_json(MODEL / file, **values)
    with pytest.raises(UserError, match=message):
        deepspeech_app.load("hf://model")


@pytest.mark.parametrize("family", ["whisper", "xls-r", "wavlm"])
def test_pickled_weights_are_read_too(family):
    save_encoder(family, MODEL)
    expected = restore_model(as_encoder("model")).encoder.state_dict()
    pickle_weights(MODEL)
    found = restore_model(as_encoder("model")).encoder.state_dict()
    torch.testing.assert_close(found, expected)


class _Touch:
    def __reduce__(self):
        return open, ("ran", "w")


def test_a_pickle_that_holds_code_is_refused():
    save_encoder("hubert", MODEL)
    pickle_weights(MODEL, extra=_Touch())
    with pytest.raises(UserError, match="Cannot load the weights of model"):
        as_encoder("model")
    assert not Path("ran").exists()


@pytest.mark.parametrize("family", FAMILIES)
def test_a_stored_encoder_holds_no_path_and_needs_none(family):
    folder = Path("private").absolute()
    save_encoder(family, folder)
    paths = dict.fromkeys(("_name_or_path", "output_dir", "finetuning_task"), str(folder))
    edit_json(folder / "config.json", **paths)
    contents = as_encoder(str(folder))
    assert "private" not in repr(contents["architecture"])
    # Earlier releases stored all of config.json.
    whole = json.loads((folder / "config.json").read_text()) | {"dtype": "float16"}
    earlier = {"published": json.dumps(whole), "layers": contents["architecture"]["layers"]}
    shutil.rmtree(folder)
    contents["model"]["encoder"] = ""
    for architecture in (contents["architecture"], earlier):
        model = restore_model(contents | {"architecture": architecture})
        assert "private" not in repr(model.architecture)
        assert {weights.dtype for weights in model.parameters()} == {torch.float32}


def test_half_precision_stays_fp32_on_a_processor_that_would_emulate_it(monkeypatch, caplog):
    save_ctc_model(MODEL)
    monkeypatch.setattr(device, "cpu_capabilities", lambda: {"avx512_bf16": False})
    assert load_recogniser("hf://model", "cpu", half=True).precision is Precision.fp32
    assert "Using fp32 despite model.use_half" in caplog.text


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with serving_hub(monkeypatch, tmp_path / "hub") as server:
        yield server


def test_pickled_weights_on_the_hub_are_sent_to_no_converter(hub, monkeypatch):
    monkeypatch.delenv("DISABLE_SAFETENSORS_CONVERSION", raising=False)
    asked = threading.Event()
    monkeypatch.setattr("transformers.modeling_utils.auto_conversion", lambda *_, **__: asked.set())
    published = save_ctc_model(MODEL)
    pickle_weights(MODEL)
    hub.publish(MODEL)
    assert_same_frames(deepspeech_app.load(f"hf://{NAME}"), published)
    assert not asked.wait(0.05)


def test_a_checkpoint_keeps_to_its_revision_when_the_hub_moves_on(hub):
    first = save_ctc_model(Path("first"))
    commit = hub.publish(Path("first"))
    contents = as_encoder(NAME, encoder_layers=[1])
    assert contents["architecture"]["revision"] == commit
    assert f"revision {commit}" in restore_model(contents).describe()
    save_ctc_model(Path("second"), initializer_range=0.1)
    newer = hub.publish(Path("second"))
    assert load_model_file(f"hf://{NAME}")["architecture"]["revision"] == newer

    start = StartingPoint("run", contents, is_resume=False)
    same = PretrainedConfig(NAME, encoder_layers=[1])
    hub.requests.clear()
    assert inherit(TrainConfig(model=same), start).model_arguments["revision"] == commit
    assert not hub.requests
    deeper = replace(same, encoder_layers=[3])
    arguments = inherit(TrainConfig(model=deeper), start).model_arguments
    found = build_model(deeper, SpectConfig(), 4, **arguments).encoder.layers[2]
    torch.testing.assert_close(found.state_dict(), first.wav2vec2.encoder.layers[2].state_dict())


@pytest.mark.parametrize("is_declared", [True, False])
def test_a_model_in_the_hubs_cache_loads_offline_without_waiting(hub, monkeypatch, is_declared):
    models = save_multilingual(MODEL, LANGUAGES, target_lang="eng")
    hub.publish(MODEL)
    deepspeech_app.load(f"hf://{NAME}", language="tur")
    hub.stop()
    shutil.rmtree(next(Path("hub").glob("*/.no_exist")))  # `hf download` notes no absent files
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", is_declared)
    waits = []
    monkeypatch.setattr(time, "sleep", waits.append)
    recogniser = deepspeech_app.load(f"hf://{NAME}", language="tur")
    assert_same_frames(recogniser, models["tur"], [0, 1, 2, 3, 5])
    assert sum(waits) == 0
