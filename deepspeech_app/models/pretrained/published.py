"""What a published model says of itself: its network, the audio that it hears, its languages."""

import importlib
import json
import logging
from dataclasses import dataclass
from typing import Any

from deepspeech_app.errors import SettingError, UserError, nearest
from deepspeech_app.models.pretrained import hub

log = logging.getLogger(__name__)

SAMPLE_RATE = 16_000  # of a model that does not say
MODEL_TYPES = ("whisper", "wav2vec2", "hubert", "wavlm", "wav2vec2-bert")

# The feature extractors that our encoders imitate, and the settings that they assume.
_WAVEFORM_EXTRACTOR = "Wav2Vec2FeatureExtractor"
_SPECTRAL_EXTRACTORS = {
    "whisper": (
        "WhisperFeatureExtractor",
        {"sampling_rate": SAMPLE_RATE, "n_fft": 400, "hop_length": 160},
    ),
    "wav2vec2-bert": ("SeamlessM4TFeatureExtractor", {"sampling_rate": SAMPLE_RATE, "stride": 2}),
}
# The network depends on these too, though its config class may not declare them.
_MORE_KEYS = {"model_type", "add_adapter", "adapter_attn_dim", "do_normalize", "sampling_rate"}


@dataclass(frozen=True)
class Published:
    """A model that has been found and checked. Its weights are not loaded yet."""

    source: hub.Source
    settings: dict[str, Any]  # all that is needed to build the encoder again without the source
    has_ctc_layer: bool
    languages: tuple[str, ...] = ()  # if each has its own vocabulary
    language: str | None = None  # the one in use
    uses_adapter: bool = False  # that language's weights are in a file of their own


def open_published(
    name: str, language: str | None = None, revision: str | None = None
) -> Published:
    """Read a model's config and feature extractor, and choose its language."""
    source = hub.locate(name, revision)
    config = source.read("config", hub.transformers().AutoConfig.from_pretrained)
    if config.model_type not in MODEL_TYPES:
        raise UserError(
            f"{name} is a {config.model_type} model. The supported families are w2v-BERT, "
            "Whisper and wav2vec2, which includes HuBERT, WavLM, XLS-R and MMS."
        )
    if getattr(config, "quantization_config", None):
        raise UserError(f"{name} is quantised. Give the model that it was made from.")
    if getattr(config, "add_adapter", False):
        raise UserError(f"{name} has a subsampling adapter, which is not supported.")
    if config.model_type == "wav2vec2-bert" and config.position_embeddings_type != "relative_key":
        raise UserError(
            f"{name} has position_embeddings_type={config.position_embeddings_type}. "
            "Only relative_key is supported."
        )
    settings = network_settings(config.to_dict()) | _audio_settings(source, config)
    has_ctc_layer = any(kind.endswith("ForCTC") for kind in config.architectures or [])
    languages = _languages(source) if has_ctc_layer else ()
    if language:
        _check_language(name, language, languages)
    if not languages:
        return Published(source, settings, has_ctc_layer)
    default = _default_language(source, languages)
    language = language or default
    # The main weights stand for the default language only if it has no adapter of its own.
    uses_adapter = language != default or _has_adapter(source, default)
    return Published(source, settings, has_ctc_layer, languages, language, uses_adapter)


def network_settings(config: dict[str, Any]) -> dict[str, Any]:
    """The keys of a config that describe its network.

    The others may hold their author's paths, choose 16-bit floats, or name code to fetch and run.
    """
    library = hub.transformers()
    declared = library.AutoConfig.for_model(config["model_type"]).to_dict().keys()
    kept = (declared - library.PreTrainedConfig().to_dict().keys()) | _MORE_KEYS
    return {key: value for key, value in config.items() if key in kept}


def sample_rate(settings: dict[str, Any]) -> int:
    """The rate of the audio that an encoder with these settings hears."""
    return int(settings.get("sampling_rate", SAMPLE_RATE))


def _audio_settings(source: hub.Source, config: Any) -> dict[str, Any]:
    """What the feature extractor does to the audio. Our encoders do the same, in torch."""
    library = hub.transformers()
    name, assumed = _SPECTRAL_EXTRACTORS.get(config.model_type, (_WAVEFORM_EXTRACTOR, {}))
    usual = getattr(library, name)
    auto = importlib.import_module("transformers.models.auto.feature_extraction_auto")
    if source.read("feature extractor", auto.get_feature_extractor_config):
        extractor = source.read("feature extractor", library.AutoFeatureExtractor.from_pretrained)
    else:
        extractor = usual()
        if name == _WAVEFORM_EXTRACTOR:  # the others' features follow from the config
            log.info(
                "%s has no feature extractor, so it gets normalised 16 kHz audio.", source.name
            )
    if not isinstance(extractor, usual):
        kind = type(extractor).__name__
        raise UserError(f"{source.name} has a {kind}. Only {usual.__name__} is supported.")
    for key, value in assumed.items():
        if (found := getattr(extractor, key)) != value:
            raise UserError(f"{source.name} has {key}={found}. Only {value} is supported.")
    if name != _WAVEFORM_EXTRACTOR:
        return {}
    rate = extractor.sampling_rate
    if not isinstance(rate, int | float) or rate < 8000:
        raise UserError(f"{source.name} has sampling_rate={rate}. It must be 8000 or more.")
    return {"do_normalize": bool(extractor.do_normalize), "sampling_rate": int(rate)}


def _languages(source: hub.Source) -> tuple[str, ...]:
    """The tokenizer cannot list them, because it does not load until one is chosen."""
    if not (path := source.find("vocab.json")):
        return ()
    try:
        vocabulary = dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} is not a JSON object.") from error
    return tuple(sorted(key for key, value in vocabulary.items() if isinstance(value, dict)))


def _check_language(name: str, language: str, languages: tuple[str, ...]) -> None:
    refusal = f"model.language={language} is not possible"
    if not languages:
        raise SettingError(f"{refusal}: {name} has no languages to choose from.")
    if language not in languages:
        raise SettingError(
            f"{refusal}: {name} lacks it. Did you mean {nearest(language, languages)}? "
            f"Its languages are {', '.join(languages)}."
        )


def _default_language(source: hub.Source, languages: tuple[str, ...]) -> str | None:
    auto = importlib.import_module("transformers.models.auto.tokenization_auto")
    named = source.read("tokenizer", auto.get_tokenizer_config).get("target_lang")
    if named in languages:
        return str(named)
    return languages[0] if len(languages) == 1 else None


def _has_adapter(source: hub.Source, language: str | None) -> bool:
    files = (f"adapter.{language}.{suffix}" for suffix in ("safetensors", "bin"))
    return language is not None and any(map(source.find, files))
