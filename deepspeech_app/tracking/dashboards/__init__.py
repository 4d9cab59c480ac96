"""MLflow and Weights & Biases, fed from metrics.jsonl by a process of their own.

Their clients retry for minutes, print, and wait at exit. In another process, none of that can hold
up a step, a checkpoint or a stop.
"""
