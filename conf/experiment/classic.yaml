# @package _global_
# The network and training of deepspeech.pytorch, exactly: 86.6 M parameters.
defaults:
  - override /optim: adam
  - override /schedule: anneal

model:
  hidden_size: 1024
  hidden_layers: 5
  conv_channels: [32, 32]
  conv_kernels: [[41, 11], [21, 11]]
  conv_strides: [[2, 2], [2, 1]]
  residual: false
  layer_norm: false
  dropout: 0.0
  normalization: utterance
optim:
  learning_rate: 3e-4
  weight_decay: 1e-5
  max_norm: 400
training:
  epochs: 70
data:
  batch_size: 20
  sortagrad: true
  spect:
    features: linear
  augmentation:
    speed_volume_perturb: false
    spec_augment: false
    pad_prob: 0.0
    join_prob: 0.0
    telephone_prob: 0.0
