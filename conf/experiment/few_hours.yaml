# @package _global_
# For 0.5 to 20 hours of speech in any language: add data.train_manifest=FILE.
defaults:
  - override /model: pretrained_auto
  - override /optim: muon
  - override /schedule: linear

data:
  sortagrad: false
  augmentation:
    time_masks_per_second: 2.0
optim:
  learning_rate: 6e-3
  weight_decay: 0.05
schedule:
  warmup: 0.05
training:
  epochs: auto
  build_lm: true
