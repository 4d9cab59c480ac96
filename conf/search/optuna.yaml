# @package _global_
# python train.py -m +search=optuna
# With a fixed seed and no database, a repeated search proposes the same trials again:
# finished ones return their stored score, and the interrupted one resumes.
defaults:
  - override /hydra/sweeper: optuna

hydra:
  mode: MULTIRUN
  sweeper:
    direction: minimize
    n_trials: 12
    n_jobs: 1
    sampler:
      seed: 0
      n_startup_trials: 4
    params:
      optim.learning_rate: tag(log, interval(0.0005, 0.02))
      model.dropout: interval(0.0, 0.4)
