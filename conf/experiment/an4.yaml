# @package _global_
# After `deepspeech-app prepare corpus=an4 target=data/an4`.
defaults:
  - override /optim: adam

data:
  train_manifest: data/an4/train.jsonl
  val_manifest: data/an4/val.jsonl
  batch_seconds: 16.0
  text:
    tokens: word # AN4 has about 100 words, and many of a speller's errors are misspellings
  augmentation: # the test set has none of these conditions
    pad_prob: 0.0
    join_prob: 0.0
    telephone_prob: 0.0
model:
  normalization: utterance
  conv_strides: [[2, 2], [2, 2]]
  layer_norm: false
  dropout: 0.2
training:
  epochs: 40
  keep_best: 5
