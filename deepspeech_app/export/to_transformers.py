"""An encoder with a linear output layer, as one of transformers' own CTC models."""

import json
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from deepspeech_app.audio.samples import Samples
from deepspeech_app.errors import UserError
from deepspeech_app.models.base import AcousticModel
from deepspeech_app.models.pretrained import hub
from deepspeech_app.models.pretrained.network import Pretrained
from deepspeech_app.text.alphabet import Alphabet

WEIGHTS = "model.safetensors"

# The published names of our encoders' parts.
_PARTS = {
    "convs": "feature_extractor.conv_layers",
    "projection": "feature_projection",
    "positions": "encoder.pos_conv_embed",
    "layers": "encoder.layers",
    "first_norm": "encoder.layer_norm",
    "last_norm": "encoder.layer_norm",
}
_ADVICE = (
    "It needs w2v-BERT or the wav2vec2 family under a linear layer, and never takes Whisper. "
    "This trains one on w2v-BERT, which needs a GPU to be quick:\n"
    "  deepspeech-app train +experiment=few_hours model.freeze_encoder=false model.head=linear "
    "model.encoder=facebook/w2v-bert-2.0 data.train_manifest=FILE\nFor this one, use format=sherpa."
)


def require_ctc_class(model: AcousticModel) -> Pretrained:
    """The model, if transformers has a class for it."""
    if reason := _why_no_class(model):
        raise UserError(f"transformers has no class for this model: {reason}. {_ADVICE}")
    assert isinstance(model, Pretrained)
    return model


def _why_no_class(model: AcousticModel) -> str | None:
    if not isinstance(model, Pretrained):
        return "it is a DeepSpeech2 network, and not a pretrained encoder"
    encoder = model.encoder
    if model.head:
        return "it has a head between its encoder and its output layer"
    if encoder.settings.model_type == "whisper":
        return "its Whisper has a CTC layer in place of the decoder"
    if len(encoder.outputs) > 1:
        return "it reads several of its encoder's layers"
    is_pre_norm = getattr(encoder.settings, "do_stable_layer_norm", False)
    if is_pre_norm and encoder.outputs != [encoder.depth]:
        return "it reads a layer below its encoder's last norm"
    return None


def write_transformers(model: Pretrained, alphabet: Alphabet, folder: Path) -> None:
    """Write the network, its feature extractor and its tokenizer."""
    library = hub.transformers()
    settings = model.encoder.settings.to_dict()
    settings |= {"vocab_size": len(alphabet), "pad_token_id": alphabet.blank}
    settings |= {"bos_token_id": None, "eos_token_id": None}
    with torch.device("meta"):
        network = library.AutoModelForCTC.from_config(library.AutoConfig.for_model(**settings))
    network.load_state_dict(_published_weights(model, network), assign=True)
    network.save_pretrained(folder, max_shard_size="1000GB")

    tokenizer = _tokenizer(library, alphabet, folder)
    if settings["model_type"] == "wav2vec2-bert":
        bands = settings["feature_projection_input_dim"] // 2
        extractor = library.SeamlessM4TFeatureExtractor(bands, num_mel_bins=bands)
        processor = library.Wav2Vec2BertProcessor(extractor, tokenizer)
    else:
        extractor = library.Wav2Vec2FeatureExtractor(
            sampling_rate=model.spect.sample_rate,
            do_normalize=settings["do_normalize"],
            return_attention_mask=settings["feat_extract_norm"] == "layer",
        )
        processor = library.Wav2Vec2Processor(extractor, tokenizer)
    processor.save_pretrained(folder)
    extractor.save_pretrained(folder)  # where earlier versions look for it


def _published_weights(model: Pretrained, network: Any) -> dict[str, Tensor]:
    shapes = {name: tensor.shape for name, tensor in network.state_dict().items()}
    weights = model.output.state_dict(prefix="lm_head.")
    for name, tensor in model.encoder.state_dict().items():
        part, _, rest = name.partition(".")
        published = f"{network.base_model_prefix}.{_PARTS[part]}.{rest}"
        weights[published] = tensor.view(shapes[published])  # some of our matrices are its kernels
    return weights


def _tokenizer(library: Any, alphabet: Alphabet, folder: Path) -> Any:
    """Each token is the text that its label writes. A lone space has the usual stand-in."""
    bar_is_a_label = "|" in alphabet.pieces
    special = {"": "<pad>", " ": " " if bar_is_a_label else "|"}
    tokens = [special.get(piece) or piece.rstrip(" ") for piece in alphabet.pieces]
    vocabulary = folder / "vocab.json"
    vocabulary.write_text(json.dumps({token: number for number, token in enumerate(tokens)}))
    return library.Wav2Vec2CTCTokenizer(
        str(vocabulary),
        replace_word_delimiter_char="|" if bar_is_a_label else " ",
        bos_token=None,
        eos_token=None,
        clean_up_tokenization_spaces=False,  # which would join "a 's" up
    )


class Pipeline:
    """Transcribes with transformers' own pipeline."""

    def __init__(self, folder: Path) -> None:
        task = "automatic-speech-recognition"
        self._pipeline = hub.transformers().pipeline(task, str(folder), device="cpu")

    def __call__(self, signal: Samples) -> str:
        return " ".join(self._pipeline(signal)["text"].split())
