# @package _global_
# After `deepspeech-app prepare corpus=an4 target=data/an4`.
data:
  train_manifest: data/an4/train.jsonl
  val_manifest: data/an4/val.jsonl
  num_workers: 0 # on 2 cores, a loader thread holds up torch's threads for longer than it saves
  text:
    tokens: word # AN4 has about 100 words, and many of a speller's errors are misspellings
model:
  conv_strides: [[2, 2], [2, 2]]
  layer_norm: false
training:
  epochs: 40
  keep_best: 5
