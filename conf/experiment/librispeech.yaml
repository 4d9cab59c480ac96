# @package _global_
# Sized for one GPU of 16 GB or more. It is known to take steps; it has not been trained to the end.
defaults:
  - override /optim: adam

data:
  sortagrad: false # the longest batch comes first, so too little memory shows at once
  train_manifest: data/librispeech/train.jsonl
  val_manifest: data/librispeech/val.jsonl
  batch_seconds: 400
  spect:
    mel_bands: 80
    window_size: 0.025
  text:
    tokens: bpe
model:
  hidden_size: 768
  hidden_layers: 5
  conv_channels: [64, 64]
  conv_strides: [[2, 2], [2, 2]]
  dropout: 0.1
optim:
  learning_rate: 1e-3
  max_norm: 100
training:
  epochs: 50
checkpointing:
  checkpoint_seconds: 300
visualization:
  log_every: 50
