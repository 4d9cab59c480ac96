# The defaults of format version 1, as released. Never edit this file.
defaults:
  optim.kind: adam
  model.kind: bidirectional
  schedule.kind: cosine
  checkpointing.continue_from: null
  training.epochs: 25
  training.max_steps: null
  training.seed: 0
  training.micro_batches: null
  training.precision: auto
  training.finetune: false
  training.load_parts: []
  training.freeze: []
  training.init: torch
  training.blank_smoothing: 0.0
  training.label_smoothing: 0.0
  training.ema_decay: 0.0
  training.validate_every: 0
  training.validate_each_epoch: true
  training.monitor: null
  training.monitor_set: null
  training.min_delta: 0.0
  training.patience: null
  training.keep_best: 1
  data.task: speech
  data.train_manifest: null
  data.val_manifest: null
  data.held_out_share: 0.05
  data.labels_path: null
  data.batch_seconds: 16.0
  data.batch_size: null
  data.sortagrad: true
  data.max_clips: null
  data.validate_on_train: false
  data.spect.sample_rate: 16000
  data.spect.window_size: 0.02
  data.spect.window_stride: 0.01
  data.spect.window: hamming
  data.spect.features: log_mel
  data.spect.mel_bands: 64
  data.text.tokens: character
  data.text.vocabulary_size: 256
  data.text.lexicon_path: null
  data.text.case: keep
  data.text.punctuation: keep
  data.text.unicode: NFC
  data.augmentation.speed_volume_perturb: true
  data.augmentation.speed_change: 0.1
  data.augmentation.gain_db: 6.0
  data.augmentation.spec_augment: true
  data.augmentation.band_masks: 2
  data.augmentation.band_mask_share: 0.15
  data.augmentation.time_masks_per_second: 1.0
  data.augmentation.time_mask_seconds: 0.1
  data.augmentation.noise_dir: null
  data.augmentation.noise_prob: 0.4
  data.augmentation.noise_min: 0.0
  data.augmentation.noise_max: 0.5
  apex.loss_scale: null
  callbacks: {}
model=bidirectional:
  model.kind: bidirectional
  model.rnn_type: lstm
  model.hidden_size: 128
  model.hidden_layers: 3
  model.conv_channels: [16, 16]
  model.conv_kernels:
  - [5, 5]
  - [5, 5]
  model.conv_strides:
  - [2, 3]
  - [2, 1]
  model.residual: true
  model.layer_norm: true
  model.dropout: 0.2
  model.normalization: utterance
model=unidirectional:
  model.kind: unidirectional
  model.rnn_type: lstm
  model.hidden_size: 128
  model.hidden_layers: 3
  model.conv_channels: [16, 16]
  model.conv_kernels:
  - [5, 5]
  - [5, 5]
  model.conv_strides:
  - [2, 3]
  - [2, 1]
  model.residual: true
  model.layer_norm: true
  model.dropout: 0.2
  model.normalization: causal
  model.lookahead_context: 20
optim=adam:
  optim.kind: adam
  optim.learning_rate: 0.003
  optim.learning_anneal: null
  optim.weight_decay: 0.1
  optim.max_norm: 20.0
  optim.norm_type: 2.0
  optim.gradient_noise: 0.0
  optim.eps: 1.0e-08
  optim.betas: [0.9, 0.999]
optim=muon:
  optim.kind: muon
  optim.learning_rate: 0.003
  optim.learning_anneal: null
  optim.weight_decay: 0.1
  optim.max_norm: 20.0
  optim.norm_type: 2.0
  optim.gradient_noise: 0.0
  optim.eps: 1.0e-08
  optim.betas: [0.9, 0.999]
optim=sgd: {optim.kind: sgd, optim.learning_rate: 0.01, optim.learning_anneal: null, optim.weight_decay: 0.001,
  optim.max_norm: 20.0, optim.norm_type: 2.0, optim.gradient_noise: 0.0, optim.momentum: 0.9}
