"""MLflow and Weights & Biases, each fed by a process of its own.

Their clients retry for minutes, print, and wait at exit. In another process, none of that can hold
up a step, a checkpoint or a stop.
"""
