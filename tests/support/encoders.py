"""Tiny encoders of each family, built from a config and saved as transformers publishes them."""

import json

import torch
import transformers

_WAV2VEC2 = {
    "hidden_size": 16,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "intermediate_size": 32,
    "conv_dim": [8] * 7,
    "num_conv_pos_embeddings": 8,
    "num_conv_pos_embedding_groups": 2,
    "vocab_size": 24,
    "initializer_range": 0.2,
}
_PRE_NORM = {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True}
_WHISPER = {
    "d_model": 16,
    **{f"{part}_layers": 3 for part in ("encoder", "decoder")},
    **{f"{part}_attention_heads": 2 for part in ("encoder", "decoder")},
    **{f"{part}_ffn_dim": 32 for part in ("encoder", "decoder")},
    "max_source_positions": 100,  # 2 s
    "init_std": 0.2,
}
FAMILIES = {
    "whisper": ("WhisperForConditionalGeneration", _WHISPER),
    "wav2vec2": ("Wav2Vec2ForCTC", _WAV2VEC2),
    "xls-r": ("Wav2Vec2ForPreTraining", _WAV2VEC2 | _PRE_NORM),
    "mms": ("Wav2Vec2ForCTC", _WAV2VEC2 | _PRE_NORM | {"adapter_attn_dim": 4}),
    "hubert": ("HubertModel", _WAV2VEC2),
    "wavlm": ("WavLMModel", _WAV2VEC2),
    "wavlm-large": ("WavLMModel", _WAV2VEC2 | _PRE_NORM),
}
TOKENS = ["<pad>", "<s>", "</s>", "<unk>", "|", *"ABCDEFGHIJKLMNOPQRS"]


def save_encoder(family, folder):
    name, settings = FAMILIES[family]
    cls = getattr(transformers, name)
    torch.manual_seed(0)
    model = cls(cls.config_class(**settings)).eval()
    model.save_pretrained(folder)
    if family == "whisper":  # as in the published configs
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 3}))
    if name.endswith("ForCTC"):
        vocabulary = {token: row for row, token in enumerate(TOKENS)}
        if family == "mms":
            vocabulary = {"eng": vocabulary, "other": {}}
            (folder / "tokenizer_config.json").write_text('{"target_lang": "eng"}')
        (folder / "vocab.json").write_text(json.dumps(vocabulary))
    return model
