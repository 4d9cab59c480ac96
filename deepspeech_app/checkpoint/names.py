"""The names in a run's folder."""

RUNS = "runs"  # the default parent of run folders

CHECKPOINT_PREFIX = "deepspeech_checkpoint_"
RUNNER_UP_PREFIX = "deepspeech_best_step_"
AVERAGE = "deepspeech_average.pth"
CONFIG = "config.yaml"
METRICS = "metrics.jsonl"
RESULT = "result.json"
CURVES = "curves.png"
SKIPPED = "skipped.txt"
