# Hydra makes no folders or logs of its own: a run's folder follows from its settings.
defaults:
  - override /hydra/job_logging: none
  - override /hydra/hydra_logging: none

hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: runs/.sweep
    subdir: .
