# @package _global_
# Nanopore signal in Bonito's layout: add data.train_manifest=FOLDER.
defaults:
  - override /optim: muon

data:
  task: basecall
  held_out_share: 0.03
  batch_size: 16
  spect:
    features: raw
    sample_rate: 4000 # only to count seconds
  augmentation:
    speed_volume_perturb: false
    spec_augment: false
model:
  # Three frames for each base, at R9.4's nine samples a base. With fewer, CTC is short of blanks.
  conv_channels: [16, 64, 64, 64, 64, 64, 64, 64, 64]
  conv_kernels: [[1, 5], [1, 5], [1, 5], [1, 3], [1, 3], [1, 3], [1, 3], [1, 3], [1, 3]]
  conv_strides: [[1, 1], [1, 3], [1, 1], [1, 1], [1, 1], [1, 1], [1, 1], [1, 1], [1, 1]]
  hidden_size: 64
  hidden_layers: 1
  dropout: 0.0
  normalization: none # Bonito's chunks are already normalised
optim:
  learning_rate: 1e-2
  weight_decay: 0.03
  max_norm: 130 # about 1 for each base of a chunk
training:
  epochs: 8
  blank_smoothing: 0.4
  label_smoothing: 0.1