schedule=cosine: {schedule.kind: cosine, schedule.warmup: 0.05, schedule.warmup_steps: 0, schedule.final_ratio: 0.0}
schedule=anneal: {optim.learning_anneal: 1.1, schedule.kind: anneal, schedule.warmup: 0.0, schedule.warmup_steps: 0}
schedule=constant: {schedule.kind: constant, schedule.warmup: 0.0, schedule.warmup_steps: 0}
schedule=linear: {schedule.kind: linear, schedule.warmup: 0.0, schedule.warmup_steps: 0, schedule.final_ratio: 0.0}
schedule=piecewise:
  schedule.kind: piecewise
  schedule.warmup: 0.0
  schedule.warmup_steps: 0
  schedule.milestones: [10.0, 20.0]
  schedule.ratios: [0.1, 0.01]
  schedule.in_steps: false
  schedule.interpolate: false
schedule=noam: {schedule.kind: noam, schedule.warmup: 0.05, schedule.warmup_steps: 0}
schedule=plateau: {schedule.kind: plateau, schedule.warmup: 0.0, schedule.warmup_steps: 0, schedule.factor: 0.5,
  schedule.patience: 3, schedule.final_ratio: 0.0}
experiment/an4:
  data.text.tokens: word
  data.train_manifest: data/an4/train.jsonl
  data.val_manifest: data/an4/val.jsonl
  model.conv_strides:
  - [2, 2]
  - [2, 2]
  model.layer_norm: false
  training.epochs: 40
  training.keep_best: 5
experiment/basecall:
  data.augmentation.spec_augment: false
  data.augmentation.speed_volume_perturb: false
  data.batch_size: 16
  data.held_out_share: 0.03
  data.spect.features: raw
  data.spect.sample_rate: 4000
  data.task: basecall
  model.conv_channels: [16, 64, 64, 64, 64, 64, 64, 64, 64]
  model.conv_kernels:
  - [1, 5]
  - [1, 5]
  - [1, 5]
  - [1, 3]
  - [1, 3]
  - [1, 3]
  - [1, 3]
  - [1, 3]
  - [1, 3]
  model.conv_strides:
  - [1, 1]
  - [1, 3]
  - [1, 1]
  - [1, 1]
  - [1, 1]
  - [1, 1]
  - [1, 1]
  - [1, 1]
  - [1, 1]
  model.dropout: 0.0
  model.hidden_layers: 1
  model.hidden_size: 64
  model.normalization: none
  optim.kind: muon
  optim.learning_rate: 0.01
  optim.max_norm: 130.0
  optim.weight_decay: 0.03
  training.blank_smoothing: 0.4
  training.epochs: 8
  training.label_smoothing: 0.1
experiment/classic:
  data.augmentation.spec_augment: false
  data.augmentation.speed_volume_perturb: false
  data.batch_size: 20
  data.sortagrad: true
  data.spect.features: linear
  model.conv_channels: [32, 32]
  model.conv_kernels:
  - [41, 11]
  - [21, 11]
  model.conv_strides:
  - [2, 2]
  - [2, 1]
  model.dropout: 0.0
  model.hidden_layers: 5
  model.hidden_size: 1024
  model.layer_norm: false
  model.normalization: utterance
  model.residual: false
  optim.learning_rate: 0.0003
  optim.max_norm: 400.0
  optim.weight_decay: 1.0e-05
  schedule.kind: anneal
  training.epochs: 70
experiment/librispeech:
  data.batch_seconds: 400.0
  data.batch_size: null
  data.sortagrad: false
  data.spect.mel_bands: 80
  data.spect.window_size: 0.025
  data.text.tokens: bpe
  data.train_manifest: data/librispeech/train.jsonl
  data.val_manifest: data/librispeech/val.jsonl
  model.conv_channels: [64, 64]
  model.conv_strides:
  - [2, 2]
  - [2, 2]
  model.dropout: 0.1
  model.hidden_layers: 5
  model.hidden_size: 768
  optim.learning_rate: 0.001
  optim.max_norm: 100.0
  training.epochs: 50
debug/dry_run: {data.max_clips: 32, training.max_steps: 3}
debug/overfit: {data.augmentation.spec_augment: false, data.augmentation.speed_volume_perturb: false,
  data.batch_size: 8, data.max_clips: 8, data.validate_on_train: true, model.dropout: 0.0, training.epochs: 300,
  training.validate_each_epoch: false, training.validate_every: 50}
