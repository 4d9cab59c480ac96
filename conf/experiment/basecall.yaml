# @package _global_
# Nanopore signal in Bonito's layout: add data.train_manifest=FOLDER.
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
  conv_channels: [16, 96]
  conv_kernels: [[1, 5], [1, 13]]
  conv_strides: [[1, 1], [1, 4]]
  hidden_size: 96
  dropout: 0.0
  normalization: none # Bonito's chunks are already normalised
training:
  epochs: 5
  blank_smoothing: 0.4
  label_smoothing: 0.1
