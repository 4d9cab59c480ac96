"""Tiny encoders of each family, built from a config and saved as transformers publishes them."""

import copy
import json

import safetensors.torch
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
_W2V_BERT = {key: value for key, value in _WAV2VEC2.items() if "conv" not in key} | {
    "output_hidden_size": 16,
    "conv_depthwise_kernel_size": 7,
    "left_max_position_embeddings": 12,
}
FAMILIES = {
    "w2v-bert": ("Wav2Vec2BertModel", _W2V_BERT),
    "w2v-bert-ctc": ("Wav2Vec2BertForCTC", _W2V_BERT),
    "whisper": ("WhisperForConditionalGeneration", _WHISPER),
    "wav2vec2": ("Wav2Vec2ForCTC", _WAV2VEC2),
    "xls-r": ("Wav2Vec2ForPreTraining", _WAV2VEC2 | _PRE_NORM),
    "mms": ("Wav2Vec2ForCTC", _WAV2VEC2 | _PRE_NORM | {"adapter_attn_dim": 4}),
    "hubert": ("HubertModel", _WAV2VEC2),
    "hubert-batch-norm": ("HubertModel", _WAV2VEC2 | {"conv_pos_batch_norm": True}),
    "wavlm": ("WavLMModel", _WAV2VEC2),
    "wavlm-large": ("WavLMModel", _WAV2VEC2 | _PRE_NORM),
}
TOKENS = ["<pad>", "<s>", "</s>", "<unk>", "|", *"ABCDEFGHIJKLMNOPQRS"]


def save_encoder(family, folder, **more):
    name, settings = FAMILIES[family]
    cls = getattr(transformers, name)
    torch.manual_seed(0)
    model = cls(cls.config_class(**settings | more)).eval()
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm1d):
            module.running_mean.normal_()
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


def edit_json(path, **values):
    """Set keys of a JSON file, which need not exist."""
    old = json.loads(path.read_text()) if path.exists() else {}
    path.write_text(json.dumps(old | values))


def save_ctc_model(folder, tokens=TOKENS, tokenizer=None, **config):
    """A model with these labels. `tokenizer` holds the keys of its tokenizer_config.json."""
    model = save_encoder("wav2vec2", folder, vocab_size=len(tokens), **config)
    (folder / "vocab.json").write_text(json.dumps({token: n for n, token in enumerate(tokens)}))
    edit_json(folder / "tokenizer_config.json", **tokenizer or {})
    return model


def save_multilingual(folder, vocabularies, **tokenizer):
    """An MMS model for each language, by name. The main weights are the first one's."""
    first, *_ = vocabularies.values()
    main = save_encoder("mms", folder, vocab_size=len(first), pad_token_id=first.index("<pad>"))
    models = {}
    for language, tokens in vocabularies.items():
        model = models[language] = copy.deepcopy(main)
        if tokens is not first:
            model.lm_head = torch.nn.Linear(model.config.hidden_size, len(tokens))
            model.init_adapter_layers()
        own = {k: v for k, v in model.state_dict().items() if "adapter" in k or "lm_head" in k}
        safetensors.torch.save_file(own, folder / f"adapter.{language}.safetensors")
    rows = {k: {token: n for n, token in enumerate(tokens)} for k, tokens in vocabularies.items()}
    (folder / "vocab.json").write_text(json.dumps(rows))
    (folder / "tokenizer_config.json").write_text(json.dumps(tokenizer))
    return models


def pickle_weights(folder, **more):
    """Leave only a pytorch_model.bin, as older models have."""
    weights = safetensors.torch.load_file(folder / "model.safetensors")
    torch.save(weights | more, folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
