# @package _global_
# Three steps, a validation and a save, on the first rows of each manifest.
data:
  max_clips: 32
training:
  max_steps: 3
visualization:
  log_every: 1
