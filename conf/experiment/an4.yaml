# @package _global_
# After `deepspeech-app prepare corpus=an4 target=data/an4`.
data:
  train_manifest: data/an4/train.jsonl
  val_manifest: data/an4/val.jsonl
  batch_seconds: 25
training:
  epochs: 40
