# @package _global_
# Learn one batch by heart. If its WER does not reach 0, something is broken.
data:
  max_clips: 8
  batch_size: 8
  validate_on_train: true
  augmentation:
    speed_volume_perturb: false
    spec_augment: false
    pad_prob: 0.0
    join_prob: 0.0
    telephone_prob: 0.0
model:
  dropout: 0.0
training:
  epochs: 300
  validate_each_epoch: false
  validate_every: 50
